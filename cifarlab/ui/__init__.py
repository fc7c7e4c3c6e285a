"""Notebook panels. Each is imported when first used."""

from importlib import import_module
from typing import Any

__all__ = ["DesignerPanel", "ReportPanel", "SearchPanel", "TrainPanel"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"cifarlab.ui has no {name!r}. It has {', '.join(__all__)}.")
    return getattr(import_module(f"{__name__}.{name.removesuffix('Panel').lower()}_panel"), name)


def __dir__() -> list[str]:
    return __all__
