"""Driving panels as a user would, without a browser."""

import time

from cifarlab.ui.desk import DESKS
from cifarlab.ui.shelf import SHELVES, STARTED

SMALL = {"recipe": "simple-cnn", "limit": 120, "batch_size": 32}
ENDLESS = SMALL | {"epochs": 100_000}


def until(condition):
    deadline = time.monotonic() + 600  # Only against a hang: a busy machine starts Python slowly.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def under_way(panel):
    panel.start()
    job = panel.desk.job
    until(lambda: job.error or (job.store and job.store.holds_work()))
    assert not job.error
    return panel


def enabled(panel):
    return [label for label, button in panel.buttons.items() if not button.disabled]


def click(panel, label):
    assert label in enabled(panel)
    panel.buttons[label].click()


def restart():
    """Leave only what is on disk, as a new kernel finds it."""
    for job in list(STARTED):
        job.listeners.clear()
        job.halt("stopped")
        assert job.wait(60)
    for known in (STARTED, DESKS, SHELVES):
        known.clear()
