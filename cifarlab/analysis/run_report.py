"""The sections of one run's report."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cifarlab import markup
from cifarlab.analysis import scoring, sections
from cifarlab.analysis.chart import charts_html
from cifarlab.analysis.comparison import check_split
from cifarlab.analysis.document import Section
from cifarlab.analysis.explaining import explain
from cifarlab.analysis.layer_table import layer_table
from cifarlab.analysis.report import Report
from cifarlab.analysis.views import RunView
from cifarlab.errors import CifarlabError, say
from cifarlab.progress_bar import in_words
from cifarlab.stored import scores
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.predictor import Predictor

EXPLAINED = 10


def run_sections(run: RunLoop, predictor: Predictor, split: str | None) -> Iterator[Section]:
    if split is not None:
        check_split(split)
    stores, view, report, lack = [run.store], RunView(run), None, ""
    try:
        report = shown_report(run, predictor, split)
    except CifarlabError as error:
        if split:
            raise
        say(lack := f"This report has no metrics or mistakes. {error}")
    seconds = sum(row["seconds"] for row in run.progress.rows)
    model = f"{run.record.settings['model']}, {run.record.parameters:,} parameters, {in_words(seconds)} of training"
    lines = [
        report.headline.removeprefix(f"{report.name}: ") if report else "",
        view.result(run.progress.status),
        model,
    ]
    yield "Result", markup.page(*(markup.tag("div", line) for line in lines), markup.alarm(lack))
    yield sections.data(stores)
    yield "Curves", charts_html(view.charts())
    if report:
        yield from sections.of_scores(report)
        with suppress(CifarlabError):  # Not every model has heat maps.
            maps = explain(predictor, report.worst(EXPLAINED), None, None, run.store.root)
            yield "Where it looked", maps.html()
    with suppress(CifarlabError):
        yield "Model", layer_table(predictor.make_model(), run.record.preprocessing["shape"]).html
    yield from (sections.settings(stores), sections.versions(stores), sections.repeating_each(stores))


def shown_report(run: RunLoop, predictor: Predictor, split: str | None) -> Report:
    """With no `split` it is validation, unless these weights were tested or the run held out nothing else."""
    tested: Any = scores.kept(run.store, run.record, run.progress, {})
    if split is None and not tested and not run.experiment.validates:
        say(f"{run.store} has no validation images, so this shows its test images.")
        split = "test"
    if split == "test" or (tested and not split):
        # As it was tested, so that the stored score stays the one that the user has seen.
        how = (
            (None, None)
            if not tested or tested.get("is_usual", True)
            else (tested["tta"], tested["precision"])
        )
        return scoring.test_report(run, predictor, None, *how)
    return scoring.validation_report(run, predictor, False, None)
