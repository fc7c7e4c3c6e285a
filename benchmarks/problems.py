"""Examples a second on problem files, beside the original `layered` (pip install --no-deps layered).

The original is timed on its gradient and update alone. Ours is timed through `Run.steps()`, with batches,
averaging, saving and one validation an epoch; "with validation" is ours validating as often as the file asks.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from original_layered import Original

import cifarlab as cl
from cifarlab.api.problem import prepare_problem
from cifarlab.errors import listening
from cifarlab.formats.layered.problem import read_problem

EXAMPLES = Path(__file__).parents[1] / "examples" / "problems"


def rate(steps, batch_size, seconds, multiple=1):
    """Examples a second, over a whole multiple of `multiple` steps."""
    start = time.perf_counter()
    for count, _ in enumerate(steps, 1):
        if count % multiple == 0 and time.perf_counter() - start >= seconds:
            break
    return count * batch_size / (time.perf_counter() - start)


def original_steps(path, data, batch_size):
    original, sample = Original(path), data.train.subset(slice(max(2000, batch_size)))
    inputs = sample.images.transpose(0, 3, 1, 2).reshape(len(sample), -1) / (
        255 if sample.dtype == np.uint8 else 1
    )
    examples = original.examples(
        inputs, np.eye(len(data.classes))[sample.labels] if data.classes else sample.labels
    )
    for start in itertools.cycle(range(0, len(examples) - batch_size + 1, batch_size)):
        yield original.update(examples[start : start + batch_size])


def measure(path, data, seconds, rounds):
    problem = read_problem(path)
    size = problem.batch_size
    with tempfile.TemporaryDirectory() as root:
        options = {"data": data, "root": root, "device": "cpu", "epochs": 1000}
        bare = prepare_problem(path, evaluate_every=None, **options)
        with closing(bare.steps()) as steps:
            sides = (original_steps(path, data, size), steps)
            for side in sides:
                next(side)
            rates = [[rate(side, size, seconds) for side in sides] for _ in range(rounds)]
        with closing(prepare_problem(path, **options).steps()) as steps:
            next(steps)
            validated = rate(steps, size, seconds, -(-problem.evaluate_every // size))
    return size, *map(statistics.median, zip(*rates, strict=True)), validated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "problems", nargs="*", type=Path, help="problem files (default: the offline examples)"
    )
    parser.add_argument("--data", help="folder of MNIST's npy files, for problems on Mnist")
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    paths = args.problems or [
        EXAMPLES / f"{name}.yaml" for name in ("digits", "regression", "shared-weights")
    ]
    print(f"{'problem':<20}{'batch':>6}{'original':>10}{'cifarlab':>10}{'ratio':>8}{'with validation':>17}")
    for path in paths:
        named = read_problem(path).dataset
        with listening(lambda _: None):
            data = cl.load_data(args.data if args.data and named.lower() == "mnist" else named)
            size, theirs, ours, validated = measure(path, data, *((0.3, 1) if args.quick else (2, 3)))
        print(
            f"{path.stem:<20}{size:>6}{theirs:>10,.0f}{ours:>10,.0f}{ours / theirs:>7.1f}x{validated:>17,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
