"""Time and memory as data grows to 500,000 images: load, check, train one epoch of a linear model, predict.

Each case runs in a new process. Memory is its peak anonymous memory, sampled 20 times a second (Linux only):
mapped files are left out, since the system takes their pages back when it needs them.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

import cifarlab as cl
from cifarlab.errors import listening


def linear(num_classes):
    from torch import nn

    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, num_classes))


def measure(form, path, folder):
    os.environ["CIFARLAB_CACHE"] = str(folder / "cache")
    peak = 0

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    train = cl.train  # Imports torch, whose time does not grow with the data.
    marks = [time.perf_counter()]
    with listening(lambda _: None):
        data = cl.load_data(path)
        marks.append(time.perf_counter())
        data.check()
        marks.append(time.perf_counter())
        run = train(data, recipe="simple-cnn", model=linear, epochs=1, batch_size=1024, crop=0, root=folder)
        marks.append(time.perf_counter())
        count = len(run.predict(path, out=folder / "predictions.csv"))
        marks.append(time.perf_counter())
    stages = "".join(f"{seconds:9.1f}" for seconds in np.diff(marks))
    each = (marks[-1] - marks[0]) / count * 1e6
    print(f"{form:6}{count:9,}{stages}{each:10.0f}{peak / 2**20:8.2f}", flush=True)


def write_npy(cifar, folder, count):
    folder.mkdir()
    images = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (count, 32, 32, 3))
    for start in range(0, count, 10_000):
        rows = np.arange(start, min(count, start + 10_000))
        block = cifar.train.take(rows % len(cifar.train))
        block[:, 0, 0, 0] = rows // len(cifar.train)  # No two alike.
        images[rows] = block
    np.save(folder / "y.npy", cifar.train.labels[np.arange(count) % len(cifar.train)])


def write_png(cifar, folder, count, distinct=20_000):
    """Hard links to a smaller number of files. Each is read and decoded all the same."""
    labels = cifar.train.labels.tolist()
    for label in set(labels):
        (folder / str(label)).mkdir(parents=True)
    for row in range(count):
        own = f"{folder}/{labels[row % distinct]}"
        if row < distinct:
            Image.fromarray(cifar.train.take([row])[0]).save(f"{own}/{row}.png")
        else:
            os.link(f"{own}/{row % distinct}.png", f"{own}/{row}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="CIFAR-10 as four npy files")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    cifar = cl.load_data(args.data)
    print("form     images   load s  check s  train s predict s us/image peak GB", flush=True)
    for form, write in (("npy", write_npy), ("png", write_png)):
        for count in (5_000,) if args.quick else (125_000, 500_000):
            folder = Path(tempfile.mkdtemp())
            try:
                write(cifar, folder / "images", count)
                process = multiprocessing.get_context("spawn").Process(
                    target=measure, args=(form, folder / "images", folder)
                )
                process.start()
                process.join()
            finally:
                shutil.rmtree(folder)
            if process.exitcode:
                raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
