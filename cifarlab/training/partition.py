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
    if experiment.folds is None and experiment.fold is None:
        return data.partition(experiment.val_fraction, experiment.limit, trained)
    count = _fold_count(experiment)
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


def _fold_count(experiment: Experiment) -> int:
    """Refuses the settings that cannot hold for a fold."""
    folds, fold = experiment.folds, experiment.fold
    if folds is None:
        raise CifarlabError(f"fold is {fold}, but folds is not set. Say how many there are, as in folds=5.")
    if fold is None:
        raise CifarlabError(
            f"folds is {folds}, which takes {folds} runs, but this makes one. Call cl.train for them all, "
            f"or choose one with fold=0 to fold={folds - 1}."
        )
    if fold >= folds:
        raise CifarlabError(f"fold is {fold}, but {folds} folds are numbered 0 to {folds - 1}.")
    if experiment.val_fraction not in (0, Experiment.model_fields["val_fraction"].default):
        raise CifarlabError(
            f"val_fraction is {experiment.val_fraction}, but each fold validates on 1/{folds}. Leave it out."
        )
    if experiment.patience:
        raise CifarlabError(
            "patience would let a fold's own images choose its epoch, and flatter its score. Leave it out."
        )
    return folds
