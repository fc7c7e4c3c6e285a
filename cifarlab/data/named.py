"""Data sets known by name: generated, or downloaded once from the Hugging Face Hub and kept as npy files."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cifarlab.data import hub
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts
from cifarlab.data.ingest.paths import read_path
from cifarlab.data.ingest.photos import Survey, read_photos
from cifarlab.data.labels import RESPELT_SINCE_FORMAT_1
from cifarlab.data.storage import cache_root
from cifarlab.errors import CifarlabError
from cifarlab.files import building

FOUR_FILES = ("x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy")
MENDED_IN_FORMAT_1 = {"cra": "crab"}
MISSPELT_ON_THE_HUB = MENDED_IN_FORMAT_1 | RESPELT_SINCE_FORMAT_1


class Name(str):
    """The name of a set, which no local file or folder may stand in for."""


class NamedSet(NamedTuple):
    flip: bool
    repository: str = ""
    folder: str = ""
    torchvision_folder: str = ""
    test_fraction: float = 0.2
    regression: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """Its own defaults for `load_data`."""
        return {"flip": self.flip, "test_fraction": self.test_fraction, "regression": self.regression}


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


def read_named(name: str, data_folder: Path, format_1: bool = False) -> Parts:
    if make := {"digits": _digits, "modulo": _modulo, "regression": _regression}.get(name):
        return make()
    folder, theirs = data_folder / name, data_folder / SETS[name].torchvision_folder
    spare = cache_root() / "sets" / name  # For a project that is read-only, or on a full disk.
    found = (place for place in (folder, theirs, spare) if place.is_dir() and any(place.iterdir()))
    parts = read_path(next(found, None) or _download(name, folder, spare), LoadOptions())
    spellings = MENDED_IN_FORMAT_1 if format_1 else MISSPELT_ON_THE_HUB
    for part in parts.values():
        part.names = part.names and [spellings.get(label, label) for label in part.names]
    return parts


def _download(name: str, folder: Path, spare: Path) -> Path:
    """The place that it is kept in. Each process downloads into a folder of its own, so several may at once."""
    known = SETS[name]
    try:
        with tempfile.TemporaryDirectory(prefix="cifarlab-", ignore_cleanup_errors=True) as downloads:
            for split in ("train", "test"):
                file = f"{known.folder}/{split}-00000-of-00001.parquet"
                notice = (
                    f"Downloading the {split} split of {name} from {known.repository} into {folder.parent}."
                )
                hub.download(known.repository, file, "dataset", notice, Path(downloads))
            try:
                return _keep(Path(downloads, known.folder), folder)
            except OSError:
                return _keep(Path(downloads, known.folder), spare)
    except (ConnectionError, CifarlabError) as error:
        why = f"what arrived is not the data set ({error})" if isinstance(error, CifarlabError) else error
        raise CifarlabError(
            f"Could not download {name} from Hugging Face ({known.repository}): {why}. "
            "Connect to the network and try again, give a local copy with --data PATH "
            f"({', '.join(FOUR_FILES)}), or use --data digits, which needs no network."
        ) from None
    except OSError as error:
        raise CifarlabError(
            f"{name} cannot be kept in {folder.parent} or in {spare.parent}, by way of {tempfile.gettempdir()}: "
            f"{error.strerror}. Make room, or set CIFARLAB_CACHE or TMPDIR to a writable folder."
        ) from None


def _keep(downloaded: Path, folder: Path) -> Path:
    with building(folder) as draft:
        for split, part in read_path(downloaded, LoadOptions()).items():
            images = read_photos(part, Survey(part).shape(None), keep=False).images
            np.save(draft / f"x_{split}.npy", images)
            np.save(draft / f"y_{split}.npy", part.labels)
            if part.skipped:
                raise CifarlabError(f"{len(part.skipped):,} of its images are damaged.")
            if split == "train" and part.names and not part.names[0].isdigit():
                (draft / "classes.json").write_text(json.dumps(list(part.names)), encoding="utf-8")
    return folder


def _digits() -> Parts:
    # Importing scikit-learn to open its bundled file would take a second.
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    images = (table[:, :-1].reshape(-1, 8, 8) * 255 / 16).round().astype(np.uint8)  # Its white is 16.
    return {"all": Part("digits", images, table[:, -1])}


def _modulo() -> Parts:
    """Integers in 0..1022 as 32 bits, lowest first, labelled by their value mod 7.

    Every number occurs many times. Validation is therefore a further draw, like the test split: holding
    examples out by content would leave a tenth of the numbers untaught.
    """
    parts, draw = {}, np.random.default_rng(0)  # A fixed seed, so that a run finds the same data again.
    for split, count in (("train", 48_000), ("test", 12_000), ("val", 4_800)):
        numbers = draw.integers(0, 1023, count)
        bits = (numbers[:, None] >> np.arange(32)) & 1
        parts[split] = Part("modulo", bits.astype(np.float32), numbers % 7, layout="features")
    return parts


def _regression() -> Parts:
    """Ten uniform values, and as targets their sum and their product, each divided by its maximum."""
    values = np.random.default_rng(0).random((10_000, 10))
    targets = np.column_stack([values.sum(1), values.prod(1)])
    values, targets = values.astype(np.float32), targets / targets.max(0)
    rows = {"train": slice(8_000), "test": slice(8_000, None)}
    return {side: Part("regression", values[at], targets[at], layout="features") for side, at in rows.items()}
