"""From rows of a report's mistakes back to their images, however the rows were filtered or sorted."""

from typing import Any

import numpy as np

from cifarlab.data.split import Split
from cifarlab.errors import CifarlabError


class ReportLink(str):
    """Leads from a table back to its report. To pandas, which copies and saves `attrs`, it is a short text."""

    report: Any

    @classmethod
    def to(cls, report: Any) -> "ReportLink":
        link = cls(f"{report.name}, {report.split}, {id(report):x}")
        link.report = report
        return link

    def __deepcopy__(self, memo: Any) -> "ReportLink":
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def report_behind(answers: Any) -> Any:
    """The report that these rows of `mistakes` or `answers` came from, if that is what they are."""
    return getattr(getattr(answers, "attrs", {}).get("report"), "report", None)


def examples_in(examples: Split, answers: Any) -> Split:
    """The images of these rows of `mistakes` or `answers`, in their order."""
    ids, rows = examples.ids, np.asarray(answers.index)
    wanted = np.asarray(answers["id"]) if "id" in getattr(answers, "columns", ()) else None
    is_in_place = rows.dtype.kind == "i" and (rows < len(ids)).all()
    if is_in_place and wanted is not None and np.array_equal(ids[rows], wanted):
        return examples.subset(rows)
    places = {each: row for row, each in enumerate(ids.tolist())}  # The rows were numbered anew.
    if wanted is None or len(places) < len(ids) or not places.keys() >= set(wanted.tolist()):
        raise CifarlabError("These are not whole rows of one report. Keep their index and their id column.")
    return examples.subset(np.array([places[each] for each in wanted.tolist()], int))
