"""The images that an experiment trains on, and those that it validates on."""

import numpy as np

from cifarlab.data.dataset import Data, Split
from cifarlab.experiment import Experiment


def partition(data: Data, experiment: Experiment, trained: np.ndarray | None) -> tuple[Split, Split | None]:
    """No image whose hash is among `trained` is validated on."""
    return data.partition(experiment.val_fraction, experiment.limit, trained)
