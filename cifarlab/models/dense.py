"""The networks of problem files, whose weights are seen as matrices with the bias in row 0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.models.network import Network, build_network
from cifarlab.models.ops import Shape
from cifarlab.models.tying import Tie, parse_ties


def dense_network(
    layers: Sequence[Mapping[str, Any]],
    shape: Sequence[int],
    weight_scale: float = 0.1,
    weight_mean: float = 0.0,
    weight_tying: Sequence[Sequence[str]] = (),
    *,
    num_classes: int | None = None,
    input_shape: Shape | None = None,
) -> Network:
    """Linear layers and activations, with every weight and bias drawn from one normal distribution."""
    network = build_network(layers, shape, num_classes=num_classes, input_shape=input_shape or tuple(shape))
    parameters: list[Tensor] = list(network.parameters())
    for parameter in parameters:
        nn.init.normal_(parameter, weight_mean, weight_scale)
    tie_in_place(parameters, weight_tying)
    return network


def matrix_shapes(parameters: Sequence[Tensor]) -> list[tuple[int, int]]:
    """`parameters` alternate weight and bias, here and below."""
    return [(weight.shape[1] + 1, weight.shape[0]) for weight in parameters[::2]]


def as_matrix(weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([bias[:, None], weight], 1).T


def from_matrix(matrix: Tensor) -> tuple[Tensor, Tensor]:
    return matrix[1:].T, matrix[0]


def tied(tensors: Sequence[Tensor], ties: Sequence[Tie]) -> list[Tensor]:
    """Weights or updates with each group of slices replaced by its mean. The arguments stay as they are."""
    involved = {index for group in ties for index, _ in group}
    matrices = {index: as_matrix(*tensors[2 * index : 2 * index + 2]) for index in involved}
    for group in ties:
        parts = [matrices[index][where] for index, where in group]
        mean = sum(parts[1:], parts[0]) / len(parts)
        for part in parts:
            part.copy_(mean)
    result = list(tensors)
    for index, matrix in matrices.items():
        result[2 * index : 2 * index + 2] = from_matrix(matrix)
    return result


@torch.no_grad()
def tie_in_place(parameters: Sequence[Tensor], weight_tying: Sequence[Sequence[str]]) -> None:
    means = tied(parameters, parse_ties(weight_tying, matrix_shapes(parameters)))
    for parameter, mean in zip(parameters, means, strict=True):
        parameter.copy_(mean)
