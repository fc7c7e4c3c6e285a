import html
import re

import pytest
from panel_driving import restart

import cifarlab as cl


def marked(panel):
    return {index: row.mistake.value for index, row in enumerate(panel.rows) if row.mistake.value}


def small():
    return cl.ModelDesigner(1, (8, 8)).add_conv_block(4).add_view().add_fc(10)


def test_what_is_typed_stays_text_and_the_first_mistake_is_marked(digits):
    panel = cl.ui.DesignerPanel(digits)
    panel.rows[2].fields["nout"].value = "8, <b>"
    assert list(marked(panel)) == [2] and "Outputs is &#x27;&lt;b&gt;" in marked(panel)[2]
    panel.sizes["width"].value = "7"
    assert list(marked(panel)) == [1] and panel.train_button.disabled
    assert "stride across 1 or kernel width 3" in marked(panel)[1]
    panel.sizes["width"].value = "wide"
    assert "Input width is &#x27;wide" in panel.mistake.value
    panel.sizes["width"].value, panel.rows[2].fields["nout"].value = "8", "8"
    assert not marked(panel) and not panel.train_button.disabled
    panel.rows[4].fields["nout"].value = "3"
    assert "Linear with 10 outputs" in panel.mistake.value and panel.train_button.disabled


def test_every_kind_can_be_added_and_the_calls_shown_repeat_the_design():
    designer = cl.ModelDesigner(3, (16, 8), bn_first=True)
    panel = cl.ui.DesignerPanel(designer)
    for kind in ("block", "global_pool", "fc", "softmax", "conv_block", "pool", "residual_block", "view"):
        panel.add(kind)
    for kind in ("fc_block", "activation", "drop"):
        panel.add(kind)
    panel.rows[1].fields["bnpar"].value = ""
    assert not marked(panel) and len(designer.layers) == 11 and designer.layers[1]["bnpar"] is None
    panel.view.value, whole, namespace = "designer calls", designer.to_dict(), {}
    exec(html.unescape(re.sub("<.*?>", "", panel.shown.value)), namespace)
    assert namespace["designer"].to_dict() == whole
    while panel.rows:
        panel.rows[0].buttons["remove"].click()
    assert designer.layers == []
    for _ in range(11):
        panel.undo_button.click()
    assert designer.to_dict() == whole and [row.layer for row in panel.rows] == whole["layers"]


def test_start_below_trains_the_design_on_screen_with_what_was_typed(digits):
    panel = cl.ui.DesignerPanel(digits, small(), epochs=1)
    form = panel.training.form
    form.name_field.value, form.recipe_picker.value, form.fields["epochs"].value = "mine", "simple-cnn", "1"
    panel.train_button.click()
    first = panel.training.wait(60)
    assert (first.name, first.loop.record.recipe) == ("mine", "simple-cnn")
    assert first.experiment.model_args == small().to_dict()
    panel.rows[0].fields["nout"].value = "6"
    panel.training.buttons["Start"].click()
    second = panel.training.wait(60)
    assert second.name != "mine" and second.experiment.model_args["layers"][0]["nout"] == 6
    panel.training.open("mine")
    assert panel.rows[0].fields["nout"].value == "4" and panel.designer.to_dict() == small().to_dict()


def test_several_values_in_a_field_make_a_search(digits):
    panel = cl.ui.DesignerPanel(digits, small(), epochs=1, trials=3)
    assert panel.train_button.description == "Train"
    panel.rows[0].fields["nout"].value = "4, 6, 8"
    assert panel.train_button.description == "Search"
    panel.training.form.texts["trials"].value = "2"
    panel.rows[0].fields["nout"].value = "4, 6, 7"
    panel.train_button.click()
    tried = set(panel.training.wait(60).trials["layers[0].nout"])
    assert len(tried) == 2 and tried < {4, 6, 7} and panel.rows[0].fields["nout"].value == "4, 6, 7"


def test_edits_in_a_cell_and_in_the_panel_both_hold(digits):
    panel = cl.ui.DesignerPanel(digits, designer := small())
    last = panel.rows[2]
    designer.add_softmax().layers.insert(0, {"kind": "drop", "p": 0.1})
    designer.layers[1]["kw"] = 5
    last.buttons["down"].click()
    last.buttons["up"].click()
    panel.rows[1].fields["nout"].value = "7"
    wanted = cl.ModelDesigner(1, (8, 8)).add_drop(0.1).add_conv_block(7, 5).add_view().add_fc(10)
    assert designer.to_dict() == panel.desk.design == wanted.add_softmax().to_dict()
    assert panel.rows[1].fields["kw"].value == "5"


@pytest.mark.parametrize("typed", ["12", "12, 16", "twelve"])
def test_a_design_outlives_its_cell_and_its_kernel(digits, typed):
    panel = cl.ui.DesignerPanel(digits, designer := small())
    panel.training.form.name_field.value = "kept"
    panel.add("drop")
    panel = cl.ui.DesignerPanel(digits, designer)  # The cell is run again.
    panel.rows[0].fields["nout"].value = typed
    wanted = panel.desk.typed
    restart()
    panel = cl.ui.DesignerPanel(digits, small())
    assert panel.desk.typed == wanted and wanted["name"] == "kept"
    assert panel.rows[0].fields["nout"].value == typed and len(panel.designer.layers) == 4
