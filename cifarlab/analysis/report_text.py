"""A Report in words, for a terminal and for a notebook."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab import markup
from cifarlab.analysis.answers import examples_in
from cifarlab.data.display import picture_grid
from cifarlab.data.messages import counted
from cifarlab.markup import Html

PRINTED_CLASSES, NAMED_RARE_CLASSES = 30, 5


def _score(measure: str, value: float, intervals: Any, count: int) -> str:
    if measure == "error":
        return f"mean squared error {value:.4g} on {count:,} examples"
    low, high = intervals[measure]
    return f"{markup.spoken(measure)} {value:.2%} (95% interval {low:.2%} to {high:.2%}, {count:,} images)"


def headline(report: Any) -> str:
    measure, intervals = report.measure, len(report.classes) and report.intervals
    scores = [_score(measure, getattr(report, measure), intervals, len(report.examples))]
    if measure == "balanced_accuracy":
        scores.append(f"accuracy {report.accuracy:.2%}")
    if report.metric and report.metric[0] not in ("accuracy", measure):
        scores.append(f"{report.metric[0]} {markup.score(*report.metric)}")
    under = f" under {report.examples.corruption}" if report.examples.corruption else ""
    return f"{report.name}{under}: {report.split} {'; '.join(scores)}"


def method(report: Any) -> str:
    """How the score was taken."""
    return f"Scored in {report.precision}, {'with' if report.tta else 'without'} test-time augmentation."


def _cautions(report: Any) -> Iterator[str]:
    """What the headline's score could hide."""
    if len(report.classes) and report.rare.any():
        yield _rare_classes(report)
    if report.left_out:
        yield f"Left out: {counted(report.left_out)} that the training data holds too."
    if rest := report.without_related:
        count, measure = rest["examples"], report.measure
        related = f"{counted(len(report.examples) - count)} with a near-copy or the same group in training"
        score = _score(measure, rest[measure], rest.get("intervals"), count) if count else "none is left"
        yield f"Without the {related}: {score}."


def _rare_classes(report: Any) -> str:
    recalls, images = (report.tally.scores[key] for key in ("accuracy", "images"))
    rare = [at for at in np.argsort(recalls, kind="stable") if report.rare[at]]
    found = [
        f"{report.classes[at]} {markup.percent(recalls[at], 1)} of {images[at]:,}"
        for at in rare[:NAMED_RARE_CLASSES]
    ]
    which = "rare classes" if len(found) == len(rare) else f"the weakest of {len(rare):,} rare classes"
    return f"Recall of {which}: {', '.join(found)}."


def _further_scores(report: Any) -> str:
    scores = [f"Macro F1 {report.f1:.3f}", *[f"AUC {report.auc:.3f}"] * (not np.isnan(report.auc))]
    scores += [f"balanced accuracy {report.balanced_accuracy:.2%}"] * (report.measure == "accuracy")
    scores += [f"top-5 accuracy {report.top5:.2%}"] * (len(report.classes) > 5)
    return ", ".join([*scores, f"calibration error {report.calibration_error:.3f}."])


def as_text(report: Any) -> str:
    lines = [report.headline, *_cautions(report), report.method]
    if len(report.classes):
        lines.insert(-1, _further_scores(report))
        if len(report.classes) > PRINTED_CLASSES:
            lines[-1] += f" The {PRINTED_CLASSES} weakest of {len(report.classes)} classes:"
        rows = report.tally.table(PRINTED_CLASSES)
        width = max(len(row[0]) for row in rows)
        lines += [name.ljust(width) + "".join(f"{cell:>11}" for cell in cells) for name, *cells in rows]
    return "\n".join(lines)


def heading_html(report: Any) -> Html:
    parts = [markup.heading(report.headline, report.method), *map(markup.note, _cautions(report))]
    if len(report.classes):
        parts.append(markup.tag("div", _further_scores(report)))
    return markup.tag("div", *parts)


def scores_html(report: Any) -> Html:
    tables = [report.tally.matrix_html(), report.tally.table_html()] if len(report.classes) else []
    return markup.tag("div", heading_html(report), markup.side_by_side(*tables))


def as_html(report: Any) -> Html:
    worst = pictures(report, "Worst mistakes", report.mistakes(), 10) if len(report.classes) else ""
    return markup.page(scores_html(report), worst)


def pictures(report: Any, title: str, answers: Any, most: int, named: bool = True) -> Html:
    """The images of the first of these `answers`, captioned with their classes if `named`."""
    shown = answers.head(most)
    lines = [caption[0 if named else 2 :] for caption in captions(shown)]
    heading = markup.heading(title, f"{len(shown)} of {len(answers):,}" if len(answers) else "none")
    return markup.tag("div", heading, picture_grid(report.examples, shown.index.to_numpy(), lines))


def captions(answers: Any) -> list[tuple[str, ...]]:
    return [
        (f"true {true}", f"said {predicted}", f"{confidence:.0%} sure")
        for _, true, predicted, confidence in answers.itertuples(index=False)
    ]


def save_mistakes(report: Any, path: str | Path, most: int = 28) -> Path:
    """Write the images of the worst mistakes, with their classes, as PNG, PDF or SVG."""
    from cifarlab.analysis import figures, sheets

    shown = (wrong := report.mistakes()).head(sheets.checked_count(most))
    title = f"{report.name}: the worst {len(shown)} of {len(wrong):,} {report.split} mistakes"
    images = sheets.as_colour(examples_in(report.examples, shown).take(slice(None)))
    return figures.save(sheets.contact_sheet(images, captions(shown), title), path)
