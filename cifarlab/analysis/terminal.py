"""The observer that shows a run in a terminal."""

from typing import Any

from cifarlab.errors import say
from cifarlab.markup import SHARES, spoken
from cifarlab.progress_bar import bar, now_and_then
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.training.history import Row

ALL_LINES_UP_TO_EPOCHS = 30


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
