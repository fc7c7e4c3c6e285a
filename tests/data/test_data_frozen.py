"""Loaded data cannot be edited, by way of the Data or of what it was loaded from."""

import json
import os
import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from saved_forms import pictures, write_class_folders
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms

import cifarlab as cl
from cifarlab.data import storage
from cifarlab.data.ingest import arrays, photos

IMAGES, LABELS = pictures(60)
EDITS = [
    "data.train = data.test",
    "data.flip = False",
    "data.fingerprint = ''",
    "del data.name",
    "data.classes.append(3)",
    "data.classes[0] = 3",
    "data.classes += [3]",
    "data.reading['scale'] = 1",
    "data.train.labels = data.train.labels * 0",
    *(f"data.{split}.{array}[0] = 0" for split in ("train", "test") for array in ("images", "labels", "ids")),
    "data.train.hashes[0] = 0",
    "data.partition(0.2)[1].labels[0] = 0",
]


@pytest.fixture
def all_is_large(monkeypatch):
    for module in (storage, arrays):
        monkeypatch.setattr(module, "MAX_BYTES_IN_MEMORY", 1000)


def undecoded():
    large, labels = pictures(18, (200, 150))
    return cl.load_data(write_class_folders("set", large, labels))


@pytest.mark.parametrize("protocol", [None, 4, 5])
@pytest.mark.parametrize(
    "load",
    [lambda: cl.load_data(IMAGES, LABELS), lambda: cl.load_data(IMAGES, LABELS, IMAGES, LABELS), undecoded],
)
def test_every_edit_is_refused(load, protocol, monkeypatch):
    monkeypatch.setattr(photos, "QUICK_PIXELS", 0)
    data = load() if protocol is None else pickle.loads(cloudpickle.dumps(load(), protocol))
    for edit in EDITS:
        with pytest.raises((cl.CifarlabError, ValueError), match="load it anew|read-only"):
            exec(edit, {"data": data})
    assert data.classes == json.loads(json.dumps(data.classes)) == list(load().classes)
    assert data.fingerprint == load().fingerprint
    assert data.train.take([0]).flags.writeable


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("form", ["array", "tensor", "map", "dataset", "random dataset"])
def test_an_edit_to_the_users_own_arrays_does_not_reach_the_data(form, large, request):
    if large:
        request.getfixturevalue("all_is_large")
    np.save("x.npy", IMAGES)
    x, y = np.load("x.npy", mmap_mode="r+" if form == "map" else None), LABELS.copy()
    flip = transforms.Compose([transforms.ToTensor(), transforms.RandomHorizontalFlip()])
    arguments = {
        "tensor": (torch.from_numpy(x), torch.from_numpy(y)),
        "dataset": (TensorDataset(torch.from_numpy(x), torch.from_numpy(y)),),
        "random dataset": (Subset(cl.CIFARLoader(x, y, flip), range(60)),),
    }.get(form, (x, y))
    data, fingerprint = cl.load_data(*arguments), cl.load_data(*arguments).fingerprint
    before = data.train.take(slice(None))
    x[:], y[:] = 255 - x, 0
    assert np.array_equal(data.train.take(slice(None)), before) and data.fingerprint == fingerprint


@pytest.mark.skipif(os.name == "nt", reason="Windows lets no mapped file be deleted or truncated")
def test_a_large_file_that_is_rewritten_under_its_map_is_noticed(all_is_large):
    for name in ("rewritten", "replaced"):
        np.save(name, IMAGES)
    rewritten, replaced = cl.load_data("rewritten.npy", LABELS), cl.load_data("replaced.npy", LABELS)
    Path("replaced.npy").unlink()
    for name in ("rewritten", "replaced"):
        np.save(name, 255 - IMAGES)
    assert np.array_equal(replaced.train.images, IMAGES[replaced.train.ids])
    for use in (
        lambda: rewritten.train.take([0]),
        lambda: rewritten.test.images,
        lambda: pickle.dumps(rewritten),
    ):
        with pytest.raises(cl.CifarlabError, match="rewritten.npy has changed"):
            use()


@pytest.mark.parametrize("test", [None, (255 - IMAGES, LABELS)])
def test_a_copy_without_test_images_keeps_their_identity(test):
    data = cl.load_data(IMAGES, LABELS, test=test)
    sent = cloudpickle.dumps(data.without_test_images())
    assert not any(image.tobytes() in sent for image in data.test.images)
    copy = pickle.loads(sent)
    assert (copy.fingerprint, copy.test_fingerprint) == (data.fingerprint, data.test_fingerprint)
    assert np.array_equal(copy.test.hashes, data.test.hashes)
    assert np.array_equal(copy.train.images, data.train.images)
