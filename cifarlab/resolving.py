"""From a recipe, a file and keywords to one experiment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cifarlab.checking import checked
from cifarlab.data.ingest.options import take_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment, overlay, own_keys, read_config, read_recipe, separate_code
from cifarlab.models.catalogue import recipe_for

DEFAULT_RECIPE = "vit"
# From the recipe and the model that were named, if any, to the recipe to use and its settings.
Recipes = Callable[[str | None, str | None], tuple[str | None, dict[str, Any]]]


@dataclass(frozen=True)
class Resolved:
    """`given` names the settings that the user chose. `data` is for `load_data`, and `log_to` as typed."""

    experiment: Experiment
    code: Code
    recipe: str | None = None
    given: frozenset[str] = frozenset()
    data: Any = None
    log_to: Any = None
    plan: dict[str, Any] | None = None  # What the recipe 'auto' chose, and why.


def packaged(recipe: str | None, model: str | None) -> tuple[str | None, dict[str, Any]]:
    """The named recipe, else the one that suits the model. The user's own has the schema's defaults."""
    name = recipe or (DEFAULT_RECIPE if model is None else recipe_for(model))
    return name, read_recipe(str(name)) if name else {}


def resolve(keywords: Mapping[str, Any], recipes: Recipes = packaged) -> Resolved:
    """`keywords` override the file that their `config` names, which overrides the recipe."""
    typed, code = separate_code(dict(keywords))
    config = typed.pop("config", None)
    in_file = read_config(config)
    for key in in_file.pop("pass_again", None) or ():
        if keywords.get(key) is None:
            raise CifarlabError(f"{config} cannot hold its run's {key}, which was in memory. Give {key} too.")
    data = take_data(in_file, typed)
    recipe, log_to = (
        next((value for value in (typed.pop(key, None), in_file.pop(key, None)) if value is not None), None)
        for key in ("recipe", "log_to")
    )
    chosen = in_file | typed
    recipe, base = recipes(recipe, None if chosen.get("model") is None else str(chosen["model"]))
    places = {key: f"{config}: " for key in in_file if key not in typed}
    experiment = checked(Experiment, overlay(overlay(base, in_file), typed), places)
    return Resolved(experiment, code, recipe, own_keys(chosen), data, log_to)
