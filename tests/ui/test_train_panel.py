import json
import os
import re
import shlex
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.stored import loop
from cifarlab.ui import TrainPanel
from cifarlab.ui.as_code import command_line, python_code
from cifarlab.ui.worker import STARTED

SMALL = {"recipe": "simple-cnn", "limit": 120, "batch_size": 32}
ENDLESS = SMALL | {"epochs": 100_000}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def under_way(panel):
    panel.start()
    until(lambda: panel.run and panel.run.loop.progress.rows or panel.worker.error)
    assert not panel.worker.error
    return panel


def enabled(panel):
    return [label for label, button in panel.buttons.items() if not button.disabled]


def same_weights(first, second):
    pairs = zip(first.model.state_dict().values(), second.model.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.fixture(autouse=True)
def no_training_left_behind():
    yield
    for worker in STARTED:
        worker.halt("stopped")
        worker.wait(60)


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

    python, command = panel.as_code()
    exec(python.replace("data,", "data, name='python', progress=False,"), replayed := {})
    assert replayed["run"].name != run.name and same_weights(replayed["run"], run)
    if os.name != "nt":
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        printed = subprocess.check_output(f"{command} --json", shell=True, env=env)
        assert json.loads(printed)["name"] in (run.name, "python"), "it is the same experiment"


def test_other_cells_drawing_random_numbers_do_not_change_order_or_augmentation(digits):
    settings = SMALL | {"epochs": 8, "crop": 1, "mixup": 0.4, "cutout": 2}
    panel = under_way(TrainPanel(digits, **settings))
    while panel.worker.busy:
        torch.rand(100)
        time.sleep(0.001)
    assert same_weights(panel.wait(), cl.train(digits, name="alone", progress=False, **settings))


def test_a_new_panel_attaches_and_gets_its_own_edited_arguments_back(digits):
    first = under_way(TrainPanel(digits, **ENDLESS))
    second = TrainPanel(digits, lr=0.002, **ENDLESS)
    assert second.run is first.run and enabled(second) == ["Pause", "Stop"]
    assert second.form.fields["lr"].value == first.form.fields["lr"].value
    assert second.form.fields["lr"].disabled and TrainPanel(digits, name="another").run is None
    second.start()
    assert "Stop it to start another" in second.notices.value
    second.stop()
    second.wait(60)
    assert (first.state, enabled(first), first.run.store.is_busy()) == ("stopped", ["Start"], False)
    assert second.form.fields["lr"].value == "0.002" and not second.form.fields["lr"].disabled
    under_way(second)
    assert second.run.name != first.run.name
    until(lambda: first.run.name in second.curves.value)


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
    assert (panel.state, enabled(panel)) == ("unfinished", ["Start"])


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
        assert message in panel.notices.value and enabled(panel) == ["Start"]


def test_on_colab_the_panel_trains_in_the_foreground(digits, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("colab"))
    panel, seen = TrainPanel(digits, epochs=1, **SMALL), set()
    panel.notices.observe(
        lambda new: seen.add((threading.current_thread(), "interrupt" in new["new"])), "value"
    )
    panel.start()
    assert panel.state == "finished"
    assert seen == {(threading.current_thread(), True), (threading.current_thread(), False)}


def test_code_quotes_names_and_admits_what_a_command_cannot_do(digits):
    request = {"data": "my photos", "recipe": "cnn", "name": "-it's $HOME", "tta": False, "lr": "1e-3"}
    assert command_line(request).endswith(
        """'my photos' --recipe cnn '--name=-it'"'"'s $HOME' --no-tta --lr 0.001"""
    )
    in_memory = {"data": cl.load_data(digits.train.images, digits.train.labels), "model": Broken}
    assert python_code(in_memory).endswith("cl.train(data, model=Broken)")
    assert command_line(in_memory).startswith("# Only Python")


def test_other_data_of_the_same_name_is_neither_attached_to_nor_overlaid(digits):
    images, labels = digits.train.images, digits.train.labels
    first, other = cl.load_data(images[:300], labels[:300]), cl.load_data(images[300:], labels[300:])
    going = under_way(TrainPanel(first, **ENDLESS))
    going.pause()
    going.wait()
    again, apart = TrainPanel(cl.load_data(images[:300], labels[:300])), TrainPanel(other)
    assert (again.run, list(again.overlay.histories(but=""))) == (going.run, [going.run.name])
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
        assert main([*shlex.split(command)[3:], "--quiet"]) == 0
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
