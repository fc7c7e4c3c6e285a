"""Checks nested descriptions of networks, naming each mistake by its place."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from types import UnionType
from typing import Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ValidationError

from cifarlab.errors import CifarlabError, did_you_mean

Schema = TypeVar("Schema", bound=BaseModel)


def one_of(names: Collection[str]) -> AfterValidator:
    """Accepts those names in any letter case, and suggests the nearest to any other."""
    spellings = {name.lower(): name for name in names}

    def check(value: str) -> str:
        if (lowered := value.strip().lower()) not in spellings:
            raise ValueError(_remedy(value, names))
        return spellings[lowered]

    return AfterValidator(check)


def checked(schema: type[Schema], values: Mapping[str, Any], prefix: str) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        mistakes = [prefix + _explain(schema, mistake) for mistake in error.errors()]
        raise CifarlabError("\n".join(mistakes)) from None


def _remedy(word: str, names: Collection[str]) -> str:
    return did_you_mean(word, names).strip() or f"Use one of: {', '.join(names) or 'nothing'}."


def _explain(schema: type[BaseModel], mistake: Mapping[str, Any]) -> str:
    path = mistake["loc"]
    place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
    if mistake["type"] == "extra_forbidden":
        return f"{place} is not a known key. {_remedy(path[-1], _keys_at(schema, path[:-1]))}"
    if mistake["type"] == "missing":
        return f"{place} is missing. Add it."
    remedy = mistake["msg"].replace("Input should", "It should") + "."
    if mistake["type"] == "value_error":
        remedy = str(mistake["ctx"]["error"])
    if mistake["type"] == "model_type":
        remedy = f"It should be a mapping with the keys {', '.join(_keys_at(schema, path))}."
    return f"{place} is {reprlib.repr(mistake['input'])}. {remedy}"


def _keys_at(schema: Any, path: tuple[str | int, ...]) -> list[str]:
    for part in path:
        is_item = isinstance(part, int)
        schema = get_args(schema)[0] if is_item else schema.model_fields[part].annotation
        if isinstance(schema, UnionType):  # An optional section.
            schema = get_args(schema)[0]
    return list(schema.model_fields)
