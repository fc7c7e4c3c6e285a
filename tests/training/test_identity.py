"""Re-running a cell: which experiments count as the same."""

import functools
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from own_code import Mlp, same_weights
from torch import nn

import cifarlab as cl
from cifarlab.inspection.fingerprint import fingerprint

QUICK = {"epochs": 1, "limit": 200, "progress": False}
CELL = """
import torch
from torch import nn
WIDTH = 16
def squash(x): return x.relu()
class Block(nn.Module):
    def forward(self, x): return squash(x) * 1.0
class MyNet(nn.Module):
    def __init__(self, num_classes, bias=True):
        super().__init__()
        self.first, self.block, self.last = nn.Linear(64, WIDTH, bias), Block(), nn.Linear(WIDTH, num_classes)
    @torch.enable_grad()
    def forward(self, x): return self.last(self.block(self.first(x.flatten(1) + 0)))
"""
EDITS = [("16", "17"), ("relu", "tanh"), ("1.0", "2.0"), ("True", "False"), ("+ 0", "- 0")]


def run_cell(source=CELL):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["MyNet"]


def test_the_same_experiment_returns_its_run_and_says_so(digits, capsys):
    first = cl.train(digits, model=run_cell(), **QUICK)
    again = cl.train(digits, model=run_cell("\n# a comment\n" + CELL), device="cpu", **QUICK)
    assert again.name == first.name and again.history.equals(first.history)
    assert "same experiment" in capsys.readouterr().err
    assert cl.train(digits, model=run_cell(), lr=0.1, **QUICK).name != first.name


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_class_trains_anew(digits, edit):
    first = cl.train(digits, model=run_cell(), **QUICK)
    edited = run_cell(CELL.replace(*edit))
    assert cl.train(digits, model=edited, **QUICK).name != first.name
    with pytest.raises(cl.CifarlabError, match="model: the code"):
        cl.train(digits, model=edited, name=first.name, **QUICK)


def test_closures_partials_and_tensors_count():
    def scaled(factor):
        return lambda x: x * factor

    for make in (scaled, lambda n: functools.partial(Mlp, width=n), lambda n: scaled(torch.tensor(n))):
        assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(3))


def test_what_cannot_be_compared_is_never_reused(digits):
    lock = threading.Lock()

    def factory(num_classes):
        with lock:
            return Mlp(num_classes)

    assert len({cl.train(digits, model=factory, **QUICK).name for _ in range(2)}) == 2


def test_an_instance_is_copied_and_never_trained_in_place(digits):
    model = Mlp()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    runs = [cl.train(digits, model=model, name=name, device="cpu", **QUICK) for name in "ab"]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert same_weights(runs[0].model, runs[1].model) and not same_weights(runs[0].model, model)


def test_a_taken_name_lists_the_differences(digits):
    first = cl.train(digits, model=Mlp, name="taken", **QUICK)
    with pytest.raises(cl.CifarlabError, match=r"(?s)lr: 0.003 -> 0.1.*seed: 0 -> 4.*overwrite=True.*extend"):
        cl.train(digits, model=Mlp, name="taken", lr=0.1, seed=4, **QUICK)
    with pytest.raises(cl.CifarlabError, match="optimizer is"):
        cl.train(digits, model=Mlp, name="taken", optimizer="adamm", overwrite=True, **QUICK)
    assert cl.open_run("taken").history.equals(first.history)
    assert cl.train(digits, model=Mlp, name="taken", lr=0.1, overwrite=True, **QUICK).experiment.lr == 0.1
    with pytest.raises(cl.CifarlabError, match="overwritten"):
        first.delete()


def test_a_history_file_of_the_classic_script_is_not_overwritten(digits):
    Path("history_csv").mkdir()
    Path("history_csv/VIT_CIFAR.csv").write_text("mine")
    with pytest.raises(cl.CifarlabError, match="not part of a cifarlab run"):
        cl.train(digits, model=Mlp, name="VIT_CIFAR", **QUICK)
    assert Path("history_csv/VIT_CIFAR.csv").read_text() == "mine"


def test_other_data_is_another_experiment_but_other_test_labels_are_not(digits):
    x, y, x_test, y_test = digits.train.images, digits.train.labels, digits.test.images, digits.test.labels
    settings = QUICK | {"model": Mlp, "epochs": 3, "device": "cpu"}
    run = cl.train(cl.load_data(x, y, x_test, y_test), name="a", **settings)
    with pytest.raises(cl.CifarlabError, match="another order"):
        cl.train(cl.load_data(x[::-1], y[::-1], x_test, y_test), name="a", **settings)
    permuted = cl.train(cl.load_data(x, y, x_test, np.roll(y_test, 1)), name="b", **settings)
    assert permuted.best["step"] == run.best["step"] and same_weights(permuted.model, run.model)


def test_a_class_from_a_cell_is_asked_for_only_when_weights_are_needed(digits):
    run = cl.train(digits, model=run_cell(), **QUICK)
    assert len(cl.open_run(run.name).history) == 1
    with pytest.raises(cl.CifarlabError, match="model=MyNet"):
        cl.open_run(run.name).test()
    assert cl.open_run(run.name, model=run_cell()).test().accuracy == run.test().accuracy


@pytest.mark.parametrize(
    "make",
    [
        lambda: Mlp(width=9, norm=False),
        lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Sequential(), nn.LazyLinear(10)),
        lambda: cl.SimpleCnn(input_shape=(1, 8, 8)),
    ],
)
def test_a_run_of_an_instance_opens_without_it(digits, make):
    run = cl.train(digits, model=make(), **QUICK)
    np.testing.assert_array_equal(cl.open_run(run.name).test().probabilities, run.test().probabilities)
    assert len(cl.open_run(run.name).extend(1, progress=False).history) == 2


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden", "line\nbreak", "x" * 300])
def test_a_name_cannot_leave_its_folder(digits, name):
    with pytest.raises(cl.CifarlabError, match="cannot name a folder"):
        cl.train(digits, model=Mlp, name=name, **QUICK)
    assert not list(Path().iterdir())


def test_a_helper_edited_after_training_is_not_scored_as_the_run(digits):
    namespace = {"__name__": "__main__"}
    exec(CELL, namespace)
    run = cl.train(digits, model=namespace["MyNet"], **QUICK)
    exec("def squash(x): return x.tanh()", namespace)
    with pytest.raises(cl.CifarlabError, match="has changed since"):
        run.test()
    assert run.store.note("test") is None


def test_a_factory_that_counts_its_calls_is_still_scored(digits):
    calls = []

    def factory(num_classes):
        calls.append(num_classes)
        return Mlp(num_classes)

    assert cl.train(digits, model=factory, **QUICK).test().accuracy > 0 and set(calls) == {10}


def test_a_backbone_that_a_factory_wraps_is_not_trained_in_place(digits):
    body = nn.Linear(64, 16)
    before = body.weight.clone()
    cl.train(
        digits,
        model=lambda num_classes: nn.Sequential(nn.Flatten(), body, nn.Linear(16, num_classes)),
        **QUICK,
    )
    assert torch.equal(body.weight, before)


def test_a_factory_whose_file_changes_trains_anew(digits):
    def factory():
        model = Mlp()
        model.load_state_dict(torch.load("start.pt"))
        return model

    names = []
    for _ in range(2):
        torch.save(Mlp().state_dict(), "start.pt")
        names += [cl.train(digits, model=factory, **QUICK).name for _ in range(2)]
    assert names[0] == names[1] != names[2] == names[3]


def test_a_model_edited_before_training_is_not_returned_for_the_plain_experiment(digits):
    run = cl.Run(digits, model=Mlp, epochs=1, limit=200)
    nn.init.zeros_(run.model.layers[5].weight)
    assert run.fit(progress=False).name != cl.train(digits, model=Mlp, **QUICK).name


def test_a_run_from_another_project_is_not_mistaken_for_its_namesake(digits):
    elsewhere = cl.train(digits, model=Mlp, name="base", root="elsewhere", **QUICK)
    cl.train(digits, model=Mlp, name="base", seed=1, **QUICK)
    assert same_weights(cl.Run(digits, init_from=elsewhere).model.cpu(), elsewhere.model)


def test_a_run_that_never_started_does_not_hold_its_name(digits):
    with pytest.raises(cl.CifarlabError, match="budget"):
        cl.train(digits, model=Mlp, name="timed", budget=1e-6)
    assert cl.train(digits, model=Mlp, name="timed", **QUICK).status == "finished"
