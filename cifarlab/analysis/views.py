"""A run as HTML: its state, curves and settings."""

import math
from collections.abc import Mapping, Sequence

from cifarlab import markup
from cifarlab.analysis import curves, run_table
from cifarlab.analysis.chart import GREY, Chart, Line, colour
from cifarlab.analysis.comparison import setting_text
from cifarlab.analysis.svg import charts_html
from cifarlab.experiment import COMMON_SETTINGS
from cifarlab.markup import Html
from cifarlab.stored import scores
from cifarlab.stored.records import Record
from cifarlab.stored.store import RunStore
from cifarlab.training.history import Progress


def run_html(store: RunStore) -> Html:
    if not store.exists():
        return markup.page(markup.heading(store.name, "deleted"))
    record, progress = store.record(), store.progress()
    settings = run_table.settings_of(record, progress)
    facts = [f"{settings['model']}, {record.parameters:,} parameters, on {record.data['name']}"]
    facts += [f"{key} {settings[key]}" for key in COMMON_SETTINGS if settings[key] is not None]
    if "accuracy" in (tested := scores.kept(store, record, progress, {}) or {}):
        method = f"{tested['precision']}, {'with' if tested['tta'] else 'without'} test-time augmentation"
        facts += [f"test accuracy {tested['accuracy']:.2%} ({method})"]
    table = markup.table(("setting", "value"), [(k, setting_text(v)) for k, v in settings.items()], left=2)
    return markup.page(
        markup.heading(store.name, result_text(run_table.state_of(store, progress), record, progress)),
        markup.tag("div", " · ".join(facts)),
        charts_html(progress_charts(record, progress)) if progress.rows else "",
        markup.folded("All settings", table),
    )


def result_text(state: str, record: Record, progress: Progress, step: int | None = None) -> str:
    """For example: 'paused · epoch 2.5 of 10 · best validation accuracy 97.20% (epoch 2)'."""
    parts, per_epoch = [state], progress.steps_per_epoch
    if per_epoch and progress.total_steps:
        done, total = (count / per_epoch for count in (step or progress.step, progress.total_steps))
        parts.append(f"epoch {round(done, 2):g} of {round(total, 2):g}")
    return " · ".join(filter(None, [*parts, run_table.best_text(record, progress)]))


def progress_charts(
    record: Record,
    progress: Progress,
    batch_losses: Sequence[tuple[int, float]] = (),
    earlier: Mapping[str, curves.Rows] | None = None,
) -> list[Chart]:
    """The run's curves. Losses of single batches fill the wait for the next row."""
    lines, per_epoch = curves.run_lines(list(progress.rows)), progress.steps_per_epoch or 1
    if not record.data["classes"]:
        del lines["accuracy"]
    for measure, drawn in lines.items():
        drawn[:0] = [
            curves.overlay_line(name, rows, measure, colour(2 + index), faint=True)
            for index, (name, rows) in enumerate((earlier or {}).items())
        ]
    if len(batch_losses) > 1:
        steps, losses = zip(*batch_losses, strict=True)
        epochs = [step / per_epoch for step in steps]
        lines["loss"].insert(0, Line("single batches", epochs, losses, GREY, faint=True))
    # Early in a long run the whole length would squash the curves, so the axis doubles as they grow.
    reached = max(progress.step, batch_losses[-1][0] if batch_losses else 0, 1) / per_epoch
    room = 2.0 ** math.ceil(math.log2(3 * reached))
    return curves.charts(lines, min(progress.total_steps / per_epoch, room) or None)
