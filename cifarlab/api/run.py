"""The run that users hold."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from cifarlab.analysis.report import Report
from cifarlab.analysis.terminal import TerminalProgress
from cifarlab.api import scoring
from cifarlab.api.preparing import prepare_run
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, in_notebook, is_follower, is_overheard, say
from cifarlab.experiment import Experiment
from cifarlab.stored.loop import Step, Trainer
from cifarlab.stored.predictor import Predictor
from cifarlab.stored.records import Row, history_columns
from cifarlab.stored.reopening import recorded_data

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """An experiment with its training state. Making one trains nothing: call `fit`, or loop over `steps`.

    It takes the arguments of `cl.train`, and like it finds the stored run of the same experiment.
    """

    def __init__(self, data: Any = None, recipe: str | None = None, **options: Any) -> None:
        self._attach(prepare_run(data, recipe, **options))

    @classmethod
    def of(cls, trainer: Trainer) -> "Run":
        run = cls.__new__(cls)
        run._attach(trainer)
        return run

    def _attach(self, trainer: Trainer) -> None:
        self.trainer, self.store, self.name = trainer, trainer.store, trainer.name
        self._predictor: Predictor | None = None

    @property
    def experiment(self) -> Experiment:
        return self.trainer.experiment

    @property
    def settings(self) -> dict[str, Any]:
        """Keywords with which `cl.train` repeats this run, changes included."""
        settings = self.experiment.model_dump(mode="json")
        if settings["budget"] and self.trainer.progress.planned_steps:
            settings |= {"budget": None, "steps": self.trainer.progress.planned_steps}
        return settings

    @property
    def data(self) -> Data:
        return self.trainer.data

    @property
    def status(self) -> str:
        """'unfinished', 'finished', 'stopped early' or 'diverged'."""
        self.trainer.refresh()
        return self.trainer.status

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each validation. `seconds` is the time that the row took."""
        import pandas as pd

        self.trainer.refresh()
        rows = self.trainer.rows
        columns = history_columns(rows)
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[2:], float))

    @property
    def best(self) -> Row | None:
        """The history row whose weights are kept."""
        self.trainer.refresh()
        return self.trainer.best

    @property
    def val_accuracy(self) -> float | None:
        return (self.best or {}).get("val_accuracy")

    @property
    def predictor(self) -> Predictor:
        self.trainer.save()
        self.trainer.refresh()
        step = self.trainer.progress.best_step or self.trainer.step
        if self._predictor is None or self._predictor.step != step:
            self._predictor = Predictor.of_run(
                self.store, self.trainer.code.get("model"), self.trainer.device
            )
        return self._predictor

    @property
    def model(self) -> nn.Module:
        """A plain torch module: the live one before and during training, and else the best weights."""
        if self.trainer.is_driven or not self.trainer.step:
            return self.trainer.live_model()
        return self.predictor.model

    def steps(self) -> Generator[Step, None, None]:
        """Train one step at a time. Leaving the loop saves the run, and a later loop goes on from there."""
        return self.trainer.steps()

    def log(self, **values: Any) -> None:
        """Add columns to the history, from inside a loop over `steps`. A row holds the mean of its values."""
        self.trainer.log(**values)

    def fit(self, progress: bool = True) -> "Run":
        """Train to the end, with live curves in a notebook and a progress bar elsewhere."""
        trains = self.status == "unfinished"
        display: Any = None
        if progress and not is_overheard():
            if in_notebook():
                from cifarlab.analysis.live import LiveCurves

                display = LiveCurves(self.trainer)
            elif trains:
                display = TerminalProgress(self.trainer)
        try:
            with closing(self.steps()) as steps:
                for step in steps:
                    if display is not None:
                        display.update(step)
        finally:
            if display is not None:
                display.close()
        if trains and not is_follower():
            self.curves_file.unlink(missing_ok=True)
            if progress:
                self.save_curves()
        return self

    def change(self, lr: float | None = None, epochs: int = 0) -> "Run":
        """Set another peak learning rate, or add epochs, from the next step on. The change is recorded."""
        self.trainer.change(lr=lr, epochs=epochs)
        return self

    def extend(self, epochs: int = 1, lr: float | None = None, progress: bool = True) -> "Run":
        """Train for more epochs, on the schedule stretched to the new length."""
        return self.change(lr, epochs).fit(progress)

    def test(self, data: Any = None, *, tta: bool | None = None, precision: str | None = None) -> Report:
        """Score the best weights on the test split of the run's own data, or on other labelled images."""
        predictor = self.predictor
        if data is None:
            data = self.trainer.given_data or recorded_data(
                self.store, self.trainer.record, "test_fingerprint"
            )
        if self.status in ("unfinished", "diverged"):
            say(f"Run '{self.name}' is {self.status}: testing the weights of step {predictor.step:,}.")
        examples = scoring.unseen_examples(self.store, predictor, data)
        report = scoring.score(predictor, examples, "test", tta, precision)
        own_test = getattr(data, "test_fingerprint", None) == self.trainer.record.data["test_fingerprint"]
        if own_test or (
            not isinstance(data, Data) and np.array_equal(examples.hashes, self.store.hashes("test"))
        ):
            result = {key: value for key, value in report.summary().items() if key != "per_class"}
            self.store.write_note("test", result | {"step": predictor.step})
        return report

    def validate(self, *, tta: bool = False, precision: str | None = None) -> Report:
        """The report on the validation images: the one to look at while settings are still being chosen."""
        experiment = self.experiment
        inherited = self.store.hashes("inherited") if experiment.init_from else None
        _, examples = self.data.partition(experiment.val_fraction, experiment.limit, inherited)
        if examples is None:
            raise CifarlabError(f"Run '{self.name}' has no validation images, since its val_fraction is 0.")
        return scoring.score(self.predictor, examples, "validation", tta, precision)

    def predict(self, images: Any, **options: Any) -> "pd.DataFrame":
        """id, label and confidence for each image. Options: probabilities, tta, precision, layout, out."""
        from cifarlab.analysis.predictions import predict

        return predict(self.predictor, images, root=self.store.root, **options)

    def export(self, path: str | Path, format: str | None = None, **options: Any) -> Path:
        """Write an ONNX (.onnx) or torch.export (.pt2) file that runs without cifarlab."""
        from cifarlab.analysis.export import export

        return export(self.predictor, path, format, **options)

    @property
    def curves_file(self) -> Path:
        return self.store.folder / "curves.png"

    def save_curves(self, path: str | Path | None = None) -> Path:
        """Draw accuracy and loss by epoch, into the run's folder unless a path is given."""
        from cifarlab.analysis.curves import save_curves

        return save_curves(self.trainer.rows, path or self.curves_file, self.name)

    def show_model(self) -> Any:
        """The layers, with their shapes and parameters."""
        from cifarlab.analysis.model_view import model_html

        return model_html(self.model, self.trainer.record.preprocessing["shape"])

    def delete(self) -> None:
        """Remove the run's folder and its history."""
        if self.store.exists():
            self.trainer.refresh()
            self.store.delete()

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        best, progress = self.best or {}, self.trainer.progress
        return {
            "name": self.name,
            "status": progress.status,
            "val_accuracy": best.get("val_accuracy"),
            "val_loss": best.get("val_loss"),
            "best_epoch": best.get("epoch"),
            "steps": progress.step,
            "seconds": round(sum(row["seconds"] for row in progress.rows), 3),
            "device": progress.device,
            "precision": progress.precision,
            "folder": str(self.store.folder),
            "history": str(self.store.history_file),
        }

    def __str__(self) -> str:
        best, text = self.trainer.best, f"{self.name}: {self.trainer.status} at step {self.trainer.step:,}"
        if best is None or best["val_loss"] is None:
            return text
        accuracy = best["val_accuracy"]
        score = f"loss {best['val_loss']:.4g}" if accuracy is None else f"accuracy {accuracy:.2%}"
        return f"{text}; best validation {score}, in epoch {best['epoch']:g}"

    def __repr__(self) -> str:
        return f"<Run {self}>"

    def _repr_html_(self) -> str:
        from cifarlab.analysis.views import run_html

        return run_html(self.store)
