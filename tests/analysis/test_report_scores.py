import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

import cifarlab as cl
from cifarlab.analysis.comparison import Comparison, Entry
from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Split
from cifarlab.training.metrics import METRICS
from cifarlab.training.sampling import intervals


def report_of(labels, probabilities, groups=None, **more):
    hashes = np.arange(len(labels)) if groups is None else groups  # Copies of an image are one group.
    examples = Split(np.zeros((len(labels), 2, 2, 1), np.uint8), labels, hashes=np.uint64(hashes))
    classes = [f"c{index}" for index in range(probabilities.shape[1])]
    return Report("run", "test", classes, examples, probabilities, **more)


@pytest.mark.parametrize("classes", [2, 8])
def test_measures_agree_with_scikit_learn_in_reports_and_in_training(classes):
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, 400, p=rng.dirichlet(np.full(classes, 5)))
    probabilities = rng.dirichlet(np.ones(classes), 100)[rng.integers(100, size=400)]  # With ties.
    report, said = report_of(labels, probabilities), probabilities.argmax(1)
    by_class = probabilities[:, 1] if classes == 2 else probabilities
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, said),
        "f1": metrics.f1_score(labels, said, average="macro"),
        "auc": metrics.roc_auc_score(labels, by_class, multi_class="ovr"),
        "top5": metrics.top_k_accuracy_score(labels, probabilities, k=5) if classes > 5 else 1,
    }
    for name, value in expected.items():
        assert getattr(report, name) == report.summary()[name] == pytest.approx(value)
        assert METRICS[name](torch.tensor(probabilities), torch.tensor(labels)) == pytest.approx(value)


def test_a_report_leads_with_balanced_accuracy_where_classes_are_skewed_here_or_in_training():
    always_first = np.tile([0.9, 0.1], (100, 1))
    skewed, even = (report_of(np.repeat([0, 1], counts), always_first) for counts in ([93, 7], [50, 50]))
    assert skewed.headline.startswith("run: test balanced accuracy 50.00% (95% interval")
    assert all("c1 0.0% of 7" in text for text in (str(skewed), skewed._repr_html_()))
    assert even.headline.startswith("run: test accuracy")
    assert "c1 0.0% of 50" in str(replace(even, class_counts=[900, 60]))


def test_what_was_left_out_and_the_score_without_related_images_are_shown():
    labels, related = np.arange(40) % 2, np.arange(40) < 30
    report = report_of(labels, np.eye(2)[labels * related], left_out=4, related=related)
    for text in (str(report), report._repr_html_()):
        assert "Left out: 4 images" in text and "training: accuracy 50.00% (95% interval" in text
    summary = json.loads(json.dumps(report.summary(), allow_nan=False))
    assert (summary["left_out"], summary["accuracy"]) == (4, 0.875)
    assert [summary["without_related"][key] for key in ("examples", "accuracy")] == [10, 0.5]
    assert "none is left" in str(replace(report, related=np.ones(40, bool)))


@pytest.mark.parametrize("measure", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize("size", [1, 15])
def test_intervals_cover_the_truth_when_groups_are_right_or_wrong_together(measure, size):
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(40), size), []
    labels = (groups < 8) * 1
    for _ in range(300):
        right = rng.random(len(groups)) < rng.beta(1.6, 0.4, 40)[groups]
        low, high = intervals(np.where(right, labels, 1 - labels), labels, groups)[measure]
        covered.append(low <= 0.8 <= high)
    assert 0.91 <= np.mean(covered) <= 0.99


def test_an_interval_over_groups_is_as_wide_as_a_bootstrap_of_them():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 10)
    right = rng.random(1000) < rng.beta(1.4, 0.6, 100)[groups]
    labels = np.arange(1000) % 2
    report = report_of(labels, np.eye(2)[np.where(right, labels, 1 - labels)], groups)
    expected = stats.bootstrap([right.reshape(100, 10).mean(1)], np.mean, random_state=0).confidence_interval
    assert report.interval == pytest.approx(tuple(expected), abs=0.01)
    assert report.intervals["balanced_accuracy"] == pytest.approx(tuple(expected), abs=0.01)


@pytest.mark.parametrize("groups", [1, 2, 60])
@pytest.mark.parametrize("said", [[0, 1], [1, 0], [0, 0]])
def test_no_interval_over_images_has_zero_width(groups, said):
    labels = np.arange(60) % 2
    report = report_of(labels, np.eye(2)[said][labels], np.arange(60) * groups // 60)
    for measure, (low, high) in report.intervals.items():
        assert 0 <= low <= getattr(report, measure) <= high <= 1
        assert high - low > (0.05 if groups == 60 else 0.3)


@pytest.mark.parametrize("score", [0.0, 0.9, 1.0])
def test_no_interval_over_seeds_has_zero_width(score):
    compared = Comparison([Entry(name, [], {"accuracy": [score] * 3}, 200) for name in "ab"], "test")
    assert (compared.table.high - compared.table.low > 0.005).all()
    (gap,) = compared.differences
    assert gap["low"] < -0.005 and gap["high"] > 0.005 and not gap["exceeds_noise"]


def test_a_report_makes_no_copy_of_its_probabilities():
    rng = np.random.default_rng(0)
    report = report_of(rng.integers(3000, size=4000), rng.random((4000, 3000), np.float32))
    report.mistakes()  # Imports are not what is measured.
    tracemalloc.start()
    try:
        str(report), report.summary(), report._repr_html_(), report.calibration
        assert tracemalloc.get_traced_memory()[1] < report.probabilities.nbytes / 2
    finally:
        tracemalloc.stop()


def test_probabilities_take_the_place_of_the_outputs():
    run = cl.train("digits", "simple-cnn", steps=1, progress=False)
    outputs = run.predictor.scores(run.data.test)
    expected = (outputs / run.predictor.temperature).softmax(1).numpy()
    probabilities = run.predictor.into_probabilities(outputs)
    assert np.shares_memory(probabilities, outputs.numpy())
    assert probabilities == pytest.approx(expected)
