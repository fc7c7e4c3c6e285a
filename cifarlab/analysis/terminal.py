"""A run's progress in a terminal: one bar with the time left, and a line for each history row."""

import time
from typing import Any

from cifarlab import progress_bar
from cifarlab.errors import say
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.training.history import Row

LOSS_EVERY_SECONDS = 0.5
LINE_EVERY_SECONDS = 1.0
ALL_LINES_UP_TO_EPOCHS = 30


def row_line(row: Row) -> str:
    parts = [f"epoch {row['epoch']:.4g}"]
    for label, prefix in (("train", "train_"), ("validation", "val_")):
        scores = {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)}
        texts = [
            f"{key} {value:{'.2%' if key == 'accuracy' else '.4f'}}"
            for key, value in scores.items()
            if value is not None
        ]
        parts += [" ".join([label, *texts])] if texts else []
    return " | ".join([*parts, f"{row['seconds']:.1f} s"])


class TerminalProgress:
    def start(self, run: RunLoop) -> None:
        self._bar: Any = None
        self._loss_at = self._line_at = 0.0
        record = run.record
        say(
            f"Run '{run.name}': {record.settings['model']} ({record.parameters:,} parameters) on "
            f"{record.data['name']} ({record.data['train_images']:,} to train, "
            f"{record.data['val_images']:,} to validate); {run.training.hardware}."
        )

    def after_step(self, run: RunLoop, step: Step) -> None:
        if self._bar is None:
            self._bar = progress_bar.bar(
                "Training", step.total, initial=step.step, unit="step", smoothing=0.05
            )
        self._bar.update(step.step - self._bar.n)
        now = time.perf_counter()
        if now - self._loss_at > LOSS_EVERY_SECONDS:
            self._bar.set_postfix_str(f"epoch {step.epoch}, loss {step.loss:.3f}", refresh=False)
            self._loss_at = now
        if step.row is not None:
            few = step.total <= ALL_LINES_UP_TO_EPOCHS * run.progress.steps_per_epoch
            if few or now - self._line_at > LINE_EVERY_SECONDS or step.step == step.total:
                say(row_line(step.row))
                self._line_at = now

    def close(self, run: RunLoop) -> None:
        if self._bar is not None:
            self._bar.close()
