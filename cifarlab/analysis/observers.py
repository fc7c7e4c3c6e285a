"""The Observer seam: code that reads a run as it trains, and is no part of its identity. The terminal's bar is one."""

from importlib.util import find_spec
from typing import Any

from cifarlab.errors import CifarlabError, did_you_mean, say
from cifarlab.markup import SHARES, spoken
from cifarlab.models.importing import import_object, is_import_path
from cifarlab.progress_bar import bar, now_and_then
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.training.callbacks import check_hooks
from cifarlab.training.history import Row

ALL_LINES_UP_TO_EPOCHS = 30


class Observer:
    """Override any of these. `run` has the `name`, the `record`, the `progress` with its `rows`, and the `store`."""

    def start(self, run: RunLoop) -> None:
        """Each time that the run starts or goes on, and when it is asked for again after its end."""

    def after_step(self, run: RunLoop, step: Step) -> None:
        """`step` is what `run.steps()` yields."""

    def close(self, run: RunLoop) -> None:
        """When training ends, pauses or fails."""


def choose_observers(log_to: Any) -> list[Observer]:
    """From a name, a module:Name, an observer or its class, or a list of these."""
    if isinstance(log_to, list | tuple | None):
        return [observer for each in log_to or () for observer in choose_observers(each)]
    if log_to == "tensorboard":
        if not find_spec("tensorboard"):
            raise CifarlabError("log_to is 'tensorboard', which needs pip install 'cifarlab[tensorboard]'.")
        log_to = "cifarlab.analysis.tensorboard:TensorBoardLog"
    if isinstance(log_to, str):
        if not is_import_path(log_to):
            hint = did_you_mean(log_to, ["tensorboard"])
            raise CifarlabError(f"log_to is {log_to!r}.{hint} Use tensorboard, or your own observer.")
        log_to = import_object("log_to", log_to)
    observer = log_to() if isinstance(log_to, type) else log_to
    check_hooks(observer, ("start", "after_step", "close"))
    return [observer]


def row_line(row: Row) -> str:
    parts = [f"epoch {row['epoch']:.4g}"]
    for label, prefix in (("train", "train_"), ("validation", "val_")):
        values = {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)}
        texts = [
            f"{spoken(measure)} {value:{'.2%' if measure in SHARES else '.4f'}}"
            for measure, value in values.items()
            if value is not None
        ]
        parts += [" ".join([label, *texts])] if texts else []
    return " | ".join([*parts, f"{row['seconds']:.1f} s"])


class TerminalProgress:
    """One bar with the time left, and a line for each history row."""

    def start(self, run: RunLoop) -> None:
        self._bar: Any = None
        self._show_loss, self._say_if_due = now_and_then(self._loss_beside_bar), now_and_then(say)
        record = run.record
        say(
            f"Run '{run.name}': {record.settings['model']} ({record.parameters:,} parameters) on "
            f"{record.data['name']} ({record.data['train_images']:,} to train, "
            f"{record.data['val_images']:,} to validate); {run.training.hardware}."
        )

    def after_step(self, run: RunLoop, step: Step) -> None:
        if self._bar is None:
            self._bar = bar("Training", step.total, initial=step.step, unit="step", smoothing=0.05)
        self._bar.update(step.step - self._bar.n)
        self._show_loss(step)
        if step.row is not None:
            few = step.total <= ALL_LINES_UP_TO_EPOCHS * run.progress.steps_per_epoch
            tell = say if few or step.step == step.total else self._say_if_due
            tell(row_line(step.row))

    def close(self, run: RunLoop) -> None:
        if self._bar is not None:
            self._bar.close()

    def _loss_beside_bar(self, step: Step) -> None:
        self._bar.set_postfix_str(f"epoch {step.epoch}, loss {step.loss:.3f}", refresh=False)
