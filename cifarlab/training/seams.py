"""Which method and callbacks an experiment asks for: our techniques, and the user's own."""

import inspect
from contextlib import nullcontext
from typing import Any

from torch import nn

from cifarlab.accelerate import int8
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.training import setup
from cifarlab.training.batch import Method, usual_step
from cifarlab.training.callbacks import check_hooks
from cifarlab.training.hardware import Hardware
from cifarlab.training.optimizers import Unused
from cifarlab.training.techniques.average import MovingAverage
from cifarlab.training.techniques.doubted import Doubted
from cifarlab.training.techniques.early_stopping import EarlyStopping
from cifarlab.training.techniques.first_weights import HeadFitting, Whitening
from cifarlab.training.techniques.growing import FewerPatches, GrowingImages
from cifarlab.training.techniques.late_freezing import LateFreezing, lowest_third
from cifarlab.training.techniques.probe import Probe


def choose_seams(
    experiment: Experiment, code: Code, hardware: Hardware, model: nn.Module, new_head: bool, unused: Unused
) -> tuple[Method, dict[str, Any]]:
    """Callbacks act in this order: the user's see the first weights, and the average sees what theirs did."""
    with hardware.seeded(experiment.seed, -1, 1) if code.keys() & {"step", "callbacks"} else nullcontext():
        method = _instance("step", code["step"], hardware) if "step" in code else usual_step
        own = [_instance("callbacks", callback, hardware) for callback in code.get("callbacks", ())]
    if not callable(method):
        raise CifarlabError(f"step is {method!r}. Give a function of (model, batch).")
    for callback in own:
        check_hooks(callback)
    if not setup.has_linear_head(model):
        unused["head_first"] = f"{experiment.model} is not a timm backbone with a linear head"
    if experiment.freeze == "backbone":
        method, reason = Probe(), "a frozen backbone sees each image once, and its head alone trains"
        unused |= dict.fromkeys(
            ("start_scale", "head_first", "compile", "layer_decay", "backprop_share"), reason
        )
    elif "step" in code:
        unused["backprop_share"] = "step takes its place"
    elif experiment.backprop_share < 1:
        method = Doubted(experiment.backprop_share)
    if experiment.int8 and (
        reason := _against_int8(experiment, hardware, model, isinstance(method, Doubted))
    ):
        unused["int8"] = reason
    if experiment.freeze_late and not lowest_third(model):
        unused["freeze_late"] = f"{experiment.model} has fewer than three layers that train"
    wanted = {
        "head": new_head and "head_first" not in unused and experiment.head_first and HeadFitting(),
        "whitening": isinstance(model, FastCnn) and Whitening(),
        "growing": "start_scale" not in unused and experiment.start_scale < 1 and GrowingImages(),
        "patches": experiment.patch_drop and FewerPatches(),
        "freezing": experiment.freeze_late and "freeze_late" not in unused and LateFreezing(),
        **{f"own {place}": callback for place, callback in enumerate(own)},
        "averaging": experiment.ema and MovingAverage(),
        "patience": experiment.patience and EarlyStopping(),
    }
    return method, {name: each for name, each in wanted.items() if name.startswith("own") or each}


def _against_int8(experiment: Experiment, hardware: Hardware, model: nn.Module, looks_first: bool) -> str:
    wide: list[Any] = list(filter(int8.is_wide, model.modules()))
    if not int8.is_available(hardware.device) or hardware.precision == "float64":
        return "that needs an x86 CPU, and no float64"
    if not experiment.fast_paths or experiment.compile:
        return "that is a shortcut, which fast_paths=False and compile turn off"
    if not any(looks_first or not layer.weight.requires_grad for layer in wide):
        return (
            f"{experiment.model} has no wide linear layer that is frozen, or that backprop_share runs ahead"
        )
    return ""


def _instance(setting: str, given: Any, hardware: Hardware) -> Any:
    if not isinstance(given, type):
        return setup.placed(setup.own_copy(setting, given), hardware)
    try:
        inspect.signature(given).bind()
    except TypeError:
        raise CifarlabError(f"{setting}: {given.__name__} needs arguments. Give an instance of it.") from None
    return setup.placed(given(), hardware)
