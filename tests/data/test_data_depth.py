"""Images deeper than a byte: one scale for the set, the same for files and arrays, and for all later images."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from saved_forms import pictures, save, write_class_folders

from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError

COLOUR, LABELS = pictures(45, (24, 24))
GREY = COLOUR[..., 0]
UNIT = (GREY + np.random.default_rng(0).random(GREY.shape)) / 256
TWELVE = (UNIT * 4096).astype(np.uint16)
BAND = (30_000 + UNIT * 1000).astype(np.uint16)


def edited(images, where, value):
    images = images.copy()
    images[where] = value
    return images


DEEP = {
    "10 bits": (TWELVE >> 2, "png"),
    "12 bits": (TWELVE, "tif"),
    "half of 14 bits": (TWELVE * 2 + 500, "pgm"),
    "16 bits": (TWELVE * 16, "png"),
    "narrow band": (BAND, "png"),
    "32 bits": (TWELVE.astype(np.int32) + 10**9, "tif"),
    "CT": ((UNIT * 2000 - 1000).astype(np.int16), "tif"),
    "CT in floats": ((UNIT * 2000 - 1000).astype(np.float32), "tif"),
    "0-1": (UNIT.astype(np.float32), "tif"),
    "small fractions": ((UNIT / 500).astype(np.float32), "tif"),
    "tiny fractions": ((UNIT * 1e-7).astype(np.float32), "tif"),
    "kelvin": ((290 + UNIT * 20).astype(np.float32), "tif"),
    "hot pixels": (edited(TWELVE, np.s_[:, 0, ::6], 60_000), "png"),
    "dead pixels": (edited(BAND, np.s_[:, 0, ::6], 3), "png"),
    "zero border": (edited(BAND, np.s_[:, :3], 0), "png"),
    "burnt-in label": (edited(TWELVE, np.s_[:, :3, :9], 65535), "png"),
    "one bright image": (edited(TWELVE, 0, TWELVE[0] * 15), "png"),
}


def in_order(data):
    rows = [int(Path(str(name)).stem) for name in data.whole.ids]
    return data.whole.subset(np.argsort(rows))


def later(data, what):
    reading = json.loads(json.dumps(data.reading))
    return load_like(what, classes=data.classes, shape=data.shape, reading=reading, labelled=False).images


def mapped(values, black, white):
    return np.clip((values.astype(float) - black) / (white - black) * 255, 0, 255)[..., None]


@pytest.mark.parametrize("kind", DEEP)
def test_contrast_is_kept_and_files_equal_arrays(kind):
    values, ending = DEEP[kind]
    files = load_data(write_class_folders("set", values, LABELS, ending=ending))
    arrays = load_data(values, LABELS)
    images = arrays.whole.images
    np.testing.assert_array_equal(in_order(files).images, images)
    np.testing.assert_array_equal(in_order(files).hashes, arrays.whole.hashes)
    assert len(np.unique(images[1:, 3:])) > 170
    assert np.corrcoef(images[1:, 3:].ravel(), UNIT[1:, 3:].ravel())[0, 1] > 0.999
    for data in (files, arrays):
        for one in (f"set/1/4.{ending}", values[4]):
            np.testing.assert_array_equal(later(data, one), images[4:5])


def test_small_bright_spots_keep_their_brightness():
    values = (100 + UNIT * 20).astype(np.uint16)
    values[:, 5:7, 5:7] = 1000 * (LABELS[:, None, None] + 1)
    spots = load_data(values, LABELS).whole.images[:3, 5, 5, 0]
    assert (np.diff(spots.astype(int)) > 60).all()


def test_held_out_images_take_no_part_in_the_scale():
    first = load_data(BAND, LABELS)
    row = first.test.ids[0]
    for brighter in range(31_100, 31_200):
        data = load_data(values := edited(BAND, np.s_[row, :4, :4], brighter), LABELS)
        if row in data.test.ids:
            break
    assert row in data.test.ids
    files = load_data(write_class_folders("set", values, LABELS))
    assert data.reading["scale"] == files.reading["scale"] == first.reading["scale"]


def test_an_images_hash_does_not_depend_on_the_rest():
    few, more = load_data(BAND, LABELS), load_data(np.concatenate([BAND, BAND + 700]), np.tile(LABELS, 2))
    assert few.reading["scale"] != more.reading["scale"]
    np.testing.assert_array_equal(few.whole.hashes, more.whole.hashes[:45])


def test_deep_files_among_8_bit_ones_are_found_wherever_they_lie(said):
    write_class_folders("set", GREY, LABELS)
    for row in (3, 15, 27):
        save(TWELVE[row], f"set/0/{row}.png")
    data = load_data("set")
    expected = edited(
        GREY[..., None], [3, 15, 27], mapped(TWELVE[[3, 15, 27]], *data.reading["scale"]).round()
    )
    np.testing.assert_array_equal(in_order(data).images, expected)
    assert np.ptp(expected[3]) > 100
    assert "8-bit files as they are" in said[0]


@pytest.mark.parametrize(
    ("values", "scale", "ends"),
    [(TWELVE, 8191, (0, 8191)), (BAND, (30_200, 30_600), (30_200, 30_600)), (GREY // 4, 63, (0, 63))],
)
def test_a_stated_scale_holds_for_files_and_arrays(values, scale, ends):
    for what in (write_class_folders("set", values, LABELS), (values, LABELS)):
        data = load_data(what, scale=scale)
        np.testing.assert_allclose(in_order(data).images, mapped(values, *ends), atol=0.501)
        np.testing.assert_allclose(later(data, "set/0/0.png"), mapped(values[:1], *ends), atol=0.501)


@pytest.mark.parametrize("scale", [1000, 0, (5, 5), "auto", (1, 2, 3), float("nan")])
def test_a_scale_that_cannot_be_right_is_refused(scale):
    for what in (write_class_folders("set", TWELVE, LABELS), (TWELVE, LABELS)):
        with pytest.raises(CifarlabError, match="scale is"):
            load_data(what, scale=scale)


def test_a_deep_scale_does_not_crush_8_bit_images():
    for what in (write_class_folders("set", GREY, LABELS), (GREY, LABELS)):
        with pytest.raises(CifarlabError, match="scale is 4095.*8-bit"):
            load_data(what, scale=4095)


def test_later_images_on_another_scale_are_refused():
    save(TWELVE[0], "twelve.png")
    for trained, given in [(GREY, "twelve.png"), (BAND, "twelve.png"), (TWELVE, BAND), (TWELVE, UNIT - 0.5)]:
        with pytest.raises(CifarlabError, match="training images ran from"):
            later(load_data(trained, LABELS), given)


def test_data_loaded_to_be_scored_follows_the_runs_scale():
    run, dim = load_data(TWELVE, LABELS), TWELVE // 3
    for what in (write_class_folders("dim", dim, LABELS), (dim.copy(), LABELS)):
        scored = later(run, load_data(what))
        np.testing.assert_allclose(np.sort(scored, None), np.sort(mapped(dim, 0, 4095), None), atol=0.501)


def png_48(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 24, 24, 16, {2: 4, 3: 2}[values.shape[2]], 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def tiff_48(values, order, deflated):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflated else strip
    tags = {
        256: 24,
        257: 24,
        258: 16,
        259: 8 if deflated else 1,
        262: 2,
        273: 8,
        277: 3,
        278: 24,
        279: len(strip),
    }
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return start + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


WRITERS = {
    "a.png": png_48,
    "a.ppm": lambda values: b"P6 24 24 4095\n" + values.astype(">u2").tobytes(),
    "little.tif": lambda values: tiff_48(values, "<", False),
    "big.tif": lambda values: tiff_48(values, ">", False),
    "deflated.tif": lambda values: tiff_48(values, ">", True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_colour_files_keep_their_low_bytes(name):
    values = COLOUR.astype(np.uint16) * 16 + 7
    data = load_data(values, LABELS)
    Path(name).write_bytes(WRITERS[name](values[0]))
    np.testing.assert_array_equal(later(data, name), data.whole.images[:1])


def test_deep_files_that_cannot_be_read_in_full_are_refused():
    data = load_data(TWELVE, LABELS)
    Path("clear.png").write_bytes(png_48(np.dstack([TWELVE[0], TWELVE[0] * 0 + 65535])))
    with pytest.raises(CifarlabError, match="clear.png has 16 bits.*as an array"):
        later(data, "clear.png")
    with pytest.raises(CifarlabError, match="gap.tif holds NaN"):
        later(data, save(edited(UNIT[0], (3, 3), np.nan).astype(np.float32), "gap.tif"))


@pytest.mark.parametrize("name", ["turned.png", "turned.tif"])
def test_a_deep_file_is_turned_upright(name):
    data, exif = load_data(TWELVE, LABELS), Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(
        later(data, save(np.rot90(TWELVE[0]), name, exif=exif)), data.whole.images[:1]
    )


def test_format_1_keeps_the_scale_of_the_type():
    files = load_data(write_class_folders("set", TWELVE, LABELS), scale=4095, format_1=True)
    np.testing.assert_allclose(in_order(files).images, mapped(TWELVE, 0, 65535), atol=0.501)
    arrays = load_data(BAND, LABELS, format_1=True)
    np.testing.assert_allclose(arrays.whole.images, mapped(BAND, 0, 32767), atol=0.501)
    for given in ("set", load_data("set")):
        old = load_like(
            given, classes=files.classes, shape=files.shape, reading={"scale": 255}, labelled=True
        )
        np.testing.assert_array_equal(old.images, files.whole.images)
        np.testing.assert_array_equal(old.hashes, files.whole.hashes)
