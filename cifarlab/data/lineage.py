"""What a run keeps of the images that shaped its weights, so that their relatives are known without them."""

from collections.abc import Mapping

import numpy as np

from cifarlab.data.near_copies import near_copies
from cifarlab.data.signatures import LENGTH
from cifarlab.data.split import Split

Traces = Mapping[str, np.ndarray]
MOST_SIGNED = 10_000  # Of arrays, for which signing takes time. Photos were signed as they were decoded.
NO_KEYS = np.empty(0, np.uint64)
NO_TRACES: Traces = {"groups": NO_KEYS, "signed": NO_KEYS, "signatures": np.empty((0, LENGTH), np.int16)}


def traces_of(train: Split, earlier: Traces) -> dict[str, np.ndarray]:
    """The stated groups and the signatures of these images, with those in `earlier`, of the run's ancestors."""
    traces = {key: earlier.get(key, none) for key, none in NO_TRACES.items()}
    if train.stated is not None:
        traces["groups"] = np.union1d(traces["groups"], train.stated)
    if not train.are_features and (train.is_signed or len(train) <= MOST_SIGNED):
        new = ~np.isin(train.hashes, traces["signed"])
        traces["signed"] = np.concatenate([traces["signed"], train.hashes[new]])
        traces["signatures"] = np.concatenate([traces["signatures"], train.signatures(new)])
    return traces


def relatives_in(split: Split, traces: Traces, judged: np.ndarray) -> np.ndarray:
    """The hashes of the images that share a group with the traced ones, or are near-copies of them.

    The `judged` ones were in the earlier data, where their near-copies were looked for.
    """
    traces = {**NO_TRACES, **traces}
    found = [NO_KEYS if split.stated is None else split.hashes[np.isin(split.stated, traces["groups"])]]
    new = split.without(judged)
    if len(new) and (count := len(traces["signed"])):
        no_pixels = np.empty((count, 0, 0, 0), np.uint8)
        pairs = near_copies(
            new, among=[Split(no_pixels, hashes=traces["signed"], signatures=traces["signatures"])]
        )
        found.append(new.hashes[pairs[(pairs[:, 0] >= count) & (pairs[:, 1] < count), 0] - count])
    return np.concatenate(found)
