"""How pictures come to a run's shape, in training, prediction and export; and which images of a Data are scored."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from saved_forms import pictures, save, write_class_folders

import cifarlab as cl
from cifarlab.data.load import load_like

LONG, LABELS = pictures(45, (40, 140))
BY_PILLOW = {"stretch": Image.Image.resize, "pad": ImageOps.pad, "crop": ImageOps.fit}
MANUAL = Path(__file__).parents[2] / "docs" / "predict-export.md"


def by_pillow(images, fit, side):
    return np.stack([BY_PILLOW[fit](Image.fromarray(image), (side, side)) for image in images])


def train(data, **settings):
    return cl.train(data, recipe="simple-cnn", progress=False, **{"epochs": 1} | settings)


def seen_by(run, images):
    return (run.preprocess(images) * 255).permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("fit", BY_PILLOW)
@pytest.mark.parametrize("form", ["photos", "small files", "arrays"])
def test_a_stated_fit_holds_for_training_and_all_later_images(fit, form):
    images = LONG if form == "photos" else LONG[:, ::2, ::2]
    folder = write_class_folders("set", images, LABELS)
    data = cl.load_data((images, LABELS) if form == "arrays" else folder, fit=fit)
    run, expected = train(data, image_size=16, normalize="none"), by_pillow(images, fit, 16)
    other = cl.load_data(folder, test=folder, fit="crop" if fit == "pad" else "pad")
    for given in ("set/0/0.png", Image.fromarray(images[0]), images[:1], other):
        assert np.abs(seen_by(run, given)[0] - expected[0]).mean() < 2
    rows = [int(Path(str(name)).stem) for name in run.data.train.ids]
    assert np.abs(seen_by(run, run.data.train) - expected[rows]).mean() < 2


def test_a_flaw_near_the_end_of_long_photos_is_learnt_by_default(said):
    rng = np.random.default_rng(0)
    strips = rng.integers(120, 180, (120, 50, 200), np.uint8)
    strips[1::2, 15:35, 180:195] = 20
    data = cl.load_data(
        write_class_folders("set", strips, np.arange(120) % 2, ending="jpg"), test_fraction=0.3
    )
    assert "fit='stretch'" in said[0]
    assert train(data, epochs=8, image_size=16).test().accuracy > 0.95


def test_format_1_crops():
    folder = write_class_folders("set", LONG, LABELS)
    data = cl.load_data(folder, format_1=True)
    assert (
        data.fingerprint == cl.load_data(folder, fit="crop").fingerprint != cl.load_data(folder).fingerprint
    )
    old = load_like(cl.load_data(folder), classes=data.classes, shape=data.shape, reading={}, labelled=True)
    np.testing.assert_array_equal(old.images, data.whole.images)


def test_a_fit_that_cannot_take_effect_is_refused():
    with pytest.raises(cl.CifarlabError, match="fit is 'padd'"):
        cl.load_data(LONG, LABELS, fit="padd")
    with pytest.raises(cl.CifarlabError, match="features.*fit"):
        cl.load_data(LONG[:, 0, :5, 0], LABELS, fit="pad")
    with pytest.raises(cl.CifarlabError, match="fit is 'pad'.*standardised"):
        train(cl.load_data(LONG / 127.5 - 1, LABELS, fit="pad"), image_size=16)


def test_another_fit_is_another_experiment_even_among_squares():
    runs = [train(cl.load_data(LONG[:, :16, :16], LABELS, fit=fit)) for fit in ("pad", "crop", "pad")]
    assert runs[0].name == runs[2].name != runs[1].name


@pytest.mark.parametrize(("fit", "is_deep"), [(None, True), ("pad", False), ("crop", False)])
def test_the_manuals_onnx_example_gives_the_runs_own_probabilities(fit, is_deep):
    pytest.importorskip("onnxruntime")
    images = LONG[..., 0] * np.uint16(4) + 30_000 if is_deep else LONG
    run = train(cl.load_data(write_class_folders("set", images, LABELS), fit=fit), image_size=32, epochs=3)
    run.export("model.onnx")
    save(images[0], "cat.jpg", format="PNG")
    exec(re.search(r"```python\n(import json.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], names := {})
    own = run.predict("cat.jpg", probabilities=True).filter(like="p_")
    np.testing.assert_allclose(names["probabilities"], own, atol=1e-3)
    np.testing.assert_allclose(names["images"][0], load_like("cat.jpg", **form_of(run)).images[0], atol=1)
    assert json.loads(names["metadata"]["input"])["fit"] == (fit or "stretch")


def form_of(run):
    return {key: getattr(run.predictor, key) for key in ("classes", "shape", "reading")} | {"labelled": False}


def test_data_loaded_to_be_scored_is_scored_whole_but_a_runs_own_is_not():
    images, labels = pictures(240, (8, 8))
    own = cl.load_data(images[:150], labels[:150])
    run, other = train(own, limit=60), cl.load_data(images[150:], labels[150:])
    assert run.predict(other).id.tolist() == list(range(90))
    assert len(run.test(other).examples) == len(run.preprocess(other)) == 90
    assert len(run.test().examples) == len(run.predict(own)) == len(run.preprocess(own)) == len(own.test)

    mended = labels[:150].copy()
    mended[own.test.ids] = np.roll(mended[own.test.ids], 1)
    assert run.test(cl.load_data(images[:150], mended)).accuracy == cl.runs().test_accuracy[0]
    grown = run.test(cl.load_data(images, labels)).examples
    assert set(range(150, 240)) <= set(grown.ids.tolist())
    assert not np.isin(grown.hashes, run.store.hashes("trained")).any()
