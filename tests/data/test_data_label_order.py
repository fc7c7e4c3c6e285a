"""Labels keep their meaning when splits, or the user, number or order the classes otherwise."""

import numpy as np
import pytest
from saved_forms import pictures

from cifarlab.data.load import load_data, load_like

IMAGES, LABELS = pictures(33)


def own_labels(data, split):
    return [data.classes[label] for label in split.labels]


@pytest.mark.parametrize(("names", "order"), [(["a", "b", "c"], ["c", "a", "b"]), ([], [2, 0, 1])])
def test_reordering_the_classes_relabels_nothing(names, order):
    arrays = {"x": IMAGES, "y": LABELS, "classes": np.array(names)}
    plain, reordered = load_data(arrays), load_data(arrays, classes=order)
    assert reordered.classes == order
    assert own_labels(reordered, reordered.train) == own_labels(plain, plain.train)
    form = {"classes": order, "shape": reordered.shape, "reading": reordered.reading, "labelled": True}
    assert own_labels(reordered, load_like(arrays, **form)) == [plain.classes[label] for label in LABELS]
    assert own_labels(reordered, load_like(reordered, **form, own_test=plain.test.hashes)) == own_labels(
        plain, plain.test
    )


def test_a_regression_run_is_tested_on_the_numbers_not_their_class_indices():
    data = load_data(IMAGES, 5 * 10**LABELS, IMAGES, 5 * 10**LABELS)
    split = load_like(data, classes=[], shape=data.shape, reading=data.reading, labelled=True)
    np.testing.assert_array_equal(split.labels, 5 * 10 ** LABELS[:, None])
