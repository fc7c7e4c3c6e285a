"""fastai's `fine_tune` on a folder of photos, with a backbone of ours: accuracy, and the time before the test.

It gets what a careful user would give it: photos decoded once, centre crops, mirroring alone, and our allocator
settings. The folder holds train/, validation/ and test/. Compare with auto.py, in the same sitting.
"""

import argparse
import time

import torch
from fastai.vision import all as fast

import cifarlab as cl
from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.auto.ladder import SMALL


def pairs(split):
    pictures = torch.tensor(split.images).permute(0, 3, 1, 2)
    return list(zip(map(fast.TensorImage, pictures), map(fast.TensorCategory, split.labels), strict=True))


class Mirror(fast.RandTransform):
    """fastai's own flip interpolates, which is slower."""

    order = 20

    def encodes(self, images: fast.TensorImage):
        return images.flip(3)


def measure(options):
    reuse_freed_memory(True)
    fast.set_seed(options.seed)
    started, data = time.perf_counter(), cl.load_data(options.data, fit="crop").at_size(options.size)
    steps = [fast.IntToFloatTensor(), Mirror(p=0.5)]
    loaders = fast.DataLoaders.from_dsets(
        pairs(data.train), pairs(data.val), bs=32, num_workers=0, after_batch=steps
    )
    shape = {"n_out": len(data.classes), "img_size": options.size}
    learner = fast.vision_learner(loaders, options.model, loss_func=fast.CrossEntropyLossFlat(), **shape)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(options.epochs, options.lr)
        seconds = time.perf_counter() - started
        scored = loaders.valid.new(pairs(data.test if options.split == "test" else data.val))
        scored.n = len(scored.dataset)
        scores, labels = learner.get_preds(dl=scored)
    return f"{(scores.argmax(1) == labels).float().mean():.2%} of {len(labels)}; {seconds:.0f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=1, help="after the one with a frozen backbone")
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    print(measure(parser.parse_args()))
