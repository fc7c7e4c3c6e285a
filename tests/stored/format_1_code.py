"""The calls that made format_1.zip with version 0.2.0, and the user's code in them. Never edit either."""

import functools

import torch
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

import cifarlab as cl

WIDTH = 6
PROBLEM = """dataset: digits
cost: CrossEntropy
layers: [{size: 64, activation: Identity}, {size: 6, activation: Relu}, {size: 10, activation: Softmax}]
epochs: 3
batch_size: 16
momentum: 0.9
"""
QUICK = {"epochs": 3, "batch_size": 40, "limit": 200, "device": "cpu", "precision": "float32"}


class Own(nn.Module):
    def __init__(self, num_classes=10):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(64, WIDTH), nn.Dropout(0.1), nn.Linear(WIDTH, num_classes)
        )

    def forward(self, images):
        return self.layers(images)


class Narrow(cl.FastCnn):
    def __init__(self, num_classes, input_shape):
        super().__init__([4, 8], num_classes=num_classes, input_shape=input_shape)


def with_softmax(num_classes):
    return nn.Sequential(Own(num_classes), nn.Softmax(1))


def own_loss(outputs, labels):
    return functional.cross_entropy(outputs, labels) + outputs.square().mean() / 100


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


def design(width=4):
    return cl.ModelDesigner(1, (8, 8)).add_residual_block(width).add_pool().add_view().add_fc(10)


def runs():
    small = {"desc": {f"conv_layer_{index}": {"filters": 4} for index in range(3)}}
    vit = {"model": "vit_tiny_patch16_224", "model_args": {"depth": 1, "embed_dim": 12, "patch_size": 4}}
    vit |= {"pretrained": False, "image_size": 8}
    calls = {
        "cnn": {"recipe": "cnn", "model_args": {"widths": [4, 8]}, "ema": 0.9, "patience": 5},
        "design": {"model": design()},
        "built-design": {"model": seeded(design().build)},
        "genome": {"model": "cells", "model_args": {"genome": "evolved-transformer", "scale": 1}},
        "vit": vit | {"patch_drop": 0.3},
        "probe": vit | {"recipe": "probe"},
        "own-class": {
            "model": Own,
            "loss": own_loss,
            "optimizer": functools.partial(torch.optim.SGD, lr=0.1),
        },
        "own-instance": {"model": seeded(Own)},
        "subclass": {"model": Narrow},
        "our-class": {"model": cl.SimpleCnn, "model_args": small},
        "our-instance": {"model": seeded(lambda: cl.SimpleCnn(small["desc"], input_shape=(1, 8, 8)))},
        # What that version ignored or misread stays so in its runs.
        "ignored": {"model": Own, "loss": nn.CrossEntropyLoss(), "label_smoothing": 0.2, "layer_decay": 0.5},
        "softmax": {
            "model": with_softmax,
            "augment": v2.Compose([v2.RandomInvert(), v2.Normalize([0.3], [0.1])]),
        },
    }
    return {name: QUICK | call for name, call in calls.items()}


def searches():
    calls = {
        "own-model": {"model": Own, "lr": cl.Range(1e-3, 1e-1, log=True), "hurdles": [1]},
        "our-class": {"model": cl.FastCnn, "model_args": {"widths": (4, 8)}, "lr": [0.01, 0.02, 0.03, 0.04]},
        "design": {"model": design([2, 3, 4, 5])},
        "cells": {"space": "cells", "max_parameters": 40_000, "epochs": 1},
        "recipe": {"recipe": "cnn", "model_args": {"widths": [4, 8]}, "lr": [0.05, 0.1, 0.15, 0.2]},
    }
    return {name: QUICK | call for name, call in calls.items()}
