"""The two generated data sets of problem files. Their seed is fixed, so a run finds the same data again."""

import numpy as np

Arrays = tuple[np.ndarray, np.ndarray]  # features (N, F), and labels or targets
TRAIN_SHARE = 0.8


def modulo() -> Arrays:
    """Integers in 0..1022 as 32 bits, lowest first, labelled by their value mod 7."""
    numbers = np.random.default_rng(0).integers(0, 1023, 60_000)
    return ((numbers[:, None] >> np.arange(32)) & 1).astype(np.float32), numbers % 7


def regression() -> Arrays:
    """Ten uniform values, and as targets their sum and their product, each divided by its maximum."""
    values = np.random.default_rng(0).random((10_000, 10))
    targets = np.column_stack([values.sum(1), values.prod(1)])
    return values.astype(np.float32), (targets / targets.max(0)).astype(np.float32)
