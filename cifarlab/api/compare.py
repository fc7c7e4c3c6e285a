"""Listing and comparing runs, and groups of runs that differ in their seeds alone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cifarlab.analysis import run_table
from cifarlab.analysis.comparison import Comparison, Entry, check_split
from cifarlab.analysis.document import Section
from cifarlab.analysis.fold_table import are_folds, folds_entry, kept_result
from cifarlab.analysis.history_file import read_history
from cifarlab.analysis.run_table import stored_entries
from cifarlab.errors import CifarlabError, say
from cifarlab.files import Root, project_root
from cifarlab.stored.store import RunStore

if TYPE_CHECKING:
    import pandas as pd

    from cifarlab.api.run import Run

MOST_COMPARED_UNASKED = 8


def runs(root: Root = None) -> "pd.DataFrame":
    """Every run in the project, oldest first: its state, its scores and then its settings."""
    import pandas as pd

    rows, seen = [], {}  # type: ignore[var-annotated]
    for store in RunStore.all(root):
        try:
            rows.append(run_table.table_row(store, seen))
        except CifarlabError as error:
            say(str(error))
            rows.append({"name": store.name, "status": "unreadable"})
    table = pd.DataFrame(rows, columns=run_table.columns(rows))
    table = table.astype(dict.fromkeys(("val_accuracy", "test_accuracy", "val_loss"), float))
    return table.sort_values("created", kind="stable", ignore_index=True)


def compare(runs: Any = None, *more: Any, split: str = "validation", root: Root = None) -> Comparison:
    """Overlaid curves, accuracies with 95% intervals, and the settings that differ.

    Args:
        runs: Runs, groups of seeds or folds, their names, history CSV files, or rows of `cl.runs()`.
            By default the latest runs of the project.
        split: 'validation', or 'test', which scores any run that has not been tested.
    """
    check_split(split)
    notes: list[str] = []
    if runs is None:
        names = list(by_group(root))
        items: list[Any] = names[-MOST_COMPARED_UNASKED:]
        if items != names:
            notes.append(f"These are the latest {len(items)} of {len(names):,}. Name others to see them.")
    elif hasattr(runs, "columns"):
        items = list(runs["name"] if "name" in runs.columns else runs.index)
    else:
        is_one = isinstance(runs, str) or not isinstance(runs, Iterable) or hasattr(runs, "summary")
        items = [runs] if is_one else list(runs)
    groups: dict[str, Sequence[Any]] = {}
    entries = [entry for item in (*items, *more) for entry in _entries(item, split, root, notes, groups)]
    if not entries:
        place = project_root(root)
        raise CifarlabError(f"There are no runs to compare in {place}. Train some, or give the root.")
    return Comparison(entries, split, notes, partial(_details, groups, split))


def compare_held_out(runs: Any, split: str | None = None, root: Root = None) -> Comparison:
    """For a report: with no `split` it is on validation images or, if no run has any, on the test images."""
    found = compare(runs, split=split or "validation", root=root)
    lacks_validation = split is None and all(entry.images == 0 for entry in found.entries)
    return compare(runs, split="test", root=root) if lacks_validation else found


def _details(groups: dict[str, Sequence[Any]], split: str) -> Iterator[Section]:
    from cifarlab.api.reports import of_groups

    yield from of_groups(groups, split=split)


def by_group(root: Root) -> dict[str, list[RunStore]]:
    """The runs of each group, and each other run under its own name, oldest first."""
    records = {}
    for store in RunStore.all(root):
        try:
            records[store] = store.record()
        except CifarlabError as error:
            say(str(error))
    groups: dict[str, list[RunStore]] = {}
    for store in sorted(records, key=lambda store: records[store].created):
        groups.setdefault(records[store].group or store.name, []).append(store)
    return groups


def _entries(
    item: Any, split: str, root: Root, notes: list[str], groups: dict[str, Sequence[Any]]
) -> list[Entry]:
    """The runs behind them are added to `groups`."""
    if hasattr(item, "folder") and hasattr(item, "entries"):  # A grid.
        groups |= item.finished()
        return item.entries(split, notes)
    if hasattr(item, "entry"):
        groups[item.name] = item
        return [item.entry(split, notes)]
    if isinstance(item, RunGroup) or hasattr(item, "store"):
        groups[item.name] = item if isinstance(item, RunGroup) else [item]
        return stored_entries(item.name, groups[item.name], split, notes)
    if not isinstance(item, str | os.PathLike):
        raise CifarlabError(f"Cannot compare {item!r}. Give runs, groups, their names, or history CSV files.")
    name, path = os.fspath(item), Path(item).expanduser()
    is_plain = path.name == name and not name.startswith(".") and "\\" not in name
    if is_plain:
        members = [store] if (store := RunStore(root, name)).exists() else by_group(root).get(name)
        if members:
            groups[name] = members
            entries_of = _entries_of_folds if not store.exists() and are_folds(members) else stored_entries
            return entries_of(name, members, split, notes)
    for file in (path, *(project_root(root) / "history_csv" / f"{name}{end}" for end in ("", ".csv"))):
        if file.is_file():
            return [Entry(file.name, [read_history(file)])]
    if not is_plain or path.suffix.lower() == ".csv":
        raise CifarlabError(f"There is no history file {path}. Give the path of a CSV file, or a run's name.")
    return stored_entries(name, [RunStore.named(name, root)], split, notes)


def _entries_of_folds(name: str, stores: Sequence[RunStore], split: str, notes: list[str]) -> list[Entry]:
    if (result := kept_result(stores)) is None:
        notes.append(f"The folds of {name} are incomplete or have changed, so each is shown by itself.")
        return [entry for store in stores for entry in stored_entries(store.name, [store], split, notes)]
    if split == "validation":  # That goes without torch.
        return [folds_entry(name, stores, result, notes)]
    from cifarlab.api.folds import FoldGroup
    from cifarlab.api.run import Run
    from cifarlab.stored.loop import RunLoop

    return [FoldGroup.of(name, [Run.of(RunLoop(store)) for store in stores]).entry(split, notes)]


class RunGroup(tuple["Run", ...]):
    """One experiment repeated with several seeds."""

    @property
    def name(self) -> str:
        return self[0].loop.record.group or self[0].name

    @property
    def val_accuracy(self) -> float | None:
        """The mean over the seeds."""
        scores = [run.val_accuracy for run in self if run.val_accuracy is not None]
        return sum(scores) / len(scores) if scores else None

    def test(self) -> Comparison:
        """The mean test accuracy, with its interval over the seeds."""
        return compare(self, split="test")

    def save_report(self, path: str | Path = "report.html", split: str | None = None) -> Path:
        """Write one HTML file on the validation results or, if asked or if there are none, the test results."""
        return compare_held_out(self, split).save_report(path)

    def delete(self) -> None:
        for run in self:
            run.delete()

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        row = (compared := compare(self)).summary()["runs"][0]
        result = {"name": self.name, "val_accuracy": self.val_accuracy, "interval": [row["low"], row["high"]]}
        leading = {f"val_{compared.measure}": row[compared.measure]}  # The interval is this one's.
        return result | leading | {"runs": [run.summary() for run in self]}

    def __repr__(self) -> str:
        return str(compare(self))

    def _repr_html_(self) -> str:
        return compare(self)._repr_html_()
