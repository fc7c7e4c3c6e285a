"""Where the classes and functions that stored runs name have moved to. Add a line with every move."""

MOVED = {
    "cifarlab.models.cells": "cifarlab.models.zoo.cells",
    "cifarlab.models.cells_genome": "cifarlab.models.zoo.cells_genome",
    "cifarlab.models.classic_vit": "cifarlab.models.zoo.classic_vit",
    "cifarlab.models.dense": "cifarlab.formats.layered.dense",
    "cifarlab.models.designer": "cifarlab.models.design.designer",
    "cifarlab.models.fast_cnn": "cifarlab.models.zoo.fast_cnn",
    "cifarlab.models.modules": "cifarlab.models.design.modules",
    "cifarlab.models.network": "cifarlab.models.design.network",
    "cifarlab.models.pooled_conv:PooledConv": "cifarlab.models.zoo.simple_cnn:PooledConv",
    "cifarlab.models.simple_cnn": "cifarlab.models.zoo.simple_cnn",
    "cifarlab.training.problem_sgd": "cifarlab.formats.layered.problem_sgd",
}
_FIRST = {now: first for first, now in MOVED.items()}


def current_path(path: str) -> str:
    return _look_up(MOVED, path)


def first_path(path: str) -> str:
    """Digests know our code by where it first was, so that no move changes one."""
    return _look_up(_FIRST, path)


def _look_up(table: dict[str, str], path: str) -> str:
    module, colon, name = path.partition(":")
    return table.get(path) or table.get(module, module) + colon + name
