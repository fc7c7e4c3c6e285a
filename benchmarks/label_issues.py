"""Flips a tenth of the training labels, and ranks them with label_issues and with cleanlab on the same features.

The features do not depend on the labels, so they are computed for the first seed and used for all.
"""

import argparse
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import cifarlab as cl
from cifarlab.api import label_issues

METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def flipped(data, seed):
    rng, train, count = np.random.default_rng(seed), data.train, len(data.classes)
    labels, rows = train.labels.copy(), rng.choice(len(train), len(train) // 10, replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, count, len(rows))) % count
    return replace(data, train=train._with(labels=labels), decode=None), rows


def cleanlab(features, labels, wrong):
    """Its best over its three scores and three strengths of regularisation."""
    heads = [LogisticRegression(C=strength, max_iter=300) for strength in (1, 4, 16)]
    # The rows are in the order of their true classes, which folds cut in that order would give away.
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    answers = [cross_val_predict(head, features, labels, cv=folds, method="predict_proba") for head in heads]
    scores = [get_label_quality_scores(labels, each, method=method) for each in answers for method in METHODS]
    return max(average_precision_score(wrong, -score) for score in scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 15))
    parser.add_argument("--image-size", type=int, default=label_issues.BACKBONE["image_size"])
    parser.add_argument("--fit")
    arguments = parser.parse_args()
    clean = cl.load_data(arguments.data, fit=arguments.fit).at_size(arguments.image_size)
    embed, kept, results = label_issues.embed, [], []

    def embed_once(*given):
        kept.extend([] if kept else [embed(*given)])
        return kept[0]

    for seed in arguments.seeds:
        data, rows = flipped(clean, seed)
        wall, cpu = time.perf_counter(), time.process_time()
        with patch.object(label_issues, "embed", embed_once):
            issues = cl.label_issues(data, image_size=arguments.image_size)
        seconds = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
        found = (issues["split"] == "train") & issues["id"].isin(data.train.ids[rows])
        labels = np.concatenate([split.labels for split in (data.train, data.val) if split])
        theirs = cleanlab(kept[0], labels, np.isin(np.arange(len(labels)), rows))
        results.append((average_precision_score(found, issues["score"]), theirs))
        print(f"seed {seed}: average precision {results[-1][0]:.4f} ({seconds}); cleanlab {theirs:.4f}")
    print("mean: {:.4f}; cleanlab {:.4f}".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
