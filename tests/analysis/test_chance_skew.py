"""A validation split that is lopsided by chance does not make even classes rare."""

import numpy as np

import cifarlab as cl


def test_only_a_given_validation_split_counts_as_skewed(digits):
    drawn = cl.train(digits, recipe="simple-cnn", steps=1, progress=False).validate()
    counts = np.bincount(drawn.labels)
    assert counts.max() >= 3 * counts.min()
    assert drawn.measure == "accuracy" and "rare" not in str(drawn)

    train, held = digits.partition(val_fraction=0.1)
    data = cl.load_data(train.images, train.labels, val=(held.images, held.labels))
    given = cl.train(data, recipe="simple-cnn", steps=1, progress=False).validate()
    assert given.measure == "balanced_accuracy"
