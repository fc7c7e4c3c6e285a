"""From what a user types to a run that is ready to train."""

from pathlib import Path
from typing import Any

from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config, recipe_for, resolve
from cifarlab.files import Root
from cifarlab.stored import registry
from cifarlab.stored.loop import Trainer
from cifarlab.stored.reopening import recorded_object
from cifarlab.stored.store import check_name
from cifarlab.training.setup import Origin


def prepare_run(
    data: Any,
    recipe: str | None,
    *,
    config: str | Path | None = None,
    name: str | None = None,
    root: Root = None,
    device: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Trainer:
    if name is not None:
        check_name(name)
    from_file = read_config(config)
    if "pipeline" in from_file:
        raise CifarlabError(f"{config} describes a search. Use --mode search, or cl.search(config=...).")
    recipe = recipe or from_file.get("recipe")
    experiment, code = resolve(recipe, config, **settings)
    model = settings.get("model") if settings.get("model") is not None else from_file.get("model")
    earlier = Origin.run_named(experiment.init_from, root) if experiment.init_from and model is None else None
    if earlier is not None:
        # Weights only fit the network that they came from, so that is the default.
        record, held = earlier.record(), getattr(settings.get("init_from"), "trainer", None)
        recipe = recipe or record.recipe
        same = {
            key: record.settings[key]
            for key in ("model", "model_args", "pretrained", "normalize", "image_size")
        }
        if "model" in record.code:
            same["model"] = recorded_object(
                earlier, record, "model", held.code.get("model") if held else None
            )
        same = {key: value for key, value in same.items() if (from_file | settings).get(key) is None}
        experiment, code = resolve(recipe, config, **settings | same)
        if "model_args" in same:  # Merged with the recipe's, they might describe another network.
            experiment = experiment.model_copy(update={"model_args": same["model_args"]})
        model = experiment.model
    recipe = recipe_for(recipe, None if model is None else experiment.model)
    return registry.start(
        load_data(data, root=root),
        experiment,
        code,
        name=name,
        root=root,
        overwrite=overwrite,
        device=device,
        recipe=recipe,
    )
