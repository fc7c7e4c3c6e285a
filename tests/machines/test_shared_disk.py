"""Lustre, NFS and SMB may each refuse flock, with errors of their own."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cifarlab as cl
from cifarlab.stored import locks

pytest.importorskip("fcntl", reason="Windows has no flock to refuse")
HOLDER = "import sys, pathlib; from cifarlab.stored import locks; locks.MarkerLock(pathlib.Path(sys.argv[1]))"


@pytest.fixture(autouse=True)
def no_flock(monkeypatch, request):
    def refuse(*_):
        number = getattr(request, "param", errno.ENOSYS)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)


@pytest.mark.parametrize("no_flock", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True)
def test_a_run_still_has_one_writer(digits, quick):
    run = cl.Run(digits, name="a", **quick)
    next(paused := run.steps())
    assert next(run.steps()).step == 2
    assert cl.runs().status.tolist() == ["running"]
    with pytest.raises(cl.CifarlabError, match="being trained"):
        cl.open_run("a").delete()
    with pytest.raises(TimeoutError):
        locks.lock_of(run.store.folder).acquire(timeout=0)
    paused.close()
    assert cl.open_run("a").fit(progress=False).status == "finished"
    assert not list(run.store.folder.glob(".*"))


def test_a_killed_writer_frees_its_run_at_once(train):
    run = train(name="a")
    script = HOLDER + ".acquire(1); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, run.store.folder], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(cl.CifarlabError, match="being trained"):
            run.extend()
        holder.kill()
    assert len(run.extend(progress=False).history) == 3


def test_a_writer_on_another_machine_holds_its_run_until_it_falls_silent(train, monkeypatch):
    run = train(name="a")
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.01)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "node-17")
        (lock := locks.lock_of(run.store.folder)).acquire(timeout=0)
    (marker,) = run.store.folder.glob(".writer*")
    os.utime(marker, (0, 0))
    deadline = time.monotonic() + 20
    while not run.store.is_busy():
        assert time.monotonic() < deadline
    lock.release()
    time.sleep(0.05)
    marker.touch()  # What a killed job leaves.
    assert run.store.is_busy()
    os.utime(marker, (0, time.time() - locks.SILENCE_SECONDS))
    assert len(run.extend(progress=False).history) == 3 and not marker.exists()


def test_a_search_on_a_disk_with_neither_locks_nor_modes(digits, quick, said, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "chmod", refuse)
    study = cl.search(digits, lr=[0.01, 0.02], **quick)
    assert study.trials.val_accuracy.notna().tolist() == [True, True]
