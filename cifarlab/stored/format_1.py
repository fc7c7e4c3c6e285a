"""Reads what versions 0.1.0 and 0.2.0 stored as today's records. Their files change only if they go on."""

from pathlib import Path
from typing import Any

from cifarlab.moved import current_path
from cifarlab.stored.records import as_list

RENAMED_RECIPES = {("0.1.0", "cnn-94"): "cnn-94-gpu"}
RECIPES_FILE = Path(__file__).with_name("format_1_recipes.yaml")
ADDED_SETTINGS: dict[str, Any] = {"step": None, "callbacks": [], "metric": None, "fast_paths": True}
ADDED_SETTINGS |= {"folds": None, "fold": None, "balance": False, "backprop_share": 1.0, "int8": False}
ADDED_SETTINGS |= {"freeze_late": 0.0, "tta_margin": 1.0}
PROBLEM_MODEL = "cifarlab.formats.layered.dense:dense_network"


def upgrade_run(record: dict[str, Any]) -> None:
    version, recipe = record["versions"]["cifarlab"], record["recipe"]
    record |= {"recipe": RENAMED_RECIPES.get((version, recipe), recipe), "made_in_format": 1}
    record["settings"] = settings = _moved(record["settings"]) | ADDED_SETTINGS
    record["data"]["source"] = _source(record["data"]["source"])
    record["blueprint"] = _moved(record.get("blueprint"))
    if settings["model"].startswith(("hf-hub:", "local-dir:")) and not settings["image_size"]:
        settings["image_size"], record["unused"] = 224, {"image_size": None}  # Whatever their own size is.
    if settings["model"] == PROBLEM_MODEL:
        settings["step"] = "cifarlab.formats.layered.direct_step:DirectStep"


def upgrade_search(record: dict[str, Any]) -> None:
    """It named its recipes, and left the choice of one to the letters in its model's name."""
    from cifarlab.yaml_file import read_yaml

    record["plan"] = plan = _moved(record["plan"])
    settings, recipes = plan["settings"], read_yaml(RECIPES_FILE)
    named, models = as_list(settings.get("recipe")), as_list(settings.get("model"))
    if "recipe" in settings:
        named = [RENAMED_RECIPES.get((record["cifarlab"], name), name) for name in named]
        settings["recipe"] = named if len(named) > 1 else named[0]
    suited = {model: _suited(model) for model in models if isinstance(model, str) and None in named}
    record |= {"recipes": {name: recipes[""] | each for name, each in recipes.items()}, "suited": suited}
    record |= {"made_in_format": 1, "data_source": _source(record["data_source"])}


def _source(source: dict[str, Any] | None) -> dict[str, Any] | None:
    """Its data is read as it was then: cropped, scaled by its type, and split by exact copies alone."""
    return source and source | {"format_1": True}


def _suited(model: str) -> str | None:
    own = {"fast-cnn": "cnn", "simple-cnn": "simple-cnn", "vit-classic": "vit-classic"}
    own["cifarlab.models.zoo.classic_vit:VIT"] = "vit-classic"
    is_path = ":" in model.removeprefix("hf-hub:").removeprefix("local-dir:")
    if model in own or is_path or model in ("design", "cells", "transformer", "evolved-transformer"):
        return own.get(model)
    return "vit" if "vit" in model or "deit" in model else "finetune"


def _moved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_moved, value))
    return current_path(value) if isinstance(value, str) and value.startswith("cifarlab.") else value
