"""Named steps with their arguments, as a keyword, a flag or YAML gives them: 'randaugment(m=14)+erasing'.

Nothing in the text is run. Each step is checked against its schema, and has one way of being written.
"""

import ast
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from cifarlab.checking import checked
from cifarlab.errors import CifarlabError, did_you_mean

MOST_CALLS, LONGEST_TEXT = 16, 20_000
Written = tuple[str, list[Any], dict[str, Any]]  # A name, with its arguments by position and by keyword.


class Call(BaseModel):
    """A subclass's fields are its arguments. Of its `names`, the first is the one that is written."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    names: ClassVar[tuple[str, ...]]
    aliases: ClassVar[dict[str, str]] = {}  # Other words for its arguments.

    def __str__(self) -> str:
        arguments = ", ".join(f"{k}={v}" for k, v in self.model_dump(exclude_defaults=True).items())
        return f"{self.names[0]}({arguments})" if arguments else self.names[0]


Kind = TypeVar("Kind", bound=Call)


def as_text(calls: Iterable[Call]) -> str:
    return "+".join(map(str, calls))


def plain_name(name: str) -> str:
    """RandAugment, rand-augment and rand_augment are one name."""
    return re.sub(r"[-_\s]", "", name).lower()


def read_calls(
    setting: str, value: Any, kinds: Sequence[type[Kind]], elsewhere: Mapping[str, str] | None = None
) -> tuple[Kind, ...]:
    """`value` is text, a mapping of names to arguments, or a list of either.

    `elsewhere` gives what to write for the plain names that belong to other settings.
    """
    if value is None or value is False or (isinstance(value, str) and value.lower() in ("", "none")):
        return ()
    known = ", ".join(kind.names[0] for kind in kinds)
    try:
        written = list(_written(value))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise CifarlabError(
            f"{setting} is {reprlib.repr(value)}. Give names with their arguments, as in "
            f"'name(key=value)+name', or as a list or mapping. The names are {known}."
        ) from None
    if len(written) > MOST_CALLS:
        raise CifarlabError(f"{setting} has {len(written):,} steps. Give {MOST_CALLS} at most.")
    by_name = {plain_name(name): kind for kind in kinds for name in kind.names}
    calls = []
    for name, positional, keywords in written:
        if (kind := by_name.get(plain_name(name))) is None:
            hint = did_you_mean(name, (name for kind in kinds for name in kind.names))
            if elsewhere and plain_name(name) in elsewhere:
                hint = f" That is a setting of its own: give {elsewhere[plain_name(name)]}."
            raise CifarlabError(f"{setting} has no {name!r}.{hint} The names are {known}.")
        place, arguments = (
            f"{setting}: {kind.names[0]}",
            dict(zip(kind.model_fields, positional, strict=False)),
        )
        given = arguments | {kind.aliases.get(key, key.lower()): each for key, each in keywords.items()}
        if len(given) < len(positional) + len(keywords) or (given and not kind.model_fields):
            takes = f"{', '.join(kind.model_fields)}, each once" if kind.model_fields else "no arguments"
            raise CifarlabError(f"{place} takes {takes}.")
        calls.append(checked(kind, given, f"{place}: "))
    return tuple(calls)


def _written(value: Any) -> Iterator[Written]:
    if isinstance(value, str) and len(value) <= LONGEST_TEXT:
        # Outside quotes, a hyphen or a space within a name is an underscore.
        text = re.sub(r"""('[^']*'|"[^"]*")|(?<=[a-zA-Z])[- ](?=[a-zA-Z])""", lambda m: m[1] or "_", value)
        yield from _in_text(ast.parse(text.strip(), mode="eval").body)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _written(each)
    elif isinstance(value, Mapping) and "name" in value:
        yield from _written({value["name"]: {key: value[key] for key in value if key != "name"}})
    elif isinstance(value, Mapping):
        for name, given in value.items():
            if given is None or isinstance(given, Mapping):
                yield str(name), [], {str(key): argument for key, argument in (given or {}).items()}
            elif given is not False:
                yield str(name), [] if given is True else [given], {}
    else:
        raise ValueError(value)


def _in_text(node: ast.expr) -> Iterator[Written]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            yield from (*_in_text(left), *_in_text(right))
        case ast.Tuple(parts) | ast.List(parts):
            yield from (call for part in parts for call in _in_text(part))
        case ast.Name(name):
            yield name, [], {}
        case ast.Call(ast.Name(name), arguments, keywords):
            yield name, list(map(_value, arguments)), {str(each.arg): _value(each.value) for each in keywords}
        case _:
            yield from _written(_value(node))


def _value(node: ast.expr) -> Any:
    return ast.literal_eval(_BareWords().visit(node))


class _BareWords(ast.NodeTransformer):
    """Text needs no quotes, which a shell would remove."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"null": None, "true": True, "false": False}.get(node.id, node.id))
