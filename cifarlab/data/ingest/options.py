"""The keywords of `load_data` that say how to read. The flags and the YAML keys are made from them.

`--help` imports this file, so it imports nothing heavy.
"""

import codecs
import json
import math
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from typing import Any

from cifarlab.calls import as_text
from cifarlab.data.harder.steps import read_steps
from cifarlab.errors import CifarlabError, did_you_mean

FITS = {
    "pad": "resize to fit inside this size, and centre on black",
    "crop": "crop the centre to these proportions and resize",
    "stretch": "stretch to this size",
}


def _require(holds: bool, value: Any) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def _names(value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith("["):
        value = json.loads(value)
    elif isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
        # 2,1,0 are the data's own labels in another order, but 007 is a name.
        value = list(map(int, value)) if all(re.fullmatch(r"0|-?[1-9]\d*", n) for n in value) else value
    names = [name.item() if hasattr(name, "item") else name for name in value]
    are_plain = all(isinstance(name, str | int | float) and name != "" for name in names)
    return _require(are_plain and len(names) > 1 and not isinstance(value, Mapping | Set), names)


def _numbers(value: Any) -> tuple[Any, ...]:
    """From one number, several, or a text such as '28x20' or '[0, 4095]'."""
    value = value.tolist() if hasattr(value, "tolist") else value
    given = re.split("[x,]", value.strip("[]()")) if isinstance(value, str) else value
    numbers = [float(each) for each in (given if isinstance(given, Sequence) else [given])]
    _require(all(map(math.isfinite, numbers)) and not isinstance(value, bool), value)
    return tuple(int(number) if number.is_integer() else number for number in numbers)


def _sides(value: Any) -> tuple[int, ...]:
    sides = _numbers(value)
    _require(1 <= len(sides) <= 3 and all(isinstance(side, int) and side > 0 for side in sides), value)
    return sides * 2 if len(sides) == 1 else sides


def _levels(value: Any) -> Any:
    if len(levels := _numbers(value)) == 1:
        return _require(levels[0] > 0, levels[0])
    return _require(len(levels) == 2 and levels[0] < levels[1], levels)


def _share(value: Any) -> float:
    return _require(0 < float(value) < 1, float(value))


def _text(value: Any) -> str:
    return _require(isinstance(value, str) and value != "", value)


def _truth(value: Any) -> bool:
    return bool(_require(value in (True, False), value))


def _codec(value: Any) -> str:
    "".encode(codecs.lookup(value).name)  # Some codecs, such as hex, are not for text.
    return value


def _groups(value: Any) -> Any:
    is_rule = value is False or isinstance(value, re.Pattern) or callable(value)
    return _require(is_rule or (len(value) > 0 and not isinstance(value, Set | bytes)), value)


def _option(read: Callable[[Any], Any], meaning: str, default: Any = None) -> Any:
    """`read` takes a value or a flag's text, and raises if it is neither."""
    return field(default=default, metadata={"read": read, "meaning": meaning})


@dataclass(frozen=True)
class LoadOptions:
    classes: Sequence[Any] | None = _option(
        _names, "a list of names for the labels 0, 1, 2 and on, or of the data's own labels in another order"
    )
    layout: str | None = _option(_text, "nhwc or nchw; for flat rows planes, interleaved or features")
    image_shape: Any = _option(_sides, "the height and width of flat rows, such as 28,20")
    scale: Any = _option(_levels, "the pixel value that means white, or the pair for black and white")
    fit: str | None = _option(
        lambda value: _require(value in FITS, value),
        "pad, crop or stretch, for pictures of other proportions",
    )
    label_column: str | None = _option(_text, "the name of the column or key that holds the labels")
    image_column: str | None = _option(_text, "the name of the column or key that holds or names the images")
    split_column: str | bool | None = _option(
        lambda value: value is not False and _text(value),
        "the name of the column that says train, val or test, or False to follow none",
    )
    encoding: str | None = _option(_codec, "the encoding of a table or of a zip's file names, such as cp1252")
    groups: Any = _option(
        _groups, "a column, a pattern or function of the file name, or an array, for what no split may part"
    )
    test_fraction: float = _option(
        _share, "the share between 0 and 1 to hold out if there is no test split", 0.1
    )
    flip: bool | None = _option(_truth, "True if a mirrored image keeps its class, or False")
    regression: bool = _option(_truth, "True to predict the labels as numbers", False)
    harder: str | None = _option(
        lambda value: as_text(read_steps(value)) or None,
        "steps that make the data harder, as in long_tailed(100)+with_noise(0.2) or corrupted(blur, 3)",
    )
    format_1: bool = False  # For a run stored in that format: what is not stated follows the defaults it had.
    is_only_scored: bool = False  # For a run's test, so that nothing need be held out.


DEFAULTS = LoadOptions()
OPTIONS = {each.name: each.metadata for each in fields(LoadOptions) if each.metadata}
FOR_TABLES = ("label_column", "image_column", "split_column", "encoding")
# In all else, images to test or predict on follow the run's.
FOR_OTHER_IMAGES = ("layout", *FOR_TABLES)
# Each keyword of `load_data`, by its key beside an experiment's settings, where `flip` and `name` are taken.
DATA_KEYS = {
    f"data_{key}" if key in ("flip", "name") else key: key
    for key in ("labels", "test", "val", "name", *OPTIONS)
}


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, each in its one form."""
    checked: dict[str, Any] = {}
    for key, value in given.items():
        if key not in OPTIONS:
            hint = did_you_mean(key, DATA_KEYS.values()) or f" Options: {', '.join(OPTIONS)}."
            raise CifarlabError(f"'{key}' is not an option for loading data.{hint}")
        try:
            checked |= {} if value is None else {key: OPTIONS[key]["read"](value)}
        except (ValueError, TypeError, LookupError):
            raise CifarlabError(f"{key} is {reprlib.repr(value)}. Give {OPTIONS[key]['meaning']}.") from None
    return checked


def is_request(data: Any) -> bool:
    """Whether this is a mapping of `load_data`'s arguments, which that function also takes whole."""
    return isinstance(data, Mapping) and "what" in data


def with_pairs(request: Mapping[str, Any]) -> dict[str, Any]:
    """JSON and YAML have only lists, where Python says (images, labels)."""
    pairs = {key: request[key] for key in ("what", "test", "val") if isinstance(request.get(key), list)}
    return {**request, **{key: tuple(paths) for key, paths in pairs.items()}}


def take_data(in_file: dict[str, Any], typed: dict[str, Any]) -> Any:
    """Remove `data` and its options from a file's settings and from those typed. Gives what `load_data` takes.

    What is typed overrides the file. Typed data replaces the file's `data` with the options inside that,
    and a typed request is complete, so it replaces those at the file's top level too.
    """
    filed, given = (
        {DATA_KEYS[key]: value for key in DATA_KEYS if (value := layer.pop(key, None)) is not None}
        for layer in (in_file, typed)
    )
    data, own = in_file.pop("data", None), typed.pop("data", None)
    if is_request(own):
        return {**own, **given}
    if own is None and isinstance(data, dict):
        request = {"what": None} | {"what" if key == "train" else key: value for key, value in data.items()}
        return with_pairs(request | filed) | given
    data = data if own is None else own
    return {"what": data} | with_pairs(filed) | given if filed or given else data
