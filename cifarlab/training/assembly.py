"""Builds a run's training state from its experiment, and checks it, before anything is trained or written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.dataset import Data
from cifarlab.data.own_augment import OwnAugment
from cifarlab.data.policies.policy import policies_for
from cifarlab.data.preprocess import Preprocess, to_float
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.inspection.variables import Variables
from cifarlab.models import backbones, build
from cifarlab.models.weights import load_start
from cifarlab.training import checks, optimizers, setup
from cifarlab.training.balance import balancing, class_counts, settled
from cifarlab.training.hardware import Hardware
from cifarlab.training.losses import Criterion, make_loss
from cifarlab.training.measures import is_skewed
from cifarlab.training.metrics import are_probabilities, choose_metric
from cifarlab.training.partition import partition
from cifarlab.training.scorer import Scorer
from cifarlab.training.seams import choose_seams
from cifarlab.training.state import TrainingState


@dataclass
class Start:
    """What a run starts from, if not from nothing: `init_from`'s weights, or its own record when it goes on."""

    name: str = ""
    weights: dict[str, Tensor] | None = None
    classes: list[Any] | None = None  # Those that the weights were trained for, if that is known.
    trained: np.ndarray | None = (
        None  # Hashes of the images that they were trained on, and of their relatives.
    )
    traces: dict[str, np.ndarray] = field(default_factory=dict)  # What such relatives are known by.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    resumed: bool = False
    made_in_format: int = 2


def assemble(
    data: Data, experiment: Experiment, code: Code, device: str | None, start: Start, model: Any = None
) -> TrainingState:
    """`code` must be complete. A `model` is taken over in place of a fresh one."""
    hardware, data = Hardware.choose(device, experiment.precision), data.at_size(setup.input_side(experiment))
    train, val = partition(data, experiment, start.trained)
    experiment = setup.with_fitted_batch(settled(experiment, balancing(data, [experiment])), len(train))
    unused, has_own_code = setup.unused_settings(experiment, data), setup.has_own_code(experiment, code)
    variables = Variables(code if has_own_code else None)  # Before any of the code has run.
    policies_for(experiment.augment, train)  # One that cannot act on these images is refused here.
    model, shape, head_is_new, tried = _starting_model(data, experiment, code, hardware, start, model)
    checks.check_batches(model, experiment, len(train))
    is_current = start.made_in_format > 1
    if not is_current:
        experiment = _without_what_was_ignored(experiment, code, model)

    augment = OwnAugment(code["augment"], per_image=is_current) if "augment" in code else None
    statistics: Any = [start.preprocessing[key] for key in ("mean", "std") if key in start.preprocessing]
    if augment and augment.normalization:
        statistics = augment.normalization
        if experiment.normalize not in ("auto", "none"):
            unused["normalize"] = "the Normalize in augment takes its place"
    setup.check_statistics(experiment, shape[0], train)
    preprocess = Preprocess(shape, *(statistics or setup.normalization(experiment, model, data, train)))

    counts = class_counts(train, data.classes)
    loss = make_loss(experiment, setup.own_copy("loss", code.get("loss")), counts, unused)
    criterion = Criterion(setup.placed(loss, hardware), hardware, setup.output_count(data))
    for name, thing in (("loss", criterion.function), ("augment", code.get("augment"))):
        variables.add(name, thing if name in code else None)
    seen = is_current and has_own_code and bool(data.classes) and are_probabilities(tried)
    ends_in_softmax = checks.softmax_modes(model, shape, hardware, seen)
    if criterion.is_cross_entropy and (is_current or experiment.loss == "cross-entropy"):
        criterion.takes_logarithms = ends_in_softmax
    labels = hardware.upload(torch.tensor(np.asarray(train.labels)[[0, 0, 0]]))
    if augment is None:
        criterion.check(experiment.loss, labels)
    elif train.dtype == np.uint8 and not start.resumed:
        with hardware.seeded(0):
            augment.check(to_float(hardware.upload(torch.from_numpy(train.take([0, 0, 0])))), labels)

    method, callbacks = choose_seams(experiment, code, hardware, model, head_is_new, unused)
    # A callback or a loop may unfreeze layers, but the user's optimiser may not expect frozen ones.
    may_thaw = is_current and ("optimizer" not in code or bool(code.get("callbacks")))
    factory = code.get("optimizer")
    optimizer, peak = optimizers.make_optimizer(model, may_thaw, experiment, factory, hardware, unused)
    for learner in (part for part in (criterion.function, method) if isinstance(part, nn.Module)):
        if learnt := [weight for weight in learner.parameters() if weight.requires_grad]:
            optimizer.add_param_group({"params": learnt})

    training = TrainingState(
        experiment=experiment,
        data=data,
        train=train,
        val=val,
        hardware=hardware,
        model=model,
        scorer=Scorer(model, preprocess, hardware, experiment.fast_paths),
        gives_probabilities="scoring" in ends_in_softmax,
        method=method,
        criterion=criterion,
        augment=augment,
        rates=optimizers.Rates(optimizer, peak),
        metric=choose_metric(experiment.metric, code.get("metric"), not data.classes),
        is_skewed=is_current
        and any(is_skewed(class_counts(s, data.classes)) for s in (data.train, data.val)),
        callbacks=callbacks,
        has_own_code=has_own_code,
        variables=variables,
        resumed=start.resumed,
        unused=unused,
    )
    training.call("check_run")
    return training


def _starting_model(
    data: Data, experiment: Experiment, code: Code, hardware: Hardware, start: Start, model: Any
) -> tuple[nn.Module, Sequence[int], bool, Tensor]:
    """The model on its hardware, its input's shape, whether its head is new on a trained body, and some outputs."""
    shape = start.preprocessing.get("shape") or setup.input_shape(data, experiment)
    outputs = setup.output_count(data)
    head_is_new = pretrained = experiment.pretrained and not start.resumed and start.weights is None
    if model is None:
        model = setup.fresh_model(experiment, code.get("model"), outputs, shape, pretrained, hardware)
    model.to(hardware.device, hardware.weight_type)
    try:
        tried = checks.try_out(model, shape, outputs, hardware, experiment.seed)
    except CifarlabError:
        if shape[0] != 1 or build.input_channels(model) != 3:
            raise
        shape = 3, *shape[1:]  # Grey images are repeated.
        tried = checks.try_out(model, shape, outputs, hardware, experiment.seed)
    if start.weights is not None:
        same_classes = None if start.classes is None else start.classes == data.classes
        images = checks.noise(shape, hardware)
        head_is_new = not load_start(model, start.weights, start.name, same_classes, images)
        if head_is_new and experiment.epochs == 0:
            raise CifarlabError(
                f"epochs is 0, but {start.name} has no head for the {outputs} classes of {data.name}, so there is "
                "nothing to score. Give the data that it was trained for, or some epochs."
            )
    _freeze(model, experiment)
    return model.train(), shape, head_is_new and bool(data.classes), tried


def _without_what_was_ignored(experiment: Experiment, code: Code, model: nn.Module) -> Experiment:
    """A run of format 1 goes on as it began: these settings did not reach the user's own objects."""
    changes = {"label_smoothing": 0.0} if "loss" in code and not isinstance(code["loss"], type) else {}
    changes |= {} if backbones.is_backbone(model) and "optimizer" not in code else {"layer_decay": 1.0}
    return experiment.model_copy(update=changes)


def _freeze(model: Any, experiment: Experiment) -> None:
    freeze = experiment.freeze
    if not freeze:
        return
    if not setup.has_linear_head(model):
        raise CifarlabError(
            f"freeze is {freeze!r}, but {experiment.model} is not a timm backbone with a linear head. "
            "Choose such a model, or set requires_grad in your own."
        )
    depths = backbones.layer_numbers(model)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = freeze != "backbone" and depths[name] >= freeze
    model.get_classifier().requires_grad_(True)
