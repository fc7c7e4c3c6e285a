"""The whole training step, and validation."""

import torch
from torch import Tensor, nn

from cifarlab.training import ranks, sampling
from cifarlab.training.batch import Batch
from cifarlab.training.calibration import fit_temperature, to_probabilities
from cifarlab.training.gradients import gradients
from cifarlab.training.history import Row
from cifarlab.training.metrics import METRICS, Metric
from cifarlab.training.optimizers import admit_latecomers
from cifarlab.training.state import TrainingState


def take_step(training: TrainingState, lr: float) -> None:
    """Train on the next batch. Nothing here waits for the device."""
    training.begin_step(lr)
    with training.seeded():
        training.call("before_step")
        training.rates.set(training.lr)
        training.batch = batch = training.next_batch()
        graph = training.graph
        training.loss = graph(descend, training, batch) if graph else descend(training, batch)
        training.progress.step += 1
        training.call("after_step")


def descend(training: TrainingState, batch: Batch) -> Tensor:
    result = gradients(training, batch)  # This runs the method: `usual_step`, or the user's `step`.
    training.count(batch, result)
    if not result.get("updated"):
        training.scaler.unscale_(training.optimizer)
        training.call("after_backward")
        if limit := training.experiment.grad_clip:
            nn.utils.clip_grad_norm_(training.weights, limit, foreach=training.hardware.fuses_optimizers)
        admit_latecomers(training.optimizer, training.weights)
        training.scaler.step(training.optimizer)  # The scaler matters in float16 alone.
        training.scaler.update()
    return result["loss"]


def validate(training: TrainingState) -> Row:
    """The scores on the validation images, if there are any."""

    def scores() -> Row:
        assert training.val is not None
        training.validated = outputs = training.val_outputs(training)
        labels = training.hardware.upload(torch.tensor(training.val.labels))
        usual = ["accuracy"] * bool(training.data.classes) + ["balanced_accuracy"] * training.is_skewed
        metrics = dict.fromkeys([*(METRICS[name] for name in usual), training.metric])
        with torch.no_grad():
            loss = training.criterion(outputs, labels, "scoring").item()
            usable = [metric for metric in metrics if metric.function and outputs.isfinite().all()]
            return {"val_loss": loss} | {each.column: measured(each, outputs, labels) for each in usable}

    def measured(metric: Metric, outputs: Tensor, labels: Tensor) -> float:
        if metric.takes_probabilities:
            temperature = fit_temperature(outputs.cpu(), labels.cpu(), training.gives_probabilities)
            outputs = to_probabilities(outputs, temperature, training.gives_probabilities)
        return metric(outputs, labels)

    training.call_seeded("before_validation")
    return {} if training.val is None else ranks.from_leader(scores)


def appraise(training: TrainingState, outputs: Tensor, calibrates: bool) -> None:
    """Note the temperature and the intervals of the weights that gave these validation outputs."""
    assert training.val is not None and training.val.labels is not None
    progress, labels, outputs = training.progress, training.val.labels, outputs.cpu()
    progress.intervals = sampling.intervals(outputs.argmax(1).numpy(), labels, training.val.groups)
    if calibrates:
        progress.temperature = fit_temperature(outputs, torch.tensor(labels), training.gives_probabilities)
