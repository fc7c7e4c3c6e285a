import json
from pathlib import Path

import pytest
from scipy import stats

import cifarlab as cl
from cifarlab.analysis.comparison import Comparison, Entry
from cifarlab.cli import main

SMALL = {"recipe": "simple-cnn", "limit": 400, "batch_size": 32, "epochs": 2, "progress": False}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("compared")


@pytest.fixture(scope="module")
def groups(digits, root):
    rates = {"good": 0.01, "poor": 1e-6}
    return [cl.train(digits, name=name, lr=lr, seeds=3, root=root, **SMALL) for name, lr in rates.items()]


def test_two_runs_show_what_differs_and_claim_no_winner(groups, root):
    comparison = cl.compare(["good-seed0", groups[1][0]], root=root)
    assert comparison.differing == ["lr"] and comparison.differences == []
    row, report = comparison.table.loc["good-seed0"], groups[0][0].validate()
    assert (row["split"], row["accuracy"]) == ("validation", pytest.approx(report.accuracy))
    assert (row["low"], row["high"]) == pytest.approx(report.interval)
    assert "validation accuracy" in str(comparison) and "seeds=5" in str(comparison)


def test_groups_are_compared_by_welchs_interval(groups, root):
    (gap,) = cl.compare(["poor", "good"], root=root).differences
    welch = stats.ttest_ind(*([run.val_accuracy for run in group] for group in groups), equal_var=False)
    assert (gap["low"], gap["high"]) == pytest.approx(welch.confidence_interval())
    assert (gap["better"], gap["exceeds_noise"]) == ("good", True)
    assert cl.compare(groups).summary() == cl.compare(root=root).summary()


def test_a_small_lead_is_within_the_noise_and_other_images_get_no_verdict():
    first = Entry("a", [], {"accuracy": [0.90, 0.92, 0.94]})
    assert "is within the noise" in str(
        Comparison([first, Entry("b", [], {"accuracy": [0.89, 0.92, 0.93]})], "test")
    )
    apart = Comparison([first, Entry("b", [], {"accuracy": [0.1, 0.2]}, scored_on="other")], "test")
    assert apart.differences == [] and "different test images" in str(apart)


def test_test_scores_come_only_when_asked_and_go_when_the_weights_change(digits):
    run = cl.train(digits, name="r", **SMALL | {"epochs": 1})
    cl.compare()
    assert cl.runs()["test_accuracy"].isna().all()
    scored = cl.compare(split="test").table.loc["r"]
    assert (scored["split"], scored["accuracy"]) == ("test", run.test().accuracy)
    assert cl.runs()["test_accuracy"].tolist() == [scored["accuracy"]]
    run.extend(epochs=3, progress=False)
    assert run.best["epoch"] > 1 and cl.runs()["test_accuracy"].isna().all()


def test_a_group_whose_runs_differ_is_not_averaged(digits):
    group = cl.train(digits, name="g", seeds=2, **SMALL | {"epochs": 1, "limit": 100})
    group[1].extend(epochs=1, progress=False)
    assert list(cl.compare("g").table.index) == ["g-seed0", "g-seed1"]


def test_the_command_plots_a_classic_history_beside_ours(groups, root, capsys):
    Path("OLD.csv").write_text(",loss,train_accuracy_history\n0,0.5,0.75\n1,0.25,0.9\n", encoding="utf-8-sig")
    assert (
        main(["--mode", "compare", "good", "OLD.csv", "--root", str(root), "--out", "c.png", "--json"]) == 0
    )
    rows = json.loads(capsys.readouterr().out)["runs"]
    assert [row["accuracy"] for row in rows] == [pytest.approx(groups[0].val_accuracy), None]
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")
    line = cl.compare("OLD.csv").charts()[1].lines[0]
    assert (line.label, line.x, line.y) == ("OLD.csv (training)", [1, 2], [0.75, 0.9])


def test_the_table_of_runs(groups, root):
    table = cl.runs(root)
    assert table["name"].tolist() == [run.name for group in groups for run in group]
    assert table["val_accuracy"].tolist() == [run.val_accuracy for group in groups for run in group]
    assert table["lr"].tolist() == [0.01] * 3 + [1e-6] * 3
    assert len(cl.compare(table[table["seed"] == 0], root=root).entries) == 2
    assert cl.runs().empty


def test_a_damaged_run_is_listed_as_such():
    Path("checkpoint/bad").mkdir(parents=True)
    Path("checkpoint/bad/run.json").write_text("{")
    assert cl.runs()[["name", "status"]].values.tolist() == [["bad", "unreadable"]]


@pytest.mark.parametrize(
    ("what", "split", "message"),
    [
        ("good-sed0", "test", "Did you mean 'good-seed0'"),
        ("gone.csv", "test", "no history file"),
        ([3], "test", "Cannot compare 3"),
        ([], "test", "no runs to compare"),
        ("good", "tset", "Did you mean 'test'"),
    ],
)
def test_bad_requests_are_explained(groups, root, what, split, message):
    with pytest.raises(cl.CifarlabError, match=message):
        cl.compare(what, split=split, root=root)
