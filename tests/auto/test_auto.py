"""The only weights at hand are a random ViT-tiny's, in a cache laid out as the Hub's client does."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file

import cifarlab as cl
from cifarlab.auto import audition, choosing, ladder, planning
from cifarlab.data.split import Split
from cifarlab.errors import listening
from cifarlab.resolving import resolve
from cifarlab.training import pace

QUICK = {"budget": 40, "image_size": 32, "epochs": 1, "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub") / f"models--timm--{ladder.TINY}"
    (folder / "snapshots/abc").mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("abc")
    torch.manual_seed(0)
    save_file(timm.create_model(ladder.TINY).state_dict(), folder / "snapshots/abc/model.safetensors")
    return str(folder.parent)


@pytest.fixture(autouse=True)
def cached(hub_cache, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", hub_cache)
    monkeypatch.setattr(audition, "gflop_a_second", lambda hardware: 100.0)
    monkeypatch.setattr(planning, "FOR_AN_AUDITION", 0.01)
    # On a busy machine the clock would change the choices.
    for module in (choosing, ladder, planning):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: 0.0))


def colours(count, height=32, width=32):
    labels = np.arange(count) % 2
    images = np.random.default_rng(0).integers(0, 120, (count, height, width, 3), np.uint8)
    images[labels == 1, :, :, 0] += 120
    return images, labels


@pytest.mark.parametrize(("few", "words"), [(1000, "trains only a head on"), (0, "It fine-tunes")])
def test_it_says_what_it_chose_and_that_repeats_and_resumes_exactly(few, words, monkeypatch):
    monkeypatch.setattr(planning, "FEW_IMAGES", few)
    data, notices = cl.load_data(*colours(100)), []
    with listening(notices.append):
        run = cl.Run(data, "auto", **QUICK)
    assert f"{words} vit_tiny_patch16_224 at 32 pixels" in notices[0]
    assert run.settings["model"] == ladder.TINY and run.experiment.budget <= 40
    next(steps := run.steps())
    steps.close()
    again = cl.train(data, "auto", progress=False, **QUICK)
    assert (again.name, again.status) == (run.name, "finished")
    repeats = [{"config": again.save_config("run.yaml")}, again.settings]
    for number, keywords in enumerate(repeats):
        repeat = cl.train(data, name=f"repeat{number}", device="cpu", progress=False, **keywords)
        assert repeat.history.val_loss.tolist() == again.history.val_loss.tolist()
    assert cl.Run(data, "auto", **QUICK | {"budget": 50}).name != run.name


def test_seeds_share_one_plan():
    first, second = cl.train(cl.load_data(*colours(60)), "auto", seeds=2, progress=False, **QUICK)
    assert first.experiment.model_copy(update={"seed": 1}) == second.experiment


def test_with_no_weights_it_refuses_and_trains_from_scratch_when_told(digits, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(cl.CifarlabError, match="pretrained=False"):
        cl.train(digits, "auto")
    run = cl.train(digits, "auto", pretrained=False, epochs=1, progress=False)
    assert run.settings["model"] == "fast-cnn" and run.val_accuracy > 0.8


@pytest.mark.parametrize(("accuracy", "model"), [(1.0, "fast-cnn"), (0.0, ladder.TINY)])
def test_it_trains_from_scratch_where_that_validates_better(digits, monkeypatch, accuracy, model):
    monkeypatch.setattr(audition, "from_scratch", lambda *_: SimpleNamespace(accuracy=accuracy))
    assert cl.Run(digits, "auto", **QUICK).settings["model"] == model


def test_the_audition_from_scratch_never_trains_on_the_images_that_score_it(digits):
    x, y = colours(200, 8, 8)
    noise = cl.load_data(x[y == 0], np.arange(100) % 2)
    assert audition.from_scratch(noise, noise.train.sample(50), 60, "cpu").accuracy < 0.75


@pytest.mark.parametrize(("place", "fit"), [(slice(0, 40), "stretch"), (slice(60, 100), "crop")])
def test_it_crops_only_where_that_hides_nothing_that_matters(place, fit):
    random = np.random.default_rng(0)
    for row in range(200):
        tint = np.uint8([90, 90, 90]) if fit == "stretch" else random.integers(0, 200, 3, np.uint8)
        image = random.integers(0, 50, (40, 160, 3), np.uint8) + tint
        image[:, 60:100] = random.integers(80, 130, (40, 40, 3), np.uint8)
        image[:, place, 0] += np.uint8(20 * (row % 2))
        Path("photos", "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{'ab'[row % 2]}/{row}.png")
    run = cl.Run("photos", "auto", **QUICK)
    assert run.data.reading["fit"] == cl.open_run(run.name).data.reading["fit"] == fit
    assert cl.Run("photos", "auto", **QUICK).name == run.name
    assert cl.Run("photos", "auto", fit="pad", **QUICK).data.reading["fit"] == "pad"


def test_between_two_guesses_neither_wins():
    labels = torch.arange(100) % 2
    timid, bold = (audition.Score(torch.tensor([[sure, 0.0]] * 100), labels) for sure in (0.1, 3.0))
    assert timid.losses.mean() < bold.losses.mean() and not timid.clearly_beats(bold)


def test_test_labels_change_no_choice():
    x, y = colours(240)
    sets = [cl.load_data(x[:200], y[:200], x[200:], labels) for labels in (y[200:], 1 - y[200:])]
    runs = [cl.Run(data, "auto", root=str(at), **QUICK) for at, data in enumerate(sets)]
    assert runs[0].settings | {"budget": 0, "steps": 0} == runs[1].settings | {"budget": 0, "steps": 0}


def test_more_time_never_gives_a_lower_rung(monkeypatch):
    monkeypatch.setattr(ladder, "cached_file", lambda *_: "there")
    places = [
        ladder.LADDER.index(ladder.climb(ladder.LADDER, lambda rung, most=most: rung.gflop < most)[0])
        for most in np.geomspace(0.1, 50, 30)
    ]
    assert places == sorted(places) and len(set(places)) >= 6


@pytest.mark.parametrize(
    ("side", "budget", "more", "chosen"),
    [
        (128, 200, {}, (ladder.DINO, 224, "backbone")),
        (128, 100, {}, (ladder.DINO, 154, "backbone")),
        (128, 2000, {}, (ladder.DINO, 224, 0)),
        (128, 150, {"crop": 4}, (ladder.SMALL, 160, 0)),
        (32, 150, {}, (ladder.SMALL, 160, 0)),
    ],
)
def test_photos_get_frozen_features_until_there_is_time_to_fine_tune_well(
    monkeypatch, side, budget, more, chosen
):
    monkeypatch.setattr(ladder, "cached_file", lambda *_: "there")
    monkeypatch.setattr(planning.Planner, "_sample", lambda *_: None)
    x, y = colours(1400, side, side)
    data = cl.Data(name="set", train=Split(x, y), test=Split(x[:2], y[:2]), classes=[0, 1])
    asked = resolve({"recipe": "auto", "budget": budget, "precision": "float32"} | more)
    settings = planning.Planner(data, asked, "cpu", budget).plan().settings
    assert (settings["model"], settings["image_size"], settings.get("freeze", 0)) == chosen


def test_features_that_outlast_the_budget_still_get_their_head(monkeypatch):
    within = pace.steps_within
    monkeypatch.setattr(
        pace, "steps_within", lambda state, budget, started: within(state, budget, started - 99)
    )
    settings = {"model": ladder.TINY, "image_size": 32, "budget": 20, "device": "cpu", "progress": False}
    data = cl.load_data(*colours(60))
    assert cl.train(data, "probe", epochs=2, **settings).status == "finished"
    with pytest.raises(cl.CifarlabError, match="Give more time"):
        cl.train(data, "vit-tiny", **settings)


def test_a_model_that_is_given_gets_its_own_recipe_and_the_budget(digits):
    settings = cl.Run(digits, "auto", model="simple-cnn").settings
    assert (settings["schedule"], settings["budget"]) == ("one-cycle", 300)


def test_a_search_and_features_are_refused(digits):
    with pytest.raises(cl.CifarlabError, match="does its own choosing"):
        cl.search(digits, recipe="auto", lr=[0.1, 0.2])
    with pytest.raises(cl.CifarlabError, match="holds features"):
        cl.train("modulo", "auto")
