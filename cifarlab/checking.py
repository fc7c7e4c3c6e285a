"""Checks values against a schema, and explains each mistake by its place."""

import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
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


def checked(schema: type[Schema], values: Mapping[str, Any], prefix: str | Mapping[str, str] = "") -> Schema:
    """Raises an error with a line for each bad key. A mapping gives the prefix of each top-level key.

    A schema may say what its keys are called (`noun`) and which other words mean them (`aliases`).
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines: dict[tuple[Any, ...], str] = {}
        for mistake in error.errors():
            path = _path(values, mistake)
            if path not in lines:
                start = prefix if isinstance(prefix, str) else prefix.get(path[0], "") if path else ""
                lines[path] = start + _explain(schema, path, mistake)
            elif mistake["msg"].startswith(expected := "Input should be "):  # Another member of a union.
                lines[path] = f"{lines[path][:-1]}, or {mistake['msg'].removeprefix(expected)}."
        raise CifarlabError("\n".join(lines.values())) from None


def _remedy(word: str, names: Collection[str]) -> str:
    return did_you_mean(word, names).strip() or f"Use one of: {', '.join(names) or 'nothing'}."


def _path(value: Any, mistake: Mapping[str, Any]) -> tuple[Any, ...]:
    """The keys that lead to a mistake, without the names that pydantic gives the members of a union."""
    path = []
    names_key = mistake["type"] in ("missing", "extra_forbidden")
    for part in mistake["loc"][: -1 if names_key else None]:
        if isinstance(part, int) or (isinstance(value, Mapping) and part in value):
            path.append(part)
            with suppress(LookupError, TypeError):  # A validator may have made a list of one value.
                value = value[part]
    return (*path, mistake["loc"][-1]) if names_key else tuple(path)


def _explain(schema: type[BaseModel], path: tuple[Any, ...], mistake: Mapping[str, Any]) -> str:
    place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
    if mistake["type"] == "extra_forbidden":
        section = _section(schema, path[:-1])
        word = getattr(section, "aliases", {}).get(path[-1], path[-1])
        if hasattr(section, "noun"):
            return f"'{place}' is not a {section.noun}.{did_you_mean(word, section.model_fields)}"
        return f"{place} is not a known key. {_remedy(word, section.model_fields)}"
    if mistake["type"] == "missing":
        return f"{place} is missing. Add it."
    remedy = mistake["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if mistake["type"] == "model_type":
        remedy = f"It should be a mapping with the keys {', '.join(_section(schema, path).model_fields)}"
    remedy = remedy[:1].upper() + remedy[1:] + ("" if remedy.endswith((".", "?")) else ".")
    return f"{place} is {reprlib.repr(mistake['input'])}. {remedy}" if path else remedy


def _section(schema: Any, path: tuple[Any, ...]) -> Any:
    """The schema of the mapping at `path`, through lists and optional sections."""
    for part in path:
        inner = [schema.model_fields[part].annotation] if part in schema.model_fields else []
        for kind in inner:  # The list grows as types are opened.
            inner += get_args(kind)
        schema = next((kind for kind in inner if hasattr(kind, "model_fields")), schema)
    return schema
