"""What is taken as images, labels and splits from tables, DataFrames and folders; and when that is refused."""

import os
import shlex
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from saved_forms import pictures, png, save, write_class_folders

from cifarlab import flags
from cifarlab.analysis.as_code import command_line
from cifarlab.data.ingest.options import LoadOptions, take_data
from cifarlab.data.ingest.paths import read_path
from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(24, (8, 8))
ROWS = np.arange(24)
NAMES = np.array(["ant", "bee", "cat"])[LABELS]
FILES = [f"{row}.png" for row in ROWS]
PATIENTS = [f"p{row // 2}" for row in ROWS]


def files(*folders):
    """Each image in set/, in the folder given for its row. The folders are used in turn."""
    ways = [str(folders[row % len(folders)]) for row in ROWS]
    return [save(IMAGES[row], Path("set", ways[row], FILES[row])).as_posix() for row in ROWS]


def table(name="set/table.csv", **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def rows_of(split):
    return [next(row for row in ROWS if (IMAGES[row] == image).all()) for image in split.images]


def assert_true_labels(data, names=NAMES):
    splits = [split for split in (data.train, data.val, data.test) if split is not None]
    labels = {row: data.classes[n] for s in splits for row, n in zip(rows_of(s), s.labels, strict=True)}
    assert labels == dict(enumerate(names))


def read(**options):
    return read_path(Path("set").absolute(), LoadOptions(**options))


FRAMES = {
    "relative paths": lambda: {"path": files("a")},
    "absolute paths": lambda: {"where": [Path(path).absolute() for path in files("a", "b")]},
    "pictures": lambda: {"photo": list(map(Image.fromarray, IMAGES)), "file": FILES},
    "arrays": lambda: {"x": list(IMAGES)},
    "bytes": lambda: {"content": list(map(png, IMAGES))},
    "hub bytes": lambda: {"image": [{"bytes": png(image), "path": None} for image in IMAGES]},
    "hub paths": lambda: {"image": [{"bytes": None, "path": path} for path in files("a")]},
    "pixels": lambda: {f"pixel{n}": values for n, values in enumerate(IMAGES.reshape(24, -1).T)},
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_dataframe_trains_and_predicts(form):
    frame = pd.DataFrame(FRAMES[form]() | {"kind": pd.Categorical(NAMES)}).iloc[::-1]
    data = load_data(frame)
    assert_true_labels(data)
    again = frame.assign(split=["train", "test"] * 12).iloc[[0, 5, 5]]
    split = load_like(again, classes=data.classes, shape=data.shape, reading=data.reading, labelled=False)
    assert (rows_of(split), split.labels) == ([23, 18, 18], None)


def test_a_dataframe_of_numbers_is_still_an_array():
    assert_true_labels(load_data(pd.DataFrame(IMAGES.reshape(24, -1)), NAMES))
    features = pd.DataFrame({"length": ROWS / 2, "width": -ROWS})
    data = load_data(features, NAMES)
    split = load_like(features, classes=data.classes, shape=data.shape, reading=data.reading, labelled=False)
    np.testing.assert_array_equal(split.images.squeeze(), features)


def test_file_names_may_be_the_index_but_leftover_row_numbers_are_not():
    files("a")
    assert_true_labels(load_data("set", pd.DataFrame({"label": NAMES}, index=FILES)))
    assert_true_labels(load_data("set", pd.Series(NAMES, index=FILES)))
    assert_true_labels(load_data("set", pd.DataFrame({"label": NAMES, "n": ROWS}).set_index("n")))
    with pytest.raises(CifarlabError, match="nor names image files"):
        load_data("set", pd.DataFrame({"label": NAMES}).iloc[::-1])
    with pytest.raises(CifarlabError, match="missing in row 3"):
        load_data("set", pd.DataFrame({"file": FILES, "label": np.where(ROWS == 3, None, NAMES)}))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("metadata.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("metadata.parquet", lambda frame, path: frame.to_parquet(path)),
        ("anything.csv.gz", lambda frame, path: frame.rename(columns={"label": "dx"}).to_csv(path)),
        ("labels.txt", lambda frame, path: frame.to_csv(path, sep=" ", header=False, index=False)),
    ],
)
def test_a_table_goes_before_folders_that_only_store(name, write):
    paths = [path.removeprefix("set/") for path in files("batch_1", "batch_2")]
    with pytest.raises(CifarlabError, match="only to store.*label_column"):
        load_data("set")
    assert load_data("set", label_column="folder").classes == ["batch_1", "batch_2"]
    write(pd.DataFrame({"file_name": paths, "label": NAMES}), f"set/{name}")
    assert_true_labels(load_data("set"))
    assert_true_labels(load_data(f"set/{name}"))


def test_a_tables_paths_may_lead_out_of_its_folder():
    paths = files("a")
    save(255 - IMAGES[0], "lists/old/0.png")
    for cells in (map(os.path.abspath, paths), [f"../{path}" for path in paths]):
        assert_true_labels(load_data(table("lists/all.csv", path=list(cells), label=NAMES)))


def test_each_folder_may_have_its_own_table():
    files("north", "south")
    for at, site in enumerate(("north", "south")):
        table(f"set/{site}/metadata.csv", file=FILES[at::2], label=NAMES[at::2])
    assert_true_labels(load_data("set"))


def test_one_hot_tables_in_split_folders_beside_a_table_of_sizes():
    files(*np.where(HELD, "valid", "train"))
    table("set/a_sizes.csv", file=FILES, width=ROWS, height=ROWS)
    for split, rows in (("train", ROWS[~HELD]), ("valid", ROWS[HELD])):
        table(f"set/{split}/_classes.csv", id=rows, **{name: (NAMES[rows] == name) * 1 for name in NAMES})
    assert_true_labels(data := load_data("set"))
    assert rows_of(data.val) == list(ROWS[HELD])


def test_the_join_is_by_file_names_and_else_must_be_plain():
    files("a")
    assert_true_labels(load_data("set", table(id=ROWS, fname=FILES[::-1], kind=NAMES[::-1])))
    table(id=ROWS, number=ROWS[::-1], label=NAMES[::-1])
    with pytest.raises(CifarlabError, match="both 'id' and 'number'.*image_column"):
        load_data("set")
    assert_true_labels(load_data("set", image_column="number"))
    with pytest.raises(CifarlabError, match="no image file for 'IMG_0.png'"):
        load_data("set", table(id=ROWS, fname=[f"IMG_{name}" for name in FILES], label=NAMES))


def test_a_path_under_test_is_not_its_namesake_under_train():
    files("train")
    with pytest.raises(CifarlabError, match="no image file for 'test/0.png'"):
        load_data("set/train", table(file=["test/0.png", *FILES], label=["ant", *NAMES]))


HELD = ROWS >= 18


@pytest.mark.parametrize(
    ("columns", "split"),
    [
        ({"is_valid": HELD}, "val"),
        ({"IsTest": HELD * 1}, "test"),
        ({"is_train": np.where(HELD, "no", "Yes")}, "test"),
        ({"train": ~HELD, "validation": HELD}, "val"),
        ({"Usage": np.where(HELD, "PublicTest", "Training")}, "test"),
        ({"stage": np.where(HELD, "VAL", "TRAIN"), "fold": ROWS % 5}, "val"),
        ({"whatever": np.where(HELD, "test set", "train set")}, "test"),
    ],
)
def test_split_columns_as_people_spell_them(columns, split):
    files("a")
    table(file=FILES, kind=NAMES, **columns)
    data = load_data("set")
    assert rows_of(getattr(data, split)) == list(ROWS[HELD])
    assert next(iter(columns)) in data.read_as["splits"]
    assert list(read(split_column=False)) == ["all"]


@pytest.mark.parametrize(
    "columns",
    [
        {"is_valid": ~HELD},
        {"is_valid": np.where(HELD, "maybe", "no")},
        {"split": ROWS % 3},
        {"set": np.where(HELD, "extra", "train")},
        {"split": np.where(HELD, "test", "train"), "is_test": ROWS < 6},
    ],
)
def test_an_unclear_split_is_refused(columns):
    files("a")
    table(file=FILES, label=NAMES, **columns)
    with pytest.raises(CifarlabError, match="split_column"):
        load_data("set")
    assert_true_labels(load_data("set", split_column=False))


def test_other_columns_are_kept_and_are_no_splits():
    files("a")
    table(file=FILES, dx=NAMES, patient=PATIENTS, fold=ROWS % 5)
    with pytest.raises(CifarlabError, match="'dx', 'patient' could hold the labels.*label_column"):
        load_data("set")
    part = read(groups="patient")["all"]
    assert list(part.labels) == list(NAMES)
    assert (list(part.columns), list(part.columns["patient"])) == (["patient", "fold"], PATIENTS)
    table(file=FILES, label=NAMES, stage=["I", "II"] * 12, set=["A", "B"] * 12)
    assert list(read()) == ["all"]


def test_a_class_called_train_is_no_split():
    vehicles = np.array(["bus", "test tube", "train"])[LABELS]
    assert_true_labels(load_data(pd.DataFrame({"path": files(*vehicles), "label": vehicles})), vehicles)
    assert_true_labels(
        load_data("set", table(file=FILES, **{v: (vehicles == v) * 1 for v in vehicles})), vehicles
    )


def test_class_folders_take_splits_and_columns_from_a_table():
    files(*NAMES)
    table(file=FILES, patient=PATIENTS)
    assert list(read()["all"].columns["patient"]) == [
        PATIENTS[row] for row in np.argsort(LABELS, kind="stable")
    ]
    table(file=FILES, species=LABELS, sex=["f", "m"] * 12, split=np.where(HELD, "test", "train"))
    assert_true_labels(data := load_data("set"))
    assert sorted(rows_of(data.test)) == list(ROWS[HELD])


@pytest.mark.parametrize("column", ["label", "dx"])
def test_class_folders_that_disagree_with_a_table_are_refused(column):
    files(*NAMES)
    mended = np.where(ROWS == 0, "bee", NAMES)
    table(file=FILES, **{column: mended})
    with pytest.raises(CifarlabError, match=f"column '{column}' or in the folders' names.*label_column"):
        load_data("set")
    assert_true_labels(load_data("set", label_column=column), mended)
    assert_true_labels(load_data("set", label_column="folder"))


def test_a_table_that_is_not_needed_stops_nothing():
    files(*NAMES)
    Path("set/credits.csv").write_bytes(b"file,photographer\n0.png,Jos\xe9\n1.png,A,B\n99.png,Al\n")
    Path("set/noise.csv").write_bytes(bytes(range(256)))
    Path("set/cut.csv.gz").write_bytes(b"\x1f\x8b")
    Path("set/costs.xlsx").touch()
    table("set/labels.csv", ClassId=[0, 1, 2], Name=["ant", "bee", "cat"])
    assert_true_labels(load_data("set"))


def test_a_spreadsheet_of_labels_is_named():
    files("images")
    Path("set/diagnoses.xlsx").touch()
    for arguments in (["set"], ["set", "set/diagnoses.xlsx"]):
        with pytest.raises(CifarlabError, match="diagnoses.xlsx is a spreadsheet. Save it as"):
            load_data(*arguments)


def test_one_split_in_class_folders_and_another_in_a_table():
    files(*np.where(HELD, "val/images", [f"train/{name}/images" for name in NAMES]))
    Path("set/train/ant/ant_boxes.txt").write_text("0.png\t0\t1\t7\t7")
    Path("set/val/val_annotations.txt").write_text(
        "".join(f"{n}.png\t{NAMES[n]}\t0\t{n}\n" for n in ROWS[HELD])
    )
    assert_true_labels(data := load_data("set"))
    assert rows_of(data.val) == list(ROWS[HELD])


def test_masks_are_neither_a_class_nor_part_of_one():
    files(*(f"{name}/images" for name in NAMES))
    for row in ROWS:
        save(255 - IMAGES[row], f"set/{NAMES[row]}/masks/{row}.png")
    assert_true_labels(data := load_data("set"))
    assert "ant/masks/" in data.skipped
    Path("set/ant/images").rename("set/ant/scans")
    with pytest.raises(CifarlabError, match="'masks' seems only to store"):
        load_data("set/ant")
    with pytest.raises(CifarlabError, match="has no labels"):
        load_data("set/bee")


def test_masks_can_be_a_class():
    files("gloves", "masks")
    assert load_data("set").classes == ["gloves", "masks"]


def test_empty_class_folders_are_noted():
    files(*(f"{name}/day 1" for name in NAMES))
    for folder in ("dog", "ant/day 2"):
        Path("set", folder).mkdir()
    for path in ("set", shutil.make_archive("set", "zip", "set"), shutil.make_archive("set", "tar", "set")):
        assert load_data(path).check().empty_folders == ["dog/"]


def test_leading_zeros_make_no_new_class_unless_they_tell_two_apart():
    write_class_folders("padded", IMAGES[:12], [f"{label:05}" for label in LABELS[:12]])
    data = load_data("padded", val=(IMAGES[12:18], LABELS[12:18]), test=(IMAGES[18:], LABELS[18:]))
    assert_true_labels(data, [f"{label:05}" for label in LABELS])
    with pytest.raises(CifarlabError, match="class 1, unknown"):
        load_data(IMAGES, ["01", "001"] * 12, IMAGES[:1], [1])


def test_unicode_forms_are_one_class():
    names = ["café", unicodedata.normalize("NFD", "café"), "thé"]
    files(*names)
    for data in (
        load_data("set"),
        load_data(IMAGES, names * 8),
        load_data("set", table(id=ROWS, y=names * 8)),
    ):
        assert_true_labels(data, ["café", "café", "thé"] * 8)


def test_an_npz_file_for_each_array():
    Path("set").mkdir()
    for split, rows in (("train", ~HELD), ("test", HELD)):
        np.savez(f"set/k-{split}-imgs.npz", IMAGES[rows])
        np.savez(f"set/k-{split}-labels.npz", NAMES[rows])
    assert_true_labels(data := load_data("set"))
    assert rows_of(data.test) == list(ROWS[HELD])
    pair = ("set/k-test-imgs.npz", "set/k-test-labels.npz")
    assert (
        load_data("set/k-train-imgs.npz", "set/k-train-labels.npz", test=pair).fingerprint == data.fingerprint
    )


@pytest.mark.parametrize(
    "option",
    [{"label_column": "label"}, {"image_column": "file"}, {"split_column": "set"}, {"encoding": "ascii"}],
)
def test_a_keyword_for_tables_needs_one(option):
    files(*NAMES)
    with pytest.raises(CifarlabError, match=f"{next(iter(option))}=.* has no effect"):
        load_data("set", **option)
    table(file=FILES, label=NAMES, set=np.where(HELD, "test", "train"))
    load_data("set", **option)


def test_format_1_follows_no_newer_table_or_split():
    files("batch_1", "batch_2")
    pd.DataFrame({"file_name": FILES, "label": NAMES}).to_json(
        "set/metadata.jsonl", orient="records", lines=True
    )
    assert load_data("set", format_1=True).classes == ["batch_1", "batch_2"]
    table(file=FILES, label=NAMES, is_valid=HELD)
    assert list(read(format_1=True)) == ["all"]


SIDES = np.where(HELD, "test", "train")
SPLIT_TABLES = {
    "a column": {"splits.csv": {"file": FILES[::-1], "split": SIDES[::-1]}},
    "marks": {"train_test_split.csv": {"file": FILES, "is_train": ~HELD}},
    "among facts": {"about.csv": {"file": FILES, "split": SIDES, "site": ["x", "y"] * 12, "age": ROWS % 4}},
    "lists": {"train.txt": {"file": FILES[:18]}, "test.txt": {"file": [*FILES[18:], "gone.png"]}},
    "one list": {"test.csv": {"file": FILES[18:]}},
}


@pytest.mark.parametrize("labels", ["labels.csv", "data.csv", "train_labels.csv", None])
@pytest.mark.parametrize("form", SPLIT_TABLES)
def test_splits_may_stand_in_a_table_apart_from_the_labels(form, labels):
    files(*(["images"] if labels else NAMES))
    if labels:
        table(f"set/{labels}", file=FILES, dx=NAMES)
    for name, columns in SPLIT_TABLES[form].items():
        table(f"set/{name}", **columns)
    assert_true_labels(data := load_data("set"))
    assert sorted(rows_of(data.test)) == list(ROWS[HELD])
    assert name in data.read_as["splits"]
    assert len(read(split_column=False)) == 1


def test_lists_must_hold_something_out_and_must_not_overlap():
    files(*NAMES)
    table("set/blurred_train_images.txt", file=FILES[:9])
    assert_true_labels(load_data("set"))
    table("set/test.txt", file=FILES[18:])
    assert sorted(load_data("set").skipped) == sorted(f"{NAMES[row]}/{row}.png" for row in range(9, 18))
    table("set/test.txt", file=FILES[8:])
    with pytest.raises(CifarlabError, match="8.png is listed for both train and test.*split_column"):
        load_data("set")
    assert_true_labels(load_data("set", split_column=False))


def test_the_order_of_their_names_does_not_choose_between_tables():
    files("images")
    table("set/a.csv", file=FILES, side=["left", "right"] * 12)
    table("set/b.csv", file=FILES, dx=NAMES)
    with pytest.raises(CifarlabError, match="a.csv and .*b.csv both describe"):
        load_data("set")
    assert_true_labels(load_data("set", label_column="dx"))
    Path("set/b.csv").rename("set/ground_truth.csv")
    assert_true_labels(load_data("set"))


def test_facts_and_logs_beside_class_folders_are_no_labels():
    files(*NAMES)
    table(file=FILES, Age=ROWS % 4, sex=["f", "m"] * 12, cameraId=ROWS % 2)
    table("set/test_log.csv", epoch=ROWS[:12], accuracy=[0.5, 0.75] * 6)
    assert_true_labels(load_data("set"))
    assert list(read()) == ["all"]
    table(number=ROWS, parasite=["yes", "no"] * 12)
    with pytest.raises(CifarlabError, match="column 'parasite' or in the folders' names"):
        load_data("set")


def test_test_folders_take_the_names_that_the_training_table_gives_its_own():
    files(*(f"{side}/{name}" for side, name in zip(SIDES, NAMES, strict=True)))
    table("set/train.csv", file=FILES[:18], label=2 - LABELS[:18])
    assert_true_labels(load_data("set"), 2 - LABELS)


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("masks", "without mask"), ("part1", "part2")])
def test_classes_that_only_sound_like_storage(names):
    for row in ROWS:
        save(IMAGES[row], f"set/{SIDES[row]}/{names[row % 2]}/{row // 2}.png")
    assert_true_labels(load_data("set"), names * 12)


def test_a_dataframes_paths_may_give_the_labels_and_its_old_indices_are_no_names():
    data = load_data(pd.DataFrame({"path": files(*NAMES)}), label_column="folder")
    assert_true_labels(data)
    assert data.name == "DataFrame"
    frame = pd.DataFrame({"id": ROWS, "dx": NAMES}).iloc[::-1]
    assert_true_labels(load_data("set", frame.reset_index().reset_index()))


@pytest.mark.parametrize("column", [{"split": SIDES}, {"subset": SIDES.astype("S")}, {"is_test": HELD}])
def test_an_array_of_splits_is_followed(column):
    np.savez("set", images=IMAGES, labels=NAMES, **column)
    for what in ("set.npz", {"x": list(IMAGES), "y": list(NAMES), **column}):
        assert_true_labels(data := load_data(what))
        assert rows_of(data.test) == list(ROWS[HELD])
        assert "splits" not in load_data(what, split_column=False).read_as


def test_a_runs_label_column_does_not_bar_arrays_with_the_usual_names():
    files("a")
    data = load_data("set", table(file=FILES, dx=NAMES, site=ROWS % 2), label_column="dx")
    np.savez("new", x=IMAGES, y=NAMES)
    split = load_like("new.npz", classes=data.classes, shape=data.shape, reading=data.reading, labelled=True)
    assert split.labels.tolist() == LABELS.tolist()
    with pytest.raises(CifarlabError, match="label_column='dx' has no effect"):
        load_data("new.npz", label_column="dx")


def test_the_command_for_some_data_loads_that_data():
    files("a")
    table("train.csv", file=FILES[:18], dx=LABELS[:18], patient=PATIENTS[:18])
    table("test.csv", file=FILES[18:], dx=LABELS[18:])
    options = {
        "label_column": "dx",
        "groups": False,
        "flip": False,
        "fit": "crop",
    }
    data = load_data("set", "train.csv", test=("set", "test.csv"), **options)
    typed = flags.parse(shlex.split(command_line({"data": data, "recipe": "cnn"}))[3:])
    assert load_data(take_data({}, typed)).source == data.source


def test_a_list_takes_validation_images_from_the_training_folder():
    files(*(f"{side}/{name}" for side, name in zip(SIDES, NAMES, strict=True)))
    Path("set/val.txt").write_text("\n".join(FILES[:6]))
    assert_true_labels(data := load_data("set"))
    assert (sorted(rows_of(data.val)), sorted(rows_of(data.test))) == (list(ROWS[:6]), list(ROWS[HELD]))


def test_a_list_of_the_classes_labels_no_numbered_files():
    files(*NAMES)
    table("set/class_dict.csv", id=[0, 1, 2], label=["cat", "ant", "bee"])
    assert_true_labels(load_data("set"))
