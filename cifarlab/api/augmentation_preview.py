"""A few images, each beside what a network is given of it in successive epochs."""

from typing import Any

import numpy as np
import torch

from cifarlab import markup
from cifarlab.data.augment import SETTINGS, Augmentation, placed
from cifarlab.data.dataset import Data
from cifarlab.data.display import pictures
from cifarlab.data.own_augment import OwnAugment
from cifarlab.data.preprocess import Preprocess
from cifarlab.resolving import packaged, resolve
from cifarlab.training import setup

ROWS, EPOCHS, SIDE = 5, 8, 56


def show_augmentation(data: Data, recipe: str | None, settings: dict[str, Any]) -> markup.Html:
    resolved = resolve(settings | {"recipe": recipe}, packaged if recipe else lambda *_: (None, {}))
    experiment = resolved.experiment
    data = data.at_size(setup.input_side(experiment))
    augmentation = Augmentation.of(experiment, data)
    resize = Preprocess(setup.input_shape(data, experiment), [0], [1])
    code = setup.complete_code(experiment, resolved.code)
    own = OwnAugment(code["augment"]) if "augment" in code else None
    sample = data.train.subset(np.unique(np.linspace(0, len(data.train) - 1, ROWS).astype(int)))
    columns = []
    for epoch in range(EPOCHS):
        drawn = augmentation.draw(len(sample), experiment.seed, epoch)
        stored = torch.from_numpy(sample.take(slice(None), seed=epoch))
        images = augmentation.apply(stored, placed(drawn, torch.clone))
        if own:
            images, _ = own(images, torch.tensor(sample.labels))
        if augmentation.mixes:
            images, _ = augmentation.mix(images, experiment.seed, epoch)
        pixels = resize.finish(images).permute(0, 2, 3, 1).numpy()
        if sample.dtype == np.uint8:
            pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
        columns.append(pictures(pixels, SIDE))
    strips = [markup.tag("div", *changed, style="display:flex") for changed in zip(*columns, strict=True)]
    lines = list(zip(pictures(sample.images, SIDE), strips, strict=True))
    used = [f"{key}={value}" for key in SETTINGS if key != "crop_fill" and (value := vars(augmentation)[key])]
    used += [str(experiment.augment)] * bool(augmentation.policies) + ["your own"] * bool(sample.live or own)
    title = markup.heading("Augmentation", ", ".join(used) or "none")
    trained = "as trained on, at {} x {} pixels".format(*resize.size)
    return markup.page(title, markup.table(("original", trained), lines, left=2))
