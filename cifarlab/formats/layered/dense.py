"""The networks of problem files, whose weights are seen as matrices with the bias in row 0."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.formats.layered.tying import parse_ties
from cifarlab.models.design.network import Network, build_network
from cifarlab.models.design.ops import Shape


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
    # The costs take each sigmoid for its class's probability, so a softmax on top would only flatten them.
    network.gives_probabilities |= layers[-1].get("activation") == "sigmoid"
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


class Tying:
    """Replaces each group of slices by its mean, in tensors shaped like `parameters`."""

    def __init__(self, parameters: Sequence[Tensor], weight_tying: Sequence[Sequence[str]]) -> None:
        ties = parse_ties(weight_tying, matrix_shapes(parameters))
        involved = sorted({index for group in ties for index, _ in group})
        # Scratch matrices and their views are made once: slicing takes longer than averaging a small layer.
        matrices = {index: as_matrix(*parameters[2 * index : 2 * index + 2]).detach() for index in involved}
        self._places = [2 * index + offset for index in involved for offset in (0, 1)]
        self._copies = [part for matrix in matrices.values() for part in from_matrix(matrix)]
        self._groups = [[matrices[index][where] for index, where in group] for group in ties]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The arguments stay as they are, and the result holds until the next call."""
        result = list(tensors)
        for place, copy in zip(self._places, self._copies, strict=True):
            result[place] = copy.copy_(tensors[place])
        for parts in self._groups:
            mean = sum(parts[1:], parts[0]).div_(len(parts))
            for part in parts:
                part.copy_(mean)
        return result


@torch.no_grad()
def tie_in_place(parameters: Sequence[Tensor], weight_tying: Sequence[Sequence[str]]) -> None:
    for parameter, mean in zip(parameters, Tying(parameters, weight_tying)(parameters), strict=True):
        parameter.copy_(mean)
