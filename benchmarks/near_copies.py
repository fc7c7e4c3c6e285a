"""How many planted near-copies are found, how many distinct images are tied, and what the search costs.

python benchmarks/near_copies.py found DATA    # DATA: a folder or zip of photos, an npy file, or "digits"
python benchmarks/near_copies.py found x_train.npy --plain     # each image small on a white background
python benchmarks/near_copies.py cost x_train.npy --counts 50000 500000
"""

import argparse
import io
import os
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import cifarlab as cl


def recompressed(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file)


def resized(picture: Image.Image, factor: float) -> Image.Image:
    return picture.resize((round(picture.width * factor), round(picture.height * factor)))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "doubled": lambda picture: resized(picture, 2),
    "shrunk to 3/4": lambda picture: resized(picture, 0.75),
    "halved": lambda picture: resized(picture, 0.5),
    "JPEG 75": lambda picture: recompressed(picture, 75),
    "JPEG 50": lambda picture: recompressed(picture, 50),
    "mirrored": ImageOps.mirror,
    "mirrored, JPEG 85": lambda picture: recompressed(ImageOps.mirror(picture), 85),
}


def read_array(source: str, plain: bool, count: int | None) -> np.ndarray:
    images = cl.load_data("digits").whole.images if source == "digits" else np.load(source, mmap_mode="r")
    images = np.squeeze(images[:count])
    margins = [(0, 0), (images.shape[1],) * 2, (images.shape[2],) * 2, (0, 0)][: images.ndim]
    return np.pad(images, margins, constant_values=255) if plain else images


def found(options: argparse.Namespace, scratch: Path) -> None:
    """Photos are planted as files. In an array, a resized copy is brought back to the array's size."""
    source, is_array = options.data, options.data == "digits" or options.data.endswith(".npy")
    if is_array:
        originals = read_array(source, options.plain, options.most)
    else:
        if not Path(source).is_dir():
            shutil.unpack_archive(source, source := scratch / "unpacked")
        originals = sorted(path for path in Path(source).rglob("*") if path.suffix in (".jpg", ".png"))
    each = min(300, len(originals) // 20)
    chosen = np.random.default_rng(1).permutation(len(originals))[: each * len(CHANGES)].reshape(-1, each)
    opened = Image.fromarray if is_array else Image.open
    copies = [
        change(opened(originals[row]))
        for change, rows in zip(CHANGES.values(), chosen, strict=True)
        for row in rows
    ]
    sources = np.r_[np.arange(len(originals)), chosen.ravel()]
    if is_array:
        planted = [np.asarray(copy.resize(originals.shape[2:0:-1])) for copy in copies]
        whole = cl.load_data(np.concatenate([originals, planted]), sources % 2).whole
        groups = whole.groups
    else:
        for label in "01":
            (scratch / "set" / label).mkdir(parents=True)
        for row, image in enumerate([*originals, *copies]):
            path = scratch / "set" / str(sources[row] % 2) / str(row)
            if isinstance(image, Path):
                shutil.copy(image, path.with_suffix(image.suffix))
            else:
                image.save(path.with_suffix(".png"), compress_level=1)
        whole = cl.load_data(scratch / "set").whole
        groups = whole.groups[np.argsort([int(Path(name).stem) for name in whole.ids])]
    is_found = (groups[len(originals) :] == groups[chosen.ravel()]).reshape(-1, each)
    for name, own in zip(CHANGES, is_found, strict=True):
        print(f"{name:20}{own.mean():7.1%} of {each}")
    _, which, sizes = np.unique(groups[: len(originals)], return_inverse=True, return_counts=True)
    print(
        f"found {is_found.mean():.1%}; tied to another: {(sizes[which] > 1).mean():.2%} of {len(originals):,}"
    )


def cost(options: argparse.Namespace, scratch: Path) -> None:
    """Larger sets are made of blends of two images."""
    images, draw = read_array(options.data, options.plain, None), np.random.default_rng(0)
    for count in options.counts:
        path = scratch / f"{count}.npy"
        blends = np.lib.format.open_memmap(path, "w+", np.uint8, (count, *images.shape[1:]))
        for start in range(0, count, len(images)):
            own = images[: count - start]
            other = images[draw.permutation(len(images))[: len(own)]]
            blends[start : start + len(own)] = own // 2 + other // 2 if start else own
        blends.flush()
        labels, seconds = np.arange(count) % 10, []
        for groups in (False, False, None, None):  # The first warms up.
            start = time.process_time()
            cl.load_data(np.load(path, mmap_mode="r"), labels, groups=groups).partition(0.1)
            seconds.append(time.process_time() - start)
        shutil.rmtree(os.environ["CIFARLAB_CACHE"])
        tracemalloc.start()
        cl.load_data(np.load(path, mmap_mode="r"), labels)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        _, without, first, again = seconds
        added = f"{first - without:.2f} s of CPU added, {again - without:.2f} s once cached"
        print(f"{count:,} images: {added}; the load's peak is {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["found", "cost"])
    parser.add_argument("data")
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--most", type=int, help="use only so many images of an array")
    parser.add_argument("--counts", type=int, nargs="+", default=[50_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CIFARLAB_CACHE"] = str(Path(folder, "cache"))
        {"found": found, "cost": cost}[arguments.measure](arguments, Path(folder))
