"""Stand-ins for a user's own code, importable from new processes too."""

import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self, num_classes=10, width=32, dropout=0.2, norm=True):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(64, width),
            nn.BatchNorm1d(width) if norm else nn.Identity(),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, num_classes),
        )

    def forward(self, images):
        return self.layers(images)


class ViewNet(nn.Module):
    """Flattens with .view(), as tutorials do, which channels-last memory refuses."""

    def __init__(self, num_classes=10):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3)
        self.drop = nn.Dropout(0.1)
        self.fc = nn.Linear(8 * 6 * 6, num_classes)

    def forward(self, images):
        return self.fc(self.drop(self.conv(images).relu().view(len(images), -1)))


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def without_seconds(run):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in run.loop.progress.rows]


# Everything that draws at random is on. Exact repeats are promised on a CPU.
NOISY = {
    "epochs": 3,
    "batch_size": 64,
    "limit": 400,
    "flip": True,
    "crop": 1,
    "cutout": 2,
    "jitter": 0.2,
    "mixup": 0.4,
    "cutmix": 1.0,
    "ema": 0.9,
    "device": "cpu",
}
TINY_VIT = {
    "model": "vit_tiny_patch16_224",
    "model_args": {"depth": 2, "embed_dim": 48, "patch_size": 4},
    "pretrained": False,
    "image_size": 16,
}
