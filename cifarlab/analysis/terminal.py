"""A run's progress in a terminal: one bar with the time left, and a line for each history row."""

import time
from typing import Any

from cifarlab import progress_bar
from cifarlab.errors import say
from cifarlab.stored.loop import Step, Trainer
from cifarlab.stored.records import Row

LOSS_EVERY_SECONDS = 0.5
LINE_EVERY_SECONDS = 1.0
ALL_LINES_UP_TO_EPOCHS = 30


def row_line(row: Row) -> str:
    parts = [f"epoch {row['epoch']:.4g}"]
    for label, split in (("train", "train"), ("validation", "val")):
        loss, accuracy = row[f"{split}_loss"], row[f"{split}_accuracy"]
        if loss is not None:
            parts.append(
                f"{label} loss {loss:.4f}" + ("" if accuracy is None else f" accuracy {accuracy:.2%}")
            )
    return " | ".join([*parts, f"{row['seconds']:.1f} s"])


class TerminalProgress:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._bar: Any = None
        self._loss_at = self._line_at = 0.0
        record = trainer.record
        say(
            f"Run '{trainer.name}': {record.settings['model']} ({record.parameters:,} parameters) on "
            f"{record.data['name']} ({record.data['train_images']:,} to train, "
            f"{record.data['val_images']:,} to validate); {trainer.learner.hardware}."
        )

    def update(self, step: Step) -> None:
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
            few = step.total <= ALL_LINES_UP_TO_EPOCHS * self._trainer.steps_per_epoch
            if few or now - self._line_at > LINE_EVERY_SECONDS or step.step == step.total:
                say(row_line(step.row))
                self._line_at = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
