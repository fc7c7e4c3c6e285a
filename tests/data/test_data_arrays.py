"""Arrays and labels in all their layouts, scales and spellings."""

import numpy as np
import pytest
from saved_forms import pictures, planes

from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(30)
OPAQUE = np.concatenate([IMAGES, np.full_like(IMAGES[..., :1], 255)], axis=3)
SAME_IMAGES = {
    "nhwc": IMAGES,
    "nchw": IMAGES.transpose(0, 3, 1, 2),
    "rgba": OPAQUE,
    "rgba 0-1 nchw": OPAQUE.transpose(0, 3, 1, 2) / 255,
    "int64": IMAGES.astype(np.int64),
    "uint16": IMAGES.astype(np.uint16) * 257,
    "float 0-1": IMAGES / 255,
    "float16 0-1": (IMAGES / 255).astype(np.float16),
    "float 0-255": IMAGES.astype(np.float32),
    "fortran order": np.asfortranarray(IMAGES),
    "flat planes": planes(IMAGES),
    "flat interleaved": IMAGES.reshape(30, -1),
    "flat planes 0-1": planes(IMAGES) / 255,
}


def load(images, labels=LABELS, **options):
    return load_data(images, labels, images, labels, **options)


def read_for(data, images, labels=None):
    what = images if labels is None else (images, labels)
    return load_like(
        what, classes=data.classes, shape=data.shape, reading=data.reading, labelled=labels is not None
    )


@pytest.mark.parametrize("form", SAME_IMAGES)
def test_every_layout_and_scale_gives_the_same_tensors(form):
    data = load(SAME_IMAGES[form])
    for images in (data.train.images, data.test.images, read_for(data, IMAGES).images):
        np.testing.assert_array_equal(images, IMAGES, strict=True)
    assert data.fingerprint == load(IMAGES).fingerprint
    np.testing.assert_array_equal(read_for(load(IMAGES), SAME_IMAGES[form]).images, IMAGES)


def test_grey_images_with_or_without_a_channel_axis():
    grey = IMAGES[..., 0]
    for images in (grey, grey[:, None], grey[..., None], grey.reshape(30, -1), grey / 255):
        np.testing.assert_array_equal(load(images).train.images, grey[..., None])


def test_the_scale_is_decided_once_for_all_the_data(monkeypatch):
    monkeypatch.setattr("cifarlab.data.storage.CHUNK_VALUES", 3072)
    dark = (IMAGES > 128).astype(np.float32)
    data = load_data(np.concatenate([dark, IMAGES]), np.tile(LABELS, 2), dark, LABELS)
    assert data.train.images[:30].max() == data.test.images.max() == read_for(data, dark).images.max() == 1
    assert read_for(load(IMAGES / 255), dark).images.max() == 255


def test_values_off_the_training_scale_are_refused():
    standardised = (IMAGES - 120.0) / 60
    with pytest.raises(CifarlabError, match="ran from 0 to 255"):
        read_for(load(IMAGES), standardised)
    for plain in (IMAGES, IMAGES / 255, IMAGES.astype(np.float32)):
        with pytest.raises(CifarlabError, match="standardised"):
            read_for(load(standardised), plain)
    bright = (IMAGES[:1] // 2 + 128) / 127.5 - 1
    np.testing.assert_allclose(read_for(load(IMAGES / 127.5 - 1), bright).images, bright, atol=1e-6)


def test_standardised_floats_are_used_as_they_are():
    standardised = ((IMAGES - 120.0) / 60).astype(np.float32)
    data = load(standardised.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(data.train.images, standardised, strict=True)
    np.testing.assert_array_equal(
        read_for(data, np.abs(standardised[:2]) / 9).images, np.abs(standardised[:2]) / 9
    )


def test_the_reading_of_flat_rows_is_stated_and_can_be_set(said):
    load(planes(IMAGES))
    assert "32x32 colour in layout 'planes'" in said[0]
    noise = np.random.default_rng(0).integers(0, 256, (30, 3072), np.uint8)
    with pytest.raises(CifarlabError, match="cannot be told.*planes.*interleaved"):
        load(noise)
    data = load(noise, layout="planes")
    np.testing.assert_array_equal(planes(data.train.images), noise)
    np.testing.assert_array_equal(planes(read_for(data, noise[:1]).images), noise[:1])
    np.testing.assert_array_equal(load(noise, layout="interleaved").train.images.reshape(30, -1), noise)
    wide = IMAGES[:, :10]
    np.testing.assert_array_equal(load(planes(wide), image_shape=(10, 32)).train.images, wide)


@pytest.mark.parametrize(("size", "channels"), [((16, 64), 3), ((48, 64), 1), ((32, 128), 1), ((64, 16), 1)])
def test_flat_rows_that_only_happen_to_fill_a_square_are_refused(size, channels):
    images = pictures(30, size)[0][..., :channels]
    with pytest.raises(CifarlabError, match="image_shape|layout"):
        load(planes(images), layout="planes")
    np.testing.assert_array_equal(load(planes(images), image_shape=size).train.images, images)


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0], IMAGES[:, :10]])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], LABELS[None]])
def test_the_labels_show_that_images_lie_along_the_last_axis(images, labels, said):
    images, labels = (
        np.concatenate([images, 255 - images]),
        np.concatenate([labels] * 2, np.argmax(labels.shape)),
    )
    data, last = load(images, labels), np.moveaxis(images, 0, -1)
    assert load(last, labels).fingerprint == data.fingerprint
    assert f"last axis of {last.shape}" in said[-1]
    for split in (read_for(data, last), read_for(data, last, labels)):
        np.testing.assert_array_equal(split.images, data.train.images)


def test_as_many_labels_as_an_image_is_wide_are_still_a_mistake():
    with pytest.raises(CifarlabError, match="30 images but 32 labels"):
        load(IMAGES[..., 0], np.arange(32) % 2)


@pytest.mark.parametrize(
    "form", [np.uint8, lambda x: x / 255, lambda x: x * np.uint16(16), lambda x: x / 64 - 2]
)
def test_a_fourth_band_that_is_not_transparency_is_refused(form):
    bands = form(np.concatenate([IMAGES, 255 - IMAGES[..., :1]], axis=3))
    with pytest.raises(CifarlabError, match=r"fourth band.*\[\.\.\., :3\]"):
        load(bands)
    with pytest.raises(CifarlabError, match="fourth band"):
        read_for(load(bands[..., :3]), bands)


def test_transparency_is_laid_over_white_and_stated(said):
    cut_out = OPAQUE.copy()
    cut_out[:, :20, :, 3] = 0
    for images in (cut_out, cut_out * np.uint16(257)):
        np.testing.assert_array_equal(load(images).train.images, np.where(cut_out[..., 3:], IMAGES, 255))
        assert "fourth channel as transparency" in said[-1]


@pytest.mark.parametrize("width", [5, 64])
def test_rows_that_are_no_picture_are_features(width):
    rows = np.random.default_rng(0).random((30, width), np.float32)
    data = load(rows)
    np.testing.assert_array_equal(data.train.images, rows[:, None, :, None], strict=True)
    np.testing.assert_array_equal(read_for(data, rows[3]).images, data.train.images[3:4])


@pytest.mark.parametrize(
    "image", [IMAGES[4], IMAGES[4].transpose(2, 0, 1), IMAGES[4] / 255, planes(IMAGES)[4]]
)
def test_a_single_image_is_a_batch_of_one(image):
    np.testing.assert_array_equal(read_for(load(IMAGES), image).images, IMAGES[4:5])


def test_two_images_are_not_taken_for_images_and_labels():
    np.testing.assert_array_equal(read_for(load(IMAGES), (IMAGES[0], IMAGES[1])).images, IMAGES[:2])
    assert len(read_for(load(IMAGES), (IMAGES, LABELS))) == 30


def test_other_arrays_beside_the_data_do_not_confuse_it():
    extras = {"label_names": ["r", "g", "b"], "y_pred": LABELS * 0, "x_mean": IMAGES.mean(0)}
    data = load_data({**extras, "x": IMAGES, "y": LABELS})
    assert data.fingerprint == load_data(IMAGES, LABELS, classes=["r", "g", "b"]).fingerprint


def test_changing_an_array_afterwards_does_not_change_the_data():
    images = IMAGES.copy()
    data = load(images)
    images[:] = 0
    np.testing.assert_array_equal(data.train.images, IMAGES)


def with_nan():
    images = IMAGES / 255
    images[17, 3, 3, 1] = np.nan
    return images


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (with_nan(), "image 17 holds NaN"),
        (np.zeros_like(IMAGES), "constant.*every pixel is 0"),
        (np.broadcast_to(IMAGES[0], IMAGES.shape), "constant.*all are the same"),
        (np.ones((30, 8, 8, 5)), r"\(30, 8, 8, 5\)"),
        (np.ones((30, 3, 8, 3)), "first or last"),
        (np.full((30, 8, 8), "a"), "not pixels"),
    ],
)
def test_bad_images_are_refused_by_name(images, message):
    with pytest.raises(CifarlabError, match=message):
        load(images)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (LABELS[:, None], [0, 1, 2]),
        (np.eye(3)[LABELS], [0, 1, 2]),
        (LABELS + 1, [1, 2, 3]),
        (np.array([-3, 5, 10])[LABELS], [-3, 5, 10]),
        (LABELS * 3.0, [0, 3, 6]),
        (np.array(["c1", "c2", "c10"])[LABELS], ["c1", "c2", "c10"]),
        (np.array(["bête", "cat", "dog"], object)[LABELS], ["bête", "cat", "dog"]),
        (np.array([b"a", b"b", b"c"])[LABELS], ["a", "b", "c"]),
    ],
)
def test_classes_are_the_users_own_labels(labels, classes):
    data = load(IMAGES, labels)
    assert data.classes == classes
    assert [type(label) for label in data.classes] == [type(label) for label in classes]
    np.testing.assert_array_equal(data.train.labels, LABELS, strict=True)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.eye(3)[LABELS] + np.eye(3)[(LABELS + 1) % 3], "multi-hot"),
        ([[1]] * 29 + [[1, 2]], "multi-hot"),
        (np.where(np.arange(30) == 7, np.nan, LABELS), "NaN or missing in row 7"),
        (["a", "b"] * 14 + ["a", None], "NaN or missing in row 29"),
        (["a", "b"] * 14 + ["a", float("nan")], "NaN or missing in row 29"),
        (LABELS[:29], "30 images but 29 labels"),
        (LABELS + 0.5, "regression=True"),
        (np.zeros(30), "two or more"),
    ],
)
def test_bad_labels_are_refused_by_name(labels, message):
    with pytest.raises(CifarlabError, match=message):
        load(IMAGES, labels)


def test_test_labels_use_the_training_class_list():
    names = np.array(["a", "b", "c"])[LABELS]
    some = names != "b"
    data = load_data(IMAGES, names, IMAGES[some], names[some])
    assert data.test.labels.tolist() == read_for(data, IMAGES[some], names[some]).labels.tolist()
    assert data.test.labels.tolist() == LABELS[some].tolist()
    with pytest.raises(CifarlabError, match="class 'b', unknown to training"):
        load_data(IMAGES[some], names[some], IMAGES, names)


def test_numbered_labels_can_be_named_and_tested_either_way():
    named, numbered = load(IMAGES, classes=["red", "green", "blue"]), load(IMAGES)
    assert named.classes == ["red", "green", "blue"]
    assert read_for(named, IMAGES, LABELS).labels.tolist() == LABELS.tolist()
    for run, other in [(named, numbered), (numbered, named)]:
        split = load_like(other, classes=run.classes, shape=run.shape, reading=run.reading, labelled=True)
        assert split.labels.tolist() == LABELS.tolist()
    with pytest.raises(CifarlabError, match="label 2 has no name"):
        load(IMAGES, classes=["red", "green"])


def test_regression_keeps_its_targets():
    data = load(IMAGES, LABELS + 0.5, regression=True)
    assert data.classes == []
    np.testing.assert_array_equal(data.train.labels, (LABELS[:, None] + 0.5).astype(np.float32), strict=True)


def test_digits_are_scikit_learns_and_are_not_mirrored(digits):
    from sklearn.datasets import load_digits

    original = load_digits()
    for split in (digits.train, digits.test):
        np.testing.assert_array_equal(split.images[..., 0], (original.images[split.ids] * 255 / 16).round())
        np.testing.assert_array_equal(split.labels, original.target[split.ids])
    assert len(digits.train) + len(digits.test) == 1797
    assert not digits.flip
    assert not load_data(original.data, original.target).flip
    assert load_data(*pictures(300)).flip


def test_options_that_could_not_take_effect_are_refused():
    with pytest.raises(CifarlabError, match="already loaded"):
        load_data(load_data(IMAGES, LABELS), test=(IMAGES, LABELS))
    with pytest.raises(CifarlabError, match="without x_test"):
        load_data(IMAGES, LABELS, y_test=LABELS)
