import os
import re
import shlex
import subprocess
import sys
import threading
import time
import types
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from panel_driving import ENDLESS, SMALL, click, enabled, restart, under_way, until
from torch import nn
from torch.nn.functional import cross_entropy

import cifarlab as cl
from cifarlab.auto.planning import Plan, Planner
from cifarlab.experiment import read_recipe
from cifarlab.stored import loop
from cifarlab.ui import TrainPanel


def same_weights(first, second):
    pairs = zip(first.model.state_dict().values(), second.model.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_a_change_while_paused_is_recorded_and_the_code_replays_it(digits, capfd, monkeypatch):
    panel = TrainPanel(digits, epochs=3, **SMALL)
    capfd.readouterr()
    update = loop.take_step

    def pause_in_the_fifth_step(training, lr):
        if training.step == 4:
            panel.pause()
        return update(training, lr)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "take_step", pause_in_the_fifth_step)
        panel.start()
        assert panel.wait(60).store.progress().step == 5
    assert (panel.state, enabled(panel)) == ("paused", ["Resume", "Stop"])
    panel.new_lr.value = "-1"
    panel.resume()
    assert panel.state == "paused" and "greater than 0" in panel.notices.value
    panel.new_lr.value, panel.more_epochs.value = "2e-3", "1"
    panel.resume()
    panel.wait(60)
    panel.more_epochs.value = "1"
    panel.resume()
    run = panel.wait(60)
    assert capfd.readouterr() == ("", "")
    assert [(change["lr"], change["epochs"]) for change in run.settings["changes"]] == [(2e-3, 1), (None, 1)]
    assert run.history["epoch"].tolist() == [1, 2, 3, 4, 5]

    assert "lr 0.002, +1 epoch" in panel.curves.value, "the change is marked on the curve"

    python, command = panel.as_code()
    exec(python.replace("data,", "data, name='python', progress=False,"), replayed := {})
    assert replayed["run"].name != run.name and same_weights(replayed["run"], run)
    if os.name != "nt":
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        printed = subprocess.check_output(command, shell=True, env=env, text=True)
        assert not list(Path().glob("*.yaml"))
        assert printed.partition(":")[0] in (run.name, "python"), "it is the same experiment"


def test_other_cells_drawing_random_numbers_do_not_change_order_or_augmentation(digits):
    settings = SMALL | {"epochs": 8, "crop": 1, "mixup": 0.4, "cutout": 2}
    panel = under_way(TrainPanel(digits, **settings))
    while panel.job.busy:
        torch.rand(100)
        time.sleep(0.001)
    assert same_weights(panel.wait(), cl.train(digits, name="alone", progress=False, **settings))


def test_the_cell_run_again_shows_its_run_and_another_cell_lists_it(digits):
    first = under_way(TrainPanel(digits, **ENDLESS))
    again, other = TrainPanel(digits, **ENDLESS), TrainPanel(digits, lr=0.002, **ENDLESS)
    assert again.run is first.run and enabled(again) == ["Pause", "Stop"] and again.form.fields["lr"].disabled
    assert other.run is None and first.run.name in other.list.title.value
    again.start()
    assert "going already" in again.notices.value
    again.stop()
    again.wait(60)
    assert (first.state, enabled(first), first.run.store.is_busy()) == ("stopped", ["Start", "Resume"], False)
    under_way(other)
    assert other.run.name != first.run.name
    until(lambda: first.run.name in other.curves.value)


def test_after_a_restart_the_edited_form_and_then_its_run_come_back(digits):
    TrainPanel(digits, **ENDLESS).form.fields["lr"].value = "0.004"
    restart()
    panel = TrainPanel(digits, **ENDLESS)
    assert (panel.state, panel.form.fields["lr"].value) == ("draft", "0.004")
    run = under_way(panel).run
    restart()
    panel, reached = TrainPanel(digits, **ENDLESS), run.store.progress().step
    assert (panel.state, panel.form.fields["lr"].value) == ("unfinished", "0.004")
    click(panel, "Start")
    until(lambda: panel.run.loop.progress.step > reached)
    assert list(cl.runs()["name"]) == [panel.run.name] == [run.name] and not list(
        Path().glob("drafts/draft-*")
    )


@pytest.mark.parametrize("name", [None, "mine"])
def test_overwrite_does_not_erase_the_panels_own_progress(digits, name):
    panel = under_way(TrainPanel(digits, name=name, overwrite=True, **ENDLESS))
    made = panel.run.loop.record.id
    for new_kernel in (False, True):
        panel.stop()
        reached = panel.wait(60).store.progress().step
        if new_kernel:
            restart()
            panel = TrainPanel(digits, name=name, overwrite=True, **ENDLESS)
        panel.start()
        until(lambda: panel.run.loop.progress.step > reached)  # noqa: B023
        assert panel.run.store.record().id == made


@pytest.mark.parametrize("arguments", [{"lr": 0.002}, {"lr": 0.002, "overwrite": True}, {"overwrite": True}])
def test_a_button_asks_before_it_replaces_a_run(digits, arguments):
    old = cl.train(digits, name="mine", epochs=1, progress=False, **SMALL)
    panel = TrainPanel(digits, name="mine", epochs=1, **arguments, **SMALL)
    click(panel, "Start")
    panel.job.wait(60)
    assert "Replace it?" in panel.desk.question.text and old.store.record().id == old.loop.record.id
    panel.yes.click()
    run = panel.wait(60)
    assert (run.name, run.status) == ("mine", "finished") and run.store.record().id != old.loop.record.id


def test_an_output_that_was_saved_in_mid_run_links_to_the_final_result(digits):
    panel = TrainPanel(digits, epochs=2, **SMALL)
    saved = [panel.result]
    panel.desk.listeners.append(lambda: saved.append(panel.result))
    panel.start()
    panel.wait(60)
    (link,) = {re.search('<img src="(.*?)"', each)[1] for each in saved[:-1]}
    assert "finished · epoch 2 of 2" in "".join(ElementTree.parse(link).getroot().itertext())
    assert link not in saved[-1] and "finished · epoch 2 of 2" in saved[-1]


def test_a_new_rate_for_a_finished_run_gets_a_hint(digits):
    panel = TrainPanel(digits, epochs=1, **SMALL)
    panel.start()
    panel.wait(60)
    panel.new_lr.value = "0.001"
    click(panel, "Resume")
    assert (panel.state, panel.new_lr.value) == ("finished", "0.001") and "Add epochs" in panel.notices.value


def test_an_edit_starts_a_draft_and_the_code_follows_the_subject(digits, steady_pace):
    panel = TrainPanel(digits, budget="1s", name="timed", **SMALL)
    panel.show_code.value = True
    panel.start()
    run = panel.wait(60)
    assert f"steps={run.loop.progress.step}" in panel.code.value and "budget=1" not in panel.code.value
    panel.form.fields["lr"].value = "1"
    assert panel.form.fields["lr"].value == "1", "the first key that is typed is left alone"
    panel.form.fields["lr"].value = "0.0123"
    assert (panel.state, panel.run, panel.curves.value) == ("draft", None, "")
    assert "from timed" in panel.list.title.value and "lr=0.0123" in panel.code.value
    assert panel.form.name_field.value == "" and panel.form.fields["lr"].value == "0.0123"
    draft, panel.list.picker.value = panel.list.picker.value, ("run", "timed")
    assert panel.run.name == "timed" and "0.0123" not in panel.code.value + panel.form.fields["lr"].value
    panel.list.picker.value = draft
    panel.list.discard.click()
    panel.no.click()
    assert panel.form.fields["lr"].value == "0.0123"
    panel.list.discard.click()
    panel.yes.click()
    assert panel.run.name == "timed" and not list(Path().glob("drafts/draft-*"))


def test_the_batch_size_in_use_is_shown_and_stays_free_in_a_draft():
    panel = TrainPanel("digits", recipe="cnn", steps=2)
    assert panel.form.fields["batch_size"].value == "26"
    panel.start()
    assert panel.wait(60).settings["batch_size"] == 26 and panel.form.fields["batch_size"].value == "26"
    assert panel.desk.typed == {"name": panel.run.name, "recipe": "cnn", "steps": 2}


def test_edited_code_or_data_is_not_answered_with_the_old_run(digits):
    def panel_of(width):
        def network():
            return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, 10))

        panel = TrainPanel("digits.npz", model=network, epochs=1)
        panel.start()
        return panel.wait(60).name

    for count, expected in ((200, [1, 1, 2]), (300, [3, 3, 4])):
        np.savez("digits.npz", images=digits.train.images[:count], labels=digits.train.labels[:count])
        assert [int(panel_of(width)[-1]) for width in (8, 8, 9)] == expected


def test_auto_chooses_on_the_workers_thread(digits, monkeypatch, steady_pace):
    choosing, go_on = threading.Event(), threading.Event()

    def plan(planner):
        choosing.set()
        assert go_on.wait(60)
        return Plan(read_recipe("simple-cnn") | {"budget": 1, "epochs": 1}, reasons=["It is small."])

    monkeypatch.setattr(Planner, "plan", plan)
    panel = TrainPanel(digits, recipe="auto", budget="20s")
    click(panel, "Start")
    assert choosing.wait(60) and "Choosing" in panel.curves.value
    again = TrainPanel(digits, recipe="auto", budget="20s")
    go_on.set()
    run = panel.wait(60)
    assert again.run is run and "It is small." in panel.notices.value
    assert panel.desk.typed == {"name": run.name, "recipe": "auto", "budget": 20}
    exec(panel.as_code()[0].replace("data,", "data, name='again', progress=False,"), replayed := {})
    assert same_weights(replayed["run"], run)


def test_a_run_in_a_terminal_can_be_watched():
    flags = "--data digits --recipe simple-cnn --limit 120 --epochs 100000 --lr 0.004 --name theirs --quiet"
    with subprocess.Popen([sys.executable, "-m", "cifarlab", *flags.split()]) as terminal:
        try:
            until(Path("history_csv/theirs.csv").exists)
            panel = TrainPanel()
            assert (panel.state, enabled(panel)) == ("watching", ["Stop"])
            assert panel.form.fields["lr"].value == "0.004"
            until(lambda: re.search(r"\d images/s", panel.curves.value))
        finally:
            terminal.kill()
    panel.wait(60)
    assert (panel.state, enabled(panel)) == ("unfinished", ["Start", "Resume"])


class Broken(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))

    def forward(self, images):
        if self.training:
            raise LookupError("<my bug>")
        return super().forward(images)


def test_errors_are_shown_in_the_panel(digits):
    for panel, message in (
        (TrainPanel(digits, model=Broken), "LookupError: &lt;my bug&gt;"),
        (TrainPanel("nowhere", recipe="cnn"), "no data set, file or folder"),
        (TrainPanel(digits, lr=1e30, **SMALL), "diverged"),
    ):
        panel.start()
        with pytest.raises(cl.CifarlabError):
            panel.wait(60)
        assert message in panel.notices.value and "Pause" not in enabled(panel)


def test_on_colab_the_panel_trains_in_the_foreground(digits, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("colab"))
    panel, seen = TrainPanel(digits, epochs=1, **SMALL), set()
    panel.notices.observe(
        lambda new: seen.add((threading.current_thread(), "interrupt" in new["new"])), "value"
    )
    panel.start()
    assert panel.state == "finished"
    assert seen == {(threading.current_thread(), True), (threading.current_thread(), False)}


def test_other_data_of_the_same_name_is_neither_attached_to_nor_overlaid(digits):
    images, labels = digits.train.images, digits.train.labels
    first, other = cl.load_data(images[:300], labels[:300]), cl.load_data(images[300:], labels[300:])
    going = under_way(TrainPanel(first, **ENDLESS))
    going.pause()
    going.wait()
    again, apart = (
        TrainPanel(cl.load_data(images[:300], labels[:300]), **ENDLESS),
        TrainPanel(other, **ENDLESS),
    )
    assert (again.run, list(again.overlay.histories(but=""))) == (going.run, [going.run.name])
    apart.overlay.reload()
    assert (apart.run, apart.overlay.histories(but="")) == (None, {})


def own_step(model, batch):
    outputs = model(batch.images)
    return {"loss": cross_entropy(outputs, batch.labels), "outputs": outputs, "from_step": 1.0}


class Stepping:
    def __call__(self, model, batch):
        return own_step(model, batch)


def hits(outputs, labels):
    return (outputs.argmax(1) == labels).sum()


class Marking(cl.Callback):
    def after_step(self, training):
        training.log(from_callback=2.0)


class Signing(cl.Observer):
    def close(self, run):
        Path(f"{run.name}.seen").touch()


OWN_CODE = {
    "classes": {"step": own_step, "callbacks": [Marking], "metric": hits, "log_to": Signing},
    "instances": {
        "step": Stepping(),
        "callbacks": [Marking()],
        "metric": cl.Metric("hits", hits),
        "log_to": [Signing()],
    },
    "names": {
        "step": f"{__name__}:own_step",
        "callbacks": [f"{__name__}:Marking"],
        "metric": f"{__name__}:hits",
        "log_to": f"{__name__}:Signing",
    },
}


def used_own_code(run):
    row = run.history.iloc[-1]
    return (row["from_step"], row["from_callback"]) == (1, 2) and row["val_hits"] >= 0


@pytest.mark.parametrize("kind", OWN_CODE)
def test_own_code_reaches_the_train_panels_run_and_its_code(digits, kind):
    panel = TrainPanel(digits, epochs=1, **OWN_CODE[kind], **SMALL)
    for key in ("step", "callbacks", "metric"):  # Typing its text again gives the object back.
        text, panel.form.fields[key].value = panel.form.fields[key].value, ""
        panel.form.fields[key].value = text
    panel.start()
    run = panel.wait(60)
    assert used_own_code(run) and "Hits" in panel.curves.value
    Path(f"{run.name}.seen").unlink()

    python, command = panel.as_code()
    exec(python, namespace := globals() | OWN_CODE[kind])
    assert namespace["run"].name == run.name
    Path(f"{run.name}.seen").unlink()
    if kind == "instances":
        assert command.startswith("# ")
    else:
        exec(shlex.split(command)[2], {})  # No flag takes a list, so it is python -c.
        assert list(cl.runs()["name"]) == [run.name] and Path(f"{run.name}.seen").exists()


@pytest.mark.parametrize("kind", OWN_CODE)
def test_own_code_reaches_the_search_panels_trials_and_its_winner(digits, kind):
    arguments = SMALL | OWN_CODE[kind] | {"lr": [0.01, 0.02], "epochs": 1, "trials": 2}
    panel = cl.ui.SearchPanel(digits, **arguments)
    panel.start()
    study = panel.wait(60)
    assert used_own_code(study.best) and len(list(Path().glob("*.seen"))) == 2
    assert cl.search(digits, progress=False, **arguments).name == study.name
    panel.train_winner()
    panel.wait(60)
    assert used_own_code(panel.run) and Path(f"{panel.run.name}.seen").exists()
