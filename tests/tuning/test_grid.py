"""Grids: which runs they train, which they reuse, and what they refuse."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from search_models import Mark, perceptron
from test_search_workers import PYTHONPATH, stalled_process, uses_dask

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.errors import CifarlabError
from cifarlab.stored.loop import RunLoop
from cifarlab.tuning.axes import combinations

QUICK = {"limit": 200, "val_fraction": 0.3, "epochs": 1, "batch_size": 48, "precision": "float32"}
NAMED = QUICK | {"model": "search_models:perceptron"}


@pytest.fixture
def grid(digits, said):
    return lambda data=digits, **given: cl.grid(data, **QUICK | {"model": perceptron, "seeds": 2} | given)


def run_names():
    return set(cl.runs().name)


def test_each_run_is_the_one_that_train_makes(grid, digits):
    models = {"instance": perceptron(4), "function": perceptron}
    made = grid(model=models, augment=[None, "rotation"], callbacks=[Mark("seen")])
    assert made.table[["model", "augment"]].to_numpy().tolist() == [
        [model, augment] for model in models for augment in ("none", "rotation")
    ]
    for row in made.scores.itertuples():
        settings = QUICK | {"model": models[row.model], "augment": row.augment, "seed": row.seed}
        alone = cl.train(digits, **settings, callbacks=[Mark("seen")], root="other", progress=False)
        assert cl.open_run(row.run).history.val_loss.tolist() == alone.history.val_loss.tolist()
    assert made.best.val_accuracy == pytest.approx(made.table["mean"].max())
    assert made.runs(model="function", augment="rotation").val_accuracy == pytest.approx(
        made.table["mean"][3]
    )
    assert cl.compare(made).table.accuracy.tolist() == made.table["mean"].tolist()
    assert cl.runs().test_accuracy.isna().all() and cl.runs().group.nunique() == 4


def test_sizes_that_the_images_cut_down_are_not_passed_off_as_equal(grid, said):
    for axes in ({"cutout": [4, 6]}, {"cutout": [6, 0, 4]}, {"lr": [0.1, 0.2], "crop": [2, 3]}):
        with pytest.raises(CifarlabError, match=r"would repeat .* acts as \d"):
            grid(**axes)
    assert not run_names()
    assert "cutout=8 acts as 4" in str(grid(cutout=[0, 8], seeds=1))
    assert sum("cutout=8 acts as 4" in notice for notice in said) == 1


def test_only_what_is_new_is_trained(grid, digits, monkeypatch):
    own = cl.train(digits, **QUICK, model=perceptron, lr=0.01, name="mine", progress=False)
    first = grid(lr=[0.01, 0.02])
    assert first.scores.run[0] == "mine" and len(run_names()) == 4
    with monkeypatch.context() as patch:
        patch.delattr(RunLoop, "steps")
        assert grid(lr=[0.01, 0.02]).summary() == first.summary() == cl.open_grid(first.name).summary()
    wider = grid(lr=[0.03, 0.01, 0.02], seeds=3)
    assert (
        wider.name == first.name and len(run_names()) == 9 and set(first.scores.run) < set(wider.scores.run)
    )
    other = grid(lr=[0.02], weight_decay=[0.01, 0.1])
    wider.delete()
    assert run_names() == {own.name, *other.scores.run} and set(other.table.status) == {"finished"}


def test_edited_code_and_extended_runs_are_not_reused(grid):
    first = grid(lr=[0.01, 0.02], name="a")
    first.runs(0)[1].extend(1, progress=False)
    assert first.table.status[0] == "1 of 2 changed" and np.isnan(first.table["mean"][0])
    again = grid(lr=[0.01, 0.02], name="a")
    assert set(again.table.status) == {"finished"} and len(names := run_names()) == 5
    with pytest.raises(CifarlabError, match=r"(?s)Grid 'a' exists.*overwrite"):
        grid(lr=[0.01, 0.02], name="a", model=partial(perceptron, 5))
    assert run_names() == names
    afresh = grid(lr=[0.01, 0.02], name="a", overwrite=True)
    assert len(run_names()) == 5 and not set(afresh.scores.run) & set(again.scores.run)
    assert afresh.table.equals(grid(lr=[0.01, 0.02], name="a").table)


def test_a_killed_grid_goes_on():
    arguments = {"gate": str(Path("gate").absolute()), "step": 10, "width": 8}
    settings = QUICK | {
        "model": "search_models:Stalling",
        "model_args": arguments,
        "epochs": [1, 6],
        "seeds": 2,
    }
    Path("gate").touch()
    script = f"import cifarlab; cifarlab.grid('digits', name='a', **{json.dumps(settings)})"
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": PYTHONPATH}
    ) as driver:
        try:
            stalled_process()
            assert cl.open_grid("a").table.status.tolist() == [
                "finished",
                "1 of 2 running, 1 of 2 unfinished",
            ]
        finally:
            driver.kill()
    before = cl.open_grid("a").runs(0)[0].history
    resumed = cl.grid("digits", name="a", progress=False, **settings)
    assert resumed.runs(0)[0].history.equals(before) and len(run_names()) == 4
    assert resumed.table.equals(cl.grid("digits", root="other", progress=False, **settings).table)


@uses_dask
def test_workers_and_a_cluster_give_the_same(grid, digits):
    x, y = digits.train.images, digits.train.labels
    data = {"digits": digits, "inverted": cl.load_data(255 - x, y)}
    for root in (".", "local", "remote"):
        cl.train(digits, **QUICK, model=perceptron, name="base", root=root, progress=False)
    grid = partial(grid, init_from="base")
    alone, spread = grid(data), grid(data, root="local", workers=2, model=lambda: perceptron())
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": "scratch", "silence_logs": 50}
    with LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **local,
    ) as dask:
        remote = grid(data, root="remote", cluster=dask.scheduler_address)
    assert alone.test().table.equals(spread.test().table) and alone.test().table.equals(remote.test().table)
    assert len(list(Path("remote/history_csv").iterdir())) == 5


def test_a_diverged_or_failed_seed_leaves_no_mean(grid):
    def fragile(model, batch):
        if Path("full").exists() and batch.step == 2:
            raise MemoryError("out of <memory>")
        return {"loss": batch.loss(model(batch.images))}

    Path("full").touch()
    variants = {"plain": {}, "wild": {"optimizer": "sgd", "lr": 1e30}, "fragile": {"step": fragile}}
    made = grid(variants=variants)
    assert made.table.status.tolist() == ["finished", "2 of 2 diverged", "2 of 2 failed"]
    assert made.table["mean"].count() == made.table["rank"].count() == made.test().table["mean"].count() == 1
    assert all("2 of 2 diverged" in text for text in (made.to_latex(), made.to_markdown(), str(made)))
    assert "out of &lt;memory&gt;" in cl.open_grid(made.name)._repr_html_()
    assert made.compare("wild").table.difference.isna().all()
    with pytest.raises(CifarlabError, match="Every run of the grid failed.*memory"):
        grid(variants={"fragile": {"step": fragile}})
    Path("full").unlink()
    assert grid(variants=variants).table.status[2] == "finished"
    made.runs(0)[0].delete()
    assert made.table.status[0] == "1 of 2 deleted" and np.isnan(made.table["mean"][0])


def test_data_as_an_axis(grid, digits):
    x, y, x_test, y_test = digits.train.images, digits.train.labels, digits.test.images, digits.test.labels
    data = {
        "clean": cl.load_data(x, y, x_test, y_test),
        "wrong labels": cl.load_data(x, np.roll(y, 1), x_test, y_test),
        "dark test": cl.load_data(x, y, x_test // 8, y_test),
    }
    made = grid(data, lr=0.05, epochs=3, seeds=3)
    assert len(run_names()) == 6 and made.table.exceeds_noise.isna().tolist() == [True, True, False]
    assert "other validation images or labels" in str(made)
    tested = made.test().table
    assert tested.exceeds_noise.isna().tolist() == [True, False, True] and tested.exceeds_noise[1]
    for row, each in enumerate(data.values()):
        assert tested["mean"][row] == pytest.approx(
            np.mean([run.test(each).accuracy for run in made.runs(row)])
        )
    with pytest.raises(CifarlabError, match="test images in memory"):
        cl.open_grid(made.name).test()


def test_corrupted_test_images_are_found_again(grid):
    made = grid("digits", **NAMED | {"epochs": 3}, lr=0.05, harder=[None, "corrupted(contrast, 5)"])
    clean, corrupted = cl.open_grid(made.name).test().table["mean"]
    assert [clean, corrupted] == made.test().table["mean"].tolist() and corrupted < clean
    assert not made.runs(0)[0].test().examples.corruption


def test_recipes_share_their_validation_images(digits, said):
    made = cl.grid(digits, ["resnet20", "simple-cnn"], steps=1, limit=100, batch_size=8, seeds=1)
    assert set(cl.runs().val_fraction) == {0.1} and "hold out 10%" in str(made)
    assert made.table["mean"].count() == 2 and made.table[["low", "exceeds_noise"]].isna().all(axis=None)
    assert "One seed cannot" in str(made)


def test_with_no_validation_only_the_test_split_is_shown(grid):
    made = grid(lr=[0.01, 0.02], val_fraction=0, split="test")
    assert set(made.table.measure) == {"test_accuracy"} and made.table["mean"].count() == 2
    assert made.table["rank"].isna().all() and cl.open_grid(made.name).table.equals(made.table)
    with pytest.raises(CifarlabError, match="no combination with a validation score"):
        _ = made.best


def test_a_loss_ranks_downwards(grid):
    table = grid(lr=[1e-6, 0.03], metric="loss").table
    assert set(table.measure) == {"val_loss"} and table["rank"].tolist() == [2, 1] and table.difference[1] < 0


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ({"optimizer_args": {"betas": [0.8, 0.9]}}, [{"betas": [0.8, 0.9]}]),
        (
            {"optimizer_args": {"betas": [[0.8, 0.9], [0.5, 0.6]]}},
            [{"betas": [0.8, 0.9]}, {"betas": [0.5, 0.6]}],
        ),
        ({"model_args": {"sizes": [8, 16]}}, [{"sizes": 8}, {"sizes": 16}]),
        ({"model_args": {"sizes": (8, 16)}}, [{"sizes": (8, 16)}]),
        ({"model_args": {"sizes": [[8, 16]]}}, [{"sizes": [8, 16]}]),
        ({"model_args": {"widths": [8, 16, 32]}, "recipe": "cnn"}, [{"widths": [8, 16, 32]}]),
        ({"model_args": [{"a": 1}, {"b": 2}]}, [{"a": 1}, {"b": 2}]),
        ({"callbacks": ["m:A", "m:B"]}, [["m:A", "m:B"]]),
        ({"callbacks": [[], ["m:A"]]}, [[], ["m:A"]]),
        ({"normalize": [[0.5], [0.2]]}, [[[0.5], [0.2]]]),
        ({"normalize": {"mean": [0.5], "std": [0.2]}}, [{"mean": [0.5], "std": [0.2]}]),
        ({"normalize": ["data", [[0.5], [0.2]]]}, ["data", [[0.5], [0.2]]]),
        ({"augment": ("rotation", "erasing")}, [("rotation", "erasing")]),
        ({"augment": ["rotation", ["rotation", "erasing"]]}, ["rotation", ["rotation", "erasing"]]),
        ({"cutout": range(0, 9, 4)}, [0, 4, 8]),
        ({"mixup": np.array([0, 0.5])}, [0, 0.5]),
        ({"classes": ["a", "b"]}, [["a", "b"]]),
        ({"fit": ["pad", "crop"]}, ["pad", "crop"]),
        ({"data": {"train": "a", "test": "b"}}, [{"train": "a", "test": "b"}]),
        ({"data": ["a.png", "b.png"], "labels": [0, 1]}, [["a.png", "b.png"]]),
        ({"data": ["digits", "mnist"]}, ["digits", "mnist"]),
    ],
)
def test_which_lists_are_axes(given, values):
    key = next(iter(given))
    assert [each.settings[key] for each in combinations({}, given | {"lr": [0.1]}, 1)] == values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Nothing varies"),
        ({"lr": [0.1, -1]}, "With lr=-1: lr is -1"),
        ({"lr": [0.1, 0.1]}, "lists 0.1 twice"),
        ({"lr": []}, "lists no values"),
        ({"lr": (0.1, 0.2)}, "Give a list"),
        ({"lr": cl.Range(0.1, 0.2)}, "tries every value"),
        ({"mixupp": [0, 1]}, "Did you mean 'mixup'"),
        ({"recipe": ["simple-cnn", "cnnn"]}, "Did you mean 'cnn'"),
        ({"model": [perceptron, lambda: perceptron(4, 3)]}, "With model=<lambda>.*3"),
        ({"patch_drop": [0, 0.5]}, "With patch_drop=0.5.*needs a plain timm"),
        ({"lr": [0.1], "folds": 3}, "repeats by seeds"),
        ({"lr": [0.1], "val_fraction": 0}, "no validation images"),
        ({"lr": [0.1], "seeds": 0}, "seeds should be"),
        ({"lr": [0.1], "seeds": 10**12}, "at most 1,000 runs"),
        ({"lr": [0.1], "seed": [1, 2]}, "seeds is given too"),
        ({"cutout": range(10**12)}, "more than 1,000 runs"),
        ({"lr": [0.1], "baseline": {"lr": 0.3}}, "not in the grid"),
        ({"lr": [0.1], "baseline": {"rl": 0.1}}, "does not vary"),
        ({"lr": [0.1], "split": "tset"}, "Did you mean 'test'"),
        ({"lr": [0.1], "trials": 5}, "'trials' is not a setting"),
        ({"lr": [0.1], "variants": {"a": {"lr": 0.2}}}, "varies already"),
        ({"variants": [{"lr": 0.2}]}, "should map names"),
        ({"lr": [0.1], "name": "../up"}, "cannot name a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(grid, monkeypatch, arguments, message):
    monkeypatch.delattr(RunLoop, "steps")
    with pytest.raises(CifarlabError, match=message):
        grid(**arguments)
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_a_file_and_flags_mean_what_keywords_do(grid, capsys):
    variants = {"plain": {}, "mixed": {"mixup": 0.2}}
    made = grid("digits", **NAMED, lr=[0.01, 0.02], variants=variants, baseline={"lr": 0.02}, paired=True)
    assert made.table.baseline.tolist() == [False, False, True, False]
    stated = "".join(f"{key}: {value}\n" for key, value in NAMED.items())
    Path("grid.yaml").write_text(
        f"data: digits\n{stated}seeds: 2\nlr: [1e-2, 2e-2]\nvariants:\n  plain:\n  mixed: {{mixup: 0.2}}\n"
        "baseline: {lr: 2e-2}\npaired: true\n"
    )
    flags = [part for key, value in NAMED.items() for part in (f"--{key}", str(value))]
    flags += ["--data", "digits", "--seeds", "2", "--lr", "[0.01,0.02]", "--baseline", "2", "--paired"]
    for arguments in (["grid.yaml"], [*flags, "--variants", json.dumps(variants)], ["--name", made.name]):
        assert main(["--mode", "grid", "--json", "--out", "table.tex", *arguments]) == 0
        assert json.loads(capsys.readouterr().out) == made.summary() | {"out": "table.tex"}
    assert Path("table.tex").read_text(encoding="utf-8") == made.to_latex() and len(run_names()) == 8
    assert main(["--mode", "grid", "grid.yaml", "--epochs", "2", "--out", "table.xlsx"]) == 2
    assert ".tex" in capsys.readouterr().err and len(run_names()) == 8
    assert cl.grid(config="grid.yaml", lr=0.01, baseline=0).table.variant.tolist() == ["plain", "mixed"]


def test_a_saved_config_is_a_base_for_a_grid(digits, said):
    run = cl.train("digits", "cnn", **QUICK, model_args={"widths": [8, 8, 8]}, progress=False)
    made = cl.grid(config=run.save_config("base.yaml"), lr=[run.experiment.lr], seeds=1)
    assert made.scores.run.tolist() == [run.name]
