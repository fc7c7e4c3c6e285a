"""Tasks on a Dask cluster. No disk is shared: a run's files travel with its task and come back with it."""

import secrets
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from cifarlab.errors import CifarlabError, say
from cifarlab.files import building
from cifarlab.stored.store import LOG_ENDING, RunStore
from cifarlab.tuning.task import Outcome, Task, Workshop, finish
from cifarlab.tuning.workers import POLL_SECONDS

CONNECT_SECONDS = 10
Files = dict[str, bytes]
# Training seeds torch's global generator, so the threads of one worker process take turns.
_one_at_a_time = threading.Lock()


class Delivery(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, late joiners too, and keeps it if workers die."""

    def __init__(self, workshop: Workshop) -> None:
        self.pickled = cloudpickle.dumps(workshop)  # As bytes, so that the scheduler never imports user code.
        self.workshop: Workshop | None = None


class Cluster:
    """`address` is a scheduler's, or a `distributed.Client`."""

    def __init__(self, workshop: Workshop, address: Any, key: str) -> None:
        self._home, self._key = workshop.root, f"cifarlab-{key}"
        self._jobs: dict[Any, Task] = {}
        self._counted, self._workers = 0.0, 1
        self._own_client = not isinstance(address, Client)
        try:
            self._client = (
                Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
                if self._own_client
                else address
            )
        except (OSError, ValueError, TypeError) as error:
            raise CifarlabError(
                f"cluster is {address!r}, where no Dask scheduler answers ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        try:
            self._client.register_plugin(Delivery(workshop), name=self._key)
        except ImportError as error:
            self.close()
            raise CifarlabError(
                f"cluster {address}: {error}. Install cifarlab on the scheduler and workers."
            ) from None

    @property
    def slots(self) -> int:
        if time.monotonic() > self._counted + 1:
            before, self._workers, self._counted = (
                self._workers,
                len(self._client.nthreads()),
                time.monotonic(),
            )
            if before and not self._workers:
                say("The cluster has no workers. Waiting for one: start it with `dask worker ADDRESS`.")
        return max(1, self._workers)

    def submit(self, task: Task) -> None:
        # One opaque argument, as Dask would search a mapping for its own keys.
        parcel = cloudpickle.dumps((task, _pack(self._home, task.name)))
        name = f"{task.name}-{secrets.token_hex(4)}"
        self._jobs[self._client.submit(_train, self._key, parcel, key=name)] = task

    def poll(self) -> list[tuple[int, Outcome]]:
        ended = [future for future in self._jobs if future.done()]
        if self._client.status != "running" or any(future.cancelled() for future in ended):
            raise CifarlabError("The Dask scheduler went away. Start it, and run the search again to resume.")
        if not ended:
            time.sleep(POLL_SECONDS / 4)
        outcomes = []
        for future in ended:
            task = self._jobs.pop(future)
            try:
                outcome, files = future.result()
                _unpack(self._home, task.name, files)
            except KilledWorker:  # Dask has already tried it again on other workers.
                outcome = Outcome(error="Every worker that took it died, perhaps for want of memory.")
            outcomes.append((task.number, outcome))
        return outcomes

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone, and that error is the one to report.
            self._client.cancel(list(self._jobs))
            self._client.unregister_worker_plugin(self._key)
        if self._own_client:
            self._client.close()


def _train(key: str, parcel: bytes) -> tuple[Outcome, Files]:
    worker = get_worker()
    with _one_at_a_time, tempfile.TemporaryDirectory(dir=worker.local_directory) as scratch:
        delivery: Any = worker.plugins[key]
        try:
            delivery.workshop = delivery.workshop or cloudpickle.loads(delivery.pickled)
            task, files = cloudpickle.loads(parcel)
        except ImportError as error:
            raise CifarlabError(f"Worker {worker.address}: {error}. Install that module there too.") from None
        _unpack(Path(scratch), task.name, files)
        steps = replace(delivery.workshop, root=Path(scratch)).train(task)
        # Dask cannot interrupt a thread, but the plugin goes when the search is paused.
        outcome = finish(steps, wanted=lambda: worker.plugins.get(key) is delivery)
        return outcome, _pack(Path(scratch), task.name)


def _pack(root: Path, name: str) -> Files:
    store = RunStore(root, name)
    return {
        path.name: path.read_bytes() for path in (*store.folder.glob("*"), *store.log_files) if path.is_file()
    }


def _unpack(root: Path, name: str, files: Files) -> None:
    if files:
        (store := RunStore(root, name)).delete()
        with building(store.folder) as draft:
            for file, content in files.items():
                folder = store.log_folder if file.endswith(LOG_ENDING) else draft
                folder.mkdir(parents=True, exist_ok=True)
                (folder / Path(file).name).write_bytes(content)
