"""Which images belong together: copies, near-copies, and the groups that the user has stated.

Each function gives a uint64 key for each image, the same for those that belong together. An image that is
tied to no other has its hash for a key, so it keeps its side whatever the others do.
"""

import re
from collections.abc import Sequence

import numpy as np

from cifarlab.data.near_copies import near_copies
from cifarlab.data.split import Split

# Roboflow names its altered copies of photo.jpg as photo_jpg.rf.HASH.jpg.
ROBOFLOW_NAME = re.compile(r"([^/\\]+)\.rf\.[0-9a-zA-Z]{16,}(?:\.\w+)?$")
SMALLEST_LUMP = 7
MOST_VERSIONS, COMPARED, FEWEST_PER_CLASS = 100, 200, 5


def copy_keys(*ours: Split, supplied: Sequence[Split] = ()) -> np.ndarray:
    """Joins copies and near-copies, counting through the splits in turn.

    `ours` are the images that we may split. Loading searches those, so that search is found in the cache.
    """
    further = [near_copies(*supplied, among=ours)] if supplied else []
    return _keys_of([*ours, *supplied], np.concatenate([near_copies(*ours), *further]))


def _keys_of(splits: Sequence[Split], pairs: np.ndarray) -> np.ndarray:
    hashes = np.concatenate([split.hashes for split in splits])
    classes = np.concatenate([split.class_indices for split in splits])
    labels = np.concatenate([np.asarray(split.labels) for split in splits])
    # A pair in doubt needs one label: the mirror image of a b is a d, and no copy.
    are_alike = (labels[pairs[:, 0]] == labels[pairs[:, 1]]).all(axis=tuple(range(1, labels.ndim)))
    keys = _joined(hashes, pairs[are_alike | (pairs[:, 2] == 0), :2], classes)
    names = [name for split in splits for name in split.ids.tolist()]
    matches = (isinstance(name, str) and ".rf." in name and ROBOFLOW_NAME.search(name) for name in names)
    sources = {row: f"{classes[row]}/{match[1]}" for row, match in enumerate(matches) if match}
    return _joined(keys, np.array(list(sources), int)[_sharing(np.array(list(sources.values())))])


def group_keys(split: Split, copies: np.ndarray) -> np.ndarray:
    """Joins the split's stated groups where they share one of `copies`."""
    return copies if split.stated is None else _joined(split.stated, _sharing(copies))


def with_relatives(examples: Split, *trained: Split) -> tuple[Split, np.ndarray]:
    """The examples with their groups, and a mask of those that have a near-copy or their group in `trained`."""
    keys = _keys_of([*trained, examples], near_copies(examples, among=trained))
    theirs, own = np.split(keys, [sum(map(len, trained))])
    related = np.isin(own, theirs)
    for split in trained:
        if examples.stated is not None and split.stated is not None:
            related |= np.isin(examples.stated, split.stated)
    return examples._with(groups=group_keys(examples, _joined(own, _versions(examples)))), related


def _versions(split: Split) -> np.ndarray:
    """Pairs of rows, if the split is one list of images several times over, as a file of CIFAR-10-C is.

    Then the labels repeat. So they may by design, so most images must also be nearest to their own next version.
    """
    labels, rows = split.class_indices, np.arange(len(split))
    for size in (len(split) // count for count in range(MOST_VERSIONS, 1, -1) if len(split) % count == 0):
        if size >= FEWEST_PER_CLASS * len(np.unique(labels[:size])) > 0 and np.array_equal(
            labels[size:], labels[:-size]
        ):
            few = np.argsort(labels[:size], kind="stable")[:COMPARED]
            first, second = (split.signatures(few + shift)[:, 1:].astype(float) for shift in (0, size))
            nearest = (first @ second.T / np.linalg.norm(second, axis=1).clip(1)).argmax(axis=1)
            if (nearest == np.arange(len(few))).mean() > 0.5:
                return np.column_stack([rows, rows % size])
    return np.empty((0, 2), int)


def keys_across(*splits: Split) -> np.ndarray:
    """The groups of several splits taken as one. Loading ties images only within the training split."""
    keys = np.concatenate([split.groups for split in splits])
    if len(splits) == 1:
        return keys
    stated = np.concatenate([split.hashes if split.stated is None else split.stated for split in splits])
    copies = copy_keys(splits[0], supplied=splits[1:])
    return _joined(keys, np.concatenate([_sharing(stated), _sharing(copies)]))


def _sharing(values: np.ndarray) -> np.ndarray:
    """Pairs of rows that are enough to join all equal values."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(values)), first[which]])


def _joined(keys: np.ndarray, pairs: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """For each row, the least key that a chain of pairs leads to.

    Rows stay as they were where that would make a lump of most of a class, or without `classes` of most of the
    set. Such a likeness is what the class looks like, or a placeholder picture, and would leave nothing to split.
    """
    if not len(pairs):
        return keys
    distinct, node = np.unique(keys, return_inverse=True)
    ends, root = node[pairs], np.arange(len(distinct))
    while (root[ends[:, 0]] != root[ends[:, 1]]).any():
        np.minimum.at(root, root[ends], root[ends[:, ::-1]])
        while (root != root[root]).any():
            root = root[root]
    root, classes = root[node], np.zeros(len(keys), int) if classes is None else classes
    _, cell, sizes = np.unique(root * (classes.max() + 1) + classes, return_inverse=True, return_counts=True)
    is_lump = (sizes[cell] >= SMALLEST_LUMP) & (2 * sizes[cell] > np.bincount(classes)[classes])
    return np.where(np.isin(root, root[is_lump]), keys, distinct[root])
