"""Relatives of what trained a run's ancestors, when the originals are not in the new data."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

import cifarlab as cl

LABELS = np.arange(240) % 2


def linear(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, num_classes))


def train(data, **settings):
    return cl.train(data, model=linear, steps=1, device="cpu", progress=False, **settings)


def scenes(seed, side=32):
    small = np.random.default_rng(seed).integers(0, 256, (240, 5, 5, 3), np.uint8)
    return np.stack([Image.fromarray(each).resize((side, side), Image.Resampling.BICUBIC) for each in small])


@pytest.mark.parametrize("tie", ["resized", "patient"])
def test_no_relative_of_a_grandparents_images_is_held_out(tie):
    patients = {"groups": np.arange(240) // 2} if tie == "patient" else {}
    first = cl.load_data(
        scenes(0)[:120], LABELS[:120], test=(scenes(1), LABELS), **{k: v[:120] for k, v in patients.items()}
    )
    train(first, name="first", val_fraction=0)
    train(cl.load_data(scenes(2), LABELS), name="second", init_from="first")
    data = cl.load_data(scenes(3) if patients else scenes(0, 24), LABELS, **patients)
    assert data.test.ids.min() < 120
    train(data, name="third", init_from="second", val_fraction=0.3)
    run = cl.open_run("third", data=data, model=linear)
    assert run.validate().examples.ids.min() >= 120
    assert run.test().examples.ids.tolist() == [row for row in data.test.ids if row >= 120]
