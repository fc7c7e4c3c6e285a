"""The keywords of `load_data` that say how to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LoadOptions:
    classes: Sequence[Any] | None = None
    layout: str | None = None
    image_shape: Any = None
    scale: Any = None
    fit: str | None = None
    label_column: str | None = None
    image_column: str | None = None
    split_column: str | bool | None = None
    encoding: str | None = None
    groups: Any = None
    test_fraction: float = 0.1
    flip: bool | None = None
    regression: bool = False
    format_1: bool = (
        False  # For a run stored in that format: what is not stated follows the defaults that it had.
    )
