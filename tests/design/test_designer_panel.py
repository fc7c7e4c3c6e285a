import html
import re

import cifarlab as cl


def marked(panel):
    return {index: row.mistake.value for index, row in enumerate(panel.rows) if row.mistake.value}


def test_what_is_typed_stays_text_and_the_first_mistake_is_marked(digits):
    panel = cl.ui.DesignerPanel(digits)
    panel.rows[2].fields["nout"].value = "8, <b>"
    assert list(marked(panel)) == [2] and "&lt;b&gt;" in marked(panel)[2]
    panel.sizes["width"].value = "7"
    assert list(marked(panel)) == [1] and panel.train_button.disabled
    panel.sizes["width"].value = "wide"
    assert "imsize[0] is &#x27;wide" in panel.mistake.value
    panel.sizes["width"].value, panel.rows[2].fields["nout"].value = "8", "8"
    assert not marked(panel) and not panel.train_button.disabled
    panel.rows[4].fields["nout"].value = "3"
    assert "add_fc(10)" in panel.mistake.value and panel.train_button.disabled


def test_every_kind_can_be_added_and_the_calls_shown_repeat_the_design():
    designer = cl.ModelDesigner(3, (16, 8), bn_first=True)
    panel = cl.ui.DesignerPanel(designer)
    for kind in ("block", "global_pool", "fc", "softmax", "conv_block", "pool", "residual_block", "view"):
        panel.add(kind)
    for kind in ("fc_block", "activation", "drop"):
        panel.add(kind)
    panel.rows[1].fields["bnpar"].value = ""
    assert not marked(panel) and len(designer.layers) == 11 and designer.layers[1]["bnpar"] is None
    panel.view.value = "designer calls"
    namespace = {}
    exec(html.unescape(re.sub("<.*?>", "", panel.shown.value)), namespace)
    assert namespace["designer"].to_dict() == designer.to_dict()
    while panel.rows:
        panel.rows[0].buttons["remove"].click()
    assert designer.layers == []


def test_several_values_in_a_field_make_a_search(digits):
    panel = cl.ui.DesignerPanel(digits, epochs=1)
    panel.rows[0].fields["nout"].value = "4, 6"
    assert panel.train_button.description == "Search"
    panel.train()
    assert sorted(panel.training.wait(60).trials["layers[0].nout"]) == [4, 6]
