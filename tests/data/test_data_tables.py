"""CSV files of labels and of pixels, as people save them."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from saved_forms import pictures, save, write_class_folders

from cifarlab.data.ingest.tables.text import Text
from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(24, (8, 8))
NAMES = np.array(["café", "ours, brun", "Zèbre"])[LABELS].tolist()
ORDER = np.random.default_rng(0).permutation(24).tolist()


def lines(id_of=str, separator=",", header=("id", "label")):
    rows = [(id_of(row + 1), f'"{NAMES[row]}"' if separator == "," else NAMES[row]) for row in ORDER]
    return [separator.join(row) for row in [*([header] if header else []), *rows]]


def kaggle(text, encoding="utf-8"):
    for row, image in enumerate(IMAGES):
        save(image, f"set/train/{row + 1}.png")
    for number in (1, 2, 10):
        save(255 - IMAGES[number], f"set/test/{number}.png")
    Path("set/sampleSubmission.csv").write_text("id,label\n1,café\n2,café\n10,café\n", encoding="utf-8")
    Path("set/trainLabels.csv").write_bytes(
        (text if isinstance(text, str) else "\n".join(text)).encode(encoding)
    )
    return "set"


def labels_by_image(data):
    return {
        image.tobytes(): data.classes[label]
        for split in (data.train, data.test)
        for image, label in zip(split.images, split.labels, strict=True)
    }


TRUTH = {image.tobytes(): name for image, name in zip(IMAGES, NAMES, strict=True)}
SAVED = {
    "clean": lines(),
    "semicolons": lines(separator=";"),
    "tabs": lines(separator="\t"),
    "excel": "\ufeffsep=;\r\n" + "\r\n".join(lines(separator=";")) + "\r\n;\r\n;\r\n",
    "old mac line ends": "\r".join(lines()),
    "header case": lines(header=(" Image ID", "LABEL ")),
    "other words": lines(header=("Datei", "Tierart")),
    "no header": lines(header=None),
    "blank rows": "\n\n,\n".join(lines()),
    "title": ["Animals, spring 2024", "", "Exported by Ana,", *lines()],
    "title and unknown header": ["Tiere", *lines(header=("Datei", "Tierart"))],
    "spaces": [line.replace(",", " , ", 1) for line in lines()],
    "file names": lines(lambda n: f"{n}.PNG"),
    "windows paths": lines(lambda n: f"C:\\photos\\train\\{n}.png"),
    "numbers respelt": lines(lambda n: f"{n:04}" if n % 2 else f"{n}.0"),
    "pandas index": [f"{n or ''},{line}" for n, line in enumerate(lines())],
    "extra columns": [f"x,{line},," for line in lines()],
    "totals and a rule": [*lines()[:1], "---,---", *lines()[1:], "Total,24"],
    "remarks": [
        f"{line},{'' if n else 'Remarks'}{'blurred' * (n == 3)}"
        for n, line in enumerate(lines(header=("id", "kind")))
    ],
    "urls": lines(lambda n: f"https://example.org/a%20b/{n}.png?size=2"),
    "label studio": lines(lambda n: f"/data/upload/7/0a1b2c3d-{n}.png"),
    "repeated rows": lines() * 2,
    "decomposed accents": [unicodedata.normalize("NFD", line) for line in lines()],
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_labels_file_as_people_save_it(variant):
    data = load_data(kaggle(SAVED[variant]))
    assert labels_by_image(data) == TRUTH
    assert not data.skipped


@pytest.mark.parametrize("arguments", [("set/trainLabels.csv",), ("set/train", "set/trainLabels.csv")])
def test_the_labels_file_can_be_named(arguments):
    kaggle(lines())
    assert labels_by_image(load_data(*arguments)) == TRUTH


def test_unlabelled_test_images_are_left_for_prediction_under_their_ids(said):
    data = load_data(kaggle(lines()))
    assert any("test has no labels" in notice for notice in said)
    for path in ("set", "set/test"):
        split = load_like(path, classes=data.classes, shape=data.shape, reading=data.reading, labelled=False)
        assert split.ids.tolist() == ["1", "2", "10"]
        np.testing.assert_array_equal(split.images, 255 - IMAGES[[1, 2, 10]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([*lines(), "99,café"], "line 26: there is no image file for '99'"),
        (["99,café", *lines(header=None)], "line 1: there is no image file for '99'"),
        ([*lines(), "1,Zèbre"], "1.png the label 'café' in line .* and 'Zèbre' in line 26"),
        ([*lines()[:-1], f"{ORDER[-1] + 1},"], "line 25.*has no label"),
        ([*lines()[:-1], f"{ORDER[-1] + 1},CAFÉ"], "differ only in letter case"),
        ([*lines()[:-1], f"{ORDER[-1] + 1},café."], "or a full stop"),
        ([line.replace('"', "") for line in lines()], "more cells than the header"),
        ([f"{line},x" for line in lines(header=("id", "kind"))], "'kind', 'x' could hold the labels"),
        (["id,label", "a,café", "b,Zèbre"], "neither holds pixels nor names image files"),
        ("", "neither holds pixels nor names image files"),
    ],
)
def test_an_ambiguous_or_wrong_table_names_the_cause(text, message):
    with pytest.raises(CifarlabError, match=message):
        load_data(kaggle(text))


def test_a_test_image_never_stands_in_for_a_missing_training_image():
    kaggle(lines())
    Path("set/train/10.png").unlink()
    with pytest.raises(CifarlabError, match="no image file for '10'"):
        load_data("set")


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Windows-1252"), ("utf-16", "UTF-16"), ("utf-8-sig", "UTF-8")]
)
def test_excels_encodings_are_read_and_named(encoding, name):
    data = load_data(kaggle(lines(), encoding))
    assert labels_by_image(data) == TRUTH
    assert data.read_as["encoding"] == f"text read as {name}"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("before", [0, 1, 5000])
@pytest.mark.parametrize("word", ["crème", "été à Noël", "½ “€” ±2°", "ÄÖÜ"])
def test_a_lone_accent_is_right_wherever_it_stands(word, before, encoding):
    Path("t.csv").write_bytes(("1,a\n" * before + f"2,{word}\n").encode(encoding))
    assert Text(Path("t.csv")).rows()[-1].cells == ["2", word]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ("кот", "пёс 2")),
        ("cp1253", ("γάτα", "ψάρι")),
        ("cp936", ("猫", "狗")),
        ("cp1252", ("ÄÖÜ", "ß")),
    ],
)
def test_labels_that_would_be_garbled_are_refused_until_the_encoding_is_stated(encoding, words):
    kaggle([f"{row + 1},{words[row % 2]}" for row in range(24)], encoding)
    with pytest.raises(CifarlabError, match="Set encoding"):
        load_data("set")
    assert set(load_data("set", encoding=encoding).classes) == set(words)


def test_western_labels_need_no_encoding():
    words = ("maçã", "größe", "ä", "€€", "« É »", "jää")
    kaggle([f"{row + 1},{words[row % 6]}" for row in range(24)], "cp1252")
    assert set(load_data("set").classes) == set(words)


def test_encoding_chooses_another():
    kaggle([f"{row + 1},{('кошка', 'собака')[row % 2]}" for row in range(24)], "cp1251")
    assert load_data("set", encoding="cp1251").classes == ["кошка", "собака"]
    with pytest.raises(CifarlabError, match="not utf-8 text.*encoding"):
        load_data("set", encoding="utf-8")


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["1", "10", "100", "1,000"], None),
        (["1", "2", "1.000", "2.000"], None),
        (["1E2", "10E1", "1E3", "2E1"], None),
        (["0.000", "1.000", "2.000"], [0, 1, 2]),
        (["1.0", "2,0", "3.00E+00"], [1, 2, 3]),
    ],
)
def test_labels_become_numbers_only_if_plainly_written(written, classes):
    data = load_data(kaggle([f"{row + 1};{written[row % len(written)]}" for row in range(24)]))
    assert set(data.classes) == set(classes or written)


def test_label_column_one_hot_and_split_columns():
    assert (
        labels_by_image(
            load_data(kaggle([f"{x},x" for x in lines(header=("id", "Kind"))]), label_column="kind")
        )
        == TRUTH
    )
    rows = [f"{row + 1},{','.join(map(str, np.eye(3, dtype=int)[LABELS[row]]))}" for row in range(24)]
    assert list(labels_by_image(load_data(kaggle(["id,a,b,c", *rows]))).values()).count("b") == 8
    kaggle(
        [
            "label,split,file",
            *(f"{LABELS[n]},{'Test' if n < 6 else 'train'},train/{n + 1}.png" for n in range(24)),
        ]
    )
    np.testing.assert_array_equal(load_data("set").test.images, IMAGES[:6])


def test_images_without_a_row_are_listed():
    assert list(load_data(kaggle(lines()[:-1])).skipped) == [f"train/{ORDER[-1] + 1}.png"]


def test_other_tables_do_not_relabel_class_folders():
    write_class_folders("set", IMAGES, NAMES)
    Path("set/out.csv").write_text("id,label,confidence\n" + "\n".join(f"{n}.png,x,0.5" for n in range(24)))
    Path("set/costs.csv").write_text("item,euro\nlens,3\n")
    Path("set/sizes.csv").write_text("file,width,height\n" + "\n".join(f"{n}.png,8,8" for n in range(24)))
    assert labels_by_image(load_data("set")) == TRUTH


def pixel_lines(digits, header=True, label_last=False, separator=",", text=str):
    rows = [["Label", *(f"pixel{n}" for n in range(64))]] * header
    for image, label in zip(digits.train.images[:90], digits.train.labels, strict=False):
        rows.append([str(label), *map(text, image.ravel().tolist())])
    return [separator.join(row[1:] + row[:1] if label_last else row) for row in rows]


@pytest.mark.parametrize(
    "saved",
    [
        lambda digits: pixel_lines(digits, header=False),
        lambda digits: pixel_lines(digits, header=False, label_last=True),
        lambda digits: pixel_lines(digits, label_last=True),
        lambda digits: ["\ufeffDigits;;", "", *pixel_lines(digits, separator=";", text="{},0".format), ";;;"],
        lambda digits: [f"{n - 1 if n else ''},{line}," for n, line in enumerate(pixel_lines(digits))],
        lambda digits: [",".join(f"{int(n):.18e}" for n in x.split(",")) for x in pixel_lines(digits, False)],
        lambda digits: [",".join(line.split(",")[::-1]) for line in pixel_lines(digits)],
        lambda digits: [",".join(map(str, range(65))), *pixel_lines(digits, header=False)],
    ],
)
def test_a_table_of_pixels_as_people_save_it(saved, digits):
    Path("digits.csv").write_bytes("\r\n".join(saved(digits)).encode())
    split = load_like("digits.csv", classes=digits.classes, shape=digits.shape, reading={}, labelled=True)
    np.testing.assert_array_equal(split.images, digits.train.images[:90])
    assert split.labels.tolist() == digits.train.labels[:90].tolist()
    assert load_data("digits.csv").shape == (1, 8, 8)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3" + ",0" * 63 + ",?", "line 92, column 65: '\\?'"),
        ("3" + ",0" * 40, "line 92, column 42: an empty"),
        (",0" * 64, "line 92 has no label"),
        ("?" + ",0" * 64, "line 92 has no label"),
        ("3" + ",0" * 65, "line 92 has too many"),
    ],
)
def test_a_bad_row_of_pixels_is_named(row, message, digits):
    Path("digits.csv").write_text("\n".join([*pixel_lines(digits), row]))
    with pytest.raises(CifarlabError, match=message):
        load_data("digits.csv")


def test_measurements_in_a_table_are_not_taken_for_classes():
    for row, image in enumerate(pictures(30)[0]):
        save(image, f"set/{row}.png")
    Path("set/labels.csv").write_text("id,label\n" + "".join(f"{row},{row}.5\n" for row in range(30)))
    with pytest.raises(CifarlabError, match="regression=True"):
        load_data("set")
    data = load_data("set", regression=True)
    assert data.train.labels[:, 0].tolist() == [int(row) + 0.5 for row in data.train.ids]


def test_targets_may_have_a_decimal_comma():
    data = load_data(kaggle([f"{row};{row},5" for row in range(1, 25)]), regression=True)
    assert data.train.labels[:, 0].tolist() == [int(row) + 0.5 for row in data.train.ids]


def test_an_image_in_one_cell():
    usage = ["Training"] * 12 + ["PublicTest"] * 6 + ["PrivateTest"] * 6
    rows = [f"{LABELS[n]},{' '.join(map(str, IMAGES[n, ..., 0].flat))},{usage[n]}" for n in range(24)]
    Path("faces.csv").write_text("\n".join(["emotion,pixels,Usage", *rows]))
    data = load_data("faces.csv")
    for split, rows in ((data.train, slice(12)), (data.val, slice(12, 18)), (data.test, slice(18, 24))):
        np.testing.assert_array_equal(split.images, IMAGES[rows, ..., :1])
        assert split.labels.tolist() == LABELS[rows].tolist()


def test_an_unnamed_label_column_is_not_guessed():
    rare = np.arange(24) % 12 == 0
    flat = (IMAGES[..., 0] > 100).reshape(24, -1)
    np.savetxt("pixels.csv", np.c_[rare, flat], "%d", ",")
    with pytest.raises(CifarlabError, match="first or last"):
        load_data("pixels.csv")
    form = {"classes": [0, 1], "shape": (1, 8, 8), "reading": {}, "labelled": True}
    assert load_like("pixels.csv", label_column="first", **form).labels.tolist() == rare.tolist()
