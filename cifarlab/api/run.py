"""The run that users hold."""

from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from cifarlab.analysis import curves, run_table, scoring, views
from cifarlab.analysis.layer_table import layer_table
from cifarlab.analysis.observers import Observer
from cifarlab.analysis.report import Report
from cifarlab.analysis.terminal import TerminalProgress
from cifarlab.api.preparing import prepare_run
from cifarlab.data.dataset import Data
from cifarlab.data.load import load_like
from cifarlab.data.preprocess import Preprocess
from cifarlab.errors import in_notebook, is_follower, is_overheard
from cifarlab.experiment import Experiment
from cifarlab.markup import Shown
from cifarlab.stored.config_file import save_config
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.stored.predictor import Predictor
from cifarlab.training.history import Row, history_columns

if TYPE_CHECKING:
    import pandas as pd

    from cifarlab.analysis.explanation import Explanation
    from cifarlab.analysis.feature_map import FeatureMap


class Run:
    """An experiment with its training state. Making one trains nothing: call `fit`, or loop over `steps`.

    It takes the arguments of `cl.train`, and like it finds the stored run of the same experiment.
    """

    def __init__(self, data: Any = None, recipe: str | None = None, **options: Any) -> None:
        self._attach(*prepare_run(data=data, recipe=recipe, **options))

    @classmethod
    def of(cls, loop: RunLoop, observers: list[Observer] | None = None) -> "Run":
        run = cls.__new__(cls)
        run._attach(loop, observers or [])
        return run

    def _attach(self, loop: RunLoop, observers: list[Observer]) -> None:
        self.loop, self.store, self.name, self.observers = loop, loop.store, loop.name, observers
        self._predictor: Predictor | None = None

    @property
    def fingerprint(self) -> tuple[str, int]:
        """What stands for this run when the user's code refers to it, as it may to a teacher."""
        return self.loop.record.id, self.loop.progress.step

    @property
    def experiment(self) -> Experiment:
        return self.loop.experiment

    @property
    def settings(self) -> dict[str, Any]:
        """Keywords with which `cl.train` repeats this run, changes included."""
        settings = self.experiment.model_dump(mode="json")
        if settings["budget"] and self.loop.progress.planned_steps:
            settings |= {"budget": None, "steps": self.loop.progress.planned_steps}
        return settings

    def save_config(self, path: str | Path) -> Path:
        """Write the settings and the data's source as a YAML file, which `config=` and `--config` repeat."""
        self.loop.refresh()
        return save_config(self.store, self.loop.record, self.settings, path)

    @property
    def data(self) -> Data:
        return self.loop.data

    @property
    def status(self) -> str:
        """'unfinished', 'finished', 'stopped early' or 'diverged'."""
        return self.loop.refresh().status

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each validation. `seconds` is the time that the row took."""
        import pandas as pd

        columns = history_columns(rows := self.loop.refresh().rows)
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[2:], float))

    @property
    def best(self) -> Row | None:
        """The history row whose weights are kept."""
        return self.loop.refresh().best

    @property
    def val_accuracy(self) -> float | None:
        return (self.best or {}).get("val_accuracy")

    @property
    def shortcuts(self) -> list[str]:
        """The names of those that it trains and validates with, as of its last save."""
        return [name for name, holds in self.loop.refresh().shortcuts.items() if holds]

    @property
    def callbacks(self) -> list[Any]:
        """The run's own copies of the user's callbacks, with their state."""
        return self.loop.own_callbacks()

    @property
    def predictor(self) -> Predictor:
        self.loop.save()
        progress = self.loop.refresh()
        if self._predictor is None or self._predictor.step != (progress.best_step or progress.step):
            self._predictor = Predictor.of_run(self.store, self.loop.code.get("model"), self.loop.device)
        return self._predictor

    @property
    def model(self) -> nn.Module:
        """A plain torch module: the live one before and during training, and else the best weights."""
        if self.loop.is_driven or not (self.loop.progress.step or self.loop.progress.rows):
            return self.loop.live_model()
        return self.predictor.model

    def preprocess(self, images: Any, layout: str | None = None) -> Tensor:
        """Anything that `predict` takes, as the batch on the CPU that `run.model` takes."""
        record = self.loop.record
        form = {key: record.data[key] for key in ("classes", "shape", "reading")}
        form["own_test"] = self.store.hashes("test")
        split = load_like(images, **form, labelled=False, root=self.store.root, layout=layout)
        inputs = Preprocess(**record.preprocessing)(torch.from_numpy(split.take(slice(None)))).contiguous()
        return inputs.double() if record.settings["precision"] == "float64" else inputs

    def steps(self) -> Generator[Step, None, None]:
        """Train one step at a time. Leaving the loop saves the run, and a later loop goes on from there."""
        return self.loop.steps(self.observers, watch=True)

    def log(self, **values: Any) -> None:
        """Add columns to the history, from inside a loop over `steps`. A row holds the mean of its values."""
        self.loop.log(**values)

    def fit(self, progress: bool = True) -> "Run":
        """Train to the end, with live curves in a notebook and a progress bar elsewhere."""
        trains, shown = self.status == "unfinished", progress and not is_overheard()
        displays: list[Any] = [TerminalProgress()] if shown and trains else []
        if shown and in_notebook():
            displays = [views.LiveCurves()]
        with closing(self.loop.steps([*self.observers, *displays])) as steps:
            for _ in steps:
                pass
        if trains and not is_follower():
            with suppress(PermissionError):  # Windows keeps a picture that a viewer has open.
                self.curves_file.unlink(missing_ok=True)
                if progress:
                    self.save_curves()
        return self

    def change(self, lr: float | None = None, epochs: int = 0) -> "Run":
        """Set another peak learning rate, or add epochs, from the next step on. The change is recorded."""
        self.loop.change(lr=lr, epochs=epochs)
        return self

    def extend(self, epochs: int = 1, lr: float | None = None, progress: bool = True) -> "Run":
        """Train for more epochs, on the schedule stretched to the new length."""
        return self.change(lr, epochs).fit(progress)

    def test(
        self, data: Any = None, *, tta: bool | None = None, precision: str | None = None, **reading: Any
    ) -> Report:
        """Score the best weights on the run's own test split, or on `data`, read with `load_data`'s options."""
        data = {"what": data, **reading} if reading else data
        return scoring.test_report(self.loop, self.predictor, data, tta, precision)

    def validate(self, *, tta: bool = False, precision: str | None = None) -> Report:
        """The report on the validation images: the one to look at while settings are still being chosen."""
        return scoring.validation_report(self.loop, self.predictor, tta, precision)

    def predict(self, images: Any, **options: Any) -> "pd.DataFrame":
        """id, label and confidence for each image. Options: probabilities, tta, precision, layout, out."""
        from cifarlab.analysis.predictions import predict

        return predict(self.predictor, images, root=self.store.root, **options)

    def explain(
        self, images: Any = None, *, target: Any = None, layer: Any = None, **reading: Any
    ) -> "Explanation":
        """Grad-CAM heat maps of where the best weights find a class.

        Args:
            images: What `predict` takes, a report, or rows of its `mistakes()`. By default, and of a
                report, the worst mistakes.
            target: A class, or one for each image. By default the predicted.
            layer: A name from `show_model`, or a layer of `run.model`. By default the last layer that gives a picture.
        """
        from cifarlab.analysis.explaining import explain

        if isinstance(layer, nn.Module):
            layer = next((name for name, own in self.model.named_modules() if own is layer), layer)
        what = self._held_out() if images is None else images
        return explain(self.predictor, what, target, layer, self.store.root, **reading)

    def embed(self, images: Any = None, *, precision: str | None = None, **reading: Any) -> "FeatureMap":
        """The features before the head, and a map of them. By default, of the validation images."""
        from cifarlab.analysis.feature_map import embed

        what = self._held_out() if images is None else images
        return embed(self.predictor, what, self.store.root, precision, **reading)

    def _held_out(self) -> Report:
        """The validation images or, for a run without any, the test images."""
        from cifarlab.analysis.run_report import shown_report

        return shown_report(self.loop, self.predictor, "validation" if self.experiment.validates else None)

    def export(self, path: str | Path, format: str | None = None, precision: str | None = None) -> Path:
        """Write an ONNX (.onnx) or torch.export (.pt2) file that runs without cifarlab."""
        from cifarlab.analysis.export import export

        return export(self.predictor, path, format, precision)

    @property
    def curves_file(self) -> Path:
        return self.store.folder / "curves.png"

    def save_curves(self, path: str | Path | None = None) -> Path:
        """Draw accuracy and loss by epoch, into the run's folder unless a path is given."""
        return curves.save_curves(self.loop.progress.rows, path or self.curves_file, self.name)

    def save_report(self, path: str | Path = "report.html", split: str | None = None) -> Path:
        """Write one HTML file with the data, settings, curves, metrics, mistakes, versions and command.

        `split` is 'validation' or 'test'. By default it is the test split if these weights were tested, or
        if the run has no validation images.
        """
        from cifarlab.analysis.document import save_document
        from cifarlab.analysis.run_report import run_sections

        return save_document(path, self.name, run_sections(self.loop, self.predictor, split))

    def show_model(self) -> Shown:
        """The layers, with their shapes and parameters: a table in a notebook, and text when printed."""
        return layer_table(self.model, self.loop.record.preprocessing["shape"])

    def delete(self) -> None:
        """Remove the run's folder, its history and its log."""
        if self.store.exists():
            self.loop.refresh()
            self.store.delete()

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        best, progress = self.best or {}, self.loop.progress
        return {
            "name": self.name,
            "status": progress.status,
            **{key: best.get(key) for key in ("val_accuracy", "val_loss", f"val_{self.loop.record.measure}")},
            "best_epoch": best.get("epoch"),
            "steps": progress.step,
            "seconds": round(sum(row["seconds"] for row in progress.rows), 3),
            "device": progress.device,
            "precision": progress.precision,
            "shortcuts": self.shortcuts,
            "folder": str(self.store.folder),
            "history": str(self.store.history_file),
        }

    def __str__(self) -> str:
        progress = self.loop.progress
        best = run_table.best_text(self.loop.record, progress)
        return f"{self.name}: {progress.status} at step {progress.step:,}" + (f"; {best}" if best else "")

    def __repr__(self) -> str:
        return f"<Run {self}>"

    def _repr_html_(self) -> str:
        return views.run_html(self.store)
