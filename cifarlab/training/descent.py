"""One step of gradient descent on one batch, and the running sums of its loss and accuracy."""

import copy
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.data.augment import Augmentation, as_pair_function
from cifarlab.experiment import Code, Experiment
from cifarlab.formats.layered.problem_sgd import DirectStep
from cifarlab.models.importing import is_own
from cifarlab.training import optimizers, ranks
from cifarlab.training.graphs import Replayed
from cifarlab.training.muon import FilterMuon
from cifarlab.training.network import Network

Shortcuts = tuple[tuple[int, int], float]  # The image size, and the share of patches dropped.


def _training_pass(network: Network, experiment: Experiment) -> Callable[..., Tensor]:
    """A function from a batch and its shortcuts to the outputs. A probe's batch holds features."""
    model: Any = network.model
    if experiment.freeze == "backbone":
        return lambda features, *_: model.get_classifier()(features.flatten(1))

    def forward(images: Tensor, size: tuple[int, int], patch_drop: float) -> Tensor:
        return network.forward(network.preprocess.finish(images, size), patch_drop)

    return torch.compile(forward, dynamic=False) if experiment.compile else forward


class Descent:
    def __init__(
        self, network: Network, experiment: Experiment, code: Code, batch_size: int, regression: bool
    ) -> None:
        self.network, self.experiment, self.hardware = network, experiment, network.hardware
        self._batch_size, self._regression = batch_size, regression
        self.loss = optimizers.make_loss(experiment, code, regression)
        if isinstance(self.loss, nn.Module):
            self.loss = copy.deepcopy(self.loss).to(self.hardware.device, self.hardware.weight_type)
        # Cross-entropy applies a softmax of its own, which leaves the logarithms of probabilities as they are.
        is_cross_entropy = experiment.loss == "cross-entropy" and not regression
        self._wants_logarithms = is_cross_entropy and getattr(network.model, "gives_probabilities", False)
        self._augment = as_pair_function(code["augment"]) if "augment" in code else None
        per_step = batch_size * experiment.accumulate
        self.optimizer, self.peak_lr = optimizers.make_optimizer(
            network.model, experiment, code, self.hardware, per_step
        )
        self._weights = [weight for weight in network.model.parameters() if weight.requires_grad]
        if isinstance(self.loss, nn.Module) and (
            learnt := [p for p in self.loss.parameters() if p.requires_grad]
        ):
            self.optimizer.add_param_group({"params": learnt})
            self._weights += learnt
        self._scaler = self.hardware.loss_scaler()
        self._sums = torch.zeros(2, device=self.hardware.device)
        self._loss_sum, self._right = self._sums.unbind()
        self._seen = 0
        self._rate_shares = [float(group["lr"]) / self.peak_lr for group in self.optimizer.param_groups]

        self._foreign = any(not is_own(getattr(experiment, key)) for key in code)
        self._draws: bool | None = True if self._foreign or experiment.patch_drop else None
        self._replayed: Replayed | None = None
        self._rates: Tensor | None = None
        self._direct = DirectStep.where_possible(network.model, self.loss, self.optimizer)
        self._forward = _training_pass(network, experiment)
        self._parallel: ranks.Parallel | None = None
        if experiment.accumulate > 1 or experiment.grad_clip or self.hardware.half_type or ranks.count() > 1:
            self._direct = None
        if self._can_replay(code):
            self._rate_tensor = torch.tensor(self._rate_shares, device=self.hardware.device)
            self._rates = self._rate_tensor * self.peak_lr
            for group, rate in zip(self.optimizer.param_groups, self._rates.unbind(), strict=True):
                group.update({"lr": rate} | ({"capturable": True} if "capturable" in group else {}))
            self._start_replaying()

    def share_among_ranks(self) -> None:
        """Call once the starting weights are set: every rank then takes those of rank 0."""
        if ranks.count() > 1 and self._parallel is None:
            self._parallel = ranks.Parallel(self.network.model, self._forward)
            self._forward = self._parallel.forward

    def _start_replaying(self) -> None:
        # A cycle would keep a finished run's weights and graphs on the GPU until the collector ran.
        with self.hardware.selected():
            self._replayed = Replayed(partial(Descent._descend, weakref.proxy(self)))

    def _can_replay(self, code: Code) -> bool:
        """A graph freezes Python's side of a step, which is safe only for code that is known to us."""
        known_model = self.network.is_vit or type(self.network.model).__module__.startswith("cifarlab.")
        known_optimizer = isinstance(self.optimizer, FilterMuon) or bool(self.optimizer.defaults.get("fused"))
        return (
            self.hardware.replays_graphs
            and not code
            and known_model
            and known_optimizer
            and ranks.count() == 1
        )

    def step(
        self,
        step: int,
        lr: float,
        images: Tensor,
        labels: Tensor,
        augmentation: Augmentation,
        shortcuts: Shortcuts,
    ) -> Tensor:
        if self._rates is not None:
            torch.mul(self._rate_tensor, lr, out=self._rates)
        else:
            for group, share in zip(self.optimizer.param_groups, self._rate_shares, strict=True):
                group["lr"] = lr * share
        if self._draws is False:
            return self._step(step, images, labels, augmentation, shortcuts)
        with self.hardware.seeded(self.experiment.seed, step, ranks.rank()):
            before = [
                generator.get_state() for generator in self.hardware.generators() if self._draws is None
            ]
            loss = self._step(step, images, labels, augmentation, shortcuts)
            if self._draws is None:
                # A built-in model that drew nothing never will, so its later steps need no seeding.
                after = (generator.get_state() for generator in self.hardware.generators())
                self._draws = not all(map(torch.equal, before, after))
        return loss

    def _step(
        self, step: int, images: Tensor, labels: Tensor, augmentation: Augmentation, shortcuts: Shortcuts
    ) -> Tensor:
        if self._augment is not None:
            images, labels = self._augment(images.clone(), labels.clone())
        blend = []
        if augmentation.mixes:
            images, share = augmentation.mix(images, self.experiment.seed, step)
            blend = [labels.roll(1, 0), torch.full((len(labels),), share, device=labels.device)]
        self._seen += len(labels)
        if not self.hardware.is_cuda:
            with nullcontext() if self.experiment.compile else self.network.quickened():
                return self._descend(shortcuts, images, labels, *blend)
        with self.hardware.selected():
            return (self._replayed or self._descend)(shortcuts, images, labels, *blend)

    def _descend(self, shortcuts: Shortcuts, *batch: Tensor) -> Tensor:
        """All the work on the device. It waits for nothing, so that a CUDA graph can hold it."""
        count = batch[0].shape[0]
        if self._direct is not None and len(batch) == 2:
            inputs = self.network.preprocess.finish(batch[0], shortcuts[0]).to(self.hardware.weight_type)
            loss, outputs = self._direct(inputs, batch[1])
            self._loss_sum.add_(loss, alpha=count)
            self._right.add_(self._count_right(outputs, batch[1]))
            return loss
        for weight in self._weights:
            weight.grad = None
        pieces = min(math.ceil(count / self._batch_size), self.experiment.accumulate)
        if self._batch_size == 2 and count < 2 * pieces:
            pieces = max(1, count // 2)  # Batch norm refuses a piece of one image.
        if pieces == 1 and self._parallel is None:
            loss, right = self._gradient(shortcuts, 1.0, *batch)
        else:
            loss, right = self._gradient_in_pieces(shortcuts, pieces, batch)
        self._loss_sum.add_(loss, alpha=count)
        self._right.add_(right)
        if self.experiment.grad_clip:
            if self._scaler:
                self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(
                self._weights, self.experiment.grad_clip, foreach=self.hardware.fuses_optimizers
            )
        if self._scaler:
            self._scaler.step(self.optimizer)
            self._scaler.update()
        else:
            self.optimizer.step()
        return loss

    def _gradient_in_pieces(
        self, shortcuts: Shortcuts, pieces: int, batch: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Each piece counts by its size, also when ranks, whose gradients are averaged, share the batch."""
        parallel, totals = self._parallel, self._sums.new_zeros(2)
        weight_each = ranks.count() / len(batch[0])
        own = parallel.own_part(batch) if parallel else batch
        for index, part in enumerate(zip(*(tensor.tensor_split(pieces) for tensor in own), strict=True)):
            with parallel.accumulating(index < pieces - 1) if parallel else nullcontext():
                loss, right = self._gradient(shortcuts, len(part[0]) * weight_each, *part)
            totals[0].add_(loss)
            totals[1].add_(right * ranks.count())
        if parallel:
            parallel.agree_on(totals)
        return totals[0], totals[1]

    def _gradient(
        self, shortcuts: Shortcuts, weight: float, images: Tensor, labels: Tensor, *blend: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        """Add to the gradients, and give the weighted loss and the count of right answers."""
        outputs = self._forward(images, *shortcuts)
        loss, right = self.loss_of(outputs, labels), self._count_right(outputs, labels)
        if blend:
            others, share = blend[0], blend[1][0]
            loss = share * loss + (1 - share) * self.loss_of(outputs, others)
            right = share * right + (1 - share) * self._count_right(outputs, others)
        loss = loss if weight == 1 else loss * weight
        (self._scaler.scale(loss) if self._scaler else loss).backward()
        return loss.detach(), right

    def loss_of(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self._wants_logarithms:
            outputs = outputs.clamp_min(1e-12).log()
        loss = self.loss(outputs, labels.to(outputs.dtype) if labels.is_floating_point() else labels)
        return loss.mean() if loss.ndim else loss

    def _count_right(self, outputs: Tensor, labels: Tensor) -> Tensor | float:
        if self._regression:
            return 0.0
        answers = outputs.argmax(1)
        # The user's own mixing gives each image a share of several classes.
        return labels.gather(1, answers[:, None]).sum() if labels.ndim == 2 else (answers == labels).sum()

    def means(self) -> tuple[float, float | None]:
        """Training loss and accuracy since the last reset. This waits for the device."""
        loss, right = (total / max(1, self._seen) for total in self._sums.tolist())
        return loss, None if self._regression else right

    def reset_means(self) -> None:
        self._sums.zero_()
        self._seen = 0

    def state(self) -> dict[str, Any]:
        state = {"optimizer": self.optimizer.state_dict(), "sums": self._sums, "seen": self._seen}
        state["loss"] = self.loss.state_dict() if isinstance(self.loss, nn.Module) else {}
        return state | ({"scaler": self._scaler.state_dict()} if self._scaler else {})

    def load(self, state: dict[str, Any]) -> None:
        optimizers.restore(self.optimizer, state["optimizer"])
        self._sums.copy_(state["sums"])
        self._seen = state["seen"]
        if isinstance(self.loss, nn.Module):
            self.loss.load_state_dict(state["loss"])
        if self._scaler and "scaler" in state:
            self._scaler.load_state_dict(state["scaler"])
        if self._replayed is not None:
            # The old graphs point at the optimiser's old tensors.
            self._start_replaying()
