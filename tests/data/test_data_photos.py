"""Folders of image files: what is in them, how they are decoded, and the cache."""

import gc
import os
import pickle
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from saved_forms import pictures, png, save, write_class_folders

from cifarlab.data.ingest import decode, photos
from cifarlab.data.ingest.decode import PngStack
from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(30)


def read(path, shape=(3, 32, 32), **reading):
    return load_like(path, classes=[0, 1], shape=shape, reading=reading, labelled=False)


def by_id(data):
    return {name: image for s in (data.train, data.test) for name, image in zip(s.ids, s.images, strict=True)}


@pytest.fixture
def decoded(monkeypatch):
    """The name and shape of each file that goes through the decoder."""
    calls = []

    def counting(content, name, form):
        calls.append((Path(name).name, form.shape))
        return decode.decode(content, name, form)

    monkeypatch.setattr(photos, "decode", counting)
    return calls


def test_a_folder_as_people_keep_it(said):
    write_class_folders("set", IMAGES, np.array([1, 2, 10])[LABELS])
    for clutter in (".ipynb_checkpoints/a.png", "__MACOSX/1/a.png", "1/.ipynb_checkpoints/0-checkpoint.png"):
        save(IMAGES[0], f"set/{clutter}")
    for clutter in (".DS_Store", "1/._0.png", "2/Thumbs.db", "2/notes.txt"):
        Path("set", clutter).write_bytes(b"\0\5\26\7")
    save(pictures(1, (90, 50))[0][0], "set/2/holiday/IMG_1.JPG", format="JPEG")
    Path("set/10/cut.png").write_bytes(png(IMAGES[0])[:600])
    Path("set/10/empty.jpg").touch()
    data = load_data("set")
    assert data.classes == ["1", "2", "10"]
    assert len(by_id(data)) == 31
    assert {Path(name).name for name in data.skipped} == {"cut.png", "empty.jpg", "notes.txt"}
    assert "cut.png (damaged" in said[0]
    for split in (data.train, data.test):
        assert [data.classes[label] for label in split.labels] == [name.split("/")[0] for name in split.ids]


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("side", [32, 400])
def test_exif_rotation_is_undone(ending, side):
    upright = Image.fromarray(IMAGES[0]).resize((side, side))
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = save(upright.transpose(Image.Transpose.ROTATE_90), f"turned.{ending}", exif=exif)
    assert np.abs(read(turned).images[0].astype(int) - IMAGES[0]).mean() < 4


def test_palette_16_bit_cmyk_and_transparent_images():
    palette = Image.fromarray(IMAGES[0]).quantize(64)
    grey = IMAGES[0, ..., 0]
    clear = np.dstack([IMAGES[0], np.tile(np.repeat([0, 255], 16), (32, 1))]).astype(np.uint8)
    for name, image, expected in [
        ("palette.png", palette, np.asarray(palette.convert("RGB"))),
        ("deep.png", grey.astype(np.uint16) * 257, np.dstack([grey] * 3)),
        ("print.tif", Image.fromarray(IMAGES[0]).convert("CMYK"), IMAGES[0]),
        ("clear.png", clear, np.where(clear[..., 3:], IMAGES[0], 255)),
    ]:
        np.testing.assert_array_equal(read(save(image, name)).images[0], expected)


@pytest.mark.parametrize("ending", ["png", "tif"])
def test_files_whose_fourth_band_is_not_transparency_are_refused(ending):
    bands = np.concatenate([IMAGES, 255 - IMAGES[..., :1]], axis=3)
    with pytest.raises(CifarlabError, match="fourth band"):
        load_data(write_class_folders("bands", bands, LABELS, ending=ending))
    bands[..., 3] = 255
    np.testing.assert_array_equal(
        by_id(load_data(write_class_folders("opaque", bands, LABELS, ending=ending)))[f"0/0.{ending}"],
        IMAGES[0],
    )


def test_heic_needs_its_extra(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.fromarray(IMAGES[0]).resize((64, 64))).save("IMG.HEIC", quality=95)
    assert np.abs(read("IMG.HEIC").images[0].astype(int) - IMAGES[0]).mean() < 4
    monkeypatch.setattr(decode, "_formats", lambda: ("PNG",))
    with pytest.raises(CifarlabError, match=r"IMG.HEIC.*cifarlab\[heic\]"):
        read("IMG.HEIC")


@pytest.mark.parametrize("size", [(1200, 700), (500, 1600), (40, 62)])
@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_circle_stays_a_circle(size, fit):
    rows, columns = np.indices(size) - (np.array(size)[:, None, None] - 1) / 2
    disc = (np.hypot(rows, columns) < min(size) / 4).astype(np.uint8) * 255
    inside = read(save(disc, "disc.jpg"), (1, 64, 64), fit=fit).images[0, ..., 0] > 127
    across = 32 if fit == "crop" else 32 * min(size) / max(size)
    assert (inside.any(0).sum(), inside.any(1).sum()) == pytest.approx((across, across), abs=2)


def test_photos_wait_for_the_size_and_are_decoded_once(decoded, monkeypatch):
    monkeypatch.setattr(photos, "QUICK_PIXELS", 0)
    large, labels = pictures(18, (300, 400))
    data = load_data(write_class_folders("set", large, labels, ending="jpg"))
    assert not decoded
    sized = pickle.loads(pickle.dumps(data)).at_size(48)
    assert sized.at_size(48) is sized
    assert sorted(decoded) == sorted((f"{row}.jpg", (3, 48, 48)) for row in range(18))
    expected = Image.fromarray(large[0]).resize((48, 48))
    assert np.abs(by_id(sized)["0/0.jpg"].astype(int) - np.asarray(expected)).mean() < 2
    assert data.shape == (3, 64, 64)
    assert data.test.ids.tolist() == sized.test.ids.tolist()
    assert data.train.hashes.tolist() == sized.train.hashes.tolist()
    assert data.fingerprint != sized.fingerprint


def test_small_images_are_not_enlarged():
    data = load_data(write_class_folders("set", IMAGES, LABELS))
    assert data.at_size(224) is data
    assert data.at_size(16).shape == (3, 16, 16)


def test_one_colour_image_among_grey_ones_keeps_its_colour():
    grey, labels = pictures(90)
    assert load_data(write_class_folders("set", grey[..., 0], labels)).shape == (1, 32, 32)
    save(IMAGES[1], "set/0/1.png")
    np.testing.assert_array_equal(by_id(load_data("set"))["0/1.png"], IMAGES[1])


@pytest.mark.wine_lacks("symbolic links")
def test_a_broken_link_is_named_and_a_loop_is_not_followed(said):
    write_class_folders("set", IMAGES, LABELS)
    try:
        Path("set/1/gone.png").symlink_to("nowhere.png")
    except OSError:
        pytest.skip("Windows makes symbolic links only for administrators, or in developer mode")
    Path("set/1/loop").symlink_to(Path("set").absolute(), target_is_directory=True)
    data = load_data("set")
    assert len(by_id(data)) == 30 and [Path(name).name for name in data.skipped] == ["gone.png"]


def test_the_cache_follows_content(decoded, cache):
    write_class_folders("set", IMAGES, LABELS, ending="bmp")
    first = load_data("set").fingerprint
    decoded.clear()
    assert load_data("set").fingerprint == load_data(shutil.copytree("set", "copy")).fingerprint == first
    assert not decoded
    gc.collect()  # Windows keeps a pack while it is mapped.

    before = Path("set/0/0.bmp").stat()
    save(255 - IMAGES[0], "set/0/0.bmp")
    os.utime("set/0/0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    save(255 - IMAGES[1], "set/1/new.bmp")
    images = by_id(load_data("set"))
    assert sorted(name for name, _ in decoded) == ["0.bmp", "new.bmp"]
    np.testing.assert_array_equal(images["0/0.bmp"], 255 - IMAGES[0])
    np.testing.assert_array_equal(images["2/29.bmp"], IMAGES[29])
    assert len(list(cache.rglob("pixels.npy"))) == 1


@pytest.mark.parametrize("file", ["pixels.npy", "index.npy", "failures.json"])
def test_a_damaged_cache_is_rebuilt(file, cache):
    first = load_data(write_class_folders("set", IMAGES, LABELS)).fingerprint
    gc.collect()  # Windows lets nobody damage a pack while it is mapped.
    next(cache.rglob(file)).write_bytes(b"")
    assert load_data("set").fingerprint == first


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize("channels", [1, 3])
def test_stacked_pngs_decode_as_each_does_alone(channels):
    rng, stack, alone = np.random.default_rng(0), PngStack((channels, 5, 7)), []
    for _ in range(50):
        lines = rng.integers(0, 256, (5, 1 + 7 * channels), np.uint8)
        lines[:, 0] = rng.integers(0, 5, 5)
        packed = zlib.compress(lines.tobytes())
        content = b"".join([
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBBBB", 7, 5, 8, 0 if channels == 1 else 2, 0, 0, 0)),
            chunk(b"IDAT", packed[:9]), chunk(b"IDAT", packed[9:]), chunk(b"IEND", b""),
        ])  # fmt: skip
        assert not stack.add(content[:-20])
        assert not stack.add(content[:33] + chunk(b"tRNS", bytes(6)) + content[33:])
        assert stack.add(content)
        alone.append(decode.decode(content, "", decode.Form((channels, 5, 7), "crop"))[0])
    np.testing.assert_array_equal(stack.decode(), alone)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = png(IMAGES[0])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    write_class_folders("set", IMAGES, LABELS)
    Path("set/1/vast.png").write_bytes(content[:8] + header + content[33:])
    with pytest.raises(CifarlabError, match="vast.png.*past the limit of 80,000,000"):
        load_data("set")


def test_split_folders_use_the_training_classes():
    names = np.array(["a", "b", "c"])[LABELS]
    write_class_folders("set/Training", IMAGES, names)
    write_class_folders("set/valid", 255 - IMAGES[:6], names[:6])
    write_class_folders("set/seg_test/seg_test", IMAGES[[0, 2]] // 2, ["a", "c"])
    data = load_data("set")
    assert data.test.labels.tolist() == [0, 2]
    assert [len(split) for split in data.partition(0.1)] == [30, 6]
    save(IMAGES[0], "set/seg_test/seg_test/d/0.png")
    with pytest.raises(CifarlabError, match="class 'd', unknown to training"):
        load_data("set")


def test_classes_may_be_called_train_or_test():
    write_class_folders("vehicles", IMAGES, np.array(["bus", "test tube", "train"])[LABELS])
    assert load_data("vehicles").classes == ["bus", "test tube", "train"]
    assert len(read("vehicles")) == 30


def test_unlabelled_images_can_be_predicted_but_not_trained_on():
    for row in (10, 2, 1):
        save(IMAGES[row], f"loose/{row}.png")
    assert read("loose").ids.tolist() == ["1.png", "2.png", "10.png"]
    with pytest.raises(CifarlabError, match="has no labels"):
        load_data("loose")
    for images in (["loose/2.png"], Image.open("loose/2.png"), [IMAGES[2], IMAGES[0, :20]]):
        np.testing.assert_array_equal(read(images).images[0], IMAGES[2])


def write_two_classes(folder, names=("a", "b")):
    for row, image in enumerate(IMAGES):
        save(image, Path(folder, names[row % 2], f"{row}.png"))


def test_runs_kept_inside_the_data_folder_are_not_data():
    write_two_classes(".")
    before = load_data(".")
    save(IMAGES[0][::-1], "checkpoint/first/curves.png")
    Path("history_csv").mkdir()
    Path("history_csv/first.csv").write_text("epoch,step\n1,10\n2,20\n")
    after = load_data(".")
    assert (after.classes, after.fingerprint, after.skipped) == (["a", "b"], before.fingerprint, {})


def test_images_beside_the_split_folders_are_listed_as_skipped():
    write_two_classes("set/train")
    write_two_classes("set/test")
    save(IMAGES[0], "set/loose.png")
    assert list(load_data("set").skipped) == ["loose.png"]


def test_accents_in_a_zip_that_does_not_mark_its_names_as_utf8():
    write_two_classes("set", ("b", "cafXX"))
    content = Path(shutil.make_archive("set", "zip", "set")).read_bytes()
    Path("mac.zip").write_bytes(content.replace(b"cafXX", "café".encode()))
    assert load_data("mac.zip").classes == ["b", "café"]
    Path("dos.zip").write_bytes(content.replace(b"cafXX", "cafés".encode("cp437")))
    assert load_data("dos.zip").classes == ["b", "cafés"]


def test_the_paths_from_a_glob_are_read():
    write_two_classes("set")
    assert len(read(Path("set").glob("a/*.png"))) == 15


def test_split_folders_with_longer_names_are_not_classes_when_a_third_lies_beside_them():
    write_two_classes("set/seg_train/seg_train")
    write_two_classes("set/seg_test/seg_test")
    save(IMAGES[0], "set/seg_pred/seg_pred/1.png")
    data = load_data("set")
    assert (data.classes, len(data.train), len(data.test)) == (["a", "b"], 30, 30)


def test_a_test_folder_beside_the_class_folders_is_not_trained_on():
    write_two_classes("set")
    save(IMAGES[0], "set/test/1.png")
    with pytest.raises(CifarlabError, match="test/ beside its class folders"):
        load_data("set")
    assert len(read("set")) == 31
