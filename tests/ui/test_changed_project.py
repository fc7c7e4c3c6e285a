"""Panels whose project changes behind their backs, and panels that are given the user's objects."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from panel_driving import click, enabled, restart, under_way
from torch import nn

import cifarlab as cl
from cifarlab.ui import Lab, SearchPanel, TrainPanel

QUICK = {"epochs": 1, "limit": 60, "batch_size": 20}
ENDLESS = QUICK | {"epochs": 100_000}
SEARCH = QUICK | {"lr": cl.Range(1e-3, 1e-1), "trials": 2}


class Net(nn.Sequential):
    def __init__(self, width=8):
        super().__init__(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, 10))


@pytest.fixture
def arrays(digits):
    return digits.train.images[:200], digits.train.labels[:200]


def finished(panel):
    panel.start()
    panel.wait(60)
    return panel


def pasted(panel, folder, monkeypatch):
    """What the code shown gives in a fresh namespace and another project."""
    code = panel.desk.code()[0]
    Path(folder).mkdir()
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return names.get("run") or names["study"]


def test_start_makes_the_change_that_was_typed_for_resume(digits):
    panel = under_way(TrainPanel(digits, model=Net, **ENDLESS))
    panel.stop()
    panel.wait(60)
    panel.new_lr.value = "0.05"
    click(panel, "Start")
    while not panel.run.loop.progress.changes:
        assert not panel.job.wait(0.01)
    assert panel.run.loop.progress.changes[0]["lr"] == 0.05


def test_the_code_imports_what_it_names(digits, monkeypatch):
    panel = finished(TrainPanel(digits, model=Net, optimizer=torch.optim.SGD, **QUICK))
    losses = panel.run.history["val_loss"].tolist()
    assert pasted(panel, "other", monkeypatch).history["val_loss"].tolist() == losses


@pytest.mark.parametrize(
    ("first", "then"), [({"trials": 4, "hurdles": True, "epochs": 4}, "14"), ({"budget": "1s"}, None)]
)
def test_the_code_of_an_extended_or_timed_search_draws_the_same_trials(digits, monkeypatch, first, then):
    panel = finished(SearchPanel(digits, model=Net, **SEARCH | {"trials": None} | first))
    if then:
        panel.form.texts["trials"].value = then
        finished(panel)
    record, trials = panel.study.folder.record(), panel.study.trials
    assert "budget" not in panel.desk.code()[0]
    again = pasted(panel, "other", monkeypatch)
    assert again.folder.record().pruner == record.pruner and again.trials["lr"].equals(trials["lr"])


def test_a_search_that_was_extended_elsewhere_shows_its_new_limit(digits):
    panel = finished(SearchPanel(digits, model=Net, **SEARCH))
    cl.search(digits, model=Net, progress=False, **SEARCH | {"trials": 3})
    panel.start()
    assert len(panel.wait(60).trials) == panel.study.folder.record().trials == 3
    assert panel.form.texts["trials"].value == "3"


def test_the_code_of_a_search_on_arrays_does_not_name_the_panels_data(digits, arrays):
    panel = SearchPanel(digits)
    panel.open(cl.search(arrays, model=Net, progress=False, **SEARCH).name)
    assert "digits" not in panel.desk.code()[0]


def test_a_deleted_search_leaves_a_draft_of_its_settings(digits):
    panel = under_way(SearchPanel(digits, model=Net, **SEARCH | {"trials": 5000}))
    panel.pause()
    panel.wait(60)
    shutil.rmtree("searches")
    panel.list.reload()
    click(panel, "Stop")
    assert enabled(panel) == ["Start"] and "has been deleted" in panel.notices.value
    assert panel.form.texts["trials"].value == "5000"


def test_a_project_that_has_moved_goes_on(arrays, project):
    Path("before").mkdir()
    os.chdir("before")
    np.savez("mine.npz", images=arrays[0], labels=arrays[1])
    name = finished(TrainPanel("mine.npz", model=Net, **QUICK)).run.name
    restart()
    os.chdir(project)
    shutil.copytree("before", "after")
    Path("before/mine.npz").unlink()
    os.chdir("after")
    panel = TrainPanel("mine.npz", model=Net, **QUICK)
    panel.more_epochs.value = "1"
    click(panel, "Resume")
    assert len(panel.wait(60).history) == 2 and "after" in panel.desk.code()[0]
    lab = Lab("mine.npz")
    lab.go("Report")
    assert lab.wait(60) and lab.steps["Report"].report.name == name
    exec(lab.steps["Report"].code, {})


def test_an_instance_with_new_weights_is_a_draft_that_offers_the_old_run(digits):
    panel = TrainPanel(digits, model=Net(), **ENDLESS)
    panel.form.fields["lr"].value = "0.02"
    name = under_way(panel).run.name
    restart()
    panel = TrainPanel(digits, model=(model := Net()), **ENDLESS)
    assert (panel.state, panel.desk.typed["lr"]) == ("draft", 0.02) and panel.desk.typed["model"] is model
    click(panel, "Resume")
    reached = panel.run.loop.progress.step
    while panel.run.loop.progress.step == reached:
        assert not panel.job.wait(0.01)
    assert panel.run.name == name


@pytest.mark.parametrize(
    "own", [{"model": Net(32)}, {"model": Net, "loss": nn.CrossEntropyLoss(torch.arange(1.0, 11))}]
)
def test_a_class_never_stands_in_for_an_instance(digits, own):
    first = finished(TrainPanel(digits, **own, **QUICK))
    name = first.run.name
    first.form.fields["seed"].value = "5"
    panel = TrainPanel(digits)
    for address in (("run", name), first.desk.subject.address):
        panel.desk.open(*address)
        panel.form.fields["lr"].value = "0.03"
        click(panel, "Start")
        assert panel.state == "draft" and "Give it to the panel" in panel.notices.value


def test_a_lab_shows_the_data_that_it_is_given(digits, arrays):
    def images_in(lab):
        lab.go("Compare")
        assert lab.wait(60)
        return len(lab.data.train) + len(lab.data.test)

    np.savez("mine.npz", images=arrays[0], labels=arrays[1])
    assert images_in(Lab(cl.load_data("mine.npz"))) == images_in(Lab("mine.npz")) == 200
    for lab in (Lab(), Lab(arrays)):
        lab.steps["Data"].fields["what"].value = "digits"
        lab.steps["Data"].load()
        assert images_in(lab) == 1797
    assert images_in(Lab(arrays)) == 200
