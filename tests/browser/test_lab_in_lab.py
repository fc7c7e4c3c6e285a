import re

import pytest
from PIL import Image
from playwright.sync_api import expect

LAB = """
import cifarlab as cl
cl.ui.Lab()
"""
NAMES = {0: "zero", 1: "one", 7: "seven"}


@pytest.fixture
def photos(lab, digits):
    for label, name in NAMES.items():
        (folder := lab.folder / "photos" / name).mkdir(parents=True)
        for index, image in enumerate(digits.train.images[digits.train.labels == label]):
            Image.fromarray(image[..., 0]).save(folder / f"{index}.png")
    return lab.folder / "photos"


def press(panel, name):
    panel.get_by_role("button", name=re.compile(rf"^\W*{name}$")).click()


def test_from_a_folder_to_a_prediction_and_back_after_a_restart(lab, photos):
    lab.open(LAB)
    panel = lab.run(0)
    panel.locator(".cifarlab-data input").fill("photos")
    press(panel, "Load")
    expect(panel).to_contain_text("3 classes")
    expect(panel).to_contain_text("data = cl.load_data('photos')")
    lab.screenshot("lab-data", panel)

    press(panel, "Next: Train")
    panel.locator(".cifarlab-epochs input").fill("2")
    expect(panel).to_contain_text("epochs=2")
    press(panel, "Start")
    expect(panel).to_contain_text("finished · epoch 2 of 2")
    press(panel, "Next: Report")
    expect(panel).to_contain_text("validation accuracy")
    panel.get_by_text("Heat maps", exact=True).click()
    expect(panel).to_contain_text("Grad-CAM")
    lab.screenshot("lab-report", panel)

    press(panel, r"5\s+Predict")
    with lab.page.expect_file_chooser() as choosing:
        press(panel, r"Upload pictures \(0\)")
    choosing.value.set_files([photos / "seven" / "3.png"])
    expect(panel.locator("b", has_text="seven")).to_be_visible()
    lab.screenshot("lab-predict", panel)

    lab.restart()
    lab.run(0)
    expect(panel.get_by_role("button", name="Upload pictures (0)")).to_be_visible()
    expect(panel.locator("b", has_text="seven")).to_be_visible()
    press(panel, r"2\s+Train")
    expect(panel).to_contain_text("finished · epoch 2 of 2")
