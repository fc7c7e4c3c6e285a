"""Training images a second over a search's networks: cifarlab against a plain loop with a DataLoader.

Both pad by 4 and crop, flip, normalise, and take AdamW steps on batches of 256. Each is timed on a sample
of steps after a warm-up; cifarlab's sample runs through `Run.steps()`. The plain loop has a process of its own,
with cifarlab's allocator settings, and takes turns with this one.
"""

import argparse
import functools
import itertools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import cifarlab as cl
from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.errors import listening
from cifarlab.formats.vega import pipeline as vega
from cifarlab.training.hardware import Hardware
from cifarlab.tuning import RandomSearch
from cifarlab.tuning.journal import Journal
from cifarlab.tuning.space import Space

EXAMPLE = Path(__file__).parents[1] / "examples" / "vega" / "search.yml"
BATCH, WARM_UP = 256, 4


class PlainImages(torch.utils.data.Dataset):
    """As torchvision's CIFAR10 serves them."""

    def __init__(self, split):
        self.images, self.labels = split.images, split.labels
        channels, side, _ = split.shape
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(side, padding=min(4, side // 8)),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.47] * channels, [0.25] * channels),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index].squeeze())), self.labels[index]


def plain_network(desc, data):
    layers, (channels, side, _) = [], data.shape
    for stage in (desc[f"conv_layer_{index}"] for index in range(3)):
        layers.append(nn.Conv2d(channels, stage["filters"], stage["kernel_size"], padding="same"))
        channels = stage["filters"]
        layers += [nn.BatchNorm2d(channels)] * stage["bn"] + [nn.ReLU()] * stage["relu"] + [nn.MaxPool2d(2)]
    units = desc["fully_connect"]["output_unit"]
    head = [nn.Linear(channels * (side // 8) ** 2, units), nn.ReLU(), nn.Linear(units, len(data.classes))]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def plain_steps(model, batches, device):
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=0.01)
    for images, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()
        yield


def endless_batches(data, loaders):
    options = {"shuffle": True, "drop_last": True, "num_workers": loaders, "persistent_workers": loaders > 0}
    options["multiprocessing_context"] = "fork" if loaders else None
    loader = torch.utils.data.DataLoader(PlainImages(data.train), BATCH, **options)
    while True:
        yield from loader


def images_a_second(steps, hardware, seconds, warm_up=WARM_UP):
    with closing(steps):
        for _ in itertools.islice(steps, warm_up):
            pass
        hardware.wait()
        started, count = time.perf_counter(), 0
        for _ in steps:
            count += 1
            if time.perf_counter() - started > seconds:
                break
        hardware.wait()
        return count * BATCH / (time.perf_counter() - started)


@functools.cache
def plain_feed(source, loaders):
    data = cl.load_data(source)
    return data, endless_batches(data, loaders)


def plain_speed(desc, source, loaders, hardware, seconds):
    reuse_freed_memory(True)
    data, feed = plain_feed(source, loaders)
    steps = plain_steps(plain_network(desc, data), feed, hardware.device)
    # The warm-up uses up the batches that idle loaders had made ready.
    return images_a_second(steps, hardware, seconds, WARM_UP + 2 * loaders)


def networks(path, count):
    """The settings of the networks that the file's random search trains."""
    step = vega.read_pipeline(path).steps[0]
    space = Space(None, step.settings | vega.model_settings(step.space, ""))
    study = Journal(Path("unwritten.log")).study("networks")
    study.sampler = RandomSearch(seed=0, genes=space.genes)
    return [space.settings(study.ask(dict(space.genes)).params) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="digits", help="a folder of npy files, or a data set's name")
    parser.add_argument("--vega", type=Path, default=EXAMPLE, help="a Vega file whose first step is a search")
    parser.add_argument("--device")
    parser.add_argument("--loaders", type=int, nargs="+", default=[0], help="the DataLoader's num_workers")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of each sample")
    parser.add_argument("--quick", action="store_true", help="3 networks and short samples")
    options = parser.parse_args()
    hardware, seconds = Hardware.choose(options.device), 0.3 if options.quick else options.seconds
    print(f"{hardware}, {torch.get_num_threads()} threads; plain loop with num_workers {options.loaders}")
    print(f"{'parameters':>10}{'cifarlab':>10}" + f"{'plain':>10}{'ratio':>7}" * len(options.loaders))
    plain = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with plain, tempfile.TemporaryDirectory() as root, listening(lambda text: None):
        data, rows = cl.load_data(options.data, root=root), []
        for settings in networks(options.vega, 3 if options.quick else 20):
            same = {"batch_size": BATCH, "flip": True, "epochs": 1000}
            run = cl.Run(data, root=root, device=options.device, **settings | same)
            speeds = [images_a_second(run.steps(), hardware, seconds)]
            for loaders in options.loaders:
                arguments = (settings["model_args"]["desc"], options.data, loaders, hardware, seconds)
                speeds.append(plain.submit(plain_speed, *arguments).result())
            rows.append(speeds)
            print(f"{run.loop.record.parameters:10,}{line(speeds)}", flush=True)
    print(
        f"{'geo. mean':>10}{line([statistics.geometric_mean(column) for column in zip(*rows, strict=True)])}"
    )


def line(speeds):
    ours, *plain = speeds
    return f"{ours:10,.0f}" + "".join(f"{speed:10,.0f}{ours / speed:7.1f}" for speed in plain)


if __name__ == "__main__":
    main()
