"""Builds a run's training state from its experiment, and checks it, before anything is trained or written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.dataset import Data
from cifarlab.data.own_augment import OwnAugment
from cifarlab.data.preprocess import Preprocess, to_float
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.models import backbones, build
from cifarlab.models.weights import load_start
from cifarlab.training import checks, optimizers, setup
from cifarlab.training.hardware import Hardware
from cifarlab.training.losses import Criterion, make_loss
from cifarlab.training.metrics import are_probabilities, choose_metric
from cifarlab.training.scorer import Scorer
from cifarlab.training.seams import choose_callbacks, choose_method
from cifarlab.training.state import TrainingState


@dataclass
class Start:
    """What a run starts from, if not from nothing: `init_from`'s weights, or its own record when it goes on."""

    name: str = ""
    weights: dict[str, Tensor] | None = None
    classes: list[Any] | None = None  # Those that the weights were trained for, if that is known.
    trained: np.ndarray | None = None  # Hashes of the images that they were trained on.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    resumed: bool = False
    made_in_format: int = 2


def assemble(
    data: Data,
    experiment: Experiment,
    code: Code,
    device: str | None,
    start: Start,
    model: nn.Module | None = None,
    last: dict[str, Any] | None = None,
) -> TrainingState:
    """`code` must be complete. A `model` is taken over in place of a fresh one, and the `last` callbacks act last."""
    hardware, is_format_1 = Hardware.choose(device, experiment.precision), start.made_in_format == 1
    data, unused, has_own_code = (
        data.at_size(setup.input_side(experiment)),
        {},
        setup.has_own_code(experiment, code),
    )
    train, val = data.partition(experiment.val_fraction, experiment.limit, start.trained)
    experiment, outputs = setup.with_fitted_batch(experiment, len(train)), setup.output_count(data)

    shape = start.preprocessing.get("shape") or setup.input_shape(data, experiment)
    pretrained = experiment.pretrained and not start.resumed and start.weights is None
    if model is None:
        model = setup.fresh_model(experiment, code.get("model"), outputs, shape, pretrained, hardware)
    model.to(hardware.device, hardware.weight_type)
    try:
        example = checks.try_out(model, shape, outputs, hardware, experiment.seed)
    except CifarlabError:
        if shape[0] != 1 or build.input_channels(model) != 3:
            raise
        example = checks.try_out(model, shape := (3, *shape[1:]), outputs, hardware, experiment.seed)
    head_is_new = pretrained
    if start.weights is not None:
        same_classes = None if start.classes is None else start.classes == data.classes
        head_is_new = not load_start(
            model, start.weights, start.name, same_classes, checks.noise(shape, hardware)
        )
    _freeze(model, experiment)
    checks.check_batches(model, experiment, len(train))
    model.train()

    augment = OwnAugment(code["augment"], per_image=not is_format_1) if "augment" in code else None
    if augment and augment.normalization and experiment.normalize == "data":
        unused["normalize"] = "the Normalize in augment takes its place"
    statistics = (
        (augment and augment.normalization)
        or [start.preprocessing[key] for key in ("mean", "std") if key in start.preprocessing]
        or setup.normalization(experiment, model, data, train)
    )
    preprocess = Preprocess(shape, *statistics)

    if is_format_1:  # These had no effect on the user's own objects.
        is_object = "loss" in code and not isinstance(code["loss"], type)
        is_layered = backbones.is_backbone(model) and "optimizer" not in code
        experiment = experiment.model_copy(
            update={}
            | ({"label_smoothing": 0.0} if is_object else {})
            | ({} if is_layered else {"layer_decay": 1.0})
        )
    loss = make_loss(experiment, setup.own_copy("loss", code.get("loss")), not data.classes, unused)
    criterion = Criterion(setup.placed(loss, hardware), hardware, outputs)
    marked = getattr(model, "gives_probabilities", False)
    found = bool(data.classes) and not is_format_1 and not marked and are_probabilities(example)
    if criterion.is_cross_entropy and (experiment.loss == "cross-entropy" or not is_format_1):
        criterion.takes_logarithms = marked or (
            found and checks.trains_on_probabilities(model, shape, hardware)
        )
    labels = hardware.upload(torch.tensor(np.asarray(train.labels)[[0, 0, 0]]))
    if augment is None:
        criterion.check(experiment.loss, labels)
    elif train.dtype == np.uint8 and not start.resumed:
        with hardware.seeded(0):
            augment.check(to_float(hardware.upload(torch.from_numpy(train.take([0, 0, 0])))), labels)

    with hardware.seeded(experiment.seed, -1, 1):
        method = choose_method(experiment, code, hardware, unused)
        callbacks = choose_callbacks(
            experiment, code, hardware, model, head_is_new and bool(data.classes), unused
        )
    optimizer, peak = optimizers.make_optimizer(model, experiment, code.get("optimizer"), hardware, unused)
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
        forward=torch.compile(model, dynamic=False) if experiment.compile else model,  # type: ignore[arg-type]
        scorer=Scorer(model, preprocess, hardware, experiment.fast_paths),
        gives_probabilities=marked or found,
        method=method,
        criterion=criterion,
        augment=augment,
        optimizer=optimizer,
        rates=optimizers.Rates(optimizer, peak),
        metric=choose_metric(experiment.metric, code.get("metric"), not data.classes),
        callbacks=callbacks | (last or {}),
        has_own_code=has_own_code,
        resumed=start.resumed,
        unused=unused | setup.unused_settings(experiment, data),
    )
    training.call("check_run")
    return training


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
