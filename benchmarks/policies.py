"""Microseconds of CPU an image for each named policy, against torchvision's, image by image.

    python benchmarks/policies.py --data DIR

Both sides make every draw and end with a batch of uint8 tensors, on one thread. torchvision's figure is the
quickest of v1 and v2, on Pillow images and on tensors, which are made beforehand.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms
from torchvision.transforms import v2

import cifarlab as cl
from cifarlab.data.policies.policy import Policy, policies_for
from cifarlab.data.split import as_picture

IMAGES_AT_ONCE = 256  # What training on a CPU cuts at 32 pixels.


def counterparts(module: Any, size: tuple[int, ...]) -> dict[str, Any]:
    return {
        "trivialaugment": module.TrivialAugmentWide(),
        "randaugment": module.RandAugment(),
        "autoaugment": module.AutoAugment(module.AutoAugmentPolicy.CIFAR10),
        "random_resized_crop": module.RandomResizedCrop(size),
        "rotation": module.RandomRotation(15),
        "vertical_flip": module.RandomVerticalFlip(),
        "erasing": module.RandomErasing(),
    }


def ours(policy: Policy, images: torch.Tensor) -> None:
    drawn = policy.draw(np.random.default_rng(0), len(images))
    for start in range(0, len(images), IMAGES_AT_ONCE):
        policy.apply(images[start : start + IMAGES_AT_ONCE], drawn[start : start + IMAGES_AT_ONCE])


def theirs(transform: Any, images: list[Any]) -> None:
    for start in range(0, len(images), IMAGES_AT_ONCE):
        changed = [transform(image) for image in images[start : start + IMAGES_AT_ONCE]]
        torch.stack(changed) if torch.is_tensor(changed[0]) else torch.from_numpy(np.stack(changed))


def microseconds(work: Callable[[], None], count: int, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e6 * min(times) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    split = cl.load_data(options.data, groups=False).train
    pixels = split.take(slice(options.images))
    batch, timed = torch.from_numpy(pixels), partial(microseconds, count=len(pixels), repeats=options.repeats)
    forms = {"PIL": list(map(as_picture, pixels)), "tensor": list(batch.permute(0, 3, 1, 2).contiguous())}
    versions = {
        name: counterparts(module, split.shape[1:]) for name, module in (("v1", transforms), ("v2", v2))
    }
    print(f"{'policy':<22}{'cifarlab':>9}{'torchvision':>13}{'its path':>11}{'ratio':>7}")
    for name in versions["v1"]:
        own = timed(partial(ours, *policies_for(name, split), batch))
        rivals = {
            f"{version} {form}": timed(partial(theirs, table[name], images))
            for version, table in versions.items()
            for form, images in forms.items()
            if (name, form) != ("erasing", "PIL")  # torchvision erases only tensors.
        }
        path = min(rivals, key=rivals.__getitem__)
        print(f"{name:<22}{own:>9.1f}{rivals[path]:>13.1f}{path:>11}{rivals[path] / own:>7.1f}")


if __name__ == "__main__":
    main()
