"""A classifier's measures, from a row of scores and a label for each image. Reports use them without torch."""

import math
from collections.abc import Sequence

import numpy as np

from cifarlab.data.check import IMBALANCE
from cifarlab.data.storage import chunks

NAMES = ("accuracy", "balanced_accuracy", "f1", "auc", "top5")
CALIBRATION_BINS = 10


def rare_classes(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """A mask of the classes that are present, but which the most common one outnumbers by far."""
    counts = np.asarray(counts)
    return (counts > 0) & (IMBALANCE * counts <= counts.max(initial=0))


def is_skewed(counts: Sequence[int] | np.ndarray) -> bool:
    return bool(rare_classes(counts).any())


def per_class(predicted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """A class's accuracy is its recall. A ratio with nothing to count is NaN."""
    counted = labels[labels == predicted], labels, predicted
    right, true, said = (np.bincount(each, minlength=classes) for each in counted)
    with np.errstate(invalid="ignore"):
        ratios = {"accuracy": right / true, "precision": right / said, "f1": 2 * right / (true + said)}
    return {"images": true, **ratios}


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float((scores.argmax(1) == labels).mean())


def balanced_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.nanmean(per_class(scores.argmax(1), labels, scores.shape[1])["accuracy"]))


def f1(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.nanmean(per_class(scores.argmax(1), labels, scores.shape[1])["f1"]))


def auc(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The mean over the classes that are present, each against the rest. NaN if there is only one."""
    if len(present := np.unique(labels)) < 2:
        return math.nan
    areas = []
    for label in present[1:] if probabilities.shape[1] == 2 else present:  # Two classes have one curve.
        column, is_own = np.array(probabilities[:, label]), labels == label
        own, others = column[is_own], np.sort(column[~is_own])
        beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")  # A tie counts half.
        areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas))


def top5(scores: np.ndarray, labels: np.ndarray) -> float:
    """Of equal scores the earlier class ranks first, as it does for accuracy."""
    found = 0
    for rows in chunks(scores.shape):  # With thousands of classes, a copy of them all would fill the memory.
        block, true = scores[rows], labels[rows, None]
        own, is_earlier = np.take_along_axis(block, true, 1), np.arange(scores.shape[1]) < true
        found += int((((block > own) | ((block == own) & is_earlier)).sum(1) < 5).sum())
    return found / len(labels)


def confidence_bins(confidences: np.ndarray) -> np.ndarray:
    return np.clip(confidences * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(int)


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over the tenths of the scale."""
    gaps = np.bincount(confidence_bins(confidences), confidences.astype(float) - right)
    return float(np.abs(gaps).sum() / len(right))
