"""Replays one step of the user's code on a few images, since reading code cannot prove that it is unchanged.

The weights are made up, so the outcome depends on the code alone, and nothing that the step does is kept.
"""

import math
import platform
from typing import Any

import numpy as np
import torch
from torch import nn
from xxhash import xxh3_64_hexdigest

from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, listening
from cifarlab.experiment import Code, Experiment
from cifarlab.inspection.fingerprint import Walk, fingerprint
from cifarlab.inspection.snapshot import Snapshot
from cifarlab.stored.records import FIRST_WEIGHTS
from cifarlab.training import ranks, setup
from cifarlab.training.assembly import Start, assemble
from cifarlab.training.beginning import begin, few_images
from cifarlab.training.hardware import Hardware
from cifarlab.training.history import Progress
from cifarlab.training.state import TrainingState
from cifarlab.training.step import take_step

Evidence = dict[str, Any]
# The relative error allowed where the arithmetic is the same as it was, and where it is not.
TOLERANCES = {True: 1e-6, False: 5e-3}
PLAIN = {"precision": "float32", "compile": False, "fast_paths": False, "normalize": "none", "ema": 0.0}
PLAIN |= {"pretrained": False, "init_from": None, "min_batches": 0, "accumulate": 1, "val_fraction": 0.0}
PLAIN |= {"folds": None, "fold": None, "int8": False, "backprop_share": 1.0}


def rehearse(data: Data, experiment: Experiment, code: Code, device: str | None) -> Evidence:
    """Code that needs whole batches, or its GPU, is given them once a few images on the CPU have failed."""
    evidence: Evidence = {"reach": {key: Walk(value).further().digest for key, value in code.items()}}
    # What code writes cannot be undone, and made-up weights must not replace a checkpoint of the user's.
    code = {key: value for key, value in code.items() if key != "step" or not _writes_files(value)}
    code |= {"callbacks": [each for each in code.get("callbacks", ()) if not _writes_files(each)]}
    whole, few = experiment.batch_size, few_images(setup.input_shape(data, experiment)[1:])
    attempts = [("cpu", min(few, whole)), ("cpu", whole), (str(Hardware.choose(device).device), whole)]
    for place, count in dict.fromkeys(attempts):
        sizes = {"limit": max(2, count), "batch_size": count, "image_size": setup.input_side(experiment)}
        try:
            with Snapshot(code), ranks.alone(), listening(lambda text: None):
                _step(data, experiment.model_copy(update=PLAIN | sizes), code, place, evidence)
            break
        except Exception as error:  # Training itself will show it, with the user's own traceback.
            evidence["replay"] = str(error) if isinstance(error, CifarlabError) else type(error).__name__
    arithmetic = repr([platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()])
    return evidence | {
        "draws": f"{platform.machine()} {torch.__version__} {place}",  # Others may draw other random numbers.
        "arithmetic": xxh3_64_hexdigest(arithmetic.encode()) if place == "cpu" else None,
    }


def _writes_files(thing: Any) -> bool:
    return Walk(thing, contents=False).further().writes_files


def _step(data: Data, experiment: Experiment, code: Code, device: str, evidence: Evidence) -> None:
    shape, outputs, source = setup.input_shape(data, experiment), setup.output_count(data), code.get("model")
    model = setup.fresh_model(experiment, source, outputs, shape, False, Hardware.choose("cpu"))
    is_made = source is not None and not isinstance(source, nn.Module)
    if is_made:  # A factory may read a file, which its code does not show.
        evidence[FIRST_WEIGHTS] = fingerprint(tuple(model.state_dict(keep_vars=True).values()))
    measure = _Measure()
    training = assemble(data, experiment, code, device, Start(), model)
    training.attach(measure)
    options = {key: value for key, value in training.optimizer.defaults.items() if key != "fused"}
    own = [training.method, training.criterion.function, *training.own_callbacks]
    evidence["built"] = Walk([is_made and model, own, options], contents=False).digest
    _make_up_weights(model, isinstance(source, nn.Module))
    training.progress = Progress(steps_per_epoch=10, planned_steps=100, total_steps=100)
    begin(training)
    calls = training.criterion.calls
    take_step(training, 1e-8)
    training.enter_logged()
    evidence |= {"replay": measure.sizes, "uses_loss": training.criterion.calls > calls}


def _make_up_weights(model: nn.Module, is_instance: bool) -> None:
    """A stored run no longer has its first weights, and zeros among them would hide what the gradients do."""
    values = torch.rand(2**16 + 1, generator=torch.Generator().manual_seed(0))
    for index, tensor in enumerate(model.state_dict().values()):
        if tensor.is_floating_point() and tensor.numel():
            drawn = values.roll(7919 * index).repeat(tensor.numel() // len(values) + 1)[: tensor.numel()]
            spread = math.sqrt(12 * len(tensor) / tensor.numel()) if tensor.ndim > 1 else 0
            tensor.copy_(((drawn - 0.5) * spread if spread else drawn / 2 + 0.25).view(tensor.shape))
        elif is_instance:
            tensor.zero_()


class _Measure:
    def __init__(self) -> None:
        self.sizes: list[list[float]] = []

    def after_backward(self, training: TrainingState) -> None:
        self.sizes.append([0.0 if w.grad is None else w.grad.norm().item() for w in training.weights])

    def after_step(self, training: TrainingState) -> None:
        self.sizes += [[training.loss.item()], [w.norm().item() for w in training.weights], [training.lr]]


def replays_agree(first: Evidence, second: Evidence) -> bool:
    one, other = first["replay"], second["replay"]
    if isinstance(one, str) or isinstance(other, str) or list(map(len, one)) != list(map(len, other)):
        return isinstance(one, str) and isinstance(other, str)
    tolerance = TOLERANCES[first["arithmetic"] is not None and first["arithmetic"] == second["arithmetic"]]
    return all(
        np.allclose(now, then, tolerance, tolerance * np.nan_to_num(np.abs(then)).max() / 100, equal_nan=True)
        for now, then in zip(one, other, strict=True)
    )
