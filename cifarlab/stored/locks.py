"""One writer for a folder: by the system's lock or, on a shared disk that has none, by marker files."""

import os
import random
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock
from xxhash import xxh3_64_hexdigest

LOCK_FILE, MARKER = ".lock", ".writer"
BEAT_SECONDS, SILENCE_SECONDS = 10, 120


class MarkerLock:
    """Each contender leaves a marker, and withdraws it if it then sees another that is alive.

    So no lock ever has to be broken. A marker lives while its process does or, seen from another machine,
    while that process keeps touching it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._depth = folder, 0

    def acquire(self, timeout: float) -> None:
        if not self._depth:
            name = f"{MARKER}-{_machine()}-{os.getpid()}-{_birth(os.getpid())}-{os.urandom(4).hex()}"
            self._marker, deadline = self._folder / name, time.monotonic() + timeout
            while not self._is_alone():
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(
                    random.SystemRandom().uniform(0, 0.1)
                )  # Two that withdrew must not return together.
            self._released = threading.Event()
            threading.Thread(target=_beat, args=(self._marker, self._released), daemon=True).start()
        self._depth += 1

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._released.set()
            self._marker.unlink(missing_ok=True)

    def _is_alone(self) -> bool:
        self._marker.touch()
        others = set(self._folder.glob(f"{MARKER}-*")) - {self._marker}
        is_alone = not any(map(_is_alive, others))
        for marker in others if is_alone else [self._marker]:
            marker.unlink(missing_ok=True)
        return is_alone


Lock = BaseFileLock | MarkerLock


def lock_of(folder: Path) -> Lock:
    """Its holder may acquire it again, from any thread. Anyone else gets a TimeoutError."""
    return FileLock(folder / LOCK_FILE, thread_local=False) if _has_locks(folder) else MarkerLock(folder)


def is_held(folder: Path) -> bool:
    try:
        if (folder / LOCK_FILE).exists() and _has_locks(folder):
            FileLock(folder / LOCK_FILE, timeout=0).acquire().lock.release()
    except OSError as error:
        if isinstance(error, TimeoutError):
            return True
    return any(map(_is_alive, folder.glob(f"{MARKER}-*")))


def _has_locks(folder: Path) -> bool:
    """Asked here, as filelock takes most refusals for a busy lock, and its fallback outlives a killed job."""
    if sys.platform != "win32":
        import fcntl

        with tempfile.TemporaryFile(dir=folder) as file:
            try:
                fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
    return True


def _machine() -> str:
    return xxh3_64_hexdigest(os.fsencode(socket.gethostname()))


def _birth(pid: int) -> int | None:
    """Tells a process from a later one with its number. None if it has ended."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None


def _is_alive(marker: Path) -> bool:
    try:
        _, machine, pid, birth, _ = marker.name.split("-")
        if machine == _machine():
            return (born := _birth(int(pid))) is not None and abs(born - int(birth)) <= 1
        return time.time() - marker.stat().st_mtime < SILENCE_SECONDS
    except (OSError, ValueError):
        return False


def _beat(marker: Path, released: threading.Event) -> None:
    while not released.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.utime(marker)
