"""Loading image folders, beside torchvision's ImageFolder: small PNG files, and twelve-megapixel JPEGs.

Files are read from the operating system's cache. The JPEGs are hard links to a few distinct ones; cifarlab
decodes every file of a first load, alike or not.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cifarlab as cl
from cifarlab.errors import listening

CORES = os.cpu_count()


def seconds(work):
    start = time.perf_counter()
    with listening(lambda _: None):
        work()
    return time.perf_counter() - start


def one_pass(folder, transform, workers):
    dataset = ImageFolder(folder, transform)
    for _ in DataLoader(dataset, batch_size=32 if len(dataset) < 1000 else 256, num_workers=workers):
        pass


def small_pngs(cifar, folder, count, repeats):
    images = np.concatenate([cifar.train.images, cifar.test.images])[:count]
    labels = np.concatenate([cifar.train.labels, cifar.test.labels])[:count]
    for label in set(labels):
        (folder / "png" / str(label)).mkdir(parents=True)
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(folder / "png" / str(label) / f"{row}.png")

    def load():
        return cl.load_data(folder / "png").train.take([0])

    times = {}
    for _ in range(repeats):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for name, work in {
            "ImageFolder, one pass": lambda: one_pass(folder / "png", transforms.ToTensor(), 0),
            f"ImageFolder, {CORES} workers": lambda: one_pass(folder / "png", transforms.ToTensor(), CORES),
            "cifarlab, first load": load,
            "cifarlab, from its cache": load,
        }.items():
            times.setdefault(name, []).append(seconds(work))
    medians = {name: statistics.median(values) for name, values in times.items()}
    print(f"{len(images):,} PNG files, median of {repeats}")
    for name, median in medians.items():
        print(f"  {name:28}{median:7.2f} s {medians['ImageFolder, one pass'] / median:6.1f}x")


def large_jpegs(cifar, folder, count):
    rng = np.random.default_rng(0)
    for number in range(4):
        # A mosaic with grain, which compresses to about the size of a phone's photo.
        tiles = cifar.train.take(np.arange(768) + 768 * number).reshape(24, 32, 32, 32, 3)
        mosaic = Image.fromarray(tiles.transpose(0, 2, 1, 3, 4).reshape(768, 1024, 3)).resize((4000, 3000))
        grainy = np.asarray(mosaic, np.int16) + rng.integers(-4, 5, (3000, 4000, 1), np.int16)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
    sampled = min(count, 32 * CORES)
    for name, files in (("jpeg", count), ("sample", sampled)):
        (folder / name / "all").mkdir(parents=True)
        for row in range(files):
            os.link(folder / f"{row % 4}.jpg", folder / name / "all" / f"{row}.jpg")
    with listening(lambda _: None):
        run = cl.train(cifar, recipe="cnn", limit=500, epochs=1, root=folder)
    resize = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()])
    theirs = seconds(lambda: one_pass(folder / "sample", resize, CORES)) * count / sampled
    print(f"{count:,} JPEGs of 12 megapixels and {(folder / '0.jpg').stat().st_size / 1e6:.1f} MB")
    print(f"  ImageFolder, {CORES} workers, no model, scaled from {sampled} files: {theirs:.1f} s")
    for name in ("first time", "from its cache"):
        ours = seconds(lambda: run.predict(folder / "jpeg", out=folder / "predictions.csv"))
        print(f"  cifarlab, folder to predictions (cnn), {name}: {ours:.1f} s ({theirs / ours:.1f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="CIFAR-10 as four npy files")
    parser.add_argument("--only", choices=["npy", "png", "jpeg"])
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    cifar = cl.load_data(args.data)

    def ready_to_train():
        data = cl.load_data(args.data)
        return data.fingerprint, data.test_fingerprint, data.partition(0.1)

    if args.only in (None, "npy"):
        median = statistics.median(seconds(ready_to_train) for _ in range(5))
        print(f"npy files loaded, fingerprinted and partitioned: {median:.2f} s, median of 5")
    with tempfile.TemporaryDirectory() as name:
        os.environ["CIFARLAB_CACHE"] = str(Path(name) / "cache")
        if args.only in (None, "png"):
            small_pngs(cifar, Path(name), *((3000, 1) if args.quick else (60_000, 3)))
        if args.only in (None, "jpeg"):
            large_jpegs(cifar, Path(name), 24 if args.quick else 2000)


if __name__ == "__main__":
    main()
