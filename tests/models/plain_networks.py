"""The standard networks as plain functions of a state dict, written apart from the package's modules."""

import torch
from torch.nn import functional as F


def _norm(weights, name, x):
    parts = (weights[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(x, *parts)


def _blocks(weights):
    """Each block's name and stride."""
    names = [key.removesuffix(".conv1.weight") for key in weights if key.endswith(".conv1.weight")]
    return [(name, 2 if name.endswith(".0") and name != "layer1.0" else 1) for name in names]


def resnet(weights, x):
    x = F.relu(_norm(weights, "bn1", F.conv2d(x, weights["conv1.weight"], padding=1)))
    for name, stride in _blocks(weights):
        y = F.relu(
            _norm(weights, f"{name}.bn1", F.conv2d(x, weights[f"{name}.conv1.weight"], None, stride, 1))
        )
        y = _norm(weights, f"{name}.bn2", F.conv2d(y, weights[f"{name}.conv2.weight"], padding=1))
        if f"{name}.shortcut.0.weight" in weights:
            x = F.conv2d(x, weights[f"{name}.shortcut.0.weight"], stride=2)
            x = _norm(weights, f"{name}.shortcut.1", x)
        elif stride == 2:
            x = F.max_pool2d(x, 1, 2)
            zeros = torch.zeros_like(x[:, : x.shape[1] // 2])
            x = torch.cat([zeros, x, zeros], 1)
        x = F.relu(x + y)
    return x.mean((2, 3)) @ weights["linear.weight"].T + weights["linear.bias"]


def wide_resnet(weights, x):
    x = F.conv2d(x, weights["conv1.weight"], padding=1)
    for name, stride in _blocks(weights):
        first = F.relu(_norm(weights, f"{name}.bn1", x))
        y = F.conv2d(first, weights[f"{name}.conv1.weight"], None, stride, 1)
        y = F.conv2d(F.relu(_norm(weights, f"{name}.bn2", y)), weights[f"{name}.conv2.weight"], padding=1)
        x = y + (F.conv2d(first, weights[f"{name}.shortcut.weight"], None, stride) if name[-1] == "0" else x)
    x = F.relu(_norm(weights, "bn1", x))
    return x.mean((2, 3)) @ weights["linear.weight"].T + weights["linear.bias"]


def vgg16(weights, x):
    for at in (0, 3, 7, 10, 14, 17, 20, 24, 27, 30, 34, 37, 40):
        x = F.conv2d(x, weights[f"features.{at}.weight"], weights[f"features.{at}.bias"], padding=1)
        x = F.relu(_norm(weights, f"features.{at + 1}", x))
        x = F.max_pool2d(x, 2) if at in (3, 10, 20, 30, 40) else x
    return x.flatten(1) @ weights["classifier.weight"].T + weights["classifier.bias"]
