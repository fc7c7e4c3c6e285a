"""Notebook panels. Each is imported when first used."""

from importlib import import_module
from typing import Any

_HOMES = {
    "DesignerPanel": "designer_panel",
    "Lab": "lab.panel",
    "ReportPanel": "report_panel",
    "SearchPanel": "search_panel",
    "TrainPanel": "train_panel",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"cifarlab.ui has no {name!r}. It has {', '.join(__all__)}.")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
