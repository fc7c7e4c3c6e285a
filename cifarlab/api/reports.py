"""The sections of a report on several runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis import sections
from cifarlab.analysis.as_code import Keywords, keywords_of
from cifarlab.analysis.document import Section
from cifarlab.analysis.fold_table import are_folds
from cifarlab.analysis.run_report import shown_report
from cifarlab.api.run import Run
from cifarlab.errors import CifarlabError
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.records import EDITED
from cifarlab.stored.store import RunStore

if TYPE_CHECKING:
    from cifarlab.analysis.report import Report

Groups = Mapping[str, Sequence[Any]]  # Runs or their stores, by the name that they are shown under.


def of_groups(
    groups: Groups,
    call: Section | None = None,
    scored: Callable[[], "Report"] | None = None,
    split: str = "validation",
) -> Iterator[Section]:
    """By default the mistakes are the first run's on `split`, and each group has a command of its own."""
    stores: Groups = {
        name: [getattr(member, "store", member) for member in group] for name, group in groups.items()
    }
    if stores:
        first = next(iter(groups.values()))[0]
        run = first if isinstance(first, Run) else Run.of(RunLoop(first))
        yield from _scores(scored or (lambda: shown_report(run.loop, run.predictor, split)))
    yield from sections.of_runs([store for group in stores.values() for store in group])
    if call or stores:
        yield call or _repeating(stores)


def _scores(scored: Callable[[], "Report"]) -> Iterator[Section]:
    try:
        report = scored()
    except CifarlabError as error:  # The data or the user's model may be gone.
        yield "Metrics and mistakes", markup.page(markup.note(f"These cannot be shown. {error}"))
    else:
        yield from ((f"{title}: {report.name}", part) for title, part in sections.of_scores(report))


def _repeating(groups: Mapping[str, Sequence[RunStore]]) -> Section:
    parts, alone = [], list[RunStore]()
    for name, stores in groups.items():
        if keywords := _group_keywords(stores):
            parts += [markup.heading(name), sections.repeating(keywords)[1]]
        else:
            alone += stores
    title, rest = sections.repeating_each(alone)
    return title, markup.page(*parts, rest if alone else "")


def _group_keywords(stores: Sequence[RunStore]) -> Keywords | None:
    """Those of one call that trains all these seeds or folds, if there is one."""
    records, key = [store.record() for store in stores], "fold" if are_folds(stores) else "seed"
    first, *others = ({k: v for k, v in keywords_of(store).items() if k != key} for store in stores)
    if not others or any(other != first for other in others) or any(EDITED in each.code for each in records):
        return None
    seeds = [record.settings["seed"] for record in records]
    return (
        first if key == "fold" else first | {"seeds": len(seeds) if seeds == [*range(len(seeds))] else seeds}
    )
