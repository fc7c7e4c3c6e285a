import gc
import json
import logging
import shutil
import weakref
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from search_models import perceptron

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.errors import CifarlabError
from cifarlab.stored.loop import RunLoop

MLP = {"model": perceptron, "model_args": {"width": [4, 8, 16, 32]}, "lr": cl.Range(1e-3, 1e-1, log=True)}


def assert_same(first, second):
    pd.testing.assert_frame_equal(*(study.trials.drop(columns="seconds") for study in (first, second)))
    assert [design.curve for design in first.results.designs] == [d.curve for d in second.results.designs]


def test_the_command_searches_and_its_winner_can_be_tested(capsys):
    flags = (
        "--mode search --data digits --space simple-cnn --trials 3 --epochs 2 --limit 300 --hurdles --json"
    )
    assert main(flags.split()) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["best_val_accuracy"] == cl.open_study(result["name"]).trials.val_accuracy.max()
    assert result["best_val_accuracy"] == cl.open_run(result["best_name"]).validate().accuracy
    assert main(["--mode", "test", "--name", result["best_name"], "--json"]) == 0
    assert 0 < json.loads(capsys.readouterr().out)["accuracy"] <= 1
    assert [path.stem for path in Path("history_csv").iterdir()] == [result["best_name"]]


def test_a_trial_trained_in_stages_equals_the_ordinary_run(search, digits):
    study = search(**MLP, epochs=4, hurdles={"phase": 1}, trials=5)
    assert {"stopped", "complete"} == set(study.trials.state) and study.trials.finalist.any()
    for design in study.results.designs:
        history = cl.train(digits, **study.settings(design.number), progress=False).history
        assert list(design.curve.values()) == history.val_accuracy[: design.epochs_trained].tolist()
    links = [trial.user_attrs.get("continues") for trial in study.optuna.trials[5:]]
    assert sorted(links) == study.trials.query("finalist").number.tolist()
    assert study.summary()["epochs"] < 20


@pytest.mark.parametrize(
    "how",
    [
        {"algorithm": "random"},
        {"algorithm": "tpe"},
        {"algorithm_args": {"population": 2}},
        {"algorithm": "optuna.samplers:RandomSampler"},
    ],
)
def test_three_and_three_trials_equal_six(search, how):
    search(**MLP, **how, trials=3, name="halves")
    assert_same(search(**MLP, **how, trials=6, name="halves"), search(**MLP, **how, trials=6, name="whole"))


def test_pausing_anywhere_changes_nothing(search):
    arguments = MLP | {"epochs": 3, "trials": 5, "hurdles": {"phase": 1}, "algorithm_args": {"population": 2}}
    pauses = 0
    while pauses < 100:
        paused = search(**arguments, name="paused", start_it=False)
        with closing(paused.steps()) as steps:
            if len(list(zip(range(4), steps, strict=False))) < 4:
                break
        pauses += 1
    assert 4 < pauses < 100
    assert_same(paused, search(**arguments, name="whole"))


def test_the_same_search_again_trains_nothing_and_a_changed_one_is_new(search, monkeypatch):
    first = search(**MLP, epochs=3, trials=4, hurdles=True)
    journal = first.journal.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(RunLoop, "steps")
        assert search(**MLP, epochs=3, trials=4, hurdles=True).summary() == first.summary()
    assert first.journal.read_bytes() == journal
    assert search(**MLP, epochs=2, trials=1, hurdles=True).name != first.name


def test_settings_are_fixed_under_a_name(search):
    first = search(**MLP, trials=1, name="a").best
    with pytest.raises(
        CifarlabError, match=r"(?s)epochs: 1 -> 2.*algorithm: 'evolution' -> 'tpe'.*overwrite"
    ):
        search(**MLP, trials=1, name="a", epochs=2, algorithm="tpe")
    with pytest.raises(CifarlabError, match="model: the code"):
        search(**MLP | {"model": lambda width: perceptron(2 * width)}, trials=1, name="a")
    second = search(**MLP, trials=1, name="a", epochs=2, overwrite=True).best
    assert (len(cl.open_run(first.name).history), len(cl.open_run(second.name).history)) == (1, 2)


def test_scaled_defaults_keep_their_first_values(search):
    search(**MLP, epochs=20, trials=400, hurdles=True, name="a", start_it=False).run(trials=1)
    record = search(**MLP, epochs=20, trials=2, hurdles=True, name="a").folder.record()
    assert (record.sampler["population"], record.pruner) == (40, {"stages": [1, 2, 4, 8, 20], "phase": 80})


def test_ten_trials_in_a_space_of_four(search, said):
    study = search(model=perceptron, lr=[0.01, 0.1], model_args={"width": [4, 8, 8]}, trials=10)
    assert len(study.trials) == len(study.trials.drop_duplicates(["lr", "model_args.width"])) == 4
    assert any("ends after 4 trials" in message for message in said)


def test_the_size_cap(search):
    with pytest.raises(CifarlabError, match="max_parameters is 100, but the smallest design found has 310"):
        search(**MLP, max_parameters=100, name="a")
    assert set(search(**MLP, max_parameters=610, trials=6, name="a").trials.parameters) == {310, 610}
    assert search(space="simple-cnn", max_parameters=2500, trials=3).trials.parameters.max() <= 2500


def test_the_time_budget_ends_a_search_and_a_larger_one_extends_it(search):
    count = len(search(**MLP, budget=1e-3, name="a").trials)
    assert count == len(search(**MLP, budget=1e-3, name="a").trials) == 1
    assert len(search(**MLP, budget="1h", trials=3, name="a").trials) == 3


def test_a_time_budget_spaces_hurdles_and_keeps_time_for_the_finalists(search, monkeypatch):
    """On a clock that ticks once a training step."""
    clock = SimpleNamespace(now=0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    for module in ("ledger", "task"):
        monkeypatch.setattr(f"cifarlab.tuning.{module}.time", clock)
    advance = RunLoop._advance

    def tick(*arguments):
        clock.now += 1
        return advance(*arguments)

    monkeypatch.setattr(RunLoop, "_advance", tick)
    study = search(**MLP, epochs=8, batch_size=200, hurdles=[1], budget=45)
    assert 40 <= clock.now <= 50 and study.optuna.user_attrs["hurdles"][0]["after"] >= 4
    short = search(**MLP, epochs=8, batch_size=200, hurdles=[1], budget=10, name="short")
    assert short.trials.finalist.sum() == 1 and short.summary()["seconds"] <= 12


def test_failed_and_diverged_trials_are_recorded_and_rank_last(search):
    study = search(model=perceptron, model_args={"width": [8, 13]}, optimizer="sgd", lr=[0.1, 1e30])
    assert sorted(study.trials.state) == ["complete", "diverged", "failed", "failed"]
    assert study.trials.query("state == 'failed'").error.str.contains("ValueError: unlucky").all()
    assert study.trials.val_accuracy.count() == 1 and study.best.experiment.lr == 0.1
    assert "<b>width" not in study._repr_html_() and "unlucky &lt;b&gt;" in study._repr_html_()


def test_if_all_fail_it_fails_early(search):
    with pytest.raises(CifarlabError, match="All 30 trials failed.*unlucky"):
        search(**MLP | {"model_args": {"width": 13}}, trials=500)


def test_losers_are_removed_but_not_their_results(search):
    study = search(**MLP, trials=8)
    assert study.folder.runs_kept() == set(study.trials.nlargest(3, "val_accuracy").number)
    assert len(list(Path().rglob("best.safetensors"))) == 4 and study.trials.val_accuracy.count() == 8


def test_the_test_labels_change_nothing(search, digits):
    x, y, x_test, y_test = digits.train.images, digits.train.labels, digits.test.images, digits.test.labels
    first, second = (
        search(cl.load_data(x, y, x_test, labels), **MLP, trials=3, name=name)
        for name, labels in {"a": y_test, "b": np.random.default_rng(0).permutation(y_test)}.items()
    )
    assert_same(first, second)


@pytest.mark.parametrize("share", [0.02, 0.1, 0.33, 0.5, 0.71, 0.9])
def test_a_journal_cut_anywhere_opens_and_resumes(search, share):
    arguments = MLP | {"epochs": 3, "trials": 3, "hurdles": {"phase": 1}}
    whole = search(**arguments, name="a")
    shutil.copytree("searches", "other/searches")
    cut = cl.open_study("a", "other").journal
    cut.write_bytes(cut.read_bytes()[: int(share * cut.stat().st_size)])
    assert len(cl.open_study("a", "other").trials) <= 3
    assert_same(search(**arguments, name="a", root="other"), whole)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(cut)))
    assert optuna.load_study(study_name="a", storage=storage).best_value == whole.best.val_accuracy


def test_a_running_search_can_be_read_but_has_one_writer(search):
    with closing(search(**MLP, trials=3, name="a", start_it=False).steps()) as steps:
        while len(cl.open_study("a").trials) < 2:
            next(steps)
        assert cl.open_study("a").trials.state.tolist() == ["complete", "running"]
        for overwrite in (False, True):
            with pytest.raises(CifarlabError, match="is running in another"):
                search(**MLP, trials=3, name="a", overwrite=overwrite)


def test_optuna_logs_nothing(search, monkeypatch, caplog):
    logger = logging.getLogger("optuna")
    monkeypatch.setattr(logger, "propagate", True)
    with caplog.at_level(logging.INFO, "optuna"):
        assert len(search(**MLP, trials=2).trials) == 2
    assert not caplog.records


def test_optuna_dashboard_serves_the_study(search):
    from wsgiref.util import setup_testing_defaults

    from optuna_dashboard import wsgi

    study = search(**MLP, trials=2, name="a")
    request = {"PATH_INFO": "/api/studies/0"}
    setup_testing_defaults(request)
    served = json.loads(b"".join(wsgi(str(study.journal))(request, lambda *answer: None)))
    assert [trial["values"][0] for trial in served["trials"]] == study.trials.val_accuracy.tolist()


def test_a_stored_search_goes_on_by_name_and_a_newer_format_is_refused(search):
    search(
        "digits",
        model="simple-cnn",
        lr=cl.Range(1e-3, 1e-1),
        optimizer_args={"betas": [0.8, 0.9]},
        trials=1,
        name="a",
    )
    study = cl.open_study("a").extend(1)
    assert len(study.trials) == 2 and study.best.experiment.optimizer_args == {"betas": [0.8, 0.9]}
    record = Path("searches/a/study.json")
    record.write_text(json.dumps({"format": 3, "anything": "else"}))
    with pytest.raises(CifarlabError, match="newer cifarlab"):
        cl.open_study("a")
    with pytest.raises(CifarlabError, match="no search 'aa'.*Did you mean 'a'"):
        cl.open_study("aa")


def test_a_study_of_format_one_still_opens():
    shutil.copytree(Path(__file__).parent / "format1", "searches/format1")
    study = cl.open_study("format1")
    assert study.trials.state.tolist() == ["stopped", "complete"] and study.results.hurdles.keys() == {1}
    assert study.summary()["best_name"] == "format1-trial-1"


def test_train_best_trains_longer_on_everything(search):
    study = search(**MLP, trials=2)
    run = study.train_best(progress=False)
    assert (run.experiment.epochs, run.experiment.limit, run.status) == (2, None, "finished")
    assert run.experiment.lr == study.best.experiment.lr and study.best.test().accuracy > 0
    assert study.full_run(epochs=7).experiment.epochs == 7


def test_trials_can_start_from_one_of_the_projects_runs(search, digits):
    cl.train(digits, model=perceptron, epochs=8, lr=0.03, name="base", progress=False)
    assert search(model=perceptron, init_from="base", lr=[1e-5, 2e-5], limit=None).best.val_accuracy > 0.8


def test_a_seeded_cell_search(search):
    study = search(space="cells", start="evolved-transformer", trials=2, limit=60)
    seed, child = study.results.designs
    assert seed.point["2.left.layer"] == "separable9" and child.point != seed.point
    assert child.parameters == pytest.approx(seed.parameters, rel=0.15)
    assert cl.open_run(study.best.name).model(torch.zeros(1, 1, 8, 8)).shape == (1, 10)


def test_a_designers_lists_are_searched(search):
    designer = cl.ModelDesigner(1, (8, 8)).add_view().add_fc_block([8, 12]).add_fc(10)
    assert sorted(search(model=designer).trials["layers[1].nout"]) == [8, 12]


def test_a_file_of_lists_and_ranges(search):
    Path("s.yml").write_text(
        "model: search_models:perceptron\nmodel_args: {width: {low: 2, high: 4}}\n"
        "lr: [1e-3, 1e-2]\nalgorithm: random\ntrials: 9\nstart: {lr: 0.01, model_args.width: 3}\n"
    )
    points = search(config="s.yml").trials[["lr", "model_args.width"]].to_numpy().tolist()
    assert points[0] == [0.01, 3] and sorted(points) == [[lr, w] for lr in (1e-3, 1e-2) for w in (2, 3, 4)]


def test_importance_and_the_pareto_front(search):
    study = search(**MLP | {"lr": [1e-6, 0.03]}, epochs=3, trials=8)
    assert study.importance.index[0] == "lr" and study.importance.sum() == pytest.approx(1)
    table = study.trials
    for row in table.itertuples():
        rivals = table[(table.parameters <= row.parameters) & (table.number != row.number)]
        assert row.pareto >= (row.val_accuracy > rivals.val_accuracy).all()
        assert row.pareto <= (row.val_accuracy >= rivals.val_accuracy).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": "cels"}, "Did you mean 'cells'"),
        ({"algorithm": "evolve"}, "algorithm is 'evolve'"),
        ({"algorithm_args": {"populaton": 3}}, "populaton.*Did you mean 'population'"),
        (
            {"algorithm": optuna.samplers.TPESampler(), "algorithm_args": {"seed": 1}},
            "takes no algorithm_args",
        ),
        ({"model": "simple-cnn", "model_args": {"desc": "net.json"}, "lr": [1, 2]}, "desc is 'net.json'"),
        ({"trials": 0}, "trials is 0"),
        ({"workers": 2, "cluster": "tcp://127.0.0.1:1"}, "Keep one"),
        ({"hurdles": [2, 9]}, "epochs is 1"),
        ({"hurdles": True, "steps": 5}, "Hurdles count epochs"),
        ({"hurdles": True, "epochs": [2, 4]}, "favour short schedules"),
        ({"val_fraction": 0}, "val_fraction is 0"),
        ({"space": "cells", "model": perceptron}, "Keep one"),
        ({"model": perceptron}, "Nothing varies"),
        ({"model": perceptron, "lr": [0.1, -1]}, "lr is -1"),
        ({"model": perceptron, "lr": (0.1, 0.2)}, "cl.Range"),
        ({"model": perceptron, "lr": []}, "lr lists 0 choices"),
        ({"model": perceptron, "lr": cl.Range(0, 1, log=True)}, "lr is the range"),
        ({"model": perceptron, "lerning_rate": [0.1, 0.2]}, "not a setting"),
        ({"model": perceptron, "limit": [100, 200]}, "share their validation images"),
        ({"start": {"conv_layer_0.filters": 9}}, "which the space lacks"),
        ({"name": "../up"}, "cannot name a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(search, arguments, message):
    with pytest.raises(CifarlabError, match=message):
        search(**arguments)
    assert not list(Path().iterdir())


def test_a_trials_model_is_freed_as_soon_as_it_ends(search):
    models = weakref.WeakSet()

    def watched(width):
        models.add(model := perceptron(width))
        return model

    search(**MLP, trials=1)  # The first optimiser imports modules, which keep their callers' frames.
    gc.disable()
    try:
        search(**MLP | {"model": watched}, trials=3, epochs=2, hurdles=True)
        assert not models
    finally:
        gc.enable()


def test_flags_mean_what_keywords_do(search, capsys):
    desc = {"desc": {"conv_layer_0": {"filters": [5, 6]}}}
    flags = "--mode search --data digits --space simple-cnn --trials 2 --name a --json --lr [0.01,0.02] "
    flags += '--algorithm-args {"candidates":1} --trial-budget 1h '
    flags += "--limit 200 --val-fraction 0.3 --epochs 1 --batch-size 48 --precision float32 --model-args"
    assert main([*flags.split(), json.dumps(desc)]) == 0
    own = {"algorithm_args": {"candidates": 1}, "trial_budget": "1h"}
    study = search(space="simple-cnn", trials=2, name="a", lr=[0.01, 0.02], model_args=desc, **own)
    assert study.summary() == json.loads(capsys.readouterr().out)
    assert set(study.trials["conv_layer_0.filters"]) <= {5, 6}


def test_editing_a_designer_afterwards_does_not_change_its_search(search):
    designer = cl.ModelDesigner(1, (8, 8)).add_view().add_fc_block([8, 12]).add_fc(10)
    study = search(model=designer)
    designer.add_activation().add_fc(10)
    assert study.full_run().loop.record.parameters == study.best.loop.record.parameters


def test_the_winner_stays_as_the_search_left_it(search, said):
    study = search(**MLP, trials=1, name="a")
    extended = [study.best.extend(3, progress=False) for _ in range(2)]
    named = cl.open_run(study.summary()["best_name"])
    assert [len(run.history) for run in (*extended, named, study.best)] == [4, 4, 1, 1]
    assert any("'a-trial-0+'" in message for message in said)
    named.delete()
    assert cl.open_run(study.summary()["best_name"]).val_accuracy == study.summary()["best_val_accuracy"]


def test_a_stored_search_refuses_other_data(search, digits):
    x, y = digits.train.images, digits.train.labels
    winner = search(cl.load_data(x, y), model="simple-cnn", lr=[0.01, 0.02], name="a").best
    assert cl.open_study("a", data=cl.load_data(x, y)).best.validate().accuracy == winner.val_accuracy
    with pytest.raises(CifarlabError, match="not the data that search 'a'"):
        cl.open_study("a", data=cl.load_data(x, y[::-1])).best.validate()


@pytest.mark.parametrize("recipe", ["cnn", "cnn-94"])
def test_the_widths_of_a_recipes_network_are_one_value(search, recipe):
    study = search(recipe=recipe, model_args={"widths": [8, 16, 32]}, lr=[0.1, 0.2], start_it=False)
    assert list(study.driver.request.space.genes) == ["lr"]


def test_a_start_is_tried_within_the_cap_or_refused(search):
    study = search(start={"conv_layer_0.filters": 32}, max_parameters=2500, trials=1)
    assert study.trials["conv_layer_0.filters"].tolist() == [32] and study.trials.parameters[0] <= 2500
    with pytest.raises(CifarlabError, match="start is .* over max_parameters"):
        search(**MLP, start={"model_args.width": 32}, max_parameters=700)


def test_a_study_that_was_replaced_or_deleted_says_so(search):
    old = search(**MLP, trials=1, name="a")
    new = search(**MLP, trials=1, name="a", epochs=2, overwrite=True)
    for use in (old.settings, old.run, lambda: old.best):
        with pytest.raises(CifarlabError, match="has been overwritten"):
            use()
    new.delete()
    with pytest.raises(CifarlabError, match="Search 'a' is gone"):
        new.extend(1)
    assert not Path("searches/a").exists()
