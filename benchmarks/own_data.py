"""Other people's forms of data, end to end: identical loading, Fashion-MNIST's IDX files, and a photo folder.

The photos are CIFAR-10 images enlarged to JPEGs of mixed sizes, so they have less detail than real ones.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cifarlab as cl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "data"))
import saved_forms as forms


def same_in_every_form(cifar, folder, count):
    splits = {}
    for name, split in (("train", cifar.train), ("test", cifar.test)):
        rows = np.argsort(split.labels[:count], kind="stable")
        splits[name] = split.take(rows), split.labels[rows]
    print(f"{'form':34}{'identical':>10}{'seconds':>9}  ({2 * count:,} images)")
    for number, (form, write) in enumerate(forms.FORMS.items()):
        path = write(folder / f"form{number}", splits)
        start = time.perf_counter()
        data = cl.load_data(path)
        seconds = time.perf_counter() - start
        same = all(
            np.array_equal(split.images, images) and np.array_equal(split.labels, labels)
            for split, (images, labels) in zip((data.train, data.test), splits.values(), strict=True)
        )
        print(f"{form:34}{same!s:>10}{seconds:9.2f}")


def photo_folder(split, folder, per_class):
    rng = np.random.default_rng(0)
    for label in range(10):
        for row in np.flatnonzero(split.labels == label)[:per_class]:
            side = int(rng.integers(200, 600))
            photo = Image.fromarray(split.take([row])[0]).resize((side, side), Image.Resampling.BICUBIC)
            forms.save(photo, folder / str(label) / f"{row}.jpg", quality=90)
    return folder


def train_and_test(title, path, folder, further=None, **settings):
    start = time.perf_counter()
    run = cl.train(cl.load_data(path), root=folder, **settings)
    report = run.test()
    seconds = time.perf_counter() - start
    print(f"{title}: {report.accuracy:.2%} of {len(report.examples):,} test images, {seconds:.0f} s in all")
    if further is not None:
        report = run.test(further)
        print(f"{title}: {report.accuracy:.2%} of {len(report.examples):,} further photos")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="CIFAR-10 as four npy files")
    parser.add_argument("--fashion", help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--model", default="vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    parser.add_argument("--recipe", default="vit", help="the recipe for the photos")
    parser.add_argument("--only", choices=["forms", "photos", "fashion"])
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    cifar = cl.load_data(args.data)
    folder = Path(tempfile.mkdtemp())
    os.environ["CIFARLAB_CACHE"] = str(folder / "cache")
    brief = {"epochs": 1, "limit": 100} if args.quick else {}
    try:
        if args.only in (None, "forms"):
            same_in_every_form(cifar, folder, 50 if args.quick else 500)
        if args.only in (None, "photos"):
            photos = photo_folder(cifar.train, folder / "photos", 50)
            further = photo_folder(cifar.test, folder / "further", 3 if args.quick else 50)
            title = f"10 x 50 photos, --recipe {args.recipe} --model {args.model}"
            train_and_test(title, photos, folder, further, recipe=args.recipe, model=args.model, **brief)
        if args.only in (None, "fashion") and args.fashion:
            train_and_test("Fashion-MNIST, --recipe cnn", args.fashion, folder, recipe="cnn", **brief)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
