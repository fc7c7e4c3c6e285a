import io
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from distributed import Client, LocalCluster
from search_models import perceptron

import cifarlab as cl
from cifarlab.data.dataset import Split
from cifarlab.stored.store import RunStore
from cifarlab.tuning import cluster, workers

PYTHONPATH = os.pathsep.join([str(Path(__file__).parent), str(Path(cl.__file__).parents[1])])
uses_dask = pytest.mark.wine_lacks("the coarse clock ticks that Dask waits for on Windows")


def stalling(step):
    """Settings whose first trial to reach this step waits there to be killed."""
    arguments = {"gate": str(Path("gate").absolute()), "step": step, "width": [4, 8, 16, 32]}
    return {"model": "search_models:Stalling", "model_args": arguments, "algorithm": "random"}


def stalled_process():
    deadline = time.monotonic() + 300
    while not (signed := list(Path().glob("stalled-*"))):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return psutil.Process(int(signed[0].name.partition("-")[2]))


def curves(study):
    return [(design.state, design.point, design.curve) for design in study.results.designs]


def test_a_killed_search_leaves_no_worker_and_its_trial_goes_on_from_its_checkpoint(search, monkeypatch):
    settings = stalling(400) | {"epochs": 30, "batch_size": 2, "limit": 80, "val_fraction": 0.3, "trials": 1}
    settings |= {"precision": "float32", "name": "a"}
    Path("gate").touch()
    script = f"import cifarlab; cifarlab.search('digits', workers=2, **{json.dumps(settings)})"
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": PYTHONPATH}
    ) as driver:
        try:
            worker = stalled_process()
        finally:
            driver.kill()
    deadline = time.monotonic() + 20
    while RunStore("searches/a", "a-trial-0").is_busy():
        assert time.monotonic() < deadline, worker
        time.sleep(0.02)
    assert cl.open_study("a").trials.state.tolist() == ["running"]
    saved = RunStore("searches/a", "a-trial-0").progress().rows
    resumed = search(**settings)
    assert (
        0 < len(saved) < 30 and resumed.best.loop.progress.rows[: len(saved)] == saved
    )  # Even their seconds.
    assert curves(resumed) == curves(search(**settings | {"name": "whole"}))


def test_workers_train_a_local_class_and_outlive_one_that_crashes(search):
    def local(width):
        return perceptron(width)

    settings = {"model": local, "algorithm": "random", "lr": 0.03}
    study = search(**settings, model_args={"width": [4, 666, 8]}, workers=2)
    alone = search(**settings, model_args={"width": [4, 8]})
    scores = [
        each.trials.set_index("model_args.width").val_accuracy.dropna().to_dict() for each in (study, alone)
    ]
    assert scores[0] == scores[1]
    assert study.trials.error.dropna().tolist() == ["Its worker died, perhaps for want of memory."]
    assert study.best.test().accuracy == alone.best.test().accuracy


@uses_dask
def test_a_cluster_loses_a_worker_mid_trial_and_gives_the_same_results(search, digits, monkeypatch):
    settings = stalling(2) | {"epochs": 2, "hurdles": {"finalists": 4}}
    alone = search(**settings, name="alone")
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    sent, submit = [], Client.submit
    monkeypatch.setattr(Client, "submit", lambda *args, **kw: sent.append(args[-1]) or submit(*args, **kw))
    Path("gate").touch()
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": "scratch",
        "silence_logs": 50,
    }
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as dask:
        killer = threading.Thread(target=lambda: stalled_process().kill())
        killer.start()
        study = search(**settings, name="spread", cluster=dask.scheduler_address)
        killer.join()
        with Client(dask, set_as_default=False) as client:
            plugins = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert list(Path().glob("stalled-*")) and curves(study) == curves(alone)
    assert not [name for name in plugins if name.startswith("cifarlab")]
    assert len(sent) == 8 and not any(digits.train.images[0].tobytes() in task for task in sent)
    assert cl.open_run(study.best.name).test().accuracy == alone.best.test().accuracy


@uses_dask
def test_a_cluster_that_does_not_answer(search, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(cl.CifarlabError, match="no Dask scheduler answers"):
            search(cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@uses_dask
def test_a_scheduler_that_goes_away_stops_the_search_and_fails_no_trial(search):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": "scratch", "silence_logs": 50}
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **local) as dask:
        study = search(model=perceptron, lr=[0.01, 0.02], cluster=dask.scheduler_address, start_it=False)
        next(steps := study.steps())
    with pytest.raises(cl.CifarlabError, match="scheduler went away"):
        list(steps)
    assert study.trials.state.tolist() == ["running"]


@pytest.mark.parametrize("rows", [slice(None), slice(100, 400)])
def test_workers_map_the_images_that_are_mapped_here(rows):
    np.save("x.npy", images := np.random.default_rng(0).integers(0, 256, (500, 16, 16, 3), np.uint8))
    workers._SharingPickler(sent := io.BytesIO()).dump(Split(np.load("x.npy", mmap_mode="r")[rows]))
    assert sent.tell() < images.nbytes / 10
    assert np.array_equal(pickle.loads(sent.getvalue()).images, images[rows])


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(workers, "choose_device", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert workers.devices_for(None, 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert workers.devices_for("cuda:1", 2) == ["cuda:1", "cuda:1"]
    assert workers.devices_for("cpu", 2) == ["cpu", "cpu"]


def test_a_workers_winner_leaves_out_the_same_copies_of_training_images(search, digits):
    x, y = digits.train.images, digits.train.labels
    data = cl.load_data(x, y, x[:300], y[:300])
    here, there = (
        search(data, model=perceptron, lr=[0.01, 0.02], trials=1, name=name, workers=count).best.test()
        for name, count in {"here": 1, "there": 2}.items()
    )
    assert 0 < there.left_out == here.left_out == 300 - len(there.examples)
