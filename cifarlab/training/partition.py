"""The images that an experiment trains on, and those that it validates on."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cifarlab.data.dataset import Data, Split
from cifarlab.data.folds import assign_folds
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment

NO_FOLD = -1
Partition = tuple[Split, Split | None]
# Every fold asks for the same cut, and every trial of a search for the same partition.
_KNOWN: WeakKeyDictionary[Data, dict[Any, Any]] = WeakKeyDictionary()


def partition(data: Data, experiment: Experiment, trained: np.ndarray | None) -> Partition:
    """No image whose hash is among `trained` is validated on."""
    known, count = _KNOWN.setdefault(data, {}), experiment.folds
    key = count, experiment.val_fraction, experiment.limit, None if trained is None else trained.tobytes()
    if count is None:
        if key not in known:
            known[key] = data.partition(experiment.val_fraction, experiment.limit, trained)
        return known[key]
    _check_fold(experiment, count)
    data.require_groups()
    images, _ = data.partition(0, experiment.limit)
    if key not in known:
        inherited = np.isin(data.train.hashes, () if trained is None else trained)
        free = ~np.isin(images.groups, data.train.groups[inherited])
        folds = np.full(len(images), NO_FOLD)
        folds[free] = assign_folds(images.groups[free], np.asarray(images.labels)[free], count)
        known[key] = folds
    held = known[key] == experiment.fold
    return images.subset(~held), images.subset(held)


def _check_fold(experiment: Experiment, folds: int) -> None:
    if experiment.fold is None:
        raise CifarlabError(
            f"folds is {folds}, which takes {folds} runs, but this makes one. Call cl.train for them all, "
            f"or choose one with fold=0 to fold={folds - 1}."
        )
    if experiment.val_fraction not in (0, Experiment.model_fields["val_fraction"].default):
        raise CifarlabError(
            f"val_fraction is {experiment.val_fraction}, but each fold validates on 1/{folds}. Leave it out."
        )
