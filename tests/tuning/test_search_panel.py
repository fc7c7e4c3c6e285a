import pytest
from search_models import perceptron

import cifarlab as cl

QUICK = {"limit": 200, "epochs": 2, "precision": "float32", "trials": 2}


@pytest.mark.parametrize(
    "arguments",
    [
        {"space": "simple-cnn", "hurdles": {"finalists": 1}, "lr": 2e-5, "weight_decay": 0},
        {"model": perceptron, "lr": cl.Range(1e-5, 1e-2, log=True), "optimizer_args": {"betas": (0.5, 0.9)}},
    ],
)
def test_an_untouched_form_is_the_same_search_as_the_call(digits, arguments):
    study = cl.search(digits, progress=False, **arguments, **QUICK)
    panel = cl.ui.SearchPanel(digits, **arguments, **QUICK)
    panel.start()
    assert panel.wait().summary() == study.summary()


def test_edit_the_space_search_and_train_the_winner(digits):
    panel = cl.ui.SearchPanel(digits, model=perceptron, name="<i>$a$", **QUICK)
    panel.form.space.value += "model_args.width: [4, 8, 13]\n"
    panel.form.limits["trials"].value = "3"
    panel.start()
    assert sorted(panel.wait().trials["model_args.width"]) == [4, 8, 13]
    assert "Pareto front" in panel.board.value and "1 failed" in panel.board.value
    assert "<i>" not in panel.notices.value and "&lt;i&gt;" in panel.notices.value
    panel.train_winner()
    panel.wait()
    assert (panel.run.status, len(panel.run.history)) == ("finished", 4) and "Accuracy" in panel.winner.value


@pytest.mark.parametrize(
    ("text", "message"), [("lr: [0.1", "The space, line 1"), ("epochs: [0, 1]", "epochs is 0")]
)
def test_a_mistake_in_the_space_is_shown_in_the_panel(digits, text, message):
    panel = cl.ui.SearchPanel(digits, model=perceptron)
    panel.form.space.value = text
    panel.start()
    with pytest.raises(cl.CifarlabError, match=message):
        panel.wait()
    assert message in panel.notices.value and not panel.buttons["Start"].disabled


def test_a_new_panel_attaches_to_a_search_that_is_going(digits):
    arguments = QUICK | {"model": perceptron, "lr": cl.Range(1e-3, 1e-2), "trials": 5000}
    first = cl.ui.SearchPanel(digits, **arguments)
    first.start()
    second = cl.ui.SearchPanel(digits, **arguments)
    second.pause()
    assert second.wait() is first.study and first.buttons["Start"].description == "Resume"
