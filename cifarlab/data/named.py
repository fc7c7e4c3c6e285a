"""Data sets known by name: downloaded once from the Hugging Face Hub, then kept as npy files."""

import json
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cifarlab.data import hub, synthetic
from cifarlab.data.ingest.found import Found, Part
from cifarlab.data.ingest.paths import read_path
from cifarlab.data.ingest.photos import choose_shape, read_photos
from cifarlab.data.storage import cache_root
from cifarlab.errors import CifarlabError
from cifarlab.files import building

FOUR_FILES = ("x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy")
MISSPELT_ON_THE_HUB = {"cra": "crab"}


class Name(str):
    """The name of a set, which no local file or folder may stand in for."""


@dataclass(frozen=True)
class NamedSet:
    flip: bool
    repository: str = ""
    folder: str = ""
    torchvision_folder: str = ""
    test_fraction: float = 0.2
    regression: bool = False


SETS = {
    "cifar10": NamedSet(True, "uoft-cs/cifar10", "plain_text", "cifar-10-batches-py"),
    "cifar100": NamedSet(True, "uoft-cs/cifar100", "cifar100", "cifar-100-python"),
    "mnist": NamedSet(False, "ylecun/mnist", "mnist", "MNIST/raw"),
    "fashion-mnist": NamedSet(False, "zalando-datasets/fashion_mnist", "fashion_mnist", "FashionMNIST/raw"),
    "digits": NamedSet(False),
    "modulo": NamedSet(False),
    "regression": NamedSet(False, regression=True),
}


def canonical(name: str) -> str:
    """'CIFAR-10' is cifar10, and 'FashionMNIST' is fashion-mnist."""
    plain = name.lower().replace("-", "").replace("_", "")
    return next((known for known in SETS if known.replace("-", "") == plain), name)


def read_named(name: str, data_folder: Path) -> Found:
    if name == "digits":
        return _digits()
    if name in ("modulo", "regression"):
        return synthetic.modulo() if name == "modulo" else synthetic.regression()
    folder, theirs = data_folder / name, data_folder / SETS[name].torchvision_folder
    spare = cache_root() / "sets" / name  # For a project that is read-only, or on a full disk.
    for place in (folder, theirs, spare):
        if place.is_dir() and any(place.iterdir()):
            return read_path(place)
    for place in (folder, spare):
        try:
            _download(name, place)
            return read_path(place)
        except OSError as error:
            reason = error.strerror
    raise CifarlabError(
        f"{name} cannot be kept in {data_folder} or in {spare.parent}: {reason}. "
        "Make room, or set CIFARLAB_CACHE to a writable folder."
    )


def _digits() -> Found:
    # Importing scikit-learn to open its bundled file would take a second.
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    images = (table[:, :-1].reshape(-1, 8, 8) * 255 / 16).round().astype(np.uint8)  # Its white is 16.
    return Found({"all": Part("digits", images, table[:, -1])})


def _download(name: str, folder: Path) -> None:
    from cifarlab.data.ingest.parquet import read_parquet

    downloads = folder.with_name(f".{name}-download")
    files = [_fetch(name, split, downloads) for split in ("train", "test")]
    try:
        found = read_parquet(files, None)
        with building(folder) as draft:
            for split, part in found.parts.items():
                images, is_whole = read_photos(part, choose_shape(part.images, None), {}, cached=False)
                if not is_whole.all():
                    raise CifarlabError(f"{(~is_whole).sum():,} of its images are damaged.")
                np.save(draft / f"x_{split}.npy", images.images)
                np.save(draft / f"y_{split}.npy", part.labels)
            if found.names and not found.names[0].isdigit():
                names = [MISSPELT_ON_THE_HUB.get(label, label) for label in found.names]
                (draft / "classes.json").write_text(json.dumps(names), encoding="utf-8")
    except CifarlabError as error:
        raise _unavailable(name, f"what arrived is not the data set ({error})") from None
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


def _fetch(name: str, split: str, downloads: Path) -> Path:
    repository, file = SETS[name].repository, f"{SETS[name].folder}/{split}-00000-of-00001.parquet"
    notice = f"Downloading the {split} split of {name} from {repository} into {downloads.parent}."
    try:
        return hub.download(repository, file, "dataset", notice, downloads)
    except ConnectionError as error:
        raise _unavailable(name, str(error)) from None


def _unavailable(name: str, reason: str) -> CifarlabError:
    return CifarlabError(
        f"Could not download {name} from Hugging Face ({SETS[name].repository}): {reason}. "
        "Connect to the network and try again, give a local copy with --data PATH "
        f"({', '.join(FOUR_FILES)}), or use --data digits, which needs no network."
    )
