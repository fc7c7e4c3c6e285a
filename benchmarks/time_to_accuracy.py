"""Test accuracy and wall time of recipes on CIFAR-10, beside the airbench references.

A time runs from data in memory to the test score, with set-up, validation and saving. On a GPU every
contestant is run once first, untimed, and that first time is shown too.

'reference' is the airbench94 recipe in plain PyTorch, and 'classic' is one epoch of the classic ViT loop on 5,000
images, scaled from a few batches. Each has a process of its own, with cifarlab's allocator settings.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import airbench_reference
import torch
import vit_speed
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import cifarlab as cl
from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.errors import listening
from cifarlab.training.hardware import choose_device

STAND_IN = {"model": "vit_base_patch16_224.augreg2_in21k_ft_in1k", "model_args": {"patch_size": 32}}
CASES = {
    "cnn": {"recipe": "cnn"},
    "cnn-94": {"recipe": "cnn-94"},
    "cnn-94-gpu": {"recipe": "cnn-94-gpu"},
    "cnn-94-gpu-compiled": {"recipe": "cnn-94-gpu", "compile": True},
    "cnn-96": {"recipe": "cnn-96"},
    "vit-5000": {"recipe": "vit", "limit": 5000, **STAND_IN},
    "vit-tiny": {"recipe": "vit-tiny"},
}
REFERENCES = ("reference", "classic", "airbench")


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


def reference(source):
    data = cl.load_data(source)
    reuse_freed_memory(True)
    torch.manual_seed(0)
    started = time.perf_counter()
    return airbench_reference.train_and_test(data), time.perf_counter() - started


def classic_epoch(source, device):
    device = choose_device(device)
    training, _ = vit_speed.classic(cl.load_data(source), device, None)
    return None, CASES["vit-5000"]["limit"] / vit_speed.rate(training, device, samples=5)


def contestant(name, data, device):
    """A function from a seed to the accuracy, the moment when training ended, and the moment when all did."""

    def ours(seed):
        run = cl.train(data, seed=seed, device=device, progress=False, overwrite=True, **CASES[name])
        trained = time.perf_counter()
        accuracy, ended = run.test().accuracy, time.perf_counter()
        run.delete()
        return accuracy, trained, ended

    return packaged_airbench(data) if name == "airbench" else ours


def measure(name, options):
    """The accuracy and the seconds of each timed run."""
    if name == "reference":
        return [vit_speed.in_new_process(reference, options.data)]
    if name == "classic":
        return [vit_speed.in_new_process(classic_epoch, options.data, options.device)]
    warm_up = choose_device(options.device).type == "cuda" and not options.cold
    once, results = contestant(name, cl.load_data(options.data), options.device), []
    for seed in [99] * warm_up + options.seeds:
        started = time.perf_counter()
        accuracy, trained, ended = once(seed)
        results.append((accuracy, ended - started))
        times = f"{ended - started:.2f} s ({trained - started:.2f} s before testing)"
        print(f"  {name}, seed {seed}: {accuracy:.2%}, {times}", flush=True)
    return results[warm_up:]


def draw(results, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="seconds to train and test", ylabel="CIFAR-10 test accuracy")
    for name, runs in results.items():
        accuracies, seconds = zip(*runs, strict=True)
        if None not in accuracies:
            axes.scatter(seconds, accuracies, label=name, marker="o" if name in CASES else "s", alpha=0.8)
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*REFERENCES, *CASES])
    parser.add_argument("--data", required=True, type=Path, help="a folder with CIFAR-10's four npy files")
    parser.add_argument("--device")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cold", action="store_true", help="leave out the GPU's untimed first run")
    parser.add_argument("--picture", type=Path, help="draw accuracy against time into this file")
    options = parser.parse_args()
    options.data, results = options.data.resolve(), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), listening(lambda text: None):
        for name in options.cases:
            results[name] = measure(name, options)
            accuracies, seconds = zip(*results[name], strict=True)
            score = "" if None in accuracies else f"{statistics.mean(accuracies):.2%} in "
            print(f"{name}: {score}{statistics.mean(seconds):.2f} s, the mean of {len(seconds)}", flush=True)
    if options.picture:
        draw(results, options.picture)


if __name__ == "__main__":
    main()
