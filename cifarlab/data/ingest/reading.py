"""How a run's training images were read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cifarlab.data.ingest import scales
from cifarlab.data.ingest.options import FITS
from cifarlab.data.split import Shape


@dataclass
class Reading:
    """The choices made for the training images, which a run stores so that all later images follow them.

    The defaults hold for a stored reading that lacks the field.
    """

    scale: Any = 255
    dtype: str = "uint8"
    layout: str = "nhwc"
    label_column: str | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    numbered: bool = False
    ids_are_stems: bool = False
    fit: str = "crop"
    format_1: bool = True  # Each deep file has the scale of its type, and any fourth band is transparency.

    def __post_init__(self) -> None:
        self.scale = tuple(self.scale) if isinstance(self.scale, list) else self.scale  # JSON has no tuples.

    @property
    def for_export(self) -> dict[str, Any]:
        """How to bring other pictures to a run's stored form."""
        described: dict[str, Any] = {
            "fit": self.fit,
            "other_sizes": f"turn upright, {FITS[self.fit]} (bicubic)",
        }
        if self.scale not in (None, 1, 255):
            described["scale"] = scales.stated_range(self.scale)
            described["values"] = f"0-255, RGB or grey: {describe_scale(self.scale)}, clipped and rounded"
        return described

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], shape: Shape) -> "Reading":
        if not stored and shape[:2] == (1, 1):
            return cls(scale=None, layout="features")
        return cls(**{key: stored[key] for key in stored.keys() & cls.__dataclass_fields__})


def describe_scale(scale: Any) -> str:
    black, white = scales.stated_range(scale)
    return f"values from {black:.10g} (black) to {white:.10g} (white)"
