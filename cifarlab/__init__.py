"""A Jupyter-first toolkit for experiments on small images."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Names load on first use, because importing torch takes seconds.
_HOMES = {
    "CIFARLoader": "data.loader",
    "Callback": "training.callbacks",
    "CifarlabError": "errors",
    "Data": "data.dataset",
    "DivergedError": "errors",
    "Experiment": "experiment",
    "FastCnn": "models.zoo.fast_cnn",
    "FoldGroup": "api.folds",
    "Metric": "training.metrics",
    "ModelDesigner": "models.design.designer",
    "Observer": "analysis.observers",
    "Range": "tuning.space",
    "Run": "api.run",
    "RunGroup": "api.compare",
    "SimpleCnn": "models.zoo.simple_cnn",
    "VIT": "models.zoo.classic_vit",
    "compare": "api.compare",
    "find_lr": "api.previews",
    "grid": "api.grid",
    "label_issues": "api.label_issues",
    "load_data": "data.load",
    "open_grid": "api.grids",
    "open_run": "api.train",
    "open_study": "api.search",
    "runs": "api.compare",
    "search": "api.search",
    "searches": "api.searches",
    "show_model": "api.previews",
    "train": "api.train",
}
__all__ = [*_HOMES, "ui"]


def __getattr__(name: str) -> Any:
    if name == "ui":
        return import_module("cifarlab.ui")
    if name not in _HOMES:
        raise AttributeError(f"module 'cifarlab' has no attribute {name!r}")
    return getattr(import_module(f"cifarlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
