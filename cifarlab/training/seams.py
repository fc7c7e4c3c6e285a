"""Which method and callbacks an experiment asks for: our techniques, and the user's own."""

from typing import Any

from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.models.build import call
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.training import setup
from cifarlab.training.batch import Method, usual_step
from cifarlab.training.callbacks import check_hooks
from cifarlab.training.hardware import Hardware
from cifarlab.training.techniques.average import MovingAverage
from cifarlab.training.techniques.early_stopping import EarlyStopping
from cifarlab.training.techniques.first_weights import HeadFitting, Whitening
from cifarlab.training.techniques.growing import FewerPatches, GrowingImages
from cifarlab.training.techniques.probe import Probe


def choose_method(experiment: Experiment, code: Code, hardware: Hardware, unused: dict[str, str]) -> Method:
    if experiment.freeze == "backbone":
        keys = ("start_scale", "head_first", "compile", "layer_decay")
        unused |= dict.fromkeys(keys, "a frozen backbone sees each image once, and its head alone trains")
        return Probe()
    method = _instance("step", code["step"], hardware) if "step" in code else usual_step
    if not callable(method):
        raise CifarlabError(f"step is {method!r}. Give a function of (model, batch).")
    return method


def choose_callbacks(
    experiment: Experiment,
    code: Code,
    hardware: Hardware,
    model: nn.Module,
    head_is_new: bool,
    unused: dict[str, str],
) -> dict[str, Any]:
    """In the order that they act. The user's see the first weights, and the average sees what theirs did."""
    own = [_instance("callbacks", callback, hardware) for callback in code.get("callbacks", ())]
    for callback in own:
        check_hooks(callback)
    if not (has_head := setup.has_linear_head(model)):
        unused["head_first"] = f"{experiment.model} is not a timm backbone with a linear head"
    whole = experiment.freeze != "backbone"
    wanted = {
        "head": whole and has_head and head_is_new and experiment.head_first and HeadFitting(),
        "whitening": isinstance(model, FastCnn) and Whitening(),
        "growing": whole and experiment.start_scale < 1 and GrowingImages(),
        "patches": experiment.patch_drop and FewerPatches(),
        **{f"own {place}": callback for place, callback in enumerate(own)},
        "averaging": experiment.ema and MovingAverage(),
        "patience": experiment.patience and EarlyStopping(),
    }
    return {name: callback for name, callback in wanted.items() if name.startswith("own") or callback}


def _instance(setting: str, given: Any, hardware: Hardware) -> Any:
    try:
        made = call(setting, given) if isinstance(given, type) else setup.own_copy(setting, given)
    except CifarlabError as error:
        if not isinstance(given, type):
            raise
        raise CifarlabError(
            f"{setting}: {given.__name__} needs arguments. Give an instance of it."
        ) from error
    return setup.placed(made, hardware)
