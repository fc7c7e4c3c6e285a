import signal
import sys
import threading
import time
import types

import pytest

from cifarlab import errors
from cifarlab.ui.worker import Worker


class Job:
    def __init__(self, length=10, on_step=lambda step: None):
        self.done, self.closed, self.threads = 0, 0, set()
        self.length, self.on_step = length, on_step

    def steps(self):
        try:
            while self.done < self.length:
                self.done += 1
                self.threads.add(threading.current_thread())
                self.on_step(self.done)
                yield
        finally:
            self.closed += 1


def test_start_returns_at_once_and_pause_takes_effect_within_a_step():
    in_step, release = threading.Event(), threading.Event()
    job = Job(on_step=lambda step: (in_step.set(), release.wait(10)))
    worker = Worker(job.steps)
    worker.start()
    worker.start()
    assert in_step.wait(10)
    worker.halt()
    assert worker.state == "pausing"
    release.set()
    assert worker.wait(10) and (worker.state, job.done, job.closed) == ("paused", 1, 1)
    assert len(job.threads) == 1 and threading.current_thread() not in job.threads
    worker.start()
    assert worker.wait(10) and (worker.state, job.done) == ("finished", 10)


@pytest.mark.parametrize(
    ("error", "shown"), [(errors.CifarlabError("no data"), "no data"), (KeyError("oops"), "Traceback")]
)
def test_notices_and_errors_are_kept_for_the_panel_and_never_printed(error, shown, capfd):
    def misbehave(step):
        errors.say("a notice")
        raise error

    worker = Worker(Job(on_step=misbehave).steps)
    worker.start()
    worker.wait(10)
    assert (worker.state, worker.messages) == ("failed", ["a notice"])
    assert worker.error.startswith(shown)
    assert capfd.readouterr() == ("", "")


def test_listeners_hear_a_few_times_a_second_at_most():
    worker, heard = Worker(Job(400, lambda step: time.sleep(0.001)).steps), []
    worker.listeners.append(lambda: heard.append(worker.state))
    began = time.monotonic()
    worker.start()
    worker.wait(30)
    assert heard[-1] == "finished"
    assert len(heard) <= 3 + 3 * (time.monotonic() - began)


def test_on_colab_the_job_runs_in_the_foreground_and_an_interrupt_pauses(monkeypatch):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("colab"))
    job = Job(on_step=lambda step: step == 3 and signal.raise_signal(signal.SIGINT))
    worker, handler = Worker(job.steps), signal.getsignal(signal.SIGINT)
    worker.start()
    assert (worker.state, job.done, job.threads) == ("paused", 3, {threading.current_thread()})
    assert signal.getsignal(signal.SIGINT) is handler
    worker.start()
    assert worker.state == "finished"
