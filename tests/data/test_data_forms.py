"""The same images, saved in every form, load alike; a damaged form is named."""

import gzip
import io
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import saved_forms as forms
from saved_forms import FORMS

from cifarlab.data import storage
from cifarlab.data.load import load_data, load_like, reopen
from cifarlab.errors import CifarlabError


def assert_holds(data, splits):
    for name, (images, labels) in splits.items():
        split = getattr(data, name)
        np.testing.assert_array_equal(split.images, images, strict=True)
        assert [int(data.classes[label]) for label in split.labels] == labels.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images_labels_and_sides(form, splits, tmp_path, monkeypatch):
    path = os.path.relpath(FORMS[form](tmp_path / "set", splits))
    data = load_data(path)
    assert_holds(data, splits)
    in_memory = load_data(*splits["train"], *splits["test"])
    np.testing.assert_array_equal(data.partition(0.2)[1].images, in_memory.partition(0.2)[1].images)

    for labelled in (True, False):
        if labelled or form not in ("labels csv", "labels csv zip"):
            again = load_like(path, classes=[0, 1, 2], shape=(3, 32, 32), reading={}, labelled=labelled)
            np.testing.assert_array_equal(again.images, splits["test"][0])
    monkeypatch.chdir(tmp_path.parent)
    assert reopen(json.loads(json.dumps(data.source))).fingerprint == data.fingerprint


def test_arrays_come_as_arguments_pairs_or_keys(splits):
    train, test = splits["train"], splits["test"]
    keyed = {"x_train": train[0], "y_train": train[1], "x_test": test[0], "y_test": test[1]}
    listed = [list(array) for array in (*train, *test)]
    for data in (
        load_data((train, test)),
        load_data(*train, test=test),
        load_data(keyed),
        load_data(*listed),
    ):
        assert_holds(data, splits)
        assert data.source is None
        assert load_data(data) is data


def test_images_and_labels_in_files_of_any_name(splits):
    np.save("a.npy", splits["train"][0])
    np.save("b.npy", splits["train"][1])
    data = load_data("a.npy", "b.npy")
    assert len(data.train) + len(data.test) == 60
    assert reopen(data.source).fingerprint == data.fingerprint


def test_one_npy_file_is_tested_with_the_labels_beside_it(splits, tmp_path):
    forms.write_npy(tmp_path, splits)
    split = load_like("x_test.npy", classes=[0, 1, 2], shape=(3, 32, 32), reading={}, labelled=True)
    assert split.labels.tolist() == splits["test"][1].tolist()


@pytest.mark.parametrize("place", [".", "data"])
def test_four_npy_files_are_the_default(place, splits, tmp_path):
    forms.write_npy(tmp_path / place, splits)
    assert_holds(load_data(root=tmp_path), splits)
    (tmp_path / place / "y_test.npy").unlink()
    with pytest.raises(CifarlabError, match="y_test.npy"):
        load_data(root=tmp_path)


def test_a_torchvision_root(splits, tmp_path):
    grey = {split: (images[..., 0], labels) for split, (images, labels) in splits.items()}
    raw = forms.write_idx(tmp_path / "data" / "MNIST" / "raw", grey)
    for path in list(raw.iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    assert load_data("data").shape == load_data("mnist").shape == (1, 32, 32)
    forms.write_cifar_python(tmp_path / "data", splits, names=["plane", "car", "bird"])
    assert load_data("CIFAR-10").classes == ["plane", "car", "bird"]
    with pytest.raises(CifarlabError, match="several data sets.*MNIST/raw"):
        load_data("data")


def test_cifar_100_uses_its_fine_labels(splits, tmp_path):
    for folder in ("py", "bin"):
        Path(folder).mkdir()
    for split, (images, labels) in splits.items():
        batch = {
            "data": forms.planes(images),
            "fine_labels": labels.tolist(),
            "coarse_labels": [7] * len(labels),
        }
        Path("py", split).write_bytes(pickle.dumps(batch))
        np.c_[labels * 0 + 7, labels, forms.planes(images)].astype(np.uint8).tofile(f"bin/{split}.bin")
    assert_holds(load_data("py"), splits)
    assert_holds(load_data("bin"), splits)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_nothing_in_a_file_is_ever_run(splits, tmp_path):
    forms.write_cifar_python(tmp_path, splits)
    Path("cifar-10-batches-py/data_batch_2").write_bytes(pickle.dumps({"data": Touches()}))
    with pytest.raises(CifarlabError, match="data_batch_2.*not allowed"):
        load_data("cifar-10-batches-py")
    np.savez("objects.npz", x=np.array([Touches()]), y=[1])
    with pytest.raises(CifarlabError, match="Python objects"):
        load_data("objects.npz")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("form", "file"),
    [
        ("npy", "x_train.npy"),
        ("cifar python", "data_batch_3"),
        ("cifar binary", "test_batch.bin"),
        ("idx", "train-images-idx4-ubyte.gz"),
        ("parquet", "train-00000-of-00001.parquet"),
        ("keras npz", "set.npz"),
        ("cifar python tar", "set.tar.gz"),
    ],
)
def test_a_file_that_was_cut_short_is_named(form, file, splits, tmp_path):
    path = FORMS[form](tmp_path / "set", splits)
    [damaged] = tmp_path.rglob(file)
    damaged.write_bytes(damaged.read_bytes()[: damaged.stat().st_size // 2 + 1])
    with pytest.raises(CifarlabError, match=file):
        load_data(path)


@pytest.mark.parametrize("batch", [2, 5])
def test_a_missing_cifar_batch_is_named(batch, splits, tmp_path, monkeypatch):
    monkeypatch.setattr("cifarlab.data.ingest.array_files.OFFICIAL_BATCH_SIZE", 12)
    forms.write_cifar_python(tmp_path, splits)
    Path(f"cifar-10-batches-py/data_batch_{batch}").unlink()
    with pytest.raises(CifarlabError, match=f"lacks data_batch_{batch}"):
        load_data("cifar-10-batches-py")


def test_paths_that_hold_no_data():
    Path("empty").mkdir()
    Path("notes.docx").write_text("x")
    for path, message in [
        ("cifra10", "Did you mean 'cifar10'"),
        ("empty", "empty"),
        ("notes.docx", "no form"),
    ]:
        with pytest.raises(CifarlabError, match=message):
            load_data(path)


@pytest.mark.parametrize(
    "name", ["../outside.png", "a/../../outside.png", "..\\outside.png", "{here}/outside.png"]
)
@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_cannot_write_outside_its_folder(kind, name, tmp_path, cache):
    name = name.format(here=tmp_path)
    if kind == "zip":
        with zipfile.ZipFile("set.zip", "w") as archive:
            archive.writestr(name, b"x")
    else:
        with tarfile.open("set.tar", "w") as archive:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(CifarlabError, match="outside the archive's folder"):
        load_data(f"set.{kind}")
    assert not [*tmp_path.rglob("outside.png"), *cache.rglob("outside.png")]


def test_links_in_an_archive_are_refused(tmp_path):
    link = tarfile.TarInfo("cats")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("set.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(CifarlabError, match="is a link"):
        load_data("set.tar")


def test_expansion_past_the_limit_is_refused_before_anything_is_written(cache, monkeypatch):
    Path("x-images-idx3-ubyte.gz").write_bytes(gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 10**6, 999, 999)))
    monkeypatch.setattr("cifarlab.data.ingest.archive.ALWAYS_ALLOWED_BYTES", 2**20)
    np.savez_compressed("zeros.npz", x=np.zeros((4096, 32, 32), np.uint8))
    Path("zeros").mkdir()
    Path("zeros/0.png").write_bytes(bytes(2**22))
    Path("zeros.csv.gz").write_bytes(gzip.compress(b"0," * 2**21))
    for path in (
        "x-images-idx3-ubyte.gz",
        "zeros.npz",
        "zeros.csv.gz",
        shutil.make_archive("zeros", "gztar", "zeros"),
    ):
        with pytest.raises(CifarlabError, match="past the limit of 200 times"):
            load_data(path)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_changed_archive_is_unpacked_again(splits, tmp_path):
    FORMS["keras npz"](tmp_path / "set", splits)
    load_data("set.npz")
    swapped = {"train": splits["test"], "test": splits["train"]}
    FORMS["keras npz"](tmp_path / "set", swapped)
    assert_holds(load_data("set.npz"), swapped)


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.transpose(0, 3, 1, 2) / 255])
def test_large_data_stays_on_disk(convert, splits, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("cifarlab.data.ingest.arrays.MAX_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(storage, "CHUNK_VALUES", 20_000)
    data = load_data(forms.write_npy(tmp_path, {name: (convert(x), y) for name, (x, y) in splits.items()}))
    assert isinstance(data.train.images, np.memmap)
    assert_holds(data, splits)


def test_loading_needs_no_heavy_library(splits, tmp_path):
    forms.write_npy(tmp_path / "arrays", splits)
    forms.write_label_tables(tmp_path / "files", splits)
    code = (
        "import sys, cifarlab as cl; [cl.load_data(d).check() for d in ('arrays', 'files', 'digits')];"
        "print({'torch', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
