import ast
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from panel_driving import restart
from PIL import Image

import cifarlab as cl
from cifarlab.ui.errand import Errand
from cifarlab.ui.lab.train_step import suggested_recipe

QUICK = {"recipe": "simple-cnn", "epochs": 3, "batch_size": 16}
NAMES = {0: "zero", 1: "one &amp; only", 7: "seven"}


@pytest.fixture
def folder(digits):
    """Sixty pictures of each of three digits. Three sevens are filed as zeros."""
    for label, name in NAMES.items():
        Path("photos", name).mkdir(parents=True)
        for index, image in enumerate(digits.train.images[digits.train.labels == label][:60]):
            Image.fromarray(image[..., 0]).save(f"photos/{name}/{label}-{index}.png")
    for index in (10, 20, 30):
        Path(f"photos/seven/7-{index}.png").rename(f"photos/zero/misfiled-{index}.png")
    return "photos"


def at(lab, step):
    lab.buttons[step].click()
    assert lab.wait(120)
    assert not any(errand.error for errand in lab.steps[step].errands)
    return lab.steps[step]


def ran(step):
    """The variables that a step's code leaves, and under 'shown' the value of its last line."""
    *body, last = map(ast.unparse, ast.parse(step.code).body)
    exec("\n".join([*body, f"shown = {last}"]), namespace := {})
    return namespace


def upload(step, *paths):
    about = {"type": "image/png", "size": 0, "last_modified": datetime.now(UTC)}
    files = {Path(path).name: about | {"content": Path(path).read_bytes()} for path in paths}
    is_version_7 = isinstance(step.upload.value, dict)
    step.upload.set_trait("value", files if is_version_7 else [{"name": n} | f for n, f in files.items()])


@pytest.mark.parametrize("foreground", [False, True])
def test_from_a_folder_to_a_model_and_back_after_a_restart(folder, foreground, monkeypatch):
    if foreground:
        monkeypatch.setitem(sys.modules, "google.colab", object())
    lab = cl.ui.Lab(**QUICK)
    assert "First load your data" in (at(lab, "Train"), lab.obstacle.value)[1]
    data = at(lab, "Data")
    assert folder in data.fields["what"].options
    data.fields["what"].value, data.fields["test_fraction"].value = folder, "0.2"
    data.load_button.click()
    assert lab.wait(60) and len(lab.data.test) > 27
    assert ran(data)["data"].fingerprint == lab.data.fingerprint
    assert "no model yet" in (at(lab, "Report"), lab.obstacle.value)[1]

    train = at(lab, "Train")
    train.panel.buttons["Start"].click()
    assert lab.wait(120)
    first = train.panel.run.name
    assert ran(train)["shown"].name == first == lab.run.name
    train.panel.form.fields["seed"].value = "1"
    train.panel.buttons["Start"].click()
    assert lab.wait(120) and lab.run.name == train.panel.run.name != first
    lab.run_picker.value = first

    report = at(lab, "Report")
    report.panel.tabs.selected_index = 4
    report.suspects.button.click()
    assert lab.wait(120) and "Grad-CAM" in report.panel.heat_maps.page.value
    assert not report.suspects.errand.error and "misfiled" in report.suspects.found[0]["id"]
    assert "maybe seven" in report.suspects.gallery.page.value
    again = ran(report)
    assert again["report"].headline == report.report.headline and first in report.report.headline
    assert again["suspects"]["id"][0] == report.suspects.found[0]["id"]

    compare = at(lab, "Compare")
    assert len(compare.names) == 2 and ran(compare)["shown"]._repr_html_() == compare.result.children[0].value

    predict = at(lab, "Predict")
    upload(predict, "photos/zero/0-1.png", "photos/seven/7-1.png")
    assert lab.wait(60) and list(predict.table["label"]) == ["zero", "seven"]
    assert ran(predict)["shown"].equals(predict.table)

    export = at(lab, "Export")
    export.kind.value = ".yaml"
    export.save_button.click()
    assert lab.wait(60) and cl.train(config=f"exports/{first}.yaml").name == first
    assert ran(export)["shown"].name == f"{first}.yaml"
    at(lab, "Predict")

    restart()
    back = cl.ui.Lab(**QUICK)
    assert back.wait(60) and back.state.choices == lab.state.choices and back.run.name == first
    assert back.steps["Predict"].table.equals(predict.table)
    assert at(back, "Report").suspects.found == report.suspects.found
    assert at(back, "Train").panel.run.name == train.panel.run.name


def test_mistakes_show_in_the_panel_and_nothing_is_replaced_unasked(folder, digits):
    cl.train(digits, **QUICK | {"epochs": 1, "limit": 100, "name": "other-data"})
    cl.train(folder, **QUICK | {"epochs": 1, "name": "mine"})
    lab = cl.ui.Lab("photoz")
    data = lab.steps["Data"]
    assert lab.wait(60) and "photoz" in data.errand.status.value and lab.data is None
    data.fields["what"].value = f'"{folder}"'
    data.load_button.click()
    assert lab.wait(60) and lab.run_picker.options == ("mine",)
    assert "one &amp;amp; only" in data.result.children[0].value

    predict = at(lab, "Predict")
    Path("notes.png").write_text("not a picture")
    upload(predict, "notes.png")
    assert lab.wait(60) and "notes.png" in predict.errand.error and not predict.result.children

    export, kept = at(lab, "Export"), Path("mine.pt2")
    kept.write_text("earlier")
    export.kind.value, export.file.value = ".pt2", "mine"
    export.save_button.click()
    assert lab.wait(60) and kept.read_text() == "earlier" and export.replace_button.layout.display is None


def test_photos_get_the_recipe_auto(digits):
    photos = cl.load_data(np.random.default_rng(0).integers(0, 255, (40, 64, 64, 3), np.uint8), [0, 1] * 20)
    assert (suggested_recipe(photos), suggested_recipe(digits)) == ("auto", "cnn")


def test_an_errand_returns_at_once_and_only_the_latest_counts():
    errand, gate, heard = Errand(), threading.Event(), []
    errand.start("Waiting", gate.wait, heard.append)
    first = errand.worker
    assert "Waiting" in errand.status.value
    errand.start("Adding", lambda: 1 + 1, heard.append)
    gate.set()
    assert first.wait(10) and errand.worker.wait(10) and heard == [2]


def test_the_lab_opens_without_torch():
    program = "import sys, cifarlab as cl; cl.ui.Lab().wait(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
