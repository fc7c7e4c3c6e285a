import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from own_code import NOISY, TINY_VIT, Mlp, ViewNet, same_weights, without_seconds

import cifarlab as cl
from cifarlab.experiment import AUGMENTATIONS
from cifarlab.stored import checkpoint, loop

HERE = Path(__file__).parent
MODELS = {
    "own": {"model": ViewNet},
    "cnn": {"recipe": "cnn", "model_args": {"widths": [8, 16]}},
    "simple": {"recipe": "simple-cnn", "accumulate": 2},
    "sgd": {"model": Mlp, "optimizer": "sgd", "schedule": "StepLR", "schedule_args": {"step_size": 1}},
    "vit": TINY_VIT | {"patch_drop": 0.3},
    "probe": TINY_VIT | {"recipe": "probe"},
}


def take(run, count):
    for step in run.steps():
        if step.step == count:
            break


def last_state(run):
    return checkpoint.load_state(run.store)["model"]


def assert_same(first, second):
    assert without_seconds(first) == without_seconds(second)
    assert same_weights(first.model, second.model)
    torch.testing.assert_close(last_state(first), last_state(second), rtol=0, atol=0)


@pytest.mark.parametrize("model", MODELS)
def test_stopping_mid_epoch_changes_nothing(digits, model):
    settings = NOISY | MODELS[model]
    if model == "probe":
        settings = {key: value for key, value in settings.items() if key not in AUGMENTATIONS}
    unbroken = cl.train(digits, name="unbroken", progress=False, **settings)
    for stop in (2, 7):
        take(cl.Run(digits, name="broken", **settings), stop)
        torch.rand(5)  # Other work that uses the global generator.
    assert_same(cl.open_run("broken", device="cpu").fit(progress=False), unbroken)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_at_twenty_random_moments(digits):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    killer = subprocess.run(
        [sys.executable, HERE / "killer.py"], env=environment, capture_output=True, text=True, timeout=240
    )
    assert killer.returncode == 0, killer.stderr
    steps = [int(step) for step in killer.stdout.split()]
    assert len(steps) == 20 and steps == sorted(steps) and len(set(steps)) > 10

    broken, threads = cl.open_run("broken", device="cpu"), torch.get_num_threads()
    assert broken.status == "unfinished"
    torch.set_num_threads(1)
    try:
        broken.fit(progress=False)
    finally:
        torch.set_num_threads(threads)
    assert_same(broken, cl.open_run("unbroken"))
    assert pd.read_csv("history_csv/broken.csv")["epoch"].tolist() == list(range(1, 61))


@pytest.mark.parametrize("method", ["take_step", "validate"])
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_ends_a_loop_over_runs_and_loses_nothing(digits, monkeypatch, method, presses):
    settings = NOISY | {"model": Mlp, "progress": False}
    original, calls = getattr(loop, method), []

    def interrupted(self, *arguments):
        result = original(self, *arguments)
        calls.append(result)
        if len(calls) == 2:
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, method, interrupted)
        for name in ("first", "second"):
            cl.train(digits, name=name, **settings)
    assert not Path("checkpoint/second").exists()
    if presses == 1:
        assert cl.open_run("first").loop.progress.step >= 2
    assert_same(cl.train(digits, name="first", **settings), cl.train(digits, name="unbroken", **settings))


@pytest.mark.parametrize("failing", ["next-best", "state"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(digits, monkeypatch, failing):
    settings = NOISY | {"model": Mlp, "limit": None}
    run = cl.Run(digits, name="full", **settings)
    take(run, run.loop.progress.steps_per_epoch)
    kept, write = run.model, checkpoint.save_file

    def fill_up(tensors, path, metadata):
        if failing not in path.name:
            return write(tensors, path, metadata)
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(cl.CifarlabError, match="No space left"):
        patch.setattr(checkpoint, "save_file", fill_up)
        run.fit(progress=False)
    reopened = cl.open_run("full", device="cpu")
    assert len(reopened.history) == 1 and same_weights(reopened.model, kept)
    assert_same(reopened.fit(progress=False), cl.train(digits, name="unbroken", progress=False, **settings))


def test_changes_are_replayed_from_the_settings(digits):
    run = cl.Run(digits, name="steered", model=Mlp, **NOISY)
    take(run, 4)
    run.change(lr=0.02).fit(progress=False).extend(epochs=2, progress=False)
    assert run.history["epoch"].tolist() == [1, 2, 3, 4, 5]
    assert run.history["lr"][0] > 0.003
    assert_same(cl.train(digits, name="replay", device="cpu", progress=False, **run.settings), run)


def test_a_budget_is_resolved_once(digits, steady_pace, monkeypatch):
    run = cl.Run(digits, model=Mlp, budget="2s", device="cpu")
    take(run, 1)
    planned = run.loop.progress.total_steps
    monkeypatch.delattr("cifarlab.training.pace.steps_within")
    resumed = cl.train(digits, model=Mlp, budget="2s", device="cpu", progress=False)
    assert (resumed.name, resumed.loop.progress.step) == (run.name, planned)
    assert resumed.history["lr"].iloc[-1] < 0.1 * resumed.experiment.lr
    assert_same(cl.train(digits, name="replay", device="cpu", progress=False, **resumed.settings), resumed)


def test_a_run_has_one_writer_and_keeps_its_state_outside_the_generator(digits):
    run = cl.Run(digits, name="busy", model=Mlp, **NOISY)
    paused = run.steps()
    next(paused)
    for trespass in (cl.open_run("busy").fit, cl.open_run("busy").delete):
        with pytest.raises(cl.CifarlabError, match="being trained"):
            trespass()
    assert next(run.steps()).step == 2
    assert next(paused).step == 3
    paused.close()
    cl.open_run("busy", device="cpu").fit(progress=False)
    assert run.status == "finished" and list(run.steps()) == []


def test_a_shortcut_that_passed_its_check_is_kept_on_resuming(digits):
    narrow = {
        "recipe": "cnn",
        "model_args": {"widths": [4, 4, 4]},
        "steps": 4,
        "limit": 60,
        "val_fraction": 0,
    }
    whole = cl.train(digits, name="whole", progress=False, **narrow)
    take(cl.Run(digits, name="parts", **narrow), 3)
    parts = cl.open_run("parts").fit(False)
    assert parts.shortcuts == whole.shortcuts and same_weights(parts.model, whole.model)
