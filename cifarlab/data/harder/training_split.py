"""Label noise and long tails. Images are chosen by their content, so their order and size play no part."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cifarlab.data.harder.steps import HarderStep, LongTail, Noise
from cifarlab.data.messages import listed
from cifarlab.data.split import Split, draw
from cifarlab.errors import CifarlabError, did_you_mean


def harder_split(
    split: Split, classes: Sequence[Any], made: Sequence[HarderStep], steps: Sequence[HarderStep]
) -> Split:
    """After those of the steps that act on training images. It has had those that were `made` before."""
    noises = itertools.count(sum(isinstance(step, Noise) for step in made))
    for step in (step for step in steps if isinstance(step, Noise | LongTail)):
        if not classes:
            raise CifarlabError(f"{step.names[0]} needs classes, but this data has numbers as targets.")
        if isinstance(step, Noise):
            split = _with_noise(split, classes, step, f"noise {next(noises)} {step.seed}")
        else:
            split = _long_tailed(split, classes, step)
    return split


def _with_noise(split: Split, classes: Sequence[Any], noise: Noise, purpose: str) -> Split:
    """Exactly that share of the labels becomes another class."""
    labels = np.asarray(split.labels)
    if noise.pairs:
        partners = np.arange(len(classes))
        for own, other in noise.pairs.items():
            partners[_index(own, classes)] = _index(other, classes)
        wrong = partners[labels]
    else:
        leaps = draw(split.hashes, f"{purpose} class") * (len(classes) - 1) * (noise.kind == "symmetric")
        wrong = (labels + 1 + leaps.astype(int)) % len(classes)
    open_rows = np.flatnonzero(wrong != labels)
    if not len(open_rows):
        raise CifarlabError(f"{noise} changes no label. Pair a class that has images with another one.")
    rows = _first_drawn(split, open_rows, round(noise.share * len(open_rows)), purpose)
    noisy = labels.copy()
    noisy[rows] = wrong[rows]
    return split._with(labels=noisy, _true_labels=split.true_labels)


def _long_tailed(split: Split, classes: Sequence[Any], tail: LongTail) -> Split:
    """Class i of K keeps floor(most * ratio^(-i / (K - 1))) images, or all it has (Cui et al., 2019)."""
    labels = np.asarray(split.true_labels)
    most = np.bincount(labels).max()
    if tail.ratio > most:
        raise CifarlabError(
            f"{tail} would leave the last class empty, since the largest has {most:,} training images. "
            f"Give a ratio of {most} at most."
        )
    counts = most * tail.ratio ** -np.linspace(0, 1, len(classes)) + 1e-9  # 49.999... is 50.
    kept = [
        _first_drawn(split, np.flatnonzero(labels == label), int(count), f"tail {tail.seed}")
        for label, count in enumerate(counts)
    ]
    return split.subset(np.sort(np.concatenate(kept)))


def _first_drawn(split: Split, rows: np.ndarray, count: int, purpose: str) -> np.ndarray:
    return rows[np.argsort(draw(split.hashes[rows], purpose), kind="stable")[:count]]


def _index(label: Any, classes: Sequence[Any]) -> int:
    names = list(map(str, classes))  # JSON's keys are text, whatever the classes are.
    if str(label) not in names:
        raise CifarlabError(
            f"pairs has {label!r}, which is no class.{did_you_mean(label, names)} "
            f"The classes are {listed(classes, 20)}."
        )
    return names.index(str(label))
