"""Labels that are likely to be wrong, from predictions of models that never saw the image or its relatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

from cifarlab import markup
from cifarlab.data.dataset import Split
from cifarlab.data.display import picture_grid

PICTURED = 24
ASSUMED_NOISE = 0.4  # The share of labels taken to be random. Too much does less harm than too little.
WEIGHT_VARIANCE = 4.0  # Of the head's prior, for features of about unit length.
MOST_ITERATIONS = 60
NEIGHBOURS, REACH = 20, 0.07  # A neighbour's vote falls by a factor of e over this cosine distance.
LEAST_VOTE, VOTES_POWER = 0.003, 0.3  # The neighbours temper the head, and cannot veto it.


def out_of_fold(features: np.ndarray, labels: np.ndarray, folds: np.ndarray, classes: int) -> np.ndarray:
    """Each image's class probabilities, from a linear head and its neighbours in the other folds."""
    inputs = np.column_stack([features, np.ones(len(features))]).astype(np.float32)
    probabilities = np.empty((len(labels), classes), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        head = _fit_head(inputs[~held], labels[~held], classes)
        votes = _votes(features[~held], labels[~held], features[held], classes)
        probabilities[held] = softmax(inputs[held] @ head + VOTES_POWER * np.log(votes + LEAST_VOTE), 1)
    return probabilities


def _votes(known: np.ndarray, labels: np.ndarray, asked: np.ndarray, classes: int) -> np.ndarray:
    count, votes = min(NEIGHBOURS, len(known)), np.zeros((len(asked), classes))
    voters = KNeighborsClassifier(count, metric="cosine", weights=lambda distance: np.exp(-distance / REACH))
    votes[:, np.unique(labels)] = voters.fit(known, labels).predict_proba(asked)
    return votes


def _fit_head(inputs: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Logistic regression that expects wrong labels, and so is not bent by them (Patrini et al., 2017)."""
    given = np.arange(len(labels)), labels

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        errors = softmax(inputs @ weights.reshape(-1, classes).astype(np.float32), 1)
        if_right = (1 - ASSUMED_NOISE) * errors[given]
        likelihood = if_right + ASSUMED_NOISE / classes
        errors[given] -= 1
        gradient = inputs.T @ (errors * (if_right / likelihood)[:, None])
        loss = -np.log(likelihood).sum(dtype=float) + weights @ weights / (2 * WEIGHT_VARIANCE)
        return loss, gradient.ravel() + weights / WEIGHT_VARIANCE

    start, options = np.zeros(inputs.shape[1] * classes), {"maxiter": MOST_ITERATIONS, "ftol": 1e-5}
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return best.x.reshape(-1, classes)


class LabelIssues(pd.DataFrame):
    """A DataFrame whose first rows, also after slicing or sorting, show their pictures in a notebook."""

    _metadata = ["_splits"]  # pandas hands these on to what it derives.
    _splits: dict[str, Split] = {}

    @property
    def _constructor(self) -> type["LabelIssues"]:
        return LabelIssues

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame, (pd.DataFrame(self),)  # A saved table goes without the images.

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self)._repr_html_() or ""
        if not {"id", "label", "suggested", "score", "split"} <= set(self.columns):
            return table
        cards = []
        for row in self.head(PICTURED).itertuples():
            if (split := self._splits.get(row.split)) and (found := np.flatnonzero(split.ids == row.id)).size:
                caption = f"labelled {row.label}", f"maybe {row.suggested}", f"score {row.score:.3f}"
                cards.append(picture_grid(split, found[:1], [caption]))
        return markup.page(markup.side_by_side(*cards, gap=0), markup.Html(table))


def ranked(splits: dict[str, Split], classes: Sequence[Any], probabilities: np.ndarray) -> LabelIssues:
    """`probabilities` has a row for each image of these splits, in their order."""
    labels = np.concatenate([np.asarray(split.labels) for split in splits.values()])
    table = LabelIssues(
        {
            "id": [each for split in splits.values() for each in split.ids.tolist()],
            "label": [classes[index] for index in labels],
            "suggested": [classes[index] for index in probabilities.argmax(1)],
            "score": 1 - probabilities[np.arange(len(labels)), labels].astype(float),
            "split": [name for name, split in splits.items() for _ in range(len(split))],
        }
    )
    table._splits = splits
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
