import re

from playwright.sync_api import expect

PANEL = """
import cifarlab as cl
panel = cl.ui.DesignerPanel("digits", epochs=2)
panel
"""
PROBE = """
trained = cl.ModelDesigner.from_dict(panel.training.run.experiment.model_args)
print(trained.shapes, panel.training.run.val_accuracy > 0.5)
trained
"""


def test_edit_a_design_train_it_and_find_it_after_a_restart(lab):
    lab.open(PANEL, PROBE, "panel.designer.add_softmax();")
    panel = lab.run(0)
    rows, train = panel.locator(".cifarlab-layer"), panel.get_by_role("button", name=re.compile(r"\bTrain$"))
    expect(rows).to_have_count(5)
    panel.get_by_role("button", name="PyTorch").click()
    rows.nth(0).locator(".cifarlab-layer-nout input").fill("12")
    expect(rows.nth(1)).to_contain_text("12x4x4")
    expect(panel).to_contain_text("nn.Conv2d(12, 32, kernel_size=3")

    rows.nth(1).locator(".cifarlab-layer-kw input").fill("3")
    expect(rows.nth(1)).to_contain_text("does not divide evenly")
    expect(rows.nth(1)).to_contain_text("stride across 1 or kernel width 4")
    expect(train).to_be_disabled()
    lab.screenshot("designer-mistake", panel)
    rows.nth(1).locator(".cifarlab-layer-kw input").fill("2")

    panel.locator(".cifarlab-kind select").select_option(label="Residual block")
    panel.get_by_role("button", name="Add layer").click()
    expect(rows.nth(3)).to_contain_text("Residual block")
    rows.nth(3).get_by_title("down", exact=True).click()
    expect(rows.nth(4)).to_contain_text("Move it before Flatten")
    rows.nth(4).get_by_title("up", exact=True).click()
    expect(rows.nth(3)).to_contain_text("Residual block")
    rows.nth(2).get_by_title("remove", exact=True).click()
    expect(panel).to_contain_text("nn.Linear(192, 10)")

    train.click()
    expect(panel).to_contain_text("finished · epoch 2 of 2")
    lab.screenshot("designer", panel)
    shown = lab.run(1)
    expect(shown).to_contain_text("[(12, 8, 8), (12, 4, 4), (12, 4, 4), (192,), (10,)] True")
    expect(shown).to_contain_text("receptive field")

    lab.run(2)
    expect(rows.last).to_contain_text("Log-softmax")
    rows.nth(0).locator(".cifarlab-layer-nout input").fill("12, 20")
    expect(panel.get_by_role("button", name=re.compile(r"\bSearch$"))).to_be_enabled()
    panel.locator(".cifarlab-trials input").fill("3")
    expect(panel.locator(".cifarlab-list").last).to_contain_text("trials 3")
    columns = [row.locator(".cifarlab-layer-shape").bounding_box()["x"] for row in rows.all()]
    assert max(columns) - min(columns) < 1
    lab.screenshot("designer-search", panel)

    lab.restart()
    lab.run(0)
    expect(rows).to_have_count(6)
    expect(rows.nth(0).locator(".cifarlab-layer-nout input")).to_have_value("12, 20")
    expect(panel.locator(".cifarlab-trials input")).to_have_value("3")
