"""The runs of one cross-validation, used together."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cifarlab import markup
from cifarlab.analysis import scoring
from cifarlab.analysis.chart import charts_html
from cifarlab.analysis.comparison import Comparison, Entry
from cifarlab.analysis.fold_table import check_whole, folds_entry
from cifarlab.analysis.report import Report
from cifarlab.analysis.run_table import stored_entries
from cifarlab.api.run import Run
from cifarlab.data.dataset import Split
from cifarlab.errors import listening
from cifarlab.training.shared_features import SharedFeatures

if TYPE_CHECKING:
    import pandas as pd


class Ensemble:
    """The mean of several runs' probabilities, in the shape of a `Predictor`."""

    def __init__(self, group: "FoldGroup") -> None:
        self.name, self._group, first = group.name, group, group[0].predictor
        self.classes, self.shape, self.reading = first.classes, first.shape, first.reading

    def probabilities(self, split: Split, **how: Any) -> np.ndarray:
        with self._group.features.in_use():
            return sum(run.predictor.probabilities(split, **how) for run in self._group) / len(self._group)


class FoldGroup(tuple[Run, ...]):
    """One experiment, cross-validated: a run for each fold, in their order."""

    name: str
    features: SharedFeatures

    @classmethod
    def of(cls, name: str, runs: Iterable[Run], features: SharedFeatures | None = None) -> "FoldGroup":
        group = cls(sorted(runs, key=lambda run: run.experiment.fold or 0))
        check_whole(name, [run.store for run in group])
        group.name, group.features = name, features or SharedFeatures()
        group.features.serves_outputs = group[0].experiment.freeze == "backbone"
        return group

    @property
    def val_accuracy(self) -> float | None:
        """Out of fold, over all the images."""
        return self.entry().estimate("accuracy")[0]

    def validate(self, *, tta: bool = False, precision: str | None = None) -> Report:
        """The report on every image, each scored by the one run that did not train on it."""
        reports = self._reports(lambda run: run.validate(tta=tta, precision=precision))
        rows = np.concatenate(
            [each.examples.rows_in(run.data.train) for run, each in zip(self, reports, strict=True)]
        )
        probabilities = np.concatenate([each.probabilities for each in reports])[np.argsort(rows)]
        examples = self[0].data.train.subset(np.sort(rows))
        return self._measured(replace(reports[0], examples=examples, probabilities=probabilities))

    def test(self, data: Any = None, *, tta: bool | None = None, precision: str | None = None) -> Report:
        """Score the ensemble on the test split of the runs' own data, or on other labelled images."""
        # Each run has trained or validated on the same images, so all leave out the same copies.
        reports = self._reports(lambda run: run.test(data, tta=tta, precision=precision))
        probabilities = np.mean([each.probabilities for each in reports], axis=0)
        masks = [each.related for each in reports if each.related is not None]
        related = np.any(masks, axis=0) if masks else None
        return self._measured(replace(reports[0], probabilities=probabilities, related=related))

    def predict(self, images: Any, **options: Any) -> "pd.DataFrame":
        """The ensemble's id, label and confidence for each image, with the options of `Run.predict`."""
        from cifarlab.analysis.predictions import predict

        ensemble: Any = Ensemble(self)
        return predict(ensemble, images, root=self[0].store.root, **options)

    def _reports(self, report_of: Callable[[Run], Report]) -> list[Report]:
        with self.features.in_use():
            first = report_of(self[0])
            with listening(lambda notice: None):  # The others would say the same.
                return [first, *map(report_of, self[1:])]

    def _measured(self, report: Report) -> Report:
        """Under the group's name, and with the runs' own metric taken anew."""
        measured = None
        if report.metric and (metric := scoring._metric_of(self[0].loop)):
            outputs = torch.tensor(report.probabilities)
            if report.classes and not self[0].loop.record.gives_probabilities:
                outputs = outputs.clamp_min(1e-30).log()
            measured = metric.name, metric(outputs, torch.tensor(report.labels))
        return replace(report, name=self.name, metric=measured)

    def delete(self) -> None:
        for run in self:
            run.delete()

    def entry(self, split: str = "validation", notes: list[str] | None = None) -> Entry:
        """What a comparison shows: the out-of-fold score, or the ensemble's on the test split."""
        entry = folds_entry(self.name, [run.store for run in self], [] if notes is None else notes)
        if split == "validation":
            return entry
        result = self.test().summary()
        found = {"accuracy": result.get("accuracy"), result["metric"]: result["score"]}
        alone = stored_entries(self.name, self[:1], split, [])[0]
        return replace(
            alone,
            histories=entry.histories,
            scores={key: [value] for key, value in found.items() if value is not None},
            settings=alone.settings | {"fold": None},
        )

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        entry = self.entry()
        scores = {f"val_{measure}": values[0] for measure, values in entry.scores.items()}
        result = {"name": self.name, "folds": len(self), "val_images": entry.images, "val_accuracy": None}
        return result | scores | {"runs": [run.summary() for run in self]}

    def _cells(self) -> tuple[str, list[list[str]]]:
        """The headline, and a table of the folds."""
        entry, measure = self.entry(), self[0].loop.record.measure
        score = markup.score(measure, entry.estimate(measure)[0])
        cells = [["run", "status", "images", measure]]
        for run in self:
            own = markup.score(measure, (run.best or {}).get(f"val_{measure}"))
            cells.append([run.name, run.status, f"{run.loop.record.data['val_images']:,}", own])
        return f"out-of-fold {measure} {score} ({len(self)} folds, {entry.images:,} images)", cells

    def __repr__(self) -> str:
        if not all(run.store.exists() for run in self):
            return f"{self.name}: deleted"
        headline, (_, *rows) = self._cells()
        lines = [f"  {name}: {status}; {score} on {images} images" for name, status, images, score in rows]
        return "\n".join([f"{self.name}: {headline}", *lines])

    def _repr_html_(self) -> str:
        if not all(run.store.exists() for run in self):
            return markup.page(markup.heading(self.name, "deleted"))
        headline, (header, *rows) = self._cells()
        charts = charts_html(Comparison([self.entry()], "validation").charts())
        return markup.page(markup.heading(self.name, headline), charts, markup.table(header, rows, left=2))
