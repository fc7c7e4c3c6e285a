"""The standard networks: their training speed beside a plain torch loop, and their accuracy on the full schedule.

python benchmarks/standard.py speed cifar10
python benchmarks/standard.py accuracy cifar10 --recipe resnet20

For a plain CPU, set ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 ATEN_CPU_CAPABILITY=avx2.
`accuracy` takes hours on a CPU. It can be stopped, and the same command goes on from the last save.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import cifarlab as cl
from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.models.build import build_model
from cifarlab.resolving import resolve

PUBLISHED_ERRORS = {"resnet20": 0.0875, "resnet56": 0.0697, "resnet18-cifar": 0.0472, "wrn-28-10": 0.04}
WARM_UP_STEPS = 3


class Pictures(Dataset):
    """As torchvision's CIFAR10, with the usual transforms."""

    def __init__(self, data: cl.Data) -> None:
        self.images, self.labels = data.train.take(slice(None)), data.train.labels
        moves = transforms.RandomCrop(data.shape[1:], padding=4), transforms.RandomHorizontalFlip()
        self.transform = transforms.Compose([*moves, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[row].squeeze())), int(self.labels[row])


def plain_steps(data: cl.Data, recipe: str, layout: torch.memory_format) -> Iterator[None]:
    """The recipe's network is made of torch's own layers, and only cifarlab's allocator settings take part."""
    reuse_freed_memory(True)
    settings = resolve({"recipe": recipe}).experiment
    model = build_model(settings.model, None, {}, len(data.classes), data.shape, False).to(
        memory_format=layout
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=settings.weight_decay)
    loader = DataLoader(Pictures(data), settings.batch_size, shuffle=True, drop_last=True)
    while True:
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.to(memory_format=layout)), labels).backward()
            optimizer.step()
            yield


def images_a_second(side: str, options: argparse.Namespace) -> float:
    data, clock = cl.load_data(options.data), time.process_time if options.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as root:
        if side == "cifarlab":
            steps = cl.Run(data, options.recipe, root=root, device="cpu", precision="float32").steps()
        else:
            layout = torch.contiguous_format if side == "plain" else torch.channels_last
            steps = plain_steps(data, options.recipe, layout)
        times = [clock() for _ in itertools.islice(steps, WARM_UP_STEPS + options.steps)]
        steps.close()
    size = resolve({"recipe": options.recipe}).experiment.batch_size
    return size * options.steps / (times[-1] - times[WARM_UP_STEPS - 1])


def speed(options: argparse.Namespace) -> None:
    """Each turn has a process of its own."""
    rates: dict[str, list[float]] = {side: [] for side in ("plain", "plain, channels last", "cifarlab")}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for _, side in itertools.product(range(options.rounds), rates):
            rates[side].append(pool.submit(images_a_second, side, options).result())
    print(
        f"{options.recipe}, float32, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    )
    ours = statistics.median(rates["cifarlab"])
    for side, each in rates.items():
        rate = statistics.median(each)
        print(
            f"{side:22}{rate:6.0f} images/s ({min(each):.0f} to {max(each):.0f}); cifarlab is {ours / rate:.2f} times"
        )


def accuracy(options: argparse.Namespace) -> None:
    length = {"epochs": options.epochs} if options.epochs else {}
    run = cl.train(options.data, options.recipe, root=options.root, seed=options.seed, **length)
    published = PUBLISHED_ERRORS.get(options.recipe)
    print(
        f"{run}; test error {run.test().error:.2%}"
        + (f"; published for CIFAR-10: {published:.2%}" if published else "")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["speed", "accuracy"])
    parser.add_argument("data")
    parser.add_argument("--recipe", default="resnet20")
    parser.add_argument("--steps", type=int, default=30, help="speed: steps that are timed in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="speed: for one thread of a busy machine")
    parser.add_argument("--root", default="standard-runs", help="accuracy: where the run is kept")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, help="accuracy: in place of the paper's length")
    arguments = parser.parse_args()
    (speed if arguments.mode == "speed" else accuracy)(arguments)
