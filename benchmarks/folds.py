"""What five folds of a probe cost beside one run, and how the time to cut folds grows."""

import argparse
import tempfile
import time

import numpy as np

import cifarlab as cl
from cifarlab.data.folds import assign_folds


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def timed(data, **options):
    """Wall and CPU seconds to train, and to train and validate."""
    with tempfile.TemporaryDirectory() as root:
        start = clocks()
        trained = cl.train(data, "probe", root=root, progress=False, **options)
        to_train = clocks() - start
        print(trained.validate().headline)
        return to_train, clocks() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="vit_small_patch16_224.augreg_in21k_ft_in1k")
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--limit", type=int)
    options = vars(parser.parse_args())
    data = cl.load_data(options.pop("data"))
    timed(data, **options | {"limit": 64})  # Imports, downloads and decoding are left out of both.
    one, five = timed(data, **options), timed(data, folds=5, **options)
    for work, alone, folded in zip(("train", "train and validate"), one, five, strict=True):
        for clock, first, second in zip(("wall", "CPU"), alone, folded, strict=True):
            print(
                f"{work}, {clock}: one run {first:.1f} s, five folds {second:.1f} s, {second / first:.2f} times"
            )
    rng = np.random.default_rng(0)
    for count in (50_000, 500_000):
        groups, labels = rng.integers(0, 2**63, count), rng.integers(0, 100, count)
        start = time.process_time()
        assign_folds(groups, labels, 5)
        print(f"cutting {count:,} images: {time.process_time() - start:.2f} s of CPU")


if __name__ == "__main__":
    main()
