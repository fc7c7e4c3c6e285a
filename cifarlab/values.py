"""The types of those settings that can be written in several ways: as objects, in a file, or as a flag's text."""

import ast
import json
import math
import os
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

NORMALIZATIONS = ("auto", "data", "none")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(|s|sec(?:ond)?s?|m|min(?:ute)?s?|h|hours?)\s*", value)
    if not match:
        raise ValueError("give a time such as 90s, 5min or 1.5h")
    return float(match[1]) * {"h": 3600, "m": 60}.get(match[2][:1], 1)


def plain_arguments(value: Any) -> Any:
    """Arguments as JSON holds them, so that a stored experiment equals the one that was typed."""

    def convert(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise ValueError(f"{item!r} cannot be stored; use numbers, text and lists, or wrap it in a factory")

    def read_exponents(item: Any) -> Any:
        # PyYAML takes 1e-8 for text.
        if isinstance(item, str) and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", item):
            return float(item)
        if isinstance(item, dict):
            return {key: read_exponents(inner) for key, inner in item.items()}
        return [read_exponents(inner) for inner in item] if isinstance(item, list) else item

    return read_exponents(json.loads(value if isinstance(value, str) else json.dumps(value, default=convert)))


def _paths(value: Any) -> Any:
    """A flag or a form gives a list as JSON, or with commas."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else re.findall(r"[^,\s]+", value)


def _normalization(value: Any) -> Any:
    """A mean and a deviation come as a pair, a mapping, torchvision's Normalize, or text that spells one."""
    if isinstance(value, str) and value in NORMALIZATIONS:
        return value
    try:
        value = ast.literal_eval(value.strip()) if isinstance(value, str) else value
        if isinstance(value, dict):
            value = (value["mean"], value["std"]) if len(value) == 2 else ()
        pair = plain_arguments([value.mean, value.std] if hasattr(value, "inplace") else [*value])
        mean, std = ([*map(float, each if isinstance(each, list) else [each])] for each in pair)
    except (KeyError, SyntaxError, TypeError, ValueError):
        mean = std = []
    mean, std = mean * (len(std) if len(mean) == 1 else 1), std * (len(mean) if len(std) == 1 else 1)
    if not mean or len(mean) != len(std) or not math.isfinite(sum(mean + std)) or min(std) <= 0:
        raise ValueError(
            f"use {', '.join(NORMALIZATIONS)}, or a mean and a positive deviation for each channel, "
            "such as [[0.49, 0.48, 0.45], [0.25, 0.24, 0.26]]"
        )
    return {"mean": mean, "std": std}


Arguments = Annotated[dict[str, Any], BeforeValidator(plain_arguments)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_paths)]
Normalization = Annotated[
    Literal["auto", "data", "none"] | dict[str, list[float]], BeforeValidator(_normalization)
]
