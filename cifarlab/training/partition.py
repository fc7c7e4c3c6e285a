"""The images that an experiment trains on, and those that it validates on."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cifarlab.data.dataset import Data, Split
from cifarlab.data.folds import assign_folds
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment

NO_FOLD = -1
_CUTS: WeakKeyDictionary[Data, dict[Any, np.ndarray]] = WeakKeyDictionary()  # Every fold asks for the same.


def partition(data: Data, experiment: Experiment, trained: np.ndarray | None) -> tuple[Split, Split | None]:
    """No image whose hash is among `trained` is validated on."""
    if (count := experiment.folds) is None:
        return data.partition(experiment.val_fraction, experiment.limit, trained)
    _check_fold(experiment, count)
    data.require_groups()
    images, _ = data.partition(0, experiment.limit)
    inherited = np.isin(data.train.hashes, () if trained is None else trained)
    cuts, key = _CUTS.setdefault(data, {}), (count, experiment.limit, np.packbits(inherited).tobytes())
    if key not in cuts:
        free = ~np.isin(images.groups, data.train.groups[inherited])
        folds = np.full(len(images), NO_FOLD)
        folds[free] = assign_folds(images.groups[free], np.asarray(images.labels)[free], count)
        cuts[key] = folds
    held = cuts[key] == experiment.fold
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
