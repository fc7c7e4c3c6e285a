"""Tasks in local processes."""

import io
import os
import pickle
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, Future
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from cifarlab.training.hardware import choose_device
from cifarlab.tuning.task import Outcome, Stage, Task, Workshop

MAX_DEATHS = 2  # A trial that takes this many workers down with it has failed.


class Processes:
    """One executor to a worker, so that each keeps its GPU and one's death spares the others.

    Loky's executors need no `if __name__ == "__main__"`, and can send a class defined in a notebook.
    """

    def __init__(self, workshop: Workshop, count: int) -> None:
        self.slots, self._idle = count, set(range(count))
        self._devices = devices_for(workshop.device, count)
        self._threads = max(1, torch.get_num_threads() // count)
        self._executors: dict[int, ProcessPoolExecutor] = {}
        _SharingPickler(buffer := io.BytesIO()).dump(workshop)
        self._workshop = buffer.getvalue()

    def train(self, task: Task) -> Stage:
        self._idle.remove(slot := min(self._idle))
        try:
            for _ in range(MAX_DEATHS):
                try:
                    future = self._submit(task, slot)
                    while not future.done():
                        yield future
                    return future.result()
                except BrokenExecutor:
                    self._executors.pop(slot).shutdown(kill_workers=True)
            return Outcome().failed("Its worker died, perhaps for want of memory.")
        finally:
            self._idle.add(slot)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)

    def _submit(self, task: Task, slot: int) -> Future[Outcome]:
        if slot in self._executors:
            return self._executors[slot].submit(_train, task)
        self._executors[slot] = ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),))
        return self._executors[slot].submit(_set_up, task, self._workshop, self._devices[slot], self._threads)


def gpu_count(device: str | None) -> int:
    """How many GPUs a search may spread over; a device with an index names just one."""
    return torch.cuda.device_count() if choose_device(device).type == "cuda" and ":" not in str(device) else 0


def devices_for(device: str | None, workers: int) -> list[str | None]:
    gpus = gpu_count(device)
    return [f"cuda:{slot % gpus}" if gpus else device for slot in range(workers)]


class _SharingPickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        # A file that is mapped here is mapped there, where pickle would copy it into each worker's memory.
        if isinstance(thing, np.memmap) and thing.filename and thing.flags.forc:
            whole = thing
            while isinstance(whole.base, np.memmap):  # A view keeps the offset of the whole map.
                whole = whole.base
            offset = whole.offset + thing.ctypes.data - whole.ctypes.data
            order = "C" if thing.flags.c_contiguous else "F"
            return np.memmap, (thing.filename, thing.dtype, "r", offset, thing.shape, order)
        return super().reducer_override(thing)


_installed: list[Workshop] = []  # In a worker process: what the driver sent with the first task.


def _set_up(task: Task, workshop: bytes, device: str | None, threads: int) -> Outcome:
    _installed.append(replace(pickle.loads(workshop), device=device))
    torch.set_num_threads(threads)
    return _train(task)


def _train(task: Task) -> Outcome:
    return _installed[-1].finish(task)


def _follow(driver: int) -> None:
    """Leave Ctrl-C to the driver, and exit if it is killed, so that no orphan holds a run's lock."""

    def watch() -> None:
        try:
            parent = psutil.Process(driver)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        finally:
            os._exit(1)

    tqdm.set_lock(threading.RLock())  # Its own is a system semaphore, which a killed worker would leak.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
