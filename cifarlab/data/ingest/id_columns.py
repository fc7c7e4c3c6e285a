"""Finds the columns of a table that look like a patient's or a scene's id, which no split should cut through."""

import re
from typing import Any

import numpy as np

from cifarlab.data.ingest.part import words_of
from cifarlab.data.ingest.stated_groups import as_texts
from cifarlab.data.split import Split

FEWEST_REPEATED, FEWEST_IF_NAMED = 8, 4
LEAST_SHARE_REPEATING = 0.05
MOST_DISAGREEMENT = 0.4  # Of the labels within a value, as a share of that between any two images.
FEWEST_TELLING = 6  # Disagreements that chance would bring. With fewer, their absence shows nothing.
# By their values, finer classes cannot be told from ids, nor can measurements that differ by class.
LABEL_WORDS = re.compile(r"label|class|categor|target|species|breed|genus|diagnos|synset")
MEASURE_WORDS = re.compile(r"\b(width|height|size|bytes|area|age|year|date|time|licen[cs]e)\b")
ID_WORDS = re.compile(r"\b(id|patient|subject|participant)(id)?$")
# Its images are related even if their labels differ. A mere `subject` may be what the picture shows.
PERSON_WORDS = re.compile(r"\b((patient|participant)( ?id)?|subject ?id)$")
FRACTION_OR_DATE = re.compile(
    r"-?\d*[.,]\d+(e-?\d+)?|(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?"
)


def id_columns(columns: dict[str, Any], split: Split) -> list[str]:
    """Those with many repeating values that name people, or each have nearly one label; the purest first."""
    scores = {}
    for name, values in columns.items():
        words = " ".join(words_of(str(name)))
        if LABEL_WORDS.search(words):
            continue
        texts, is_named = as_texts(values), ID_WORDS.search(words)
        few = texts[:: max(1, len(texts) // 20)]
        if is_named or not (MEASURE_WORDS.search(words) or any(map(FRACTION_OR_DATE.fullmatch, few))):
            fewest = FEWEST_IF_NAMED if is_named else FEWEST_REPEATED
            pairs = _repeats(own := np.array(texts, object)[split.source_rows], split, fewest)
            if pairs is not None:
                mixing = _disagreement(*pairs, np.asarray(split.labels), len({"", *own}))
                is_person = PERSON_WORDS.search(words) and not _names_classes(own, split)
                scores[name] = min(mixing, MOST_DISAGREEMENT) if is_person else mixing
    return sorted((name for name in scores if scores[name] <= MOST_DISAGREEMENT), key=scores.__getitem__)


def _repeats(texts: np.ndarray, split: Split, fewest: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of images, and for each another with its value. None if few values repeat."""
    codes: dict[str, int] = {"": 0}
    values = np.array([codes.setdefault(text, len(codes)) for text in texts])
    # By key and not by row, since a table may be sorted by its labels.
    order = np.lexsort((split.groups, values))
    first, second = order[:-1], order[1:]
    are_apart = split.groups[first] != split.groups[second]  # Copies stay together anyway.
    repeats = (values[first] == values[second]) & (values[first] > 0) & are_apart
    first, second = first[repeats], second[repeats]
    are_few = len(np.unique(values[first])) < fewest or len(first) < LEAST_SHARE_REPEATING * len(split)
    return None if are_few else (first, second)


def _disagreement(first: np.ndarray, second: np.ndarray, labels: np.ndarray, values: int) -> float:
    """Between the labels of these pairs of rows: 0 if none, and 1 if as by chance."""
    if labels.ndim > 1:
        return float(np.square(labels[first] - labels[second]).mean() / (2 * labels.var(axis=0).mean() or 1))
    shares = np.bincount(labels) / len(labels)
    by_chance = (1 - (shares[labels[first]] + shares[labels[second]]) / 2).sum()
    if by_chance < FEWEST_TELLING or values <= 1.5 * len(shares):  # The latter names the classes.
        return 1
    return float((labels[first] != labels[second]).sum() / by_chance)


def _names_classes(texts: np.ndarray, split: Split) -> bool:
    """As when the task is to recognise the person."""
    labels = split.class_indices.tolist()
    return len(set(zip(texts, labels, strict=True))) == len(set(texts)) == len(set(labels))
