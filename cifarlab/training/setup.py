"""What a run starts from: its images, its network's input, its code and its model."""

import copy
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.dataset import Data, Split
from cifarlab.data.preprocess import channel_statistics
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Code, Experiment
from cifarlab.inspection.fingerprint import Walk
from cifarlab.models import backbones, build, catalogue
from cifarlab.models.importing import import_object, is_import_path, is_own
from cifarlab.policy_names import policies_in
from cifarlab.training.hardware import Hardware
from cifarlab.training.schedule import SHAPES

SMALLEST_FITTED_BATCH = 16
_RESULTS: WeakKeyDictionary[Data, dict[str, tuple[np.ndarray, Any]]] = WeakKeyDictionary()


def complete_code(experiment: Experiment, code: Code) -> Code:
    """Add the objects that the experiment names by import path."""
    found = {key: code.get(key, getattr(experiment, key)) for key in CODE_SETTINGS}

    def imported(key: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if key == "augment" and policies_in(value):
            return None
        if key in ("step", "callbacks") and not is_import_path(value):
            raise CifarlabError(f"{key} is {value!r}. Give your own object, or its path as module:name.")
        return import_object(key, value) if is_import_path(value) else None

    callbacks = [imported("callbacks", value) for value in found.pop("callbacks")]
    found = {key: imported(key, value) for key, value in found.items()} | {"callbacks": callbacks or None}
    return {key: value for key, value in found.items() if value is not None}


def has_own_code(experiment: Experiment, code: Code) -> bool:
    """Whether any of this code is the user's. An instance of one of our classes may hold some."""
    definitions = [key for key, value in code.items() if isinstance(value, type | FunctionType)]
    return not all(key in definitions and is_own(getattr(experiment, key)) for key in code)


def own_copy(setting: str, thing: Any) -> Any:
    """The run's own instance of a step, callback or loss, so that the user's is as new for the next run."""
    try:
        return build.copied(thing) if isinstance(thing, nn.Module) else copy.deepcopy(thing)
    except (TypeError, RuntimeError) as error:
        if setting == "loss":
            return thing
        raise CifarlabError(
            f"{setting}: each run copies {type(thing).__name__}, which fails: {error}. Open files in set_up."
        ) from error


def placed(thing: Any, hardware: Hardware) -> Any:
    return thing.to(hardware.device, hardware.weight_type) if isinstance(thing, nn.Module) else thing


def has_linear_head(model: Any) -> bool:
    return backbones.is_backbone(model) and isinstance(model.get_classifier(), nn.Linear)


def unused_settings(experiment: Experiment, data: Data) -> dict[str, str]:
    """The settings that the schedule or the data leave without effect, each with the reason."""
    idle = ["warmup"] * (experiment.schedule not in (*SHAPES, "step"))
    idle += ["schedule_args"] * (experiment.schedule in (*SHAPES, "one-cycle"))
    unused = dict.fromkeys(idle, f"schedule {experiment.schedule} takes none")
    if data.train.live:
        reason = "the Dataset has its own random transform"
        unused |= dict.fromkeys(("flip", "crop", "cutout", "jitter"), reason)
    return unused


def fresh_model(
    experiment: Experiment, source: Any, outputs: int, shape: Sequence[int], pretrained: bool, on: Hardware
) -> nn.Module:
    """A seeded model that shares no weights with anything the user holds."""
    with on.seeded(experiment.seed):
        model = build.build_model(experiment.model, source, experiment.model_args, outputs, shape, pretrained)
    if source is None or isinstance(source, nn.Module):
        return model
    reached, weights = Walk(source, contents=False), model.state_dict(keep_vars=True).values()
    shares = not reached.digest or any(id(each) in reached.seen for each in weights)
    return build.copied(model) if shares else model  # A factory may wrap a global backbone.


def input_side(experiment: Experiment) -> int | None:
    return experiment.image_size or catalogue.native_size(experiment.model, experiment.pretrained)


def with_fitted_batch(experiment: Experiment, images: int) -> Experiment:
    if not experiment.min_batches:
        return experiment
    size = min(experiment.batch_size, max(SMALLEST_FITTED_BATCH, images // experiment.min_batches))
    return experiment.model_copy(update={"batch_size": size, "min_batches": 0})


def output_count(data: Data) -> int:
    return len(data.classes) or np.asarray(data.train.labels).shape[1]


def input_shape(data: Data, experiment: Experiment) -> tuple[int, int, int]:
    channels, height, width = data.shape
    side = input_side(experiment)
    return 3 if catalogue.wants_colour(experiment.model) else channels, side or height, side or width


def normalization(experiment: Experiment, model: nn.Module, data: Data, train: Split) -> Sequence[Any]:
    """The mean and the deviation. Images that the user has transformed or standardised are taken as they are."""
    if isinstance(given := experiment.normalize, dict):
        return given["mean"], given["std"]
    prepared = train.live or train.dtype != np.uint8
    if experiment.normalize == "none" or (experiment.normalize == "auto" and prepared):
        return [0.0], [1.0]
    if experiment.normalize == "auto" and experiment.epochs == 0:
        raise CifarlabError(
            f"{experiment.init_from} does not say how its images were normalised, and the score depends on it. "
            "Give normalize=(mean, deviation) as in the script that trained it, or 'data', or 'none'."
        )
    published = getattr(model, "pretrained_cfg", None) or {}
    if experiment.normalize == "auto" and experiment.pretrained and "mean" in published:
        return list(published["mean"]), list(published["std"])
    if experiment.folds and experiment.freeze == "backbone":  # Or its folds could not share their features.
        train = data.train
    return _remembered(data, "statistics", train, lambda: channel_statistics(train))


def check_statistics(experiment: Experiment, channels: int, train: Split) -> None:
    """Refuse a mean and deviation that the user gave for other images than these."""
    if not isinstance(experiment.normalize, dict):
        return
    mean, std = experiment.normalize["mean"], experiment.normalize["std"]
    if len(mean) not in (1, channels):
        raise CifarlabError(f"normalize has {len(mean)} means, but the network takes {channels} channel(s).")
    if train.dtype == np.uint8 and max(mean) > 1 and max(std) > 1:
        raise CifarlabError(f"normalize has the mean {mean}, but pixels go from 0 to 1. Divide both by 255.")


def resident_images(data: Data, split: Split, hardware: Hardware) -> Tensor | None:
    """The split's images on the GPU, if they fit."""
    if split.live or not hardware.has_room_for(len(split) * math.prod(split.shape) * split.dtype.itemsize):
        return None
    place = str(hardware.device)
    return _remembered(data, place, split, lambda: hardware.upload(torch.from_numpy(split.take(slice(None)))))


def _remembered(data: Data, kind: str, split: Split, make: Callable[[], Any]) -> Any:
    """Searches and repeated seeds use the same images again and again. The latest result lives as long as `data`."""
    results = _RESULTS.setdefault(data, {})
    if kind not in results or not np.array_equal(results[kind][0], split.hashes):
        results[kind] = split.hashes, make()
    return results[kind][1]
