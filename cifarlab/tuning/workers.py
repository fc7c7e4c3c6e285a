"""Where tasks train: in this process, or in local processes. `cluster` adds Dask."""

import io
import mmap
import os
import pickle
import signal
import threading
import time
from collections import Counter
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any, Protocol

import cloudpickle
import numpy as np
import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from cifarlab.training.hardware import choose_device
from cifarlab.tuning.task import Outcome, Task, Workshop, finish

POLL_SECONDS = 0.1
MAX_DEATHS = 2  # A trial that takes this many workers down with it has failed.


class Workers(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can train at once."""

    def submit(self, task: Task) -> None: ...

    def poll(self) -> list[tuple[int, Outcome]]:
        """Let a moment's work pass, and give the outcomes of the tasks that ended, by their numbers."""

    def close(self) -> None:
        """Stop whatever is training."""


class ThisProcess:
    """Each poll is one training step, so a pause takes effect at once."""

    slots = 1

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop
        self._job: tuple[int, Generator[None, None, Outcome]] | None = None

    def submit(self, task: Task) -> None:
        self._job = task.number, self._workshop.train(task)

    def poll(self) -> list[tuple[int, Outcome]]:
        assert self._job is not None
        number, steps = self._job
        try:
            next(steps)
        except StopIteration as end:
            return [(number, end.value)]
        return []

    def close(self) -> None:
        if self._job:
            self._job[1].close()


class Processes:
    """One executor to a worker, so that each keeps its GPU and one's death spares the others.

    Loky's executors need no `if __name__ == "__main__"`, and can send a class defined in a notebook.
    """

    def __init__(self, workshop: Workshop, count: int) -> None:
        self.slots = count
        self._devices = devices_for(workshop.device, count)
        self._threads = max(1, torch.get_num_threads() // count)
        self._workshop = _pickled(workshop)
        self._executors: dict[int, ProcessPoolExecutor] = {}
        self._jobs: dict[Future[Outcome], tuple[int, Task]] = {}
        self._deaths: Counter[int] = Counter()

    def submit(self, task: Task) -> None:
        slot = min(set(range(self.slots)) - {slot for slot, _ in self._jobs.values()})
        setup = None
        if slot not in self._executors:
            self._executors[slot] = ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),))
            setup = self._workshop, self._devices[slot], self._threads
        try:
            future = self._executors[slot].submit(_train, task, setup)
        except BrokenExecutor:  # It died while idle.
            self._retire(slot)
            self.submit(task)
        else:
            self._jobs[future] = slot, task

    def poll(self) -> list[tuple[int, Outcome]]:
        outcomes = []
        for future in wait(self._jobs, POLL_SECONDS, FIRST_COMPLETED).done:
            slot, task = self._jobs.pop(future)
            try:
                outcomes.append((task.number, future.result()))
            except BrokenExecutor:
                self._retire(slot)
                self._deaths[task.number] += 1
                if self._deaths[task.number] < MAX_DEATHS:
                    self.submit(task)
                else:
                    failure = Outcome(error="Its worker died, perhaps for want of memory.")
                    outcomes.append((task.number, failure))
        return outcomes

    def close(self) -> None:
        for slot in list(self._executors):
            self._retire(slot)

    def _retire(self, slot: int) -> None:
        self._executors.pop(slot).shutdown(kill_workers=True)


def gpu_count(device: str | None) -> int:
    """How many GPUs a search may spread over; a device with an index names just one."""
    return torch.cuda.device_count() if choose_device(device).type == "cuda" and ":" not in str(device) else 0


def devices_for(device: str | None, workers: int) -> list[str | None]:
    gpus = gpu_count(device)
    return [f"cuda:{slot % gpus}" if gpus else device for slot in range(workers)]


class _SharingPickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        # A file that is mapped here is mapped there, where pickle would copy it into each worker's memory.
        if isinstance(thing, np.memmap) and thing.filename and isinstance(thing.base, mmap.mmap):
            order = "C" if thing.flags.c_contiguous else "F"
            return np.memmap, (thing.filename, thing.dtype, "r", thing.offset, thing.shape, order)
        return super().reducer_override(thing)


def _pickled(workshop: Workshop) -> bytes:
    buffer = io.BytesIO()
    _SharingPickler(buffer).dump(workshop)
    return buffer.getvalue()


_installed: list[Workshop] = []  # In a worker process: what the driver sent with the first task.


def _train(task: Task, setup: tuple[bytes, str | None, int] | None) -> Outcome:
    if setup:
        pickled, device, threads = setup
        _installed.append(pickle.loads(pickled))
        _installed[-1].device = device
        torch.set_num_threads(threads)
    return finish(_installed[-1].train(task))


def _follow(driver: int) -> None:
    """Leave Ctrl-C to the driver, and exit if it is killed, so that no orphan holds a run's lock."""

    def watch() -> None:
        try:
            parent = psutil.Process(driver)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)
        finally:
            os._exit(1)

    tqdm.set_lock(threading.RLock())  # Its own is a system semaphore, which a killed worker would leak.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
