"""Whether mirroring an image keeps its class."""

import numpy as np

from cifarlab.data.sides import rows_by_class
from cifarlab.data.split import Split

SAMPLE_SIZE = 1000
MAX_LOPSIDEDNESS = 0.02


def may_flip(split: Split) -> bool:
    """False if classes face one way, as numerals, letters and arrows do.

    Where either way is as likely, the differences between images and their mirrors average to nothing within
    a class. This measures the share of those differences that a class has in common.
    """
    _, height, width = split.shape
    if height == 1 or split.live or split.labels is None or split.labels.ndim > 1:
        return False
    sample = split.sample(SAMPLE_SIZE)
    step = max(1, max(height, width) // 16)
    shared = total = 0.0
    for rows in rows_by_class(sample.labels, len(sample)):
        images = sample.take(rows)
        leans = images[:, ::step, ::step].astype(np.float32) - images[:, ::step, ::-step]
        own = float(np.square(leans).sum())
        shared += float(np.square(leans.sum(axis=0)).sum()) - own
        total += own * (len(rows) - 1)
    return shared <= MAX_LOPSIDEDNESS * total
