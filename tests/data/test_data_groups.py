"""Near-copies and groups stay on one side, and copies of training images flatter no score."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import cifarlab as cl
from cifarlab.data import near_copies
from cifarlab.data.ingest.assemble import Assembly
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError


def noise(count, seed=0, side=8):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side), np.uint8)


def scenes(count, seed=0, size=(24, 24)):
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3), np.uint8)
    return np.stack([Image.fromarray(image).resize(size) for image in coarse])


def altered(image, kind):
    picture = Image.fromarray(image)
    if kind % 3 == 0:
        picture.save(file := io.BytesIO(), "jpeg", quality=80)
        return np.asarray(Image.open(file))
    smaller = picture.resize((picture.width * 2 // 3, picture.height * 2 // 3))
    return np.asarray(smaller.resize(picture.size)) if kind % 3 == 1 else image[:, ::-1]


def with_copies(images, count):
    copies = [altered(image, row) for row, image in enumerate(images[:count])]
    return np.concatenate([images, copies]), np.r_[np.arange(len(images)), np.arange(count)]


def sides(data, **options):
    return (*data.partition(0.2, **options), data.test)


def assert_apart(splits, groups):
    seen = [set(np.asarray(groups)[split.ids].tolist()) for split in splits]
    assert sum(map(len, seen)) == len(set.union(*seen))


def table(labels, columns, test=None, **options):
    """As a table's reader would hand it on."""
    parts = {"train": Part("t.csv", noise(len(labels)), labels, columns=columns)}
    parts |= {"test": Part("t.csv", noise(20, 1), labels[:20], columns=test)} if test is not None else {}
    return Assembly(parts, "t", None, LoadOptions(**options)).data()


def in_format_1(**splits):
    parts = {name: Part(name, *split) for name, split in splits.items()}
    return Assembly(parts, "old", None, LoadOptions(format_1=True)).data()


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


@pytest.mark.parametrize("form", ["bytes", "standardised", "regression"])
def test_near_copies_are_tied_and_nothing_else_is(form):
    images, source = with_copies(scenes(300), 90)
    given = (images - np.float32(120)) / 60 if form == "standardised" else images
    data = load_data(given, source % 3, regression=form == "regression")
    groups = data.whole.groups
    assert np.array_equal(groups[:, None] == groups, source[:, None] == source)
    assert_apart(sides(data), source)
    assert_apart(sides(data, limit=200), source)
    assert len(data.check().near_copies) == 90
    assert "90 images kept on one side with a near-copy" in str(data)


def test_untied_images_keep_their_side_and_order_plays_no_part():
    images, source = with_copies(scenes(400), 30)
    tied, loose = (load_data(images, source % 2, groups=groups) for groups in (None, False))
    assert set(tied.test.ids[source[tied.test.ids] >= 30]) == set(
        loose.test.ids[source[loose.test.ids] >= 30]
    )
    assert in_format_1(train=(images, source % 2)).fingerprint == loose.fingerprint != tied.fingerprint
    assert set(load_data(images[::-1], source[::-1] % 2).test.hashes) == set(tied.test.hashes)
    plain = [load_data(images[:400], source[:400] % 2, groups=groups) for groups in (None, False)]
    assert plain[0].fingerprint == plain[1].fingerprint
    assert np.array_equal(tied.without_test_images().partition(0.2)[1].ids, tied.partition(0.2)[1].ids)


def test_digits_are_not_taken_for_copies(digits):
    assert not digits.whole.has_ties


def test_a_mirror_image_with_another_label_is_no_copy():
    images = scenes(100)
    assert not load_data(np.concatenate([images, images[:, :, ::-1]]), np.repeat([0, 1], 100)).whole.has_ties


@pytest.mark.parametrize("count", [24, 400])
def test_pictures_that_are_all_alike_can_be_split(count):
    draw, labels = np.random.default_rng(0), np.arange(count) % 2
    parts = (scenes(1) + draw.normal(0, 1, (count, 24, 24, 3))).clip(0, 255).astype(np.uint8)
    parts[labels == 1, 5:7, 5:7] = 0
    for split in sides(load_data(parts, labels)):
        assert set(split.labels) == {0, 1}
        assert len(split) < 0.85 * count


def test_a_supplied_test_split_plays_no_part_in_the_training_groups():
    images = scenes(100)
    bridging = np.stack([altered(image, 0) for image in images[:20]])
    prints = {
        load_data(images, np.arange(100) % 2, x, [0, 1] * 10).fingerprint for x in (bridging, scenes(20, 1))
    }
    assert len(prints) == 1


def test_the_search_is_cached_by_content(monkeypatch):
    images, source = with_copies(scenes(1000, size=(12, 12)), 20)
    first = load_data(images, source % 2)
    monkeypatch.setattr(near_copies, "_search", None)
    again = load_data(images[::-1].copy(), source[::-1] % 2)
    assert first.whole.has_ties
    assert np.array_equal(again.whole.groups[::-1], first.whole.groups)


def test_roboflow_names_tie_copies_within_a_class():
    for row, image in enumerate(noise(60)):
        save(f"set/{'ab'[row % 2]}/{row // 6}_jpg.rf.{row:032x}.png", image)
    whole = load_data("set").whole
    sources = np.array([name.partition(".rf.")[0] for name in whole.ids])
    assert np.array_equal(whole.groups[:, None] == whole.groups, sources[:, None] == sources)


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Series, lambda values: np.array(values, float), "column"]
)
def test_groups_by_value(form):
    patients = (np.arange(400) // 4).tolist()
    labels = np.array(patients) % 2
    data = table(labels, {"Patient": patients}, groups="patient" if form == "column" else form(patients))
    assert_apart(sides(data), patients)
    assert np.array_equal(data.test.ids, table(labels, {}, groups=list(map(str, patients))).test.ids)
    assert "100 groups" in str(data)
    assert "100 groups" in data._repr_html_()


@pytest.mark.parametrize(
    "rule",
    [
        r"^p(\d+)_",
        re.compile(r"p\d+"),
        lambda name: name.split("_")[0],
        r"/(ward\d+)/",
        lambda p: p.split("/")[-2],
    ],
)
def test_groups_by_file_name_and_a_damaged_file_shifts_nothing(rule):
    for row, image in enumerate(noise(60)):
        save(f"set/{'ab'[row % 2]}/ward{row // 4}/p{row // 4}_{row}.png", image)
    Path("set/a/ward0/p0_0.png").write_bytes(b"broken")
    whole = load_data("set", groups=rule).whole
    patients = np.array([name.split("/")[-2] for name in whole.ids])
    assert len(whole) == 59
    assert np.array_equal(whole.groups[:, None] == whole.groups, patients[:, None] == patients)
    for bad, message in (("nobody", "finds no group in"), ("png", "one group"), ("(", "finds no group in")):
        with pytest.raises(CifarlabError, match=message):
            load_data("set", groups=bad)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2, 3], "3 values, but t.csv has 40"),
        ([*range(39), None], "no group for 1 image: 39"),
        (pd.Series([np.nan, *range(39)]), "no group for 1 image: 0"),
        (["a"] * 40, "one group"),
        ([0, 1] * 20, "40 images in 2 groups are too few"),
        ("patinet", "Did you mean 'patient'"),
        (True, "names no groups"),
        ({"tset": []}, "has the keys"),
    ],
)
def test_groups_that_cannot_be_followed_are_refused(groups, message):
    with pytest.raises(CifarlabError, match=message):
        table(np.arange(40) % 2, {"patient": range(40)}, groups=groups)


def test_groups_and_copies_join_but_a_placeholder_picture_ties_nobody():
    images, patients = noise(200), np.arange(200) // 5
    images[[7, 12, 102]] = images[[0, 8, 150]]
    links = coo_array(([1, 1, 1], (patients[[7, 12, 102]], patients[[0, 8, 150]])), shape=(40, 40))
    expected = connected_components(links)[1][patients]
    groups = load_data(images, patients % 2, groups=patients).whole.groups
    assert np.array_equal(groups[:, None] == groups, expected[:, None] == expected)
    images[::5] = 0
    assert len(np.unique(load_data(images, patients % 2, groups=patients).whole.groups)) == 40


@pytest.mark.parametrize("sizes", [[300, 30, 30, 20, 20], [40] * 10, [200, 100, 10, 10, 10, 10, 10, 50]])
def test_few_or_unequal_groups_give_a_sensible_share(sizes):
    for name in "abcdefghij":
        sites = np.repeat([f"{name}{site}" for site in range(len(sizes))], sizes)
        splits = sides(load_data(noise(400, side=4), np.arange(400) % 3, groups=sites))
        assert_apart(splits, sites)
        assert 0.05 <= len(splits[2]) / 400 <= 0.2
        assert len(splits[0]) >= 200
        assert all(set(split.labels) == {0, 1, 2} for split in splits)


def test_groups_keep_their_side_as_they_grow_and_none_that_trained_is_held_out():
    patients = np.arange(1200) % 300
    images, labels = noise(1200, side=4), patients % 2
    before, after = (load_data(images[:n], labels[:n], groups=patients[:n]) for n in (600, 1200))
    assert set(patients[before.test.ids]) == set(patients[after.test.ids])
    trained = after.whole.hashes[:150]
    for limit in (None, 300):
        _, val = after.partition(0.2, limit, trained)
        assert patients[val.ids].min() >= 150


def test_an_id_like_column_is_refused_wherever_we_must_split():
    patients = np.arange(300) // 3
    labels, columns = np.random.default_rng(0).integers(0, 2, 100)[patients], {"who": patients}
    with pytest.raises(CifarlabError, match=r"groups='who'.*groups=False"):
        table(labels, columns)
    with pytest.raises(CifarlabError, match="groups='who'"):
        table(np.random.default_rng(0).random(100)[patients], columns, regression=True)
    supplied = table(labels, columns, test={})
    assert len(supplied.partition(0)[0]) == 300
    for splitting in (lambda: supplied.partition(0.1), supplied.require_groups):
        with pytest.raises(CifarlabError, match="groups='who'"):
            splitting()
    for options in ({"groups": False}, {"groups": "who"}, {"format_1": True}):
        assert table(labels, columns, **options).partition(0.1)[1]


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.03], [1 / 30] * 30])
def test_ordinary_columns_are_no_ids(shares):
    draw = np.random.default_rng(0)
    labels = np.sort(draw.choice(len(shares), 600, p=shares))
    finer = labels * 20 + draw.integers(0, 20, 600)
    columns = {
        "row": np.arange(600),
        "width": 100 + finer,
        "added": [f"20{10 + value % 20}-01-{1 + value // 20:02}" for value in finer],
        "terms": draw.choice(["CC0", "CC-BY"], 600),
        "name": [f"kind {label}" for label in labels],
        "fine_label": finer,
        "exposure": finer + 0.5,
        "uploader": draw.integers(0, 150, 600),
        "note": [""] * 600,
    }
    assert table(labels, columns).id_columns == []


def test_check_names_what_crosses_the_users_split_and_odd_classes():
    labels = np.array(["cat", "Cat", "dog", "dog"] * 15)
    data = table(labels, {"p": np.arange(60) // 2}, test={"p": np.arange(20) + 27}, groups="p")
    assert len(data.check().shared_groups) == 3
    assert "Groups in both train and test: 3 groups" in str(data)
    assert data.check().alike_names in ([["cat", "Cat"]], [["Cat", "cat"]])
    empty = data._with(skipped={"bird": "an empty class folder"})
    assert "Empty class folders, which make no class: 'bird'" in str(empty)
    assert "Skipped" not in str(empty)


def test_classes_that_face_one_way_are_not_mirrored_however_many():
    labels = np.repeat(np.arange(1200), 3)
    facing = noise(1200)[labels] // 2 + noise(3600, 1) // 2
    assert not load_data(facing, labels, facing[:2], labels[:2], groups=False).flip
    assert load_data(noise(3600), labels, facing[:2], labels[:2], groups=False).flip


def linear(num_classes):
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes))


def test_copies_in_supplied_splits_are_left_out_and_relatives_are_marked():
    images, labels = scenes(120, size=(12, 12)), np.arange(120) % 2

    def supplied(start):
        """Four copies of training images, six mirrored ones, and 18 new ones, of which one is there twice."""
        rows = np.r_[start // 2 : start // 2 + 10, start : start + 18, start]
        own = images[rows]
        own[4:10], own[-1] = own[4:10, :, ::-1], own[-1, :, ::-1]
        return own, labels[rows]

    groups = {"train": np.arange(60), "test": [*range(100, 127), 30, 110]}
    data = load_data(images[:60], labels[:60], val=supplied(60), test=supplied(80), groups=groups)
    assert len(data.partition(0.1)[1]) == 25
    run = cl.train(data, model=linear, epochs=1, progress=False)
    near = list(range(4, 10))
    for report, related in (
        (run.validate(), near),
        (run.test(), [*near, 27]),
        (run.test(supplied(100)), near),
    ):
        assert (report.left_out, report.examples.ids.tolist()) == (4, list(range(4, 29)))
        assert report.examples.ids[report.related].tolist() == related
        assert len(np.unique(report.examples.groups)) == 24
    old = in_format_1(train=(images[:60], labels[:60]), val=supplied(60), test=supplied(80))
    assert len(old.partition(0.1)[1]) == 29


def test_rows_of_features_may_repeat_across_splits():
    rows, labels = np.tile(np.eye(4, 5), (10, 1)), np.arange(40) % 2
    data = load_data(rows, labels, rows, labels, val=(rows, labels))
    run = cl.train(data, model=linear, epochs=1, progress=False)
    for report in (run.validate(), run.test()):
        assert (len(report.examples), report.left_out, report.related) == (40, 0, None)


def test_no_relative_of_an_ancestors_image_tests_a_run():
    patients = np.arange(300) % 100
    images, labels = noise(300), patients % 2
    first = cl.train(
        load_data(images[:50], labels[:50], noise(4, 1), [0, 1] * 2),
        model=linear,
        epochs=1,
        val_fraction=0,
        progress=False,
    )
    data = load_data(images, labels, groups=patients, test_fraction=0.3)
    run = cl.train(data, model=linear, epochs=1, init_from=first.name, progress=False)
    assert patients[data.test.ids].min() < 50 <= patients[run.test().examples.ids].min()
    assert patients[run.validate().examples.ids].min() >= 50


@pytest.mark.parametrize(("ending", "size"), [("jpg", (420, 300)), ("png", (20, 20)), ("png", (90, 40))])
def test_photos_have_the_same_signatures_and_sides_at_every_size_and_fit(ending, size):
    images, source = with_copies(scenes(24, size=size), 12)
    for row, image in enumerate(images):
        save(f"set/{source[row] % 2}/{source[row]}_{row}.{ending}", image)
    first = load_data("set")
    sources = np.array([name.partition("_")[0] for name in first.whole.ids])
    assert np.array_equal(first.whole.groups[:, None] == first.whole.groups, sources[:, None] == sources)
    for other in (first.at_size(8), load_data("set", fit="crop").at_size(128)):
        assert np.array_equal(other.whole.signatures(), first.whole.signatures())
        assert np.array_equal(other.test.ids, first.test.ids)


def visits(folder, seed, patients=40):
    """Three files for each patient, and their table."""
    patient = np.repeat(np.arange(patients), 3)
    files = [f"{folder}/{each % 2}/P{each}_{row}.png" for row, each in enumerate(patient)]
    for file, image in zip(files, noise(len(files), seed), strict=True):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return pd.DataFrame({"file": files, "patient": patient, "label": patient % 2})


def quick(data, **options):
    return cl.train(data, "simple-cnn", steps=1, progress=False, **options)


@pytest.mark.parametrize("groups", ["Patient", r"P(\d+)_", re.compile(r"p(\d+)_", re.IGNORECASE)])
def test_later_test_images_get_their_groups_as_the_run_did(groups):
    visits("first", 0).to_csv("first.csv", index=False)
    later, data = visits("later", 1, patients=50), load_data("first.csv", groups=groups)
    run = cl.open_run(quick(data).name)
    trained = {int(re.search(r"P(\d+)", name)[1]) for name in data.train.ids}
    for given in (later, load_data(later, groups=False)):
        report = run.test(given)
        assert report.related.tolist() == later.patient.isin(trained).tolist()
        assert len(np.unique(report.examples.groups)) == 50
    assert run.test(later[later.patient == min(trained)]).related.all()
    assert run.test((noise(20, 2), np.arange(20) % 2)).related is None


def test_a_run_without_its_data_says_that_it_cannot_mark_groups(capsys):
    patients = np.arange(120) // 3
    name = quick(load_data(noise(120), patients % 2, groups=patients)).name
    cl.open_run(name).test(load_data(noise(120, 1), patients % 2, groups=patients))
    assert "cannot tell which of these groups" in "".join(capsys.readouterr())


def test_patients_on_both_sides_of_a_supplied_split_are_named():
    patients = np.arange(120) // 3
    shared, apart = (table(patients % 2, {"who": patients}, {"who": patients[:20] + by}) for by in (0, 100))
    assert "share 7 values of the column 'who'" in shared.read_as["groups"]
    assert "groups" not in apart.read_as


@pytest.mark.parametrize(("name", "count", "form"), [("Patient", 6, "{}"), ("scanID", 30, "7.{}")])
def test_a_column_named_as_an_id_is_refused_with_few_values_or_dotted_ones(name, count, form):
    patients = np.arange(180) % count
    values = [form.format(each) for each in patients]
    with pytest.raises(CifarlabError, match=f"groups='{name}'"):
        table(patients % 2, {name: values})
    assert not table(patients % 2, {"note": values}).id_columns


@pytest.mark.parametrize("name", ["patient", "PatientID", "subject_id", "Participant"])
def test_a_column_that_names_people_is_refused_though_their_labels_are_mixed(name):
    people, labels = np.arange(180) // 6, np.arange(180) % 2
    with pytest.raises(CifarlabError, match=f"groups='{name}'"):
        table(labels, {name: people})
    data = table(labels, {name: people}, groups=name)
    assert set(people[data.train.ids]).isdisjoint(people[data.test.ids])
    assert not table(labels, {name: np.arange(180), "subject": people, "camera_id": people}).id_columns
    assert not table(people, {name: people}).id_columns


def test_images_that_share_an_id_are_not_mixed_up_when_read_again():
    images = list(np.random.default_rng(0).integers(0, 256, (80, 8, 16), np.uint8))
    frame = pd.DataFrame({"id": np.arange(80) // 2, "image": images, "label": np.arange(80) % 2})
    run = quick(load_data(frame, fit="crop", groups=False), image_size=8)
    padded = load_data(frame, fit="pad", groups=False)
    assert len(run.predict(padded)) == len(padded.test)


def test_a_supplied_split_is_only_searched_for_its_own_copies(monkeypatch):
    images, _ = with_copies(scenes(1100), 30)
    labels = np.r_[np.arange(1100), np.arange(30)] % 2
    data, asked, search = (
        load_data(images[:1100], labels[:1100], images[1100:], labels[1100:]),
        [],
        near_copies._search,
    )
    monkeypatch.setattr(near_copies, "_search", lambda *given: asked.append(given[1].sum()) or search(*given))
    assert len(data.check().near_copies) == 30
    assert quick(data).test().related.all()
    assert asked == [30]
