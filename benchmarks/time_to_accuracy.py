"""Test accuracy and wall time of recipes on CIFAR-10, beside the airbench references.

A time runs from data in memory to the test score, with set-up, validation and saving. On a GPU every
contestant is run once first, untimed, and that first time is shown too.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import airbench_reference
import torch

import cifarlab as cl
from cifarlab.errors import listening
from cifarlab.training.hardware import choose_device

STAND_IN = {"model": "vit_base_patch16_224.augreg2_in21k_ft_in1k", "model_args": {"patch_size": 32}}
CASES = {
    "cnn": {"recipe": "cnn"},
    "cnn-94": {"recipe": "cnn-94"},
    "cnn-94-compiled": {"recipe": "cnn-94", "compile": True},
    "cnn-96": {"recipe": "cnn-96"},
    "vit-5000": {"recipe": "vit", "limit": 5000, **STAND_IN},
    "vit-tiny": {"recipe": "vit-tiny"},
}
REFERENCES = ("reference", "airbench")


def packaged_airbench(data):
    """`airbench.train94` from PyPI, which reads its data from two files in the working folder."""
    import airbench

    Path("cifar10").mkdir(exist_ok=True)
    for name, split in (("train", data.train), ("test", data.test)):
        content = {
            "images": torch.tensor(split.images),
            "labels": torch.tensor(split.labels),
            "classes": data.classes,
        }
        torch.save(content, f"cifar10/{name}.pt")

    test_images = airbench.CifarLoader("cifar10", train=False, batch_size=2000)

    def once(seed):
        torch.manual_seed(seed)
        model = airbench.train94(verbose=False)
        trained = time.perf_counter()
        accuracy = airbench.evaluate(model, test_images, tta_level=2)
        return accuracy, trained, time.perf_counter()

    return once


def contestant(name, data, device):
    """A function from a seed to the accuracy, the moment when training ended, and the moment when all did."""

    def reference(seed):
        torch.manual_seed(seed)
        accuracy = airbench_reference.train_and_test(data)
        return accuracy, *[time.perf_counter()] * 2

    def ours(seed):
        run = cl.train(data, seed=seed, device=device, progress=False, overwrite=True, **CASES[name])
        trained = time.perf_counter()
        accuracy, ended = run.test().accuracy, time.perf_counter()
        run.delete()
        return accuracy, trained, ended

    return reference if name == "reference" else packaged_airbench(data) if name == "airbench" else ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*REFERENCES, *CASES], help="put 'reference' first")
    parser.add_argument("--data", required=True, help="a folder with CIFAR-10's four npy files")
    parser.add_argument("--device")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cold", action="store_true", help="leave out the GPU's untimed first run")
    options = parser.parse_args()
    data = cl.load_data(options.data)
    warm_up = choose_device(options.device).type == "cuda" and not options.cold
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), listening(lambda text: None):
        for name in options.cases:
            once, results = contestant(name, data, options.device), []
            for seed in [99] * warm_up + options.seeds[: 1 if name == "reference" else None]:
                started = time.perf_counter()
                accuracy, trained, ended = once(seed)
                results.append((accuracy, ended - started))
                print(
                    f"  {name}, seed {seed}: {accuracy:.2%}, {ended - started:.2f} s "
                    f"({trained - started:.2f} s before testing)",
                    flush=True,
                )
            accuracy, seconds = map(statistics.mean, zip(*results[warm_up:], strict=True))
            print(
                f"{name}: {accuracy:.2%} in {seconds:.2f} s, the mean of {len(results) - warm_up}", flush=True
            )


if __name__ == "__main__":
    main()
