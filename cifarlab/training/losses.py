"""Makes the loss that an experiment names."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.models.build import accepted, call, torch_class
from cifarlab.training.balance import BalancedLoss, has_own_loss
from cifarlab.training.hardware import Hardware

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Criterion:
    """A loss function as a run applies it: in full precision, and as the batch's mean."""

    function: Any
    hardware: Hardware
    outputs: int
    takes_logarithms: Collection[str] = ()  # The modes in which the model has applied a softmax already.
    calls: int = 0

    def __call__(self, outputs: Tensor, labels: Tensor, mode: str = "training") -> Tensor:
        if self.hardware.half_type and torch.is_autocast_enabled(self.hardware.device.type):
            with torch.autocast(self.hardware.device.type, enabled=False):
                return self(outputs, labels, mode)
        self.calls += 1
        outputs = outputs.to(self.hardware.weight_type)
        if mode in self.takes_logarithms:  # Cross-entropy's own softmax then undoes the logarithm.
            outputs = outputs.clamp_min(1e-12).log()
        loss = self.function(outputs, labels.to(outputs.dtype) if labels.is_floating_point() else labels)
        return loss.mean() if loss.ndim else loss

    @property
    def is_cross_entropy(self) -> bool:
        function = getattr(self.function, "func", self.function)
        return function is functional.cross_entropy or isinstance(
            function, nn.CrossEntropyLoss | BalancedLoss
        )

    def check(self, name: str, labels: Tensor) -> None:
        """The user's own loss may keep state, so only torch's are tried out."""
        if type(self.function).__module__.startswith("torch.nn."):
            try:
                with warnings.catch_warnings(action="error"):
                    self(labels.new_full((len(labels), self.outputs), 0.5, dtype=torch.float32), labels)
            except (RuntimeError, ValueError, TypeError, UserWarning) as error:
                kind = "target values" if labels.is_floating_point() else "class numbers"
                raise CifarlabError(
                    f"loss {name} cannot compare {self.outputs} outputs with {kind}: {error} "
                    "Choose another, mend loss_args, or pass a function of (outputs, labels)."
                ) from None


def make_loss(experiment: Experiment, loss: Any, counts: Sequence[int], unused: dict[str, str]) -> Any:
    """`loss` is the run's copy of the user's class, function or module, if there is one. Regression has no `counts`."""
    arguments, smoothing = dict(experiment.loss_args), {"label_smoothing": experiment.label_smoothing}
    if has_own_loss(experiment):
        unused["balance"] = "only the usual cross-entropy can be balanced, not your own loss or loss_args"
    elif experiment.balance and counts:
        loss, arguments["counts"] = BalancedLoss, counts
    if loss is None and experiment.loss == "cross-entropy":
        if not counts:
            unused |= dict.fromkeys(("label_smoothing", "loss_args", "balance"), "the data has no classes")
            return functional.mse_loss
        loss = nn.CrossEntropyLoss if arguments else functional.cross_entropy
    if loss is None:
        loss = torch_class("loss", experiment.loss, nn, nn.modules.loss._Loss, ("cross-entropy",))
    if isinstance(arguments.get("weight"), list):
        arguments["weight"] = torch.tensor(arguments["weight"], dtype=torch.float32)
    if isinstance(loss, type) or experiment.label_smoothing:
        arguments = accepted(loss, smoothing) | arguments
    if not isinstance(loss, type) and getattr(loss, "label_smoothing", None) == 0:
        loss.label_smoothing = experiment.label_smoothing
    if arguments.get("label_smoothing", getattr(loss, "label_smoothing", None)) != experiment.label_smoothing:
        unused["label_smoothing"] = f"loss {experiment.loss} takes none, or has its own"
    if isinstance(loss, type):
        return call("loss", loss, **arguments)
    return partial(loss, **arguments) if arguments else loss
