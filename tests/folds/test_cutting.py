import numpy as np
import pytest

import cifarlab as cl
from cifarlab.data.folds import assign_folds


def keys(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2**63, count).astype(np.uint64)


def table(folds, labels):
    counts = np.zeros((labels.max() + 1, folds.max() + 1), int)
    np.add.at(counts, (labels, folds), 1)
    return counts


def test_single_images_are_spread_evenly_in_size_and_in_each_class():
    labels = np.repeat(np.arange(44), [1000, 303, 41, 7, *[3, 2, 1, 1] * 10])
    counts = table(assign_folds(keys(len(labels)), labels, 5), labels)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(0)) <= 2


@pytest.mark.parametrize("mixed", [False, True])
def test_groups_stay_whole_and_row_order_plays_no_part(mixed):
    rng = np.random.default_rng(1)
    patients = np.repeat(np.arange(150), rng.integers(1, 20, 150))
    labels = rng.integers(0, 3, len(patients)) if mixed else rng.choice(3, 150, p=[0.7, 0.2, 0.1])[patients]
    groups = keys(150)[patients]
    folds = assign_folds(groups, labels, 5)
    assert len(set(zip(patients, folds, strict=True))) == 150
    counts = table(folds, labels)
    assert np.abs(counts / counts.mean(1, keepdims=True) - 1).max() < 0.15
    order = rng.permutation(len(labels))
    assert np.array_equal(assign_folds(groups[order], labels[order], 5), folds[order])


def test_no_fold_is_empty_with_as_many_groups_as_folds():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        patients = np.repeat(np.arange(5), rng.geometric(0.05, 5))
        assert set(assign_folds(keys(5, seed)[patients], rng.integers(0, 2, 5)[patients], 5)) == set(range(5))
    with pytest.raises(cl.CifarlabError, match="only 4 groups"):
        assign_folds(keys(4).repeat(10), np.arange(40) % 2, 5)


def test_regression_targets_are_stratified():
    targets = np.random.default_rng(0).lognormal(size=(500, 1))
    largest = np.argsort(targets[:, 0])[-50:]
    assert np.bincount(assign_folds(keys(500), targets, 5)[largest]).tolist() == [10] * 5
