"""Notebook panels. Each is imported when first used."""

from importlib import import_module
from typing import Any

_MODULES = {
    "TrainPanel": "train_panel",
    "ReportPanel": "report_panel",
    "SearchPanel": "search_panel",
    "DesignerPanel": "designer_panel",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"cifarlab.ui has no {name!r}. It has {', '.join(_MODULES)}.")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
