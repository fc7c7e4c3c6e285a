"""format1/ is a run as version 0.1.0 stored it, stopped in its second epoch. Never write it anew."""

import shutil
from pathlib import Path

import pytest

import cifarlab as cl


def test_a_run_of_format_one_opens_whole_and_goes_on():
    shutil.copytree(Path(__file__).parent / "format1", "checkpoint/old")
    run = cl.open_run("old")
    assert (run.status, run.loop.progress.step, run.settings["changes"][0]["lr"]) == ("unfinished", 30, 0.02)
    assert run.history["epoch"].tolist() == [1]
    assert run.validate().accuracy == pytest.approx(run.val_accuracy, abs=0.02)
    assert run.fit(progress=False).history["epoch"].tolist() == [1, 2, 3]
    assert run.test().accuracy > 0.7


@pytest.mark.parametrize(("version", "today"), [("0.1.0", "cnn-94-gpu"), (cl.__version__, "cnn-94")])
def test_a_run_and_a_search_keep_the_recipe_that_they_were_made_with(version, today):
    quick = {
        "recipe": "cnn-94",
        "model_args": {"widths": [4, 8]},
        "steps": 1,
        "limit": 100,
        "val_fraction": 0.3,
    }
    cl.train("digits", name="run", progress=False, **quick)
    cl.search("digits", name="search", lr=[0.1, 0.2], trials=1, progress=False, **quick)
    for path in map(Path, ("checkpoint/run/run.json", "searches/search/study.json")):
        path.write_text(
            path.read_text().replace(f'"cifarlab": "{cl.__version__}"', f'"cifarlab": "{version}"')
        )
    assert cl.Run("digits", init_from="run").store.record().recipe == today
    assert cl.open_study("search").settings()["recipe"] == today
