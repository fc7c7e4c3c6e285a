"""format1/ is a run as version 0.1.0 stored it, stopped in its second epoch. format_1.zip is a project of
0.2.0, with what that version went on to get. Never write either anew.
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import format_1_code as calls
import pytest
import torch

import cifarlab as cl
from cifarlab.experiment import CODE_SETTINGS, read_recipe

ARCHIVE = Path(__file__).with_name("format_1.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
needs_the_same_bytecode = pytest.mark.skipif(
    EXPECTED["versions"] != [list(sys.version_info[:2]), torch.__version__.split("+")[0]],
    reason="digests of code, and random draws, hold for one version of Python and torch",
)


@pytest.fixture
def old_project():
    shutil.unpack_archive(ARCHIVE)


def test_a_run_of_format_one_opens_whole_and_goes_on():
    shutil.copytree(Path(__file__).parent / "format1", "checkpoint/old")
    run = cl.open_run("old")
    assert (run.status, run.loop.progress.step, run.settings["changes"][0]["lr"]) == ("unfinished", 30, 0.02)
    assert run.history["epoch"].tolist() == [1]
    assert run.validate().accuracy == pytest.approx(run.val_accuracy, abs=0.02)
    assert run.fit(progress=False).history["epoch"].tolist() == [1, 2, 3]
    assert run.test().accuracy > 0.7


def same_call(name):
    if name == "problem":
        return cl.train(config="problem.yaml", name=name, limit=200, device="cpu", progress=False)
    return cl.train("digits", progress=False, **calls.runs()[name])


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_opens_tests_and_predicts_as_it_did(old_project, digits, name):
    run, expected = cl.open_run(name, device="cpu"), EXPECTED["runs"][name]
    assert run.status == expected["status"]
    assert cl.runs().set_index("name").test_accuracy[name] == expected["accuracy"]
    assert run.test().accuracy == pytest.approx(expected["accuracy"], abs=0.004)
    assert run.predict(digits.test.images[:4]).confidence.tolist() == pytest.approx(
        expected["confidence"], abs=1e-4
    )


@needs_the_same_bytecode
@pytest.mark.parametrize("name", EXPECTED["runs"])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_run_is_found_again_and_goes_on_as_it_would_have(old_project, name, by_name):
    handed = {key: value for key, value in calls.runs().get(name, {}).items() if key in CODE_SETTINGS[1:]}
    run = cl.open_run(name, device="cpu", **handed).fit(False) if by_name else same_call(name)
    assert run.name == name
    assert run.history.val_loss.tolist() == pytest.approx(EXPECTED["runs"][name]["val_loss"], rel=2e-3)
    assert len(run.extend(1, progress=False).history) > len(EXPECTED["runs"][name]["val_loss"])
    assert same_call(name).name == name


@needs_the_same_bytecode
@pytest.mark.parametrize("name", EXPECTED["searches"])
def test_a_search_is_found_again_and_goes_on_with_the_same_trials(old_project, digits, name):
    expected = EXPECTED["searches"][name]
    assert len(cl.open_study(expected["name"]).trials) == (1 if name == "cells" else 2)
    study = cl.search("digits", trials=3, progress=False, **calls.searches()[name])
    assert study.name == expected["name"]
    assert [design.point for design in study.results.designs] == expected["points"]
    assert study.trials.val_accuracy.tolist() == pytest.approx(expected["accuracy"], abs=0.06)
    assert len(cl.open_study(study.name).best.predict(digits.test.images)) == len(digits.test)


def test_an_old_runs_settings_are_accepted_though_its_recipe_left_some_unused(old_project, digits):
    run = cl.Run(digits, **cl.open_run("cnn").settings | {"optimizer": "Adam"})
    assert run.loop.record.unused == {"momentum": 0.6}


def test_a_search_keeps_its_recipe_when_the_package_changes_it(old_project, monkeypatch):
    cl.search("digits", name="new", trials=1, progress=False, **calls.searches()["recipe"])
    monkeypatch.setitem(read_recipe("cnn"), "momentum", 0.3)
    for name in ("recipe", "new"):
        study = cl.open_study(name).run(trials=3, progress=False)
        assert {study.folder.run(number).record().settings["momentum"] for number in range(3)} == {0.6}
        assert study.settings()["momentum"] == 0.6
        with pytest.raises(cl.CifarlabError, match="the recipe's momentum: 0.6 -> 0.3"):
            cl.search("digits", name=name, **calls.searches()["recipe"])


@pytest.mark.parametrize(("version", "today"), [("0.1.0", "cnn-94-gpu"), ("0.2.0", "cnn-94")])
def test_a_recipe_that_was_renamed_is_known_by_its_new_name(old_project, version, today):
    for path in map(Path, ("checkpoint/cnn/run.json", "searches/recipe/study.json")):
        path.write_text(
            path.read_text()
            .replace('"0.2.0"', f'"{version}"')
            .replace('"recipe": "cnn"', '"recipe": "cnn-94"')
        )
    assert cl.runs().set_index("name").recipe["cnn"] == today
    assert cl.open_study("recipe").folder.record().plan["settings"]["recipe"] == today
