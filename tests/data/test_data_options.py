"""The options of load_data, as keywords, flags and YAML keys; and archives."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from saved_forms import pictures, save, write_class_folders
from torch.utils.data import DataLoader

import cifarlab as cl
from cifarlab.cli import main
from cifarlab.data.ingest.archive import unpack
from cifarlab.data.load import reopen
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(60)
QUICK = {"recipe": "simple-cnn", "epochs": 1, "progress": False}
QUICK_FLAGS = ["--recipe", "simple-cnn", "--epochs", "1", "--quiet"]


@pytest.fixture
def photos():
    write_class_folders("photos", IMAGES, LABELS)
    return "photos"


@pytest.mark.parametrize(
    "option",
    [
        {"fit": "zoom"},
        {"scale": (9, 2)},
        {"scale": "nan"},
        {"classes": "names.txt"},
        {"classes": {"a", "b", "c"}},
        {"image_shape": 2.5},
        {"test_fraction": 10},
        {"encoding": "hex"},
        {"groups": True},
        {"split_column": True},
        {"flip": "no"},
    ],
)
def test_a_bad_value_is_named(option):
    with pytest.raises(CifarlabError, match=f"^{next(iter(option))} is .*Give"):
        cl.load_data(IMAGES, LABELS, **option)


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "cp1252"},
        {"split_column": "set"},
        {"label_column": "kind"},
        {"image_column": "file"},
        {"test_fraction": 0.3},
        {"layout": "planes"},
        {"image_shape": 8},
        {"classes": ["a", "b", "c"], "regression": True},
    ],
)
def test_an_option_that_cannot_act_is_refused(option, digits):
    with pytest.raises(CifarlabError, match=f"{next(iter(option))}.* has no effect"):
        cl.load_data(IMAGES[:50], LABELS[:50], IMAGES[50:], LABELS[50:], **option)
    with pytest.raises(CifarlabError, match=f"already loaded. Give {next(iter(option))}"):
        cl.load_data(digits, **option)


def test_a_source_keeps_format_1(photos):
    assert cl.load_data(photos, format_1=True).source["format_1"]
    with pytest.raises(CifarlabError, match="layout has no effect"):
        cl.load_data(photos, layout="nchw")
    source = cl.load_data(photos).source | {"format_1": True, "layout": "nchw"}
    assert reopen(source).source == source


def test_format_1_reads_a_loader_as_its_whole_dataset():
    loader = DataLoader(cl.CIFARLoader(IMAGES, LABELS), sampler=range(30))
    data = cl.load_data({"what": loader, "format_1": True})
    assert len(data.train) + len(data.test) == 60


def test_a_compiled_pattern_is_stored_as_text(photos):
    text = cl.load_data(photos, groups=re.compile(r"(\d+)\.PNG", re.IGNORECASE)).source["groups"]
    assert re.search(text, "a/12.png")[1] == "12"
    assert cl.load_data(photos, groups=lambda name: name[:2]).source is None


def test_flags_keywords_and_files_load_the_same_data(capsys):
    np.save("rows.npy", IMAGES[..., 0].reshape(60, -1).astype(np.uint16) * 4)
    np.save("kinds.npy", LABELS)
    sides = IMAGES.shape[1:3]
    options = {"classes": ["c", "b", "a"], "scale": 1020, "image_shape": list(sides), "test_fraction": 0.3}
    options |= {"labels": "kinds.npy", "groups": False, "fit": "stretch"}
    wanted = cl.load_data("rows.npy", **options, flip=False)
    flags = "--data rows.npy --labels kinds.npy --classes c,b,a --scale 1020 --test-fraction 0.3 --no-groups"
    flags += f" --fit stretch --no-data-flip --image-shape {sides[0]}x{sides[1]} --name first"
    assert main([*flags.split(), *QUICK_FLAGS]) == 0
    assert cl.open_run("first").loop.record.data["source"] == wanted.source
    Path("top.yaml").write_text(yaml.safe_dump({"data": "rows.npy", "data_flip": False, **options}))
    Path("in.yaml").write_text(yaml.safe_dump({"data": {"what": "rows.npy", "flip": False, **options}}))
    saved = cl.open_run("first").save_config("saved.yaml")
    assert cl.train("rows.npy", **options, data_flip=False, **QUICK).name == "first"
    for file in ("top.yaml", "in.yaml", saved):
        assert cl.train(config=file, **QUICK).name == "first"
        assert cl.Run(config=file, recipe="simple-cnn", classes="x,y,z").data.classes == ["x", "y", "z"]
    group = cl.train(config="top.yaml", seeds=2, **QUICK)
    assert [run.data.fingerprint for run in group] == [wanted.fingerprint] * 2


def test_numbers_in_classes_reorder_the_labels():
    data = cl.load_data(IMAGES[:50], LABELS[:50], IMAGES[50:], LABELS[50:], classes="2,1,0")
    assert [data.classes[label] for label in data.test.labels] == list(LABELS[50:])


def test_a_search_takes_the_options_and_does_not_search_their_lists():
    np.savez("set", x=IMAGES, y=LABELS)
    Path("search.yaml").write_text(
        "data: {what: set.npz, test_fraction: 0.3}\nclasses: [a, b, c]\nlr: [0.1, 0.01]"
    )
    data = cl.search(config="search.yaml", trials=1, test_fraction=0.4, **QUICK).best.data
    assert data.fingerprint == cl.load_data("set.npz", classes=["a", "b", "c"], test_fraction=0.4).fingerprint


def test_testing_takes_the_options_for_its_table(photos, capsys):
    cl.train(photos, **QUICK)
    for row in range(6):
        save(255 - IMAGES[row], f"new/{row}.png")
    Path("new.csv").write_text("file,mine,theirs\n" + "".join(f"{n}.png,{n % 3},0\n" for n in range(6)))
    assert (
        cl.open_run().test(("new", "new.csv"), label_column="mine").examples.labels.tolist() == [0, 1, 2] * 2
    )
    assert main(["--mode", "test", "--data", "new", "--labels", "new.csv", "--label-column", "mine"]) == 0
    assert main(["--mode", "test", "--label-column", "mine"]) == 2 and "--data" in capsys.readouterr().err
    with pytest.raises(CifarlabError, match="classes cannot be given"):
        cl.open_run().predict("new", classes=["a", "b", "c"])


def test_emnist_is_upright_except_for_a_run_that_trained_on_it_sideways():
    Path("set").mkdir()
    for kind, array in (("images", IMAGES[..., 0].transpose(0, 2, 1)), ("labels", LABELS.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        for split, rows in (("train", array), ("test", array[::-1])):
            Path(f"set/emnist-letters-{split}-{kind}-idx{array.ndim}-ubyte").write_bytes(
                header + rows.tobytes()
            )
    data = cl.load_data("set")
    np.testing.assert_array_equal(data.train.images, IMAGES[..., :1])
    old = reopen(data.source | {"format_1": True})
    np.testing.assert_array_equal(old.train.images, IMAGES[..., :1].transpose(0, 2, 1, 3))


def write_unmarked_zip(classes, encoding):
    """zipfile marks every name that is not ASCII, so the bytes are put in afterwards."""
    stand_ins = [letter * len(name.encode(encoding)) for letter, name in zip("XY", classes, strict=True)]
    with zipfile.ZipFile("set.zip", "w") as archive:
        for row, image in enumerate(IMAGES):
            save(image, "one.png")
            archive.write("one.png", f"{stand_ins[row % 2]}/image{row}.png")
    content = Path("set.zip").read_bytes()
    for stand_in, name in zip(stand_ins, classes, strict=True):
        content = content.replace(f"{stand_in}/image".encode(), f"{name}/image".encode(encoding))
    Path("set.zip").write_bytes(content)


@pytest.mark.parametrize("encoding", ["utf-8", "cp850"])
def test_a_zip_from_macos_or_western_windows_opens(encoding):
    write_unmarked_zip(["crème", "Ørsted größe"], encoding)
    assert cl.load_data("set.zip").classes == ["crème", "Ørsted größe"]


@pytest.mark.parametrize(("classes", "encoding"), [(["кот", "собака"], "cp866"), (["ねこ", "犬"], "cp932")])
def test_a_zip_in_another_alphabet_asks_for_its_code_page(classes, encoding):
    write_unmarked_zip(classes, encoding)
    with pytest.raises(CifarlabError, match=f"Set encoding.*{encoding}"):
        cl.load_data("set.zip")
    assert cl.load_data("set.zip", encoding=encoding).classes == classes


def test_files_removed_from_the_cache_are_unpacked_again(photos):
    archive = Path(shutil.make_archive("set", "gztar", photos))
    whole = cl.load_data(archive).fingerprint
    next(unpack(archive).glob("0/*.png")).unlink()
    assert cl.load_data(archive).fingerprint == whole
    shutil.rmtree(unpack(archive) / "1")
    assert cl.load_data(archive).fingerprint == whole
