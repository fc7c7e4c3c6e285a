"""Searches with the user's own step, callbacks, metric and logs, and what keeps a stored search safe."""

import errno
import json
import os
from pathlib import Path

import pytest
from distributed import LocalCluster
from search_models import Mark, contrary_step, mistakes, perceptron, usual_step
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cifarlab as cl
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_recipe
from cifarlab.markup import spoken

TWO = {"model": perceptron, "lr": [1e-6, 0.03], "epochs": 3}
FEWEST_MISTAKES = cl.Metric("mistakes", mistakes, higher_is_better=False)


def right_answers(outputs, labels):
    return (outputs.argmax(1) == labels).sum()


NO_TICKS = pytest.mark.wine_lacks("the coarse clock ticks that Dask waits for on Windows")


@pytest.fixture(params=["here", "workers", pytest.param("dask", marks=NO_TICKS)])
def where(request, monkeypatch):
    if request.param != "dask":
        yield {"workers": 2 if request.param == "workers" else 1}
        return
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
    )
    local = {"host": "127.0.0.1", "local_directory": "scratch", "silence_logs": 50, "dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as dask:
        yield {"cluster": dask.scheduler_address}


def test_own_methods_work_wherever_trials_train(search, digits, where):
    study = search(
        model=perceptron,
        lr=[1e-6, 0.01, 0.03],
        step=[usual_step, contrary_step],
        callbacks=[Mark("a"), Mark("b")],
        metric=FEWEST_MISTAKES,
        log_to="tensorboard",
        epochs=3,
        hurdles={"stages": [1], "phase": 2, "finalists": 1},
        name="a",
        **where,
    )
    table, best = study.trials, study.best
    assert len(table) == 6 and "callbacks" not in table and {"a", "b"} <= set(best.history)
    assert study.settings()["step"] is usual_step and best.val_accuracy > 0.3
    assert best.history.val_mistakes.min() == table.query("state == 'complete'").val_mistakes.min()
    images = best.loop.record.data["val_images"]
    assert table.val_accuracy.tolist() == pytest.approx((1 - table.val_mistakes / images).tolist())
    alone = cl.train(digits, **study.settings(), progress=False)
    assert alone.history.val_loss.tolist() == pytest.approx(best.history.val_loss.tolist(), rel=1e-4)
    assert len(study.folder.runs_kept()) < 6
    for row in table.itertuples():
        log = EventAccumulator(f"searches/a/tensorboard/a-trial-{row.number}").Reload()
        (tag,) = (tag for tag in log.Tags()["scalars"] if tag.startswith("val") and "mistakes" in tag)
        assert len(log.Scalars(tag)) == row.epochs_trained


def test_a_list_of_lists_of_callbacks_is_a_choice(search):
    study = search(model=perceptron, callbacks=[[], [Mark("a")], [Mark("b")]])
    columns = [{"a", "b"} & set(study.folder.run(n).progress().rows[0]) for n in range(3)]
    assert sorted(map(sorted, columns)) == [[], ["a"], ["b"]]


@pytest.mark.parametrize(
    ("metric", "column", "pick"),
    [
        ("balanced_accuracy", "val_balanced_accuracy", max),
        ("loss", "val_loss", min),
        (right_answers, "val_right_answers", max),
        (FEWEST_MISTAKES, "val_mistakes", min),
    ],
)
def test_the_metric_picks_the_winner_and_gets_a_column(search, metric, column, pick):
    study = search(**TWO, metric=metric)
    assert study.best.experiment.lr == 0.03 and study.summary()[f"best_{column}"] == pick(
        study.trials[column]
    )
    assert study.summary()["best_val_accuracy"] == study.trials.val_accuracy.max() == study.best.val_accuracy
    assert study.optuna.best_value == pick(study.trials[column])
    assert spoken(column.removeprefix("val_")) in str(study) and "Leaderboard" in study._repr_html_()


def test_hurdles_follow_the_metric_against_the_accuracy(search):
    worst = cl.Metric("right", right_answers, higher_is_better=False)
    space = {"lr": [1e-6, 2e-6, 3e-6, 0.02, 0.03, 0.04], "algorithm": "random", "start": {"lr": 0.03}}
    study = search(**TWO | space, metric=worst, hurdles={"stages": [2], "phase": 1, "finalists": 1})
    assert study.best.experiment.lr < 1e-5
    assert set(study.trials.query("lr < 1e-5").state) == {"complete"} and study.trials.state[0] == "stopped"


def test_the_metric_cannot_vary(search):
    with pytest.raises(CifarlabError, match="share their validation images and metric"):
        search(**TWO, metric=["f1", "auc"])


def test_a_search_stores_the_settings_of_each_recipe(search):
    search(recipe=["cnn", "simple-cnn"], name="a", start_it=False)
    stored = json.loads(Path("searches/a/study.json").read_text())["recipes"]
    assert all(stored[name].items() >= read_recipe(name).items() for name in ("cnn", "simple-cnn"))


def scaled_step(model, batch):
    scale = float(os.environ["SCALE"]) * float(Path("scale.txt").read_text())
    return {"loss": scale * batch.loss(model(batch.images))}


def sized_model():
    return perceptron(4 * int(os.environ["SCALE"]) * int(Path("scale.txt").read_text()))


@pytest.mark.parametrize("code", [{"step": scaled_step}, {"model": sized_model}], ids=["step", "model"])
@pytest.mark.parametrize("through", ["environment", "file"])
def test_an_edit_that_the_code_does_not_show_makes_another_search(search, monkeypatch, through, code):
    monkeypatch.setenv("SCALE", "1")
    Path("scale.txt").write_text("1")
    arguments = TWO | code | {"trials": 1}
    first = search(**arguments)
    assert search(**arguments).name == first.name
    if through == "file":
        Path("scale.txt").write_text("2")
    else:
        monkeypatch.setenv("SCALE", "2")
    with pytest.raises(CifarlabError, match="has changed"):
        first.extend(1)
    with pytest.raises(CifarlabError, match="exists, and this differs"):
        search(**arguments, name=first.name)
    assert search(**arguments).name != first.name


@pytest.mark.parametrize("damage", ["lost journal", "cut record", "lost record"])
def test_a_damaged_search_is_replaced_only_when_asked(search, damage):
    study = search(**TWO, name="a")
    path = study.journal if damage == "lost journal" else study.journal.with_name("study.json")
    if damage == "cut record":
        path.write_bytes(path.read_bytes()[:100])
    else:
        path.unlink()
    files = {each: each.read_bytes() for each in Path("searches").rglob("*") if each.is_file()}
    for changes in ({}, {"epochs": 2}):
        with pytest.raises(CifarlabError, match=f"{path.name}.*overwrite=True"):
            search(**TWO | changes, name="a")
    assert files == {each: each.read_bytes() for each in files}
    assert len(search(**TWO, name="a", overwrite=True).trials) == 2


def test_a_read_only_project_is_read_but_not_searched(search, monkeypatch):
    first = search(**TWO, name="a", trials=1).summary()

    def refuse(*arguments, **keywords):  # Permissions would not stop a test that runs as root.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    for name in ("a", "b"):
        with pytest.raises(CifarlabError, match="Cannot (write|create) .*Permission denied"):
            search(**TWO, name=name, trials=2)
    assert cl.open_study("a").summary() == first


def test_a_setting_that_only_some_optimisers_use_fails_no_trial(search, digits):
    study = search(model=perceptron, optimizer=["sgd", "torch.optim:Adagrad"], momentum=0.5)
    assert set(study.trials.state) == {"complete"}
    for row in study.trials.itertuples():
        assert ("momentum" in study.settings(row.number)) == (row.optimizer == "sgd")
        assert cl.train(digits, **study.settings(row.number), progress=False).val_accuracy == row.val_accuracy
