"""ViT-B/32 at 224 pixels and batch 64, with random weights: images a second, and peak memory.

Each loop runs in a process of its own, and each gets cifarlab's allocator settings.
"""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn
from torchvision import transforms

import cifarlab as cl
from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.errors import listening
from cifarlab.training.hardware import choose_device

BATCH = 64
MODEL = "vit_base_patch32_224"


def plain_loops(model, optimizer, data, device, half):
    """The classic script: each image is scaled and resized by itself, in four loader workers."""
    reuse_freed_memory(True)
    transform = transforms.Compose([transforms.ToTensor(), transforms.Resize((224, 224))])
    images = cl.CIFARLoader(data.train.images, data.train.labels, transform)
    loader = torch.utils.data.DataLoader(images, BATCH, num_workers=4, multiprocessing_context="fork")

    def train():
        for x, y in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            yield BATCH

    def predict():
        model.eval()
        for x, _ in loader:
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=half):
                model(x.to(device)).argmax(1).cpu()
            yield BATCH

    return train(), predict()


def classic(data, device, root):
    model = cl.VIT(pretrained=False).to(device)
    return plain_loops(model, torch.optim.AdamW(model.parameters(), lr=2e-5), data, device, False)


def timm_bf16(data, device, root):
    import timm

    model = timm.create_model(MODEL, num_classes=10).to(device)
    return plain_loops(model, torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True), data, device, True)


def cifarlab(data, device, root):
    every_weight = {"freeze": 0, "patch_drop": 0, "batch_size": BATCH, "flip": False, "crop": 0}
    run = cl.Run(data, "vit", model=MODEL, pretrained=False, device=str(device), root=root, **every_weight)
    few = data.test.subset(slice(BATCH if device.type == "cpu" else 32 * BATCH))

    def train():
        steps = run.steps()
        try:
            for _ in steps:
                yield BATCH
        finally:
            steps.close()

    def predict():
        while True:
            yield len(run.predict(few))

    return train(), predict()


def rate(loop, device, samples):
    """The median over samples, each one batch on a CPU and many on a GPU."""
    on_cpu, rates = device.type == "cpu", []
    for _ in range(1 + samples):
        started = time.perf_counter()
        images = sum(next(loop) for _ in range(1 if on_cpu else 25))
        if not on_cpu:
            torch.accelerator.synchronize()
        rates.append(images / (time.perf_counter() - started))
    loop.close()
    return statistics.median(rates[1:])


def measure(name, options):
    device = choose_device(options.device)
    with tempfile.TemporaryDirectory() as root, listening(lambda text: None):
        loops = LOOPS[name](cl.load_data(options.data), device, root)
        rates = [rate(loop, device, options.samples) for loop in loops]
    return *rates, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


LOOPS = {"classic": classic, "timm-bf16": timm_bf16, "cifarlab": cifarlab}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder with CIFAR-10's four npy files")
    parser.add_argument("--device")
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--samples", type=int, default=5)
    options = parser.parse_args()
    print(f"{'':10}{'training':>10}{'ratio':>7}{'prediction':>12}{'ratio':>7}{'peak GB':>9}")
    first = None
    for name in options.loops:
        train, predict, memory = in_new_process(measure, name, options)
        first = first or (train, predict)
        print(
            f"{name:10}{train:10.1f}{train / first[0]:7.2f}{predict:12.1f}{predict / first[1]:7.2f}{memory:9.1f}",
            flush=True,
        )
