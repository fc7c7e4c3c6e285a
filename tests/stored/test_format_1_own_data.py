"""format_1_own_data.zip is a project of 0.2.0, with what that version went on to get. Never write it anew."""

import json
import shutil
import zipfile
from pathlib import Path

import format_1_sets as sets
import pytest

import cifarlab as cl
from cifarlab.errors import listening

ARCHIVE = Path(__file__).with_name("format_1_own_data.zip")
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())


@pytest.fixture(autouse=True)
def old_project():
    shutil.unpack_archive(ARCHIVE)
    sets.write_sets()


@pytest.mark.parametrize("name", sets.arguments())
@pytest.mark.parametrize("way", ["opened", "named", "unnamed"])
def test_a_run_keeps_its_crop_scale_split_balance_and_confidences(name, way):
    data, expected = cl.load_data(*sets.arguments()[name]), EXPECTED[name]
    if way == "opened":
        run = cl.open_run(name, device="cpu", data=None if data.source else data)
    else:
        run = cl.Run(data, name=name if way == "named" else None, **sets.RUN)
    assert (run.name, run.settings["balance"]) == (name, False)
    assert run.test().probabilities[:, 1].tolist() == pytest.approx(expected["probabilities"], abs=1e-4)
    assert len(run.test(data).examples) == expected["tested"]
    said = run.predict("deep/a" if name == "deep" else "photos/a").confidence[:6]
    assert said.tolist() == pytest.approx(expected["confidence"], abs=1e-4)
    assert run.fit(False).history.val_loss.tolist() == pytest.approx(expected["val_loss"], rel=1e-2)


def test_finding_an_old_run_says_how_to_get_todays_defaults():
    notices = []
    with listening(notices.append):
        old = cl.Run("photos", name="photos", **sets.RUN)
    assert "overwrite=True" in notices[-1] and old.data.reading["fit"] == "crop"
    new = cl.Run("photos", name="photos", overwrite=True, **sets.RUN)
    assert (new.data.reading["fit"], new.settings["balance"]) == ("stretch", True)


def test_another_fit_is_not_the_old_run():
    assert cl.Run("photos", fit="stretch", **sets.RUN).name != "photos"


@pytest.mark.parametrize("by_name", [False, True])
def test_a_search_goes_on_with_its_own_images(by_name):
    if by_name:
        study = cl.open_study("search", device="cpu").run(2, progress=False)
    else:
        study = cl.search("photos", trials=2, progress=False, **sets.SEARCH)
    assert study.name == "search"
    assert study.trials.val_accuracy.tolist() == pytest.approx(EXPECTED["search"])
    assert (
        study.folder.run(1).record().data["fingerprint"] == study.folder.run(0).record().data["fingerprint"]
    )
