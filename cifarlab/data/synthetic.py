"""The two generated data sets of problem files. Their seed is fixed, so a run finds the same data again."""

import numpy as np

from cifarlab.data.ingest.found import Found, Part


def modulo() -> Found:
    """Integers in 0..1022 as 32 bits, lowest first, labelled by their value mod 7.

    Every number occurs many times. Validation is therefore a further draw, like the test split: holding
    examples out by content would leave a tenth of the numbers untaught.
    """
    draw = np.random.default_rng(0)
    parts = {}
    for split, count in (("train", 48_000), ("test", 12_000), ("val", 4_800)):
        numbers = draw.integers(0, 1023, count)
        bits = (numbers[:, None] >> np.arange(32)) & 1
        parts[split] = Part("modulo", bits.astype(np.float32), numbers % 7, layout="features")
    return Found(parts)


def regression() -> Found:
    """Ten uniform values, and as targets their sum and their product, each divided by its maximum."""
    values = np.random.default_rng(0).random((10_000, 10))
    targets = np.column_stack([values.sum(1), values.prod(1)])
    values, targets = values.astype(np.float32), (targets / targets.max(0)).astype(np.float32)
    rows = {"train": slice(8_000), "test": slice(8_000, None)}
    return Found(
        {split: Part("regression", values[at], targets[at], layout="features") for split, at in rows.items()}
    )
