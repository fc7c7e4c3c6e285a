"""Tasks on a Dask cluster. No disk is shared: a run's files travel with its task and come back with it."""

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
from cifarlab.tuning.task import Outcome, Stage, Task, Workshop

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
        self._home, self._key, self._address = workshop.root, f"cifarlab-{key}", address
        self._counted, self._workers, self._client = 0.0, 1, address
        try:
            if not isinstance(address, Client):
                self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise CifarlabError(
                f"cluster is {address!r}, where no Dask scheduler answers ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        self._executor = self._client.get_executor(pure=False)
        try:
            self._client.register_plugin(Delivery(workshop), name=self._key)
        except ImportError as error:
            self.close()
            raise CifarlabError(f"cluster: {error}. Install cifarlab on all its machines.") from None

    @property
    def slots(self) -> int:
        if time.monotonic() > self._counted + 1:
            count = len(self._client.nthreads())
            if self._workers and not count:
                say("The cluster has no workers. Waiting for one: start it with `dask worker ADDRESS`.")
            self._workers, self._counted = count, time.monotonic()
        return max(1, self._workers)

    def train(self, task: Task) -> Stage:
        # One opaque argument, as Dask would search a mapping for its own keys.
        parcel = cloudpickle.dumps((task, _pack(self._home, task.name)))
        future = self._executor.submit(_train, self._key, parcel)
        while not future.done() and self._client.status == "running":
            yield future
        if future.cancelled() or not future.done():
            raise CifarlabError("The Dask scheduler went away. Start it, and run the same again to resume.")
        if isinstance(future.exception(), KilledWorker):  # Dask has already tried it again on other workers.
            return Outcome().failed("Every worker that took it died, perhaps for want of memory.")
        outcome, files = future.result()
        _unpack(self._home, task.name, files)
        return outcome

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone, and that error is the one to report.
            self._executor.shutdown(wait=False)
            self._client.unregister_worker_plugin(self._key)
        if self._client is not self._address:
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
        workshop = replace(delivery.workshop, root=Path(scratch))
        # Dask cannot interrupt a thread, but the plugin goes when the search is paused.
        outcome = workshop.finish(task, wanted=lambda: worker.plugins.get(key) is delivery)
        return outcome, _pack(Path(scratch), task.name)


def _pack(root: Path, name: str) -> Files:
    store = RunStore(root, name)
    paths = (*store.folder.glob("*"), *store.log_files)
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _unpack(root: Path, name: str, files: Files) -> None:
    if files:
        (store := RunStore(root, name)).delete()
        with building(store.folder) as draft:
            for file, content in files.items():
                folder = store.log_folder if file.endswith(LOG_ENDING) else draft
                folder.mkdir(parents=True, exist_ok=True)
                (folder / Path(file).name).write_bytes(content)
