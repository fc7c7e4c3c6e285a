"""Phrases that notices and errors about data share."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.storage import DISK_FULL
from cifarlab.errors import CifarlabError


def listed(values: Iterable[Any], most: int = 5) -> str:
    """The first few values."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    short = reprlib.Repr()
    short.maxstring = 200
    shown = ", ".join(map(short.repr, plain[:most]))
    return shown + (f" and {len(plain) - most:,} more" if len(plain) > most else "")


def counted(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_shape(shape: Sequence[int]) -> str:
    channels, height, width = shape
    if channels == height == 1:
        return f"{width} features"
    return f"{height}x{width} {'grey' if channels == 1 else 'colour'}"


def reading_line(read_as: Mapping[str, str]) -> str:
    return "; ".join(read_as.values()) + "."


def skipped_notice(skipped: Mapping[str, str], most: int = 10) -> str:
    named = "; ".join(f"{name} ({reason})" for name, reason in list(skipped.items())[:most])
    more = f"; and {len(skipped) - most:,} more" if len(skipped) > most else ""
    return f"Skipped {counted(len(skipped), 'file')}: {named}{more}."


@contextmanager
def naming_damage(path: Path, form: str) -> Iterator[None]:
    """Blame the file for whatever goes wrong in reading it: each format has its own ways to fail."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (CifarlabError, PermissionError)) or getattr(error, "errno", None) in DISK_FULL:
            raise
        reason = str(error).partition("\n")[0]
        raise CifarlabError(f"{path} is not a whole {form} ({reason}). Download or save it again.") from None
