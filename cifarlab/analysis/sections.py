"""The sections that the reports of runs, groups, grids and searches are made of."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cifarlab import markup
from cifarlab.analysis.as_code import Keywords, command_line, keywords_of, python_code
from cifarlab.analysis.comparison import setting_text
from cifarlab.analysis.document import Section
from cifarlab.analysis.report import Report
from cifarlab.analysis.report_text import scores_html
from cifarlab.analysis.run_table import settings_of
from cifarlab.data.messages import describe_shape
from cifarlab.markup import Html
from cifarlab.stored.records import EDITED
from cifarlab.stored.store import RunStore

MISTAKES_SHOWN = 33
CLASSES_NAMED = 30
COLUMNS = 3  # Of settings.


def of_runs(stores: Sequence[RunStore]) -> Iterator[Section]:
    """Data, settings and versions, as they were recorded."""
    if stores:
        yield from (data(stores), settings(stores), versions(stores))


def data(stores: Sequence[RunStore]) -> Section:
    rows, legends = [], []
    for store in stores:
        facts = store.record().data
        counts = facts["train_images"], facts["val_images"], len(store.hashes("test"))
        classes, shape = facts["classes"], describe_shape(facts["shape"])
        task = f"{len(classes):,}" if classes else "regression"
        rows.append((facts["name"], shape, facts["fingerprint"][:12], task, *(f"{n:,}" for n in counts)))
        more = f" and {len(classes) - CLASSES_NAMED:,} more" * (len(classes) > CLASSES_NAMED)
        legends += [f"Classes: {', '.join(map(str, classes[:CLASSES_NAMED]))}{more}."] * bool(classes)
    header = ("data", "images", "fingerprint", "classes", "training", "validation", "test")
    table = markup.table(header, dict.fromkeys(rows), left=3)
    return "Data", markup.page(table, *(markup.tag("div", line) for line in dict.fromkeys(legends)))


def settings(stores: Sequence[RunStore]) -> Section:
    """Those that all these runs share."""
    records = [(store.record(), store.progress()) for store in stores]
    first, *others = [{"recipe": each.recipe} | settings_of(each, progress) for each, progress in records]
    differing = [key for key in first if any(other.get(key) != first[key] for other in others)]
    rows = [(key, setting_text(value)) for key, value in first.items() if key not in differing]
    length = -(-len(rows) // COLUMNS)
    tables = [
        markup.table(("setting", "value"), rows[at:][:length], left=2) for at in range(0, len(rows), length)
    ]
    rest = markup.note(f"The runs differ in {', '.join(differing)}.") if differing else ""
    return "Settings", markup.page(rest, markup.side_by_side(*tables))


def versions(stores: Sequence[RunStore]) -> Section:
    """What the runs were trained with, which need not be what is installed now."""
    found: dict[str, dict[str, None]] = {}
    for store in stores:
        progress = store.progress()
        hardware = {"device": progress.device, "precision": progress.precision}
        for name, version in (store.record().versions | hardware).items():
            found.setdefault(name, {})[setting_text(version)] = None
    return "Versions", markup.page(
        markup.table([*found], [[*map(", ".join, found.values())]], left=len(found))
    )


def of_scores(report: Report) -> Iterator[Section]:
    yield f"Metrics on the {report.split} split", markup.page(scores_html(report))
    if len(report.classes):
        yield "Mistakes", markup.page(report.pictures("The worst", report.mistakes(), MISTAKES_SHOWN))


def repeating(keywords: Keywords, function: str = "train") -> Section:
    """The command and the Python for these keywords of `cl.train`, `cl.search` or `cl.grid`."""
    return _repeat([_call(keywords, function)])


def repeating_each(stores: Sequence[RunStore]) -> Section:
    parts: list[Any] = []
    for store in stores:
        parts += [markup.heading(store.name)] * (len(stores) > 1)
        if EDITED in (record := store.record()).code:
            parts.append(markup.note("It was edited by hand while it was open, so no settings repeat it."))
            continue
        parts.append(_call(keywords_of(store), "train", with_python=len(stores) == 1))
        if record.made_in_format == 1:
            parts.append(markup.note("An earlier version made it, so a repeat may differ from it."))
    return _repeat(parts)


def _repeat(parts: Iterable[Html]) -> Section:
    where = markup.tag("div", "In the project folder. A command is the same in bash and PowerShell.")
    return "To repeat it", markup.page(where, *parts)


def _call(keywords: Keywords, function: str, with_python: bool = True) -> Html:
    command = command_line(keywords, function)
    texts = [command, *[python_code(keywords, function)] * (with_python or command.startswith("#"))]
    return markup.tag("div", *(markup.tag("pre", text) for text in texts))
