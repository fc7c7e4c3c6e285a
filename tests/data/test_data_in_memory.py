"""Hugging Face Datasets, DataLoaders, mappings of splits, and items that are dicts."""

import io
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from saved_forms import pictures, save, write_class_folders
from torch.utils import data as tools

import cifarlab as cl
from cifarlab.data.finding import find
from cifarlab.data.ingest.memory import encode_picture
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.load import reopen
from cifarlab.errors import CifarlabError

IMAGES, LABELS = pictures(60)
NAMES = ["zebra", "ant", "mole"]
TEST = IMAGES[50:], LABELS[50:]
WHOLE = tools.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))


def assert_holds(split, rows):
    np.testing.assert_array_equal(split.images, IMAGES[rows])
    np.testing.assert_array_equal(split.labels, LABELS[rows])


def part_of(what, **options):
    return find(what, None, LoadOptions(**options))["all"]


def hub_set(**columns):
    columns = {"img": list(map(Image.fromarray, IMAGES)), "label": LABELS, "row": range(60)} | columns
    return datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=NAMES))


def to_tensors(batch):
    images = [torch.tensor(np.array(image)).permute(2, 0, 1) / 255 for image in batch["img"]]
    return {"pixel_values": images, "labels": batch["label"]}


VIEWS = {
    "plain": lambda hub: hub,
    "torch": lambda hub: hub.with_format("torch"),
    "pandas": lambda hub: hub.with_format("pandas"),
    "undecoded": lambda hub: hub.cast_column("img", datasets.Image(decode=False)),
    "converted": lambda hub: hub.cast_column("img", datasets.Image(mode="RGB")),
    "transformed": lambda hub: hub.with_transform(to_tensors),
    "loader": lambda hub: tools.DataLoader(hub.with_format("torch"), 8, shuffle=True),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_hub_dataset_keeps_its_rows_and_class_names(view):
    splits = hub_set().shuffle(seed=0).select(range(50)).train_test_split(10, seed=0)
    data = cl.load_data({key: VIEWS[view](split) for key, split in splits.items()})
    assert data.classes == NAMES
    assert_holds(data.train, list(splits["train"]["row"]))
    assert_holds(data.test, list(splits["test"]["row"]))


def test_a_hub_datasets_images_are_not_decoded_one_by_one(monkeypatch):
    decoded, decode = [], datasets.Image.decode_example
    monkeypatch.setattr(
        datasets.Image, "decode_example", lambda *a, **k: decoded.append(1) or decode(*a, **k)
    )
    assert_holds(cl.load_data(tools.Subset(hub_set(), range(5, 45)), test=TEST).train, slice(5, 45))
    assert len(decoded) < 5


def test_a_hub_dataset_of_paths_or_of_arrays():
    paths = [f"{row}.png" for row in range(60)]
    for image, path in zip(IMAGES, paths, strict=True):
        save(image, path)
    texts = hub_set(img=paths)
    for hub in (texts, texts.cast_column("img", datasets.Image()), hub_set(img=list(IMAGES))):
        assert_holds(cl.load_data(hub.select(range(50)), test=TEST).train, slice(50))
    Path("7.png").unlink()
    with pytest.raises(CifarlabError, match="no file '7.png'"):
        cl.load_data(texts.cast_column("img", datasets.Image()))


def test_withheld_labels_and_other_splits_are_not_scored():
    hub = hub_set()
    splits = {"test": hub_set(label=[-1] * 60), "train": hub.select(range(50)), "extra": hub}
    data = cl.load_data(datasets.DatasetDict(splits | {"validation": hub.select(range(50, 60))}))
    assert len(data.train) + len(data.test) == 50 and "'extra' left out" in data.read_as["splits"]
    assert_holds(data.val, slice(50, 60))


def test_names_do_not_outlive_a_transform_that_changes_the_labels():
    merged = hub_set().with_transform(lambda batch: batch | {"label": [min(n, 1) for n in batch["label"]]})
    assert cl.load_data(merged).classes == [0, 1]


def test_keywords_choose_among_keys_and_the_rest_are_columns():
    columns = {"left": IMAGES, "right": IMAGES[::-1], "kind": LABELS, "site": np.arange(60) % 2}
    items = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    with pytest.raises(CifarlabError, match="'left', 'right'.*image_column"):
        part_of(items)
    with pytest.raises(CifarlabError, match="'kind', 'site'.*label_column"):
        part_of(items, image_column="left")
    for what in (items, columns):
        part = part_of(what, image_column="right", label_column="kind")
        np.testing.assert_array_equal(part.images, IMAGES[::-1])
        assert (list(part.labels), list(part.columns["site"])) == (list(LABELS), [0, 1] * 30)
        assert "'right'" in part.read_as["images"] and "'kind'" in part.read_as["labels"]
    assert list(part_of(hub_set()).columns["row"]) == list(range(60))
    assert part_of(hub_set(site=[0, 1] * 30), label_column="site").names is None


def test_a_split_key_is_followed_also_under_a_random_transform():
    def noisy(batch):
        images = [np.array(image) + 0 * int(torch.randint(2, ())) for image in batch["img"]]
        return batch | {"img": images}

    hub = hub_set(split=["test"] * 10 + ["train"] * 50)
    for what in (hub, hub.with_transform(noisy)):
        data = cl.load_data(what)
        assert_holds(data.test, slice(10))
        np.testing.assert_array_equal(data.train.take(slice(None)), IMAGES[10:])
    assert data.train.live


def test_label_column_chooses_among_the_arrays_of_every_split():
    arrays = {
        "x_train": IMAGES[:50],
        "x_test": IMAGES[50:],
        "y_fine_train": LABELS[:50],
        "y_fine_test": TEST[1],
    }
    np.savez("set", **arrays, y_coarse_train=LABELS[:50] % 2, y_coarse_test=TEST[1] % 2)
    with pytest.raises(CifarlabError, match="'y_coarse_test' and 'y_fine_test'.*label_column"):
        cl.load_data("set.npz")
    assert cl.load_data("set.npz", label_column="y_coarse").test.labels.tolist() == list(TEST[1] % 2)


def test_a_mapping_of_splits_takes_any_form_and_its_paths_are_reopened():
    data = cl.load_data(
        {"training": tools.Subset(WHOLE, range(40)), "dev": (IMAGES[40:50], LABELS[40:50])}, test=TEST
    )
    for split, rows in ((data.train, slice(40)), (data.val, slice(40, 50)), (data.test, slice(50, 60))):
        assert_holds(split, rows)
    write_class_folders("a", IMAGES[:50], LABELS[:50])
    write_class_folders("b", *TEST)
    data = cl.load_data({"train": "a", "test": "b"})
    assert len(data.test) == 10 and reopen(data.source).test_fingerprint == data.test_fingerprint
    with pytest.raises(CifarlabError, match="'test_easy', 'test_hard' could each be"):
        cl.load_data({"train": "a", "test_easy": "b", "test_hard": "b"})


ROWS = list(range(3, 43))


class Shuffling(tools.Sampler):
    def __iter__(self):
        return iter(np.array(ROWS * 2)[torch.randperm(80)])


@pytest.mark.parametrize(
    "arguments",
    [
        {"sampler": tools.SubsetRandomSampler(torch.tensor(ROWS[::-1])), "batch_size": 7, "drop_last": True},
        {"sampler": range(3, 43)},
        {"sampler": ROWS + ROWS[:9], "batch_size": None},
        {"sampler": Shuffling()},
        {"sampler": tools.WeightedRandomSampler([row * (row in ROWS) for row in range(60)], 10)},
        {"batch_sampler": [ROWS[:25], ROWS[25:]]},
        {"batch_sampler": tools.BatchSampler(tools.SubsetRandomSampler(ROWS), 7, drop_last=True)},
        {"dataset": tools.Subset(WHOLE, range(3, 60)), "sampler": tools.SubsetRandomSampler(range(40))},
        {"dataset": tools.Subset(WHOLE, ROWS), "sampler": tools.DistributedSampler(ROWS, 4, 1)},
    ],
)
def test_a_loader_gives_each_row_of_its_sampler_once(arguments):
    state, loader = torch.get_rng_state(), tools.DataLoader(**{"dataset": WHOLE} | arguments)
    assert_holds(cl.load_data(loader, test=TEST).train, ROWS)
    assert_holds(cl.load_data(*TEST, test=loader).test, ROWS)
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_tests_and_predicts_on_a_loaders_own_rows():
    run = cl.train(tools.DataLoader(WHOLE, sampler=ROWS), "simple-cnn", epochs=1, progress=False)
    loader = tools.DataLoader(WHOLE, 4, sampler=[59, 44, 50])
    assert_holds(run.test(loader).examples, [59, 44, 50])
    predicted = run.predict(loader)
    assert predicted["id"].tolist() == [59, 44, 50]
    np.testing.assert_array_equal(predicted["confidence"], run.predict(IMAGES[[59, 44, 50]])["confidence"])


def test_a_collate_fn_that_works_item_by_item_is_followed():
    def inverted(items):
        images, labels = tools.default_collate(items)
        return {"image": 255 - images, "label": 2 - labels}

    train = cl.load_data(tools.DataLoader(WHOLE, 8, sampler=ROWS, collate_fn=inverted), test=TEST).train
    np.testing.assert_array_equal(train.images, 255 - IMAGES[ROWS])
    np.testing.assert_array_equal(train.labels, 2 - LABELS[ROWS])


def mixed(items):
    images, labels = tools.default_collate(items)
    return images / 2 + images.roll(1, 0) / 2, labels


class Stream(tools.IterableDataset):
    def __iter__(self):
        return iter(WHOLE)


class Undersampling(tools.Sampler):
    def __iter__(self):
        return iter(torch.randperm(60)[:20].tolist())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tools.DataLoader(WHOLE, 8, collate_fn=mixed), "collate_fn does not treat each item"),
        (lambda: tools.DataLoader(WHOLE, sampler=Undersampling()), "other rows in each epoch"),
        (lambda: tools.DataLoader(WHOLE, sampler=[1, 60]), "not one of its 60 rows"),
        (lambda: tools.DataLoader(WHOLE, sampler=[]), "is empty"),
        (lambda: tools.DataLoader(Stream()), r"list\(dataset\)"),
        (lambda: hub_set().to_iterable_dataset(), r"list\(dataset\)"),
    ],
)
def test_what_cannot_be_followed_is_refused(make, message):
    with pytest.raises(CifarlabError, match=message):
        cl.load_data(make())


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_deep_pictures_keep_their_values(dtype):
    deep = (IMAGES[..., 0].astype(dtype) * 16 + 3).astype(dtype)
    for image in (deep[0], Image.fromarray(deep[0])):
        np.testing.assert_array_equal(Image.open(io.BytesIO(encode_picture(image))), deep[0])
    np.testing.assert_array_equal(
        part_of(list(zip(map(Image.fromarray, deep), LABELS, strict=True))).images, deep
    )


def test_colour_arrays_of_several_sizes_share_one_scale():
    bright, dark = np.full((8, 8, 3), 255.0), np.ones((9, 8, 3))
    assert [np.max(Image.open(io.BytesIO(file))) for file in part_of([bright, dark]).images] == [255, 1]
