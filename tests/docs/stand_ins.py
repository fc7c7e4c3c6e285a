"""Small stand-ins for what the examples take the reader to have: files, variables, weights and time."""

import json
import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import timm
import torch
from manual import REPOSITORY
from PIL import Image
from torch.utils.data import TensorDataset

import cifarlab as cl
from cifarlab import resolving
from cifarlab.api import search
from cifarlab.data import named

MOST = {"epochs": 2, "steps": 4, "budget": 5, "trials": 3}
DIGITS_KEPT = 250
PETS = ("cat", "dog")


def pictures(count, seed, shape=(16, 16, 3), classes=2):
    """Blotches whose brightness tells their class."""
    labels = np.arange(count) % classes
    coarse = np.random.default_rng(seed).integers(0, 128, (count, shape[0] // 4, shape[1] // 4, *shape[2:]))
    images = coarse.repeat(4, 1).repeat(4, 2)
    return (images.T + labels * 127 // classes).T.astype(np.uint8), labels


def save_photos(folder, count, seed, by_class=True, change=lambda image: image, ending="png"):
    """Returns their table. Each patient has two."""
    rows = []
    for number, (image, label) in enumerate(zip(*pictures(count, seed), strict=True)):
        patient = f"p{seed}{number // 2:02}"
        path = folder / (PETS[label] if by_class else "") / f"{patient}_{number}.{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(change(image)).save(path)
        rows.append(
            {"file": path.relative_to(folder.parent).as_posix(), "label": PETS[label], "patient": patient}
        )
    return pd.DataFrame(rows)


def make_files(home):
    shutil.copytree(REPOSITORY / "examples", home / "examples")
    photos = save_photos(home / "photos", 60, 1)
    photos.drop(columns="patient").to_csv(home / "labels.csv", index=False)
    photos.to_csv(home / "visits.csv", index=False)
    save_photos(home / "more_photos", 40, 2)
    save_photos(home / "new", 4, 3, by_class=False)
    for seed, split in enumerate(("train", "test"), 4):
        save_photos(home / split, 40, seed, by_class=False).to_csv(home / f"{split}.csv", index=False)
    save_photos(home / "scans", 20, 6, change=lambda image: image[..., 0].astype(np.uint16) * 16)
    save_photos(home / "ct", 20, 7, change=lambda image: image[..., 0] * np.float32(4) - 500, ending="tif")
    Image.fromarray(pictures(1, 8, (24, 32, 3))[0][0]).save(home / "cat.jpg")

    images, labels = pictures(40, 9, (48, 48))
    pixels = [" ".join(map(str, image.ravel())) for image in images]
    usage = ["Training"] * 28 + ["PublicTest"] * 6 + ["PrivateTest"] * 6
    pd.DataFrame({"emotion": labels, "pixels": pixels, "Usage": usage}).to_csv(
        home / "fer2013.csv", index=False
    )
    images, labels = pictures(40, 10, (28, 20))
    save_arrays(home, rows=images.reshape(40, -1).astype(np.uint16) * 16, y=labels)

    (x_train, y_train), (x_test, y_test) = (pictures(count, count, (32, 32, 3), 10) for count in (60, 20))
    save_arrays(home / "data/cifar10", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    (home / "data/cifar10/classes.json").write_text(json.dumps(list("abcdefghij")), encoding="utf-8")
    fog = np.concatenate([x_test // 2 + 20 * severity for severity in range(5)])
    save_arrays(home / "CIFAR-10-C", fog=fog, labels=np.tile(y_test, 5))


def save_arrays(folder, **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


class MyNet(torch.nn.Sequential):
    def __init__(self, num_classes, input_shape, width=16):
        hidden = torch.nn.Linear(int(np.prod(input_shape)), width)
        super().__init__(torch.nn.Flatten(), hidden, torch.nn.ReLU(), torch.nn.Linear(width, num_classes))


def variables():
    """The reader's own objects. A page must make everything else itself."""
    (x, y), held = pictures(40, 11), pictures(10, 12)
    train_set, test_set = (TensorDataset(*map(torch.tensor, pair)) for pair in ((x, y), held))
    own = {"x": x, "y": y, "patients": np.arange(40) // 2, "train_set": train_set, "test_set": test_set}
    return own | {"frame": pd.read_csv("labels.csv"), "MyNet": MyNet, "cl": cl, "__name__": "__main__"}


def use_random_weights(monkeypatch):
    """Every backbone seems to be on this machine. A ViT has one narrow block."""
    create = timm.create_model

    def create_small(name, pretrained=False, pretrained_cfg_overlay=None, **arguments):
        small = {"depth": 1, "embed_dim": 24, "num_heads": 2} if name.startswith("vit_") else {}
        return create(name, **arguments | small)

    monkeypatch.setattr(timm, "create_model", create_small)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repository, file: file)


def shorten(monkeypatch):
    """Lengths are cut after the settings have been checked as they were written."""
    checked, (digits,) = resolving.checked, named._digits().values()

    def checked_and_cut(*arguments):
        settings = checked(*arguments)
        lengths = {key: getattr(settings, key, None) for key in MOST}
        return settings.model_copy(update={key: min(n, MOST[key]) for key, n in lengths.items() if n})

    monkeypatch.setattr(resolving, "checked", checked_and_cut)
    monkeypatch.setattr(search, "checked", checked_and_cut)
    few = digits.images[:DIGITS_KEPT], digits.labels[:DIGITS_KEPT]
    monkeypatch.setattr(named, "_digits", lambda: {"all": type(digits)("digits", *few)})
