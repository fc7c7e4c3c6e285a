"""A DataLoader as the Dataset of what it yields: its sampler's rows, through its collate_fn."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from torch.utils import data as torch_data

from cifarlab.data.ingest.draws import seeded
from cifarlab.data.ingest.memory import as_array
from cifarlab.errors import CifarlabError, say

MOST_DRAWS_PER_ROW = 100
TRIED_BATCH = 8


def sampled_rows(loader: Any) -> list[int]:
    """The rows of its Dataset that the loader can yield, each once, and in its order if it has a fixed one."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    # A subclass that draws in a way of its own is not taken for torch's.
    if _draws_as(sampler, torch_data.BatchSampler):
        sampler = sampler.sampler
    kind, count = type(sampler).__name__, len(loader.dataset)
    if _draws_as(sampler, torch_data.SequentialSampler, torch_data.RandomSampler):
        drawn = np.arange(len(sampler.data_source))
        if len(sampler) != len(drawn):
            say(f"The {kind}'s num_samples is not followed: all {len(drawn):,} of its rows are used.")
    elif _draws_as(sampler, torch_data.SubsetRandomSampler):
        drawn = np.sort(as_array(sampler.indices))
    elif _draws_as(sampler, torch_data.WeightedRandomSampler):
        drawn = np.flatnonzero(as_array(sampler.weights))
        say(
            f"The {kind}'s weights are not followed: each of the {len(drawn):,} rows that it can draw is used "
            "once. To even out the classes, train with balance=True."
        )
    elif _draws_as(sampler, torch_data.DistributedSampler):
        drawn = np.arange(len(sampler.dataset))
        say(
            f"The {kind}'s share is not followed: all {len(drawn):,} rows are used, and torchrun divides them."
        )
    else:
        drawn = _observed(sampler, count)
    if drawn.size and (drawn.dtype.kind not in "iu" or drawn.min() < -count or drawn.max() >= count):
        raise CifarlabError(f"The DataLoader's sampler ({kind}) draws what is not one of its {count:,} rows.")
    rows = list(dict.fromkeys((drawn % max(1, count)).tolist()))
    if len(rows) < len(drawn):
        say(f"The sampler's repeats are not followed: each of its {len(rows):,} rows is used once.")
    return rows


def _draws_as(sampler: Any, *kinds: Any) -> bool:
    return any(getattr(type(sampler), "__iter__", None) is kind.__iter__ for kind in kinds)


def _observed(sampler: Any, count: int) -> np.ndarray:
    """The rows that any other sampler draws, provided that each epoch has the same."""
    epochs = []
    for seed in range(3):
        with seeded(seed):
            rows = (row for draw in sampler for row in ([draw] if type(draw) is int else np.ravel(draw)))
            epochs.append(np.array(list(islice(rows, MOST_DRAWS_PER_ROW * count))))
    first, *later = epochs
    is_endless = len(first) == MOST_DRAWS_PER_ROW * count
    if not is_endless and not all(np.array_equal(np.unique(first), np.unique(other)) for other in later):
        raise CifarlabError(
            f"The DataLoader's sampler ({type(sampler).__name__}) draws other rows in each epoch, so its data "
            "cannot be told. Give Subset(loader.dataset, rows), or loader.dataset for all of them."
        )
    return first if all(np.array_equal(first, other) for other in later) else np.sort(first)


@dataclass
class Collated:
    """Each item as the loader's collate_fn gives it in a batch of one."""

    dataset: Any
    collate: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return _item_of(self.collate([self.dataset[row]]), 0)


def collated(loader: Any, dataset: Any) -> Any:
    """A collate_fn is followed if it gives an item the same alone as among others."""
    if loader.collate_fn in (torch_data.default_collate, torch_data.default_convert):
        return dataset
    rows = np.unique(np.linspace(0, len(dataset) - 1, TRIED_BATCH).astype(int)).tolist()

    def batch_of(chosen: list[int]) -> Any:
        items = []
        for row in chosen:
            with seeded(0):
                items.append(dataset[row])
        with seeded(0):
            return loader.collate_fn(items)

    try:
        batch = batch_of(rows)
        pairs = [(_item_of(batch, at), _item_of(batch_of([row]), 0)) for at, row in enumerate(rows)]
        is_by_item = loader.batch_sampler is not None and all(_are_alike(*pair) for pair in pairs)
    except Exception:  # It is the user's code, which has its own ways to fail on a batch of one.
        is_by_item = False
    if not is_by_item:
        raise CifarlabError(
            "The DataLoader's collate_fn does not treat each item by itself, so it cannot be followed. Give "
            "loader.dataset, with the work in its transform or in cl.train's augment=, mixup= or cutmix=."
        )
    return Collated(dataset, loader.collate_fn)


def _item_of(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: values[row] for key, values in batch.items()}
    return tuple(values[row] for values in batch) if isinstance(batch, (tuple, list)) else batch[row]


def _are_alike(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        one, other = tuple(one.values()), tuple(other.values())
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_are_alike, one, other))
    one, other = as_array(one), as_array(other)
    if one.dtype.kind == "f" and one.shape == other.shape:  # Arithmetic on a batch may round otherwise.
        return np.allclose(one, other, atol=1e-5, equal_nan=True)
    return np.array_equal(one, other)
