import os
import re
from html import escape

import pytest
from panel_driving import click, enabled, restart, under_way, until
from torch import nn

import cifarlab as cl
from cifarlab.ui import SearchPanel, TrainPanel
from cifarlab.ui.desk import Desk

QUICK = {"limit": 200, "epochs": 2, "precision": "float32", "trials": 2}


def perceptron(width=8):
    if width == 13:
        raise ValueError("an unlucky width")
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


ENDLESS = QUICK | {"model": perceptron, "lr": cl.Range(1e-3, 1e-2), "trials": 5000}


@pytest.mark.parametrize(
    "arguments",
    [
        {"space": "simple-cnn", "hurdles": {"finalists": 1}, "lr": 2e-5, "weight_decay": 0},
        {"model": perceptron, "lr": cl.Range(1e-5, 1e-2, log=True), "optimizer_args": {"betas": (0.5, 0.9)}},
    ],
)
def test_an_untouched_form_is_the_same_search_as_the_call(digits, arguments):
    study = cl.search(digits, progress=False, **arguments, **QUICK)
    panel = SearchPanel(digits, **arguments, **QUICK)
    panel.start()
    assert panel.wait().summary() == study.summary()


def test_edit_the_space_search_and_train_the_winner(digits):
    name = "&lt;$a$" if os.name == "nt" else "<i>$a$"  # Windows has no < in the name of a folder.
    panel = SearchPanel(digits, model=perceptron, name=name, **QUICK)
    panel.form.space.value += "model_args.width: [4, 8, 13]\n"
    panel.form.texts["trials"].value = "3"
    panel.start()
    assert sorted(panel.wait().trials["model_args.width"]) == [4, 8, 13]
    assert "Pareto front" in panel.board.value and "1 failed" in panel.board.value
    assert name not in panel.board.value + panel.list.title.value and escape(name[:-3]) in panel.board.value
    panel.train_winner()
    panel.wait()
    assert (panel.run.status, len(panel.run.history)) == ("finished", 4) and "Accuracy" in panel.winner.value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: [0.1", "The space, line 1"),
        ("epochs: [-1, 1]", "epochs is -1"),
        ("trials: 5", "holds 'trials'|holds &#x27;trials"),
    ],
)
def test_a_mistake_in_the_space_is_shown_in_the_panel(digits, text, message):
    panel = SearchPanel(digits, model=perceptron)
    panel.form.space.value = text
    panel.start()
    with pytest.raises(cl.CifarlabError, match=message):
        panel.wait()
    assert re.search(message, panel.notices.value) and enabled(panel) == ["Start"]
    restart()
    assert text in SearchPanel(digits, model=perceptron).form.space.value


def paused(panel):
    panel.pause()
    study = panel.wait(60)
    return study.name, study.folder.record().created, len(study.trials)


def goes_on(panel, name, created, trials):
    until(lambda: len(panel.study.results.designs) > trials)
    return paused(panel)[:2] == (name, created) and list(cl.searches()["name"]) == [name]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_paused_search_goes_on_after_an_edit_and_after_the_cell_is_run_again(digits, overwrite):
    panel = under_way(SearchPanel(digits, overwrite=overwrite, **ENDLESS))
    before = paused(panel)
    panel.form.texts["trials"].value = "6000"
    assert panel.state == "paused"
    panel.form.space.value += "mixup: [0, 0.2]\n"
    assert panel.state == "draft" and before[0] in panel.buttons["Resume"].description
    click(panel, "Resume")
    assert goes_on(panel, *before) and panel.study.folder.record().trials == 6000
    assert any("Draft: " in label and "mixup" in label for label, _ in panel.list.picker.options)
    before, again = paused(panel), SearchPanel(digits, overwrite=overwrite, **ENDLESS)
    click(again, "Resume")
    assert goes_on(again, *before)


def test_an_edited_search_is_found_after_a_restart(digits):
    panel = SearchPanel(digits, **ENDLESS)
    panel.form.space.value += "mixup: [0, 0.2]\n"
    before = paused(under_way(panel))
    restart()
    panel = SearchPanel(digits, **ENDLESS)
    assert (panel.state, panel.study.name) == ("unfinished", before[0]) and "mixup" in panel.form.space.value
    click(panel, "Resume")
    assert goes_on(panel, *before)


def test_the_list_opens_a_search_of_any_data_and_its_code_repeats_it(digits):
    study = cl.search(digits, recipe="simple-cnn", lr=[0.01, 0.02, 0.03], progress=False, **QUICK)
    panel = SearchPanel()
    panel.list.picker.value = ("search", study.name)
    assert panel.state == "finished" and "★ winner" in panel.board.value
    panel.form.texts["trials"].value = "3"
    click(panel, "Resume")
    assert len(panel.wait(60).trials) == 3
    exec(panel.desk.code()[0], repeated := {})
    assert repeated["study"].name == study.name and len(cl.searches()) == 1


def test_a_second_panel_on_the_same_data_is_a_second_search(digits):
    first = under_way(SearchPanel(digits, **ENDLESS))
    second = SearchPanel.of(Desk(digits, ENDLESS, ("search",), cell="another cell"))
    assert second.state == "draft"
    second.form.space.value += "mixup: [0, 0.2]\n"
    under_way(second)
    assert first.state == second.state == "running" and first.study.name != second.study.name


def test_the_board_has_every_trial_with_its_reason_and_the_winner(digits):
    panel = SearchPanel(digits, **ENDLESS | {"trials": 20, "hurdles": True, "limit": 100})
    panel.start()
    trials = panel.wait(120).trials
    assert len(trials) == 20 and panel.board.value.count("★ winner") == 1
    assert panel.board.value.count("stopped at epoch") == (trials["state"] == "stopped").sum() > 0


def test_a_preset_does_not_drop_the_users_model(digits):
    panel = SearchPanel(digits, **ENDLESS)
    panel.form.preset.value = "cells"
    assert panel.desk.typed["model"] is perceptron and panel.form.preset.value == ""
    assert "perceptron, which is kept" in panel.form.problem.value


def test_one_desk_holds_a_design_as_a_run_or_as_a_search(digits):
    def design(width):
        designer = cl.ModelDesigner(1, (8, 8)).add_view().add_fc(width).add_fc(10)
        return {"model": "design", "model_args": designer.to_dict()}

    def opened():
        desk = Desk(digits, design(4) | {"epochs": 1, "limit": 100}, ("run", "search"))
        return desk, TrainPanel.of(desk), SearchPanel.of(desk)

    desk, train, search = opened()
    train.form.name_field.value = "mine"
    desk.edit(desk.typed | design([4, 8]), "search")
    assert (train.widget.layout.display, search.widget.layout.display) == ("none", None)
    search.form.texts["trials"].value = "1"
    search.start()
    assert search.wait(60).name == "mine"
    restart()
    desk, train, search = opened()
    assert desk.typed["model_args"] == design([4, 8])["model_args"]
    search.form.texts["trials"].value = "2"
    click(search, "Resume")
    assert len(search.wait(60).trials) == 2
    exec(desk.code()[0], repeated := {})
    assert repeated["study"].name == "mine"
    desk.edit(desk.typed | design(6), "run")
    train.start()
    assert train.wait(60).settings["model_args"] == design(6)["model_args"]
