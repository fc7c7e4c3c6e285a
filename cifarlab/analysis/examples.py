"""The images that a user points at to have them explained or embedded."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from cifarlab.analysis.answers import examples_in, report_behind
from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Data, Split
from cifarlab.data.load import load_like
from cifarlab.errors import CifarlabError, listening
from cifarlab.files import Root
from cifarlab.stored.predictor import Predictor

MAY_HAVE_LABELS = Data | tuple | str | os.PathLike | Dataset | DataLoader


def read_examples(predictor: Predictor, what: Any, root: Root, **reading: Any) -> Split:
    """What `predict` takes, a report, or rows of its mistakes. Labels are kept if they are of the run's classes."""
    form: dict[str, Any] = {
        key: getattr(predictor, key) for key in ("classes", "shape", "reading", "own_test")
    }
    if report := what if isinstance(what, Report) else report_behind(what):
        what = report.examples if what is report else examples_in(report.examples, what)
        what = what if list(report.classes) == list(predictor.classes) else what._with(labels=None)
    request = {"what": what, **reading}
    split = load_like(request, **form, labelled=False, root=root)
    if isinstance(what, Split):
        labels = split.labels
        if labels is not None and labels.ndim == 1 and labels.max(initial=0) < len(predictor.classes):
            return split
    if isinstance(what, MAY_HAVE_LABELS) and predictor.classes:
        with suppress(CifarlabError), listening(lambda notice: None):
            labelled = load_like(request, **form, labelled=True, root=root)
            if np.array_equal(labelled.hashes, split.hashes):
                return split._with(labels=labelled.labels)
    return split._with(labels=None)
