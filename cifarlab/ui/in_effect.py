"""The settings that a run settles only when it meets its data, worked out beforehand for a form."""

from contextlib import suppress
from typing import Any

from cifarlab.data.augment import Augmentation
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment, read_recipe
from cifarlab.resolving import Resolved
from cifarlab.training import setup
from cifarlab.training.balance import balancing, settled
from cifarlab.training.partition import partition

FITTED = ("flip", "crop", "cutout")  # Fitted to the images anew each time, so no record holds the outcome.
AUTO_DRAWS_ON = ("auto", "finetune", "probe", "cnn")
AUTO_ADDS = ("image_size", "patch_drop", "backprop_share", "int8", "val_fraction")


def left_to_auto(resolved: Resolved) -> set[str]:
    """The settings that the recipe `auto` has yet to choose."""
    if resolved.recipe != "auto" or not resolved.experiment.budget:
        return set()
    return set(AUTO_ADDS).union(*map(read_recipe, AUTO_DRAWS_ON)) - {"budget"} - resolved.given


def in_effect_for(recorded: dict[str, Any], data: Data | None) -> dict[str, Any]:
    """For a stored run with these settings, which trained on this data."""
    with suppress(ValueError):  # Its changes may have taken it past what could be asked for.
        found = in_effect(Resolved(Experiment.model_validate(recorded), {}), data)
        return recorded | {key: found[key] for key in FITTED if key in found}
    return recorded


def in_effect(resolved: Resolved, data: Data | None) -> dict[str, Any]:
    """It builds no model, and decodes no photo at another size."""
    experiment = resolved.experiment
    used: dict[str, Any] = {}
    with suppress(CifarlabError):  # A half-typed model, or too few images to split: Start explains those.
        used["image_size"] = side = setup.input_side(experiment)
        if data is not None:
            experiment = settled(experiment, balancing(data, [experiment]))
            fitted = ("flip",) if side and data.decode else FITTED
            used |= {key: getattr(Augmentation.of(experiment, data), key) for key in fitted}
            used |= {"balance": experiment.balance, "metric": experiment.metric}
            train, _ = partition(data, experiment.model_copy(update={"fold": experiment.fold or 0}), None)
            used["batch_size"] = setup.with_fitted_batch(experiment, len(train)).batch_size
    return used | dict.fromkeys(left_to_auto(resolved), "automatic")
