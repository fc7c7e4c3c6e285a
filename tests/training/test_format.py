"""format1/ is a run as version 0.1.0 stored it, stopped in its second epoch. Never write it anew."""

import shutil
from pathlib import Path

import pytest

import cifarlab as cl


def test_a_run_of_format_one_opens_whole_and_goes_on():
    shutil.copytree(Path(__file__).parent / "format1", "checkpoint/old")
    run = cl.open_run("old")
    assert (run.status, run.trainer.step, run.settings["changes"][0]["lr"]) == ("unfinished", 30, 0.02)
    assert run.history["epoch"].tolist() == [1]
    assert run.validate().accuracy == pytest.approx(run.val_accuracy, abs=0.02)
    assert run.fit(progress=False).history["epoch"].tolist() == [1, 2, 3]
    assert run.test().accuracy > 0.7
