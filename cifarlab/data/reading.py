"""How the training images were read. A run stores it, so that prediction reads the same way."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass
class Reading:
    """The choices made for the training images, which all later images follow."""

    scale: float | None = 255
    dtype: str = "uint8"
    layout: str = "nhwc"
    label_column: str | None = None
    numbered: bool = False
    ids_are_stems: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any], shape: tuple[int, int, int]) -> "Reading":
        if not stored and shape[:2] == (1, 1):
            return cls(scale=None, layout="features")
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
