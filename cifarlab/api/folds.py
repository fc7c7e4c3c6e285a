"""The runs of one cross-validation, used together."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from cifarlab import markup
from cifarlab.analysis import scoring
from cifarlab.analysis.chart import charts_html
from cifarlab.analysis.comparison import Comparison, Entry
from cifarlab.analysis.document import save_document
from cifarlab.analysis.fold_table import Result, folds_entry, keep_result, kept_result, weights_of
from cifarlab.analysis.report import Report
from cifarlab.api.reports import of_groups
from cifarlab.api.run import Run
from cifarlab.data.dataset import Split
from cifarlab.errors import CifarlabError, listening
from cifarlab.stored.store import RunStore
from cifarlab.training.shared_features import SharedFeatures

if TYPE_CHECKING:
    import pandas as pd


class Ensemble:
    """The mean of several runs' probabilities, in the shape of a `Predictor`."""

    def __init__(self, group: "FoldGroup") -> None:
        self.name, self._group = group.name, group

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group[0].predictor, name)  # They all read images alike.

    def probabilities(self, split: Split, **how: Any) -> np.ndarray:
        with self._group.features.in_use():
            first, *others = (run.predictor for run in self._group)
            return _mean(
                first.probabilities(split, **how), (each.probabilities(split, **how) for each in others)
            )


def _mean(first: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """Summed into the first as they come: with thousands of classes, each takes hundreds of megabytes."""
    count = 1
    for each in others:
        first += each
        count += 1
    first /= count
    return first


class FoldGroup(tuple[Run, ...]):
    """One experiment, cross-validated: a run for each fold, in their order."""

    name: str
    features: SharedFeatures
    _validated: tuple[object, Report] | None = None  # The latest report, with all that it depends on.

    @classmethod
    def of(cls, name: str, runs: Iterable[Run], features: SharedFeatures | None = None) -> "FoldGroup":
        by_fold = {run.experiment.fold: run for run in runs}
        first = next(iter(by_fold.values())).experiment
        if missing := [fold for fold in range(first.folds or 0) if fold not in by_fold]:
            raise CifarlabError(
                f"The group '{name}' lacks fold {missing[0]}. The same call of cl.train again completes it."
            )
        group = cls(by_fold[fold] for fold in range(len(by_fold)))
        group.name, group.features = name, features or SharedFeatures()
        group.features.serves_outputs = first.freeze == "backbone"
        return group

    @property
    def stores(self) -> list[RunStore]:
        return [run.store for run in self]

    @property
    def val_accuracy(self) -> float | None:
        """Out of fold, over all the images."""
        return self.result().get("accuracy")

    def result(self) -> Result:
        """The summary of `validate`. It is stored, so that showing a group needs no data and no model."""
        if (result := kept_result(self.stores)) is None:
            report = self.validate()
            result = report.summary() | {"headline": report.headline.removeprefix(f"{self.name}: ")}
            keep_result(self.stores, result)
        return result

    def validate(self, *, tta: bool = False, precision: str | None = None) -> Report:
        """The report on every image, each scored by the one run that did not train on it."""
        asked = weights_of(self.stores), tta, precision
        if self._validated is None or self._validated[0] != asked:
            # A passing Run frees its model before the next is built.
            reports = [*self._reports(lambda run: Run.of(run.loop).validate(tta=tta, precision=precision))]
            pairs = zip(self, reports, strict=True)
            rows = np.concatenate([each.examples.rows_in(run.data.train) for run, each in pairs])
            probabilities = np.concatenate([each.probabilities for each in reports])[np.argsort(rows)]
            examples = self[0].data.train.subset(np.sort(rows))
            self._validated = asked, self._merged(reports[0], examples=examples, probabilities=probabilities)
        return self._validated[1]

    def test(self, data: Any = None, **options: Any) -> Report:
        """Score the ensemble on the runs' own test split, or on `data`, with the options of `Run.test`."""
        # Each run has trained or validated on the same images, so all leave out the same copies.
        reports = self._reports(lambda run: run.test(data, **options))
        first = next(reports)
        probabilities = _mean(first.probabilities, (each.probabilities for each in reports))
        return self._merged(first, probabilities=probabilities)

    def predict(self, images: Any, **options: Any) -> "pd.DataFrame":
        """The ensemble's id, label and confidence for each image, with the options of `Run.predict`."""
        from cifarlab.analysis.predictions import predict

        ensemble: Any = Ensemble(self)
        return predict(ensemble, images, root=self[0].store.root, **options)

    def _reports(self, report_of: Callable[[Run], Report]) -> Iterator[Report]:
        for run in self:
            notices = nullcontext() if run is self[0] else listening(lambda notice: None)  # All say the same.
            with self.features.in_use(), notices:
                report = report_of(run)
            yield report

    def _merged(self, first: Report, **changes: Any) -> Report:
        """Under the group's name, and with the runs' own metric taken anew."""
        report, measured = replace(first, name=self.name, **changes), None
        if report.metric and (metric := scoring.metric_of(self[0].loop)):
            outputs = torch.tensor(report.probabilities)
            if report.classes and not self[0].loop.record.gives_probabilities:
                outputs = outputs.clamp_min(1e-30).log()
            measured = metric.name, metric(outputs, torch.tensor(report.labels))
        return replace(report, metric=measured)

    def export(self, *_: Any, **__: Any) -> NoReturn:
        raise CifarlabError(
            f"'{self.name}' is {len(self)} models, and a file holds one. Export a fold, such as "
            f"'{self[0].name}', or train once more without folds."
        )

    def save_report(self, path: str | Path = "report.html") -> Path:
        """Write one HTML file on the out-of-fold results, with the data, settings, versions and command."""
        details = of_groups({self.name: self}, scored=self.validate)
        return save_document(path, self.name, itertools.chain([("Results", self._repr_html_())], details))

    def delete(self) -> None:
        for run in self:
            run.delete()

    def entry(self, split: str, notes: list[str]) -> Entry:
        """What a comparison shows."""
        result = self.test().summary() if split == "test" else self.result()
        return folds_entry(self.name, self, result, notes)

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        own = {"name": self.name, "folds": len(self), "val_accuracy": self.val_accuracy}
        return self.result() | own | {"runs": [run.summary() for run in self]}

    def __repr__(self) -> str:
        if not all(store.exists() for store in self.stores):
            return f"{self.name}: deleted"
        lines = [f"{self.name}: {len(self)} folds, {self.result()['headline']}"]
        return "\n  ".join(lines + [": ".join(self._cells(run)) for run in self])

    def _cells(self, run: Run) -> tuple[str, str]:
        measure, images = run.loop.record.measure, run.loop.record.data["val_images"]
        score = markup.score(measure, (run.best or {}).get(f"val_{measure}"))
        return run.name, f"{run.status}; {markup.spoken(measure)} {score} on {images:,} images"

    def _repr_html_(self) -> markup.Html:
        if not all(store.exists() for store in self.stores):
            return markup.page(markup.heading(self.name, "deleted"))
        return markup.page(
            markup.heading(self.name, f"{len(self)} folds, {self.result()['headline']}"),
            charts_html(Comparison([self.entry("validation", [])], "validation").charts()),
            markup.table(("run", "result"), map(self._cells, self), left=2),
        )
