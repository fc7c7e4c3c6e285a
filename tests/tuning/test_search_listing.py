"""What a search tells about itself: its row in the list, its trials' numbers, and why each one ended."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from search_models import perceptron

import cifarlab as cl
from cifarlab.errors import CifarlabError

SPACE = {"model": perceptron, "model_args": {"width": [4, 8, 16, 32]}, "lr": cl.Range(1e-3, 1e-1, log=True)}


def test_the_list_of_searches(search):
    assert cl.searches().empty
    done = search(**SPACE, trials=2, name="done")
    search(**SPACE, trials=3, name="waiting", start_it=False)
    search(**SPACE, trials=3, name="lost", start_it=False)
    Path("searches/lost/study.json").write_text("{")
    table = cl.searches().set_index("name")
    assert table.status.to_dict() == {"done": "finished", "waiting": "unfinished", "lost": "unreadable"}
    row = table.loc["done"]
    assert (row.score, row.trials, row.searched) == (done.best.val_accuracy, 2, "lr, model_args.width")
    code = "import sys, cifarlab; cifarlab.searches(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_order_of_keys_changes_nothing(search):
    arguments = [{"betas": (0.8, 0.9), "eps": eps} for eps in (1e-8, 1e-6)]
    forward = SPACE | {"optimizer_args": arguments}
    backward = {"optimizer_args": [dict(reversed(each.items())) for each in arguments]}
    backward |= dict(reversed(SPACE.items()))
    search(**forward, trials=2, name="a")
    studies = search(**backward, trials=4, name="a"), search(**backward, trials=4, name="b")
    pd.testing.assert_frame_equal(*(study.trials.drop(columns="seconds") for study in studies))


def test_every_trial_is_numbered_in_turn_and_says_why_it_ended(search):
    study = search(**SPACE, epochs=3, hurdles={"stages": [1], "phase": 4, "finalists": 1}, trials=4).extend(8)
    table = study.trials
    assert table.number.tolist() == list(range(12)) and table.finalist[:4].any()
    assert table.query("winner").val_accuracy.tolist() == [study.best.val_accuracy]
    height = pytest.approx(sum(design.curve[1] for design in study.results.designs[:4]) / 4)
    early, late = (table.query(f"state == 'stopped' and number {side}") for side in ("< 4", ">= 4"))
    assert set(early.outcome) == {"stopped at epoch 1: no hurdle was set yet"} and early.hurdle.isna().all()
    assert len(late) and late.hurdle.tolist() == [height] * len(late)
    assert (late.val_accuracy <= late.hurdle).all()
    page = study._repr_html_()
    assert page.count("★ winner") == 1 and page.count("stopped at epoch 1") == len(early) + len(late)
    assert f"did not beat {late.hurdle.iloc[0]:.2%}" in page


@pytest.mark.parametrize("key", ["trials", "hurdles", "workers", "name", "algorithm_args.population"])
def test_an_option_inside_the_space_is_refused_by_name(search, key):
    with pytest.raises(CifarlabError, match=f"holds '{key}', which is an option of the search"):
        search(space=SPACE | {key: 5})


@pytest.mark.parametrize("preset", ["simple-cnn", "cells"])
@pytest.mark.parametrize("model", [perceptron, [perceptron, "fast-cnn"], perceptron(4), cl.ModelDesigner(1)])
def test_a_preset_never_replaces_the_users_model(search, preset, model):
    with pytest.raises(CifarlabError, match=f"space '{preset}' has its own model"):
        search(space=preset, model=model)
