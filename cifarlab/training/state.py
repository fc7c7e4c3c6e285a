"""Everything that a run holds in memory as it trains. Callbacks are handed this."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.accelerate.guard import Guard
from cifarlab.data.augment import Augmentation
from cifarlab.data.batches import Batches
from cifarlab.data.dataset import Data, Split
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.inspection.attributes import Keeper, set_switches, switches
from cifarlab.inspection.fingerprint import is_library
from cifarlab.inspection.variables import Variables
from cifarlab.training import optimizers, ranks, setup
from cifarlab.training.batch import Batch, Method
from cifarlab.training.callbacks import hooks_of
from cifarlab.training.hardware import Hardware
from cifarlab.training.history import Progress, Row
from cifarlab.training.losses import Criterion
from cifarlab.training.metrics import Metric
from cifarlab.training.scorer import Scorer


@dataclass(kw_only=True, eq=False)
class TrainingState:
    """`assembly.assemble` makes one, and `beginning.begin` readies it for steps."""

    experiment: Experiment
    data: Data
    train: Split
    val: Split | None
    hardware: Hardware
    model: nn.Module
    scorer: Scorer  # Of the weights that are validated and kept.
    method: Method
    criterion: Criterion
    augment: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None
    rates: optimizers.Rates
    metric: Metric
    is_skewed: bool  # Then every validation takes the balanced accuracy, whatever the metric is.
    callbacks: dict[str, Any]  # By the names under which their states are saved, in the order that they act.
    gives_probabilities: bool  # Whether the model ends in a softmax.
    has_own_code: bool
    variables: Variables
    resumed: bool
    unused: dict[str, str]  # Settings that can have no effect on this run, each with the reason.
    progress: Progress = field(default_factory=Progress)
    graph: Any = None
    validated: Tensor | None = None  # The outputs of the latest validation, on rank 0.
    variant: Hashable = None  # Steps that run other layers differ in this, so that each gets its own graph.

    guard: Guard = field(init=False)
    batches: Batches = field(init=False)
    batch: Batch = field(init=False)
    loss: Tensor = field(init=False)
    lr: float = field(init=False)

    def __post_init__(self) -> None:
        self.device, self.ranks, model = self.hardware.device, ranks.count(), self.model
        self.optimizer, self.scaler = self.rates.optimizer, self.hardware.loss_scaler()
        self.forward: Any = torch.compile(model, dynamic=False) if self.experiment.compile else model
        self.weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self.size = self.scorer.preprocess.size
        self.to_inputs: Callable[..., Tensor] = self.scorer.preprocess.finish
        self.val_outputs: Callable[[Any], Tensor] = lambda training: training.scorer.outputs(training.val)
        self._draws: bool | None = True if self.has_own_code or self.experiment.patch_drop else None
        self.has_begun = False
        self.lays_out = self.has_own_code or any(isinstance(each, nn.Conv2d) for each in self.model.modules())
        self._hooks: dict[str, list[Callable[[Any], None]]] = {}
        for callback in (self.method, *self.callbacks.values()):
            self.attach(callback)
        self._sums, self._seen = torch.zeros(2, device=self.device), 0
        self._loss_sum, self._right = self._sums.unbind()
        self._pending: list[tuple[str, Any]] = []
        self._first_switches = switches(model) if self.has_own_code else {}

    @property
    def step(self) -> int:
        """How many steps are done."""
        return self.progress.step

    @property
    def total_steps(self) -> int:
        return self.progress.total_steps

    @property
    def rows(self) -> list[Row]:
        return self.progress.rows

    @property
    def scored(self) -> nn.Module:
        """The module that is validated and kept: the moving average if there is one."""
        return self.scorer.model

    @property
    def rough_scorer(self) -> Scorer:
        """For features that are only trained on."""
        return replace(self.scorer, int8=True) if self.experiment.int8 else self.scorer

    @property
    def shared(self) -> tuple[Any, ...]:
        """What a callback may hold, but does not own."""
        return self, self.model, self.scored, self.optimizer, self.data

    def log(self, **values: Any) -> None:
        """Add columns to the history. A row holds the mean of its values."""
        self._pending += [(k, v.detach().clone() if isinstance(v, Tensor) else v) for k, v in values.items()]

    def stop(self) -> None:
        """End the run at this step, as 'stopped early', with a validation."""
        self.progress.stopping = True

    @property
    def own_callbacks(self) -> list[Any]:
        return [each for name, each in self.callbacks.items() if name.startswith("own")]

    def attach(self, callback: Any) -> None:
        for name, hook in hooks_of(callback).items():
            self._hooks.setdefault(name, []).append(hook)

    def acts_at(self, hook: str) -> bool:
        return hook in self._hooks

    def call(self, hook: str) -> None:
        if hook not in self._hooks:
            return
        rates = self.rates.current() if self.has_own_code else []
        for function in self._hooks[hook]:
            function(self)
        if rates and rates != self.rates.current():
            raise CifarlabError(
                f"A callback's {hook} changed the optimiser's rates or groups, which the run sets at each step. "
                "Set training.lr in before_step, or pass schedule=. Further weights belong in a step that is a Module."
            )

    def call_seeded(self, hook: str) -> None:
        if self.acts_at(hook):
            with self.hardware.seeded(self.experiment.seed + 1, self.step):
                self.call(hook)

    def seeded(self) -> AbstractContextManager[None]:
        """Seeding takes a while, and a built-in model that drew nothing in one step never will."""
        return nullcontext() if self._draws is False else self._seeded()

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with self.hardware.seeded(self.experiment.seed, self.step):
            before = [] if self._draws else [each.get_state() for each in self.hardware.generators()]
            yield
            after = (each.get_state() for each in self.hardware.generators())
            self._draws = self._draws or not all(map(torch.equal, before, after))

    def feed(self, split: Split, augmentation: Augmentation) -> None:
        """Cut the batches from `split`, which holds something for each training image."""
        experiment, hardware = self.experiment, self.hardware
        rows, size = self.train.rows_in(self.data.train), experiment.batch_size * experiment.accumulate
        resident = setup.resident_images(self.data, split, hardware)
        self.batches = Batches(
            split, rows, size, augmentation, experiment.seed, hardware.upload, resident, hardware.chunk_values
        )

    def begin_step(self, lr: float) -> None:
        if self.progress.is_at_a_row:
            self.enter_logged()
            self.progress.logged = {}
        if not self.model.training:  # The user's own loop may have looked at it in evaluation mode.
            self.model.train()
        self.lr = lr

    def next_batch(self) -> Batch:
        step, augmentation = self.progress.step, self.batches.augmentation
        images, labels, index = self.batches[step]
        if self.augment is not None:
            images, labels = self.augment(images.clone(), labels.clone())
            index = index if len(index) == len(images) else index.new_full((len(images),), -1)
        blend: tuple[Tensor, ...] = ()
        if augmentation.mixes:
            images, share = augmentation.mix(images, self.experiment.seed, step)
            blend = labels.roll(1, 0), torch.full((len(labels),), share, device=labels.device)
        self._seen += labels.shape[0]
        inputs = self.to_inputs(images, self.size)
        if inputs.dtype != self.hardware.weight_type:
            inputs = inputs.to(self.hardware.weight_type)
        return Batch(inputs, labels, index, step, self.criterion, blend)

    def count(self, batch: Batch, result: dict[str, Any]) -> None:
        self._loss_sum.add_(result["loss"], alpha=batch.index.shape[0])
        self._right.add_(result.get("right", torch.nan))
        if self.has_own_code:
            self.log(**{key: result[key] for key in result if key not in ("loss", "right", "updated")})

    def enter_logged(self) -> None:
        """Move what was logged into the progress. This waits for the device."""
        pending, self._pending = self._pending, []
        for name, value in pending:
            self.progress.log(name, value, self.metric.column)

    def means(self) -> Row:
        """Training loss and accuracy since the last row. This waits for the device."""
        self.enter_logged()
        loss, right = (total / max(1, self._seen) for total in self._sums.tolist())
        return {"train_loss": loss, "train_accuracy": right if right >= 0 else None}

    def reset_means(self) -> None:
        self._sums.zero_()
        self._seen = 0

    def note_shortcuts(self) -> None:
        guards, known = (self.guard, self.scorer.guard), self.progress.shortcuts
        known |= {name: True for guard in guards for name in guard.used if name not in known}
        known |= {name: False for guard in guards for name in guard.refused}
        known |= {"graphs": self.graph.holds} if self.graph else {}

    def _keepers(self) -> dict[str, Keeper]:
        """The user's objects. Our own keep nothing that is not saved anyway."""
        every = {"step": getattr(self.method, "__self__", self.method)} | self.callbacks
        own = {name: each for name, each in every.items() if not is_library(type(each).__module__)}
        return {name: self.keeper(each) for name, each in own.items()}

    def keeper(self, thing: Any) -> Keeper:
        return Keeper(thing, self.model, self.shared, self.device)

    def state_dict(self) -> dict[str, Any]:
        self.enter_logged()
        self.note_shortcuts()
        first, now = self._first_switches, switches(self.model) if self.has_own_code else {}
        return {name: part.state_dict() for name, part in self._parts().items()} | {
            "optimizer": self.optimizer.state_dict(),
            "sums": self._sums,
            "seen": self._seen,
            "switches": {path: value for path, value in now.items() if first.get(path, ...) != value},
            "seams": {name: keeper.state() for name, keeper in self._keepers().items()},
            "variables": self.variables.state(self.keeper, self.shared),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state.get(name):  # A run that was saved in another precision has no scaler.
                part.load_state_dict(state[name])
        optimizers.restore(self.optimizer, state["optimizer"])
        self._sums.copy_(state["sums"])
        self._seen, self._pending = state["seen"], []
        if self.has_own_code:
            set_switches(self.model, self._first_switches | state.get("switches", {}))
        for name, keeper in self._keepers().items():
            keeper.restore(state.get("seams", {}).get(name))
        if self.graph:  # Its graphs point at the optimiser's old tensors.
            self.graph.forget()

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "loss": self.criterion.function, "scaler": self.scaler}
        parts |= {"average": self.scored} if self.scored is not self.model else {}
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}
