import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from sklearn import metrics

from cifarlab.analysis import intervals
from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Split
from cifarlab.errors import CifarlabError


def make_report(classes, count=60, seed=0, labels=None, probabilities=None):
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(classes), size=count) if labels is None else np.asarray(labels)
    if probabilities is None:
        probabilities = rng.dirichlet(np.ones(len(classes)) / 2, len(labels))
    images = rng.integers(256, size=(len(labels), 4, 4, 3), dtype=np.uint8)
    examples = Split(images, labels, [f"{i}.png" for i in range(len(labels))])
    probabilities = np.asarray(probabilities, np.float32)
    return Report(name="run", split="test", classes=classes, examples=examples, probabilities=probabilities)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(1, 80), st.integers(0, 999))
def test_scores_agree_with_scikit_learn(classes, count, seed):
    report = make_report([f"c{i}" for i in range(classes)], count, seed)
    true, said, known = report.labels, report.probabilities.argmax(1), list(range(classes))
    assert report.accuracy == pytest.approx(metrics.accuracy_score(true, said))
    assert (report.confusion.to_numpy() == metrics.confusion_matrix(true, said, labels=known)).all()
    expected = metrics.precision_recall_fscore_support(true, said, labels=known, zero_division=np.nan)
    for column, values in zip(("precision", "accuracy", "f1", "images"), expected, strict=True):
        np.testing.assert_allclose(report.per_class[column], values)
    wilson = stats.binomtest(int((true == said).sum()), count).proportion_ci(method="wilson")
    assert report.interval == pytest.approx(tuple(wilson), abs=1e-9)
    assert json.loads(json.dumps(report.summary(), allow_nan=False))["accuracy"] == report.accuracy


@pytest.mark.parametrize("seed", range(3))
def test_intervals_over_seeds_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0.9, 0.01, 5).tolist(), rng.normal(0.89, 0.03, 3).tolist()
    assert intervals.mean(first)[1:] == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    welch = stats.ttest_ind(first, second, equal_var=False)
    for pairs in (1, 3):
        expected = welch.confidence_interval(1 - 0.05 / pairs)
        assert intervals.mean(first, second, pairs)[1:] == pytest.approx(expected)


@pytest.fixture
def small():
    rows = [[0.95, 0.05], [0.35, 0.65], [0.99, 0.01], [0.38, 0.62]]
    return make_report([3, 5], labels=[0, 0, 1, 1], probabilities=rows)


def test_mistakes_come_worst_first_in_the_users_labels(small):
    assert small.mistakes()[["id", "true", "predicted"]].values.tolist() == [["2.png", 5, 3], ["1.png", 3, 5]]
    assert small.mistakes(true=3)["id"].tolist() == ["1.png"]
    with pytest.raises(CifarlabError, match="no class 4"):
        small.mistakes(predicted=4)


def test_calibration(small):
    np.testing.assert_allclose(small.calibration, [[0.635, 0.5, 2], [0.97, 0.5, 2]], rtol=1e-6)
    assert small.calibration_error == pytest.approx((0.135 + 0.47) / 2)


def test_regression_has_an_error_and_no_accuracy():
    report = make_report([], labels=np.float32([[1, 2], [3, 4]]), probabilities=[[1, 2], [3, 6]])
    assert report.error == 1
    assert "accuracy" not in report.summary()
    assert "mean squared error 1" in str(report) and "mean squared error 1" in report._repr_html_()


def test_nan_outputs_are_never_scored():
    with pytest.raises(CifarlabError, match="NaN or infinity for 1 of 2"):
        make_report(["a", "b"], labels=[0, 0], probabilities=[[np.nan, np.nan], [1, 0]])


@pytest.mark.parametrize("count", [2, 35, 300])
def test_any_class_count_prints_and_draws(count):
    report = make_report([f"class {i}" for i in range(count)], 400)
    assert len(str(report).splitlines()) <= 35
    assert len(report._repr_html_()) < 200_000
    assert max(Image.open(report.save_confusion("out/confusion.png")).size) < 1500


def test_a_bad_picture_path_is_explained(small):
    with pytest.raises(CifarlabError, match=r"confusion\.doc.*\.png"):
        small.save_confusion("confusion.doc")


def test_printing_and_drawing_load_no_slow_library():
    script = """
import sys, numpy as np
from cifarlab.analysis import curves, report
from cifarlab.data.dataset import Split
split = Split(np.zeros((2, 4, 4, 1), np.uint8), np.arange(2))
made = report.Report(name="r", split="test", classes="ab", examples=split, probabilities=np.eye(2))
str(made), made.summary(), made.save_confusion("a.png")
curves.save_curves([{"epoch": 1, "train_loss": 1.0}], "b.png", "r")
print(sorted({"matplotlib.pyplot", "sklearn", "pandas", "torch", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_regression_targets_of_another_width_are_refused():
    with pytest.raises(CifarlabError, match=r"shape \(5, 1\).*shape \(5, 2\)"):
        make_report([], labels=np.zeros((5, 2), np.float32), probabilities=np.zeros((5, 1)))


def test_many_classes_need_no_memory_in_classes_squared():
    def use(report):
        return str(report), report.summary(), report._repr_html_(), report.save_confusion("confusion.png")

    use(make_report(range(101)))  # Imports and fonts are not what is measured.
    report = make_report(range(8000), 200)
    tracemalloc.start()
    try:
        use(report)
        assert tracemalloc.get_traced_memory()[1] < 8000**2
    finally:
        tracemalloc.stop()


def test_the_picture_of_many_classes_names_the_most_confused():
    labels = np.arange(900) % 300
    said = np.where(labels == 217, 140, labels)
    report = make_report([f"c{i}" for i in range(300)], labels=labels, probabilities=np.eye(300)[said])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        drawn = report.save_confusion("confusion.svg").read_text()
    assert all(words in drawn for words in (">c217<", ">c140<", "40 most confused of 300"))
    assert report.tally.matrix([217, 140]).tolist() == [[0, 3], [0, 3]]


def test_a_report_gives_its_metric_and_how_it_was_scored(small):
    regression = make_report([], labels=np.float32([[1], [3]]), probabilities=[[1], [4]])
    for plain in (small, regression):
        assert plain.summary()["metric"] is None and "float32, without test-time" in str(plain)
        report = replace(plain, metric=("kappa", 0.25), precision="bfloat16", tta=True)
        assert (report.summary()["metric"], report.summary()["score"]) == ("kappa", 0.25)
        assert report.headline.endswith("kappa 0.25")
        for shown in (str(report), report._repr_html_()):
            assert "kappa 0.25" in shown and "bfloat16, with test-time augmentation" in shown
    assert replace(small, metric=("accuracy", 0.5)).headline == small.headline
    assert replace(small, metric=("auc", np.nan)).summary()["score"] is None
