"""Splits that cifarlab makes, fingerprints, and the data check."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 5, 5), np.uint8)


def contents(split):
    return {image.tobytes() for image in split.images}


def sides(images, labels):
    data = load_data(images, labels)
    return (*data.partition(0.2), data.test)


@quick
@given(st.integers(0, 10**6), st.lists(st.integers(3, 40), min_size=2, max_size=6))
def test_sorted_classes_reach_every_side_and_copies_stay_together(seed, counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    images = noise(len(labels), seed)
    train, val, test = sides(np.concatenate([images, images[::2]]), np.concatenate([labels, labels[::2]]))
    assert len(train) + len(val) + len(test) == len(labels) + len(labels[::2])
    assert len(contents(train)) + len(contents(val)) + len(contents(test)) == len(labels)
    assert set(train.labels) == set(labels)
    assert all(label in test.labels for label, count in enumerate(counts))
    assert all(label in val.labels for label, count in enumerate(counts) if count > 5)


@quick
@given(st.integers(0, 10**6))
def test_an_image_keeps_its_side_when_others_are_added_or_shuffled(seed):
    images, labels = noise(600, seed), np.arange(600) % 3
    order = np.random.default_rng(seed).permutation(600)
    for before, after in zip(
        sides(images[:400], labels[:400]), sides(images[order], labels[order]), strict=True
    ):
        assert contents(before) <= contents(after)


def test_shares_are_as_asked_in_every_class(said):
    train, val, test = sides(noise(30_000), np.arange(30_000) % 3)
    assert np.bincount(test.labels) == pytest.approx([1000] * 3, rel=0.1)
    assert np.bincount(val.labels) == pytest.approx([1800] * 3, rel=0.1)
    assert f"{len(test):,} of its 30,000 images are held out" in said[0]


@pytest.mark.parametrize("own_val", [False, True])
def test_limit_is_exact_and_stratified(own_val):
    labels = np.repeat([0, 1, 2], [1600, 398, 2])
    val = (noise(500, 1), labels[::4]) if own_val else None
    data = load_data(noise(2000), labels, noise(4, 2), [0, 1, 2, 0], val=val)
    train, val = data.partition(0.1, 200)
    assert len(train) + len(val) == 200
    assert np.bincount([*train.labels, *val.labels]) == pytest.approx([160, 39, 1], abs=2)
    assert 2 in train.labels
    everything, none = data.partition(0)
    assert (len(everything), none) == (2000, None)


def test_trained_images_are_kept_out_of_validation():
    images, labels = noise(300), np.arange(300) % 3
    earlier, _ = load_data(images[:100], labels[:100]).partition(0)
    data = load_data(images, labels)
    train, val = data.partition(0.3, trained=earlier.hashes)
    assert contents(earlier) <= contents(train)
    assert len(val) > 30
    assert not contents(earlier) & contents(val)
    with pytest.raises(CifarlabError, match="earlier run"):
        data.partition(0.3, trained=data.train.hashes)


def test_the_fingerprint_follows_training_data_and_ignores_test_data():
    images, labels, test = noise(200), np.arange(200) % 2, (noise(10, 1), np.arange(10) % 2)
    data = load_data(images, labels, *test)
    one_pixel = images.copy()
    one_pixel[150, 2, 2] ^= 1
    swapped = np.r_[0:198, 199, 198]
    changes = [
        (one_pixel, labels),
        (images[swapped], labels[swapped]),
        (images, labels[swapped]),
        (images, labels + 1),
    ]
    prints = [load_data(x, y, x[:2], y[:2]).fingerprint for x, y in changes]
    assert len({data.fingerprint, *prints}) == 5
    permuted = load_data(images, labels, test[0], test[1][::-1])
    assert permuted.fingerprint == data.fingerprint == pickle.loads(pickle.dumps(data)).fingerprint
    assert permuted.test_fingerprint != data.test_fingerprint


def test_subsets_of_subsets_keep_images_labels_and_ids_together():
    images, labels = noise(50), np.arange(50) % 5
    part = load_data(images, labels, images, labels).train.subset(np.arange(49, 0, -2)).subset([3, 0, 7])
    assert part.ids.tolist() == [43, 49, 35]
    np.testing.assert_array_equal(part.take([2, 0])[..., 0], images[[35, 43]])
    assert part.labels.tolist() == [3, 4, 0]


def test_check_finds_what_was_planted():
    images, labels = noise(50), np.repeat(["a", "b"], [40, 10])
    test = noise(4, 1)
    assert str(load_data(images[30:], labels[30:], test, list("abab")).check()) == "Nothing suspicious found."
    images[1], images[45], test[2], images[9] = images[0], images[5], images[20], 7
    data = load_data(images, labels, test, list("aaaa"))
    findings = data.check()
    assert findings.duplicates == [[("train", 0), ("train", 1)], [("train", 5), ("train", 45)]]
    assert findings.conflicts == [[("train", 5), ("train", 45)]]
    assert findings.leaks == [[("train", 20), ("test", 2)]]
    assert findings.blanks == [("train", 9)]
    assert findings.counts["train"].tolist() == [40, 10]
    for text in ("imbalance: 'a' has 40", "both train and test: 1 image", "No test images of class 'b'"):
        assert text in str(data)


def test_a_subset_knows_its_rows_in_the_split_it_came_from():
    images = np.random.default_rng(0).integers(0, 256, (200, 4, 4, 3), dtype=np.uint8)
    data = load_data(images, np.arange(200) % 2)
    for part in (data.train, *data.partition(0.2, limit=100)):
        assert np.array_equal(data.train.take(part.rows_in(data.train)), part.images)
    with pytest.raises(ValueError, match="not taken from"):
        data.test.rows_in(data.train)
