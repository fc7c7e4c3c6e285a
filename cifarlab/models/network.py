"""Turns a list of layers into a torch module."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.models import modules
from cifarlab.models.ops import Op, Shape, describe
from cifarlab.models.plan import Planned, by_block, plan


def module_for(op: Op) -> nn.Module:
    module = getattr(modules, op.name, None) or getattr(nn, op.name)
    branches = (nn.Sequential(*map(module_for, branch)) for branch in op.branches)
    return module(*branches, *op.args, **op.options)


class Network(nn.Sequential):
    """Named blocks in sequence, with the same state-dict keys as the rendered source."""

    gives_probabilities = False
    takes_flat_values = False

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1) if self.takes_flat_values else inputs)


def assemble(planned: Sequence[Planned]) -> Network:
    blocks: OrderedDict[str, nn.Module] = OrderedDict()
    for name, ops in by_block(planned).items():
        if hasattr(Network(), name):
            raise CifarlabError(f"A block is named {name!r}, which torch uses. Choose another name.")
        blocks[name] = nn.Sequential(*map(module_for, ops))
    network = Network(blocks)
    last = [op.name for layer in planned for op in layer.ops][-1:]
    network.gives_probabilities = last == ["Softmax"]
    network.takes_flat_values = bool(planned) and len(planned[0].before) == 1
    return network


def build_network(
    layers: Sequence[Mapping[str, Any]],
    shape: Sequence[int] | None = None,
    bn_first: bool = False,
    *,
    num_classes: int | None = None,
    input_shape: Shape = (3, 32, 32),
) -> Network:
    """The network of a design made for inputs of `shape`, checked against the data's sizes."""
    designed = tuple(shape or input_shape)
    if designed not in (tuple(input_shape), (math.prod(input_shape),)):
        channels, height, width = input_shape
        start = f"{channels}, ({width}, {height})" if len(designed) > 1 else math.prod(input_shape)
        resizable = len(designed) > 1 and designed[0] == channels and designed[1] == designed[2]
        resize = f", or resize the images with image_size={designed[1]}" if resizable else ""
        raise CifarlabError(
            f"The design takes {describe(designed)} values, but the data is "
            f"{describe(input_shape)}. Start it with ModelDesigner({start}){resize}."
        )
    planned = list(plan(layers, designed, bn_first))
    output = planned[-1].after if planned else designed
    if num_classes and output != (num_classes,):
        view = "add_view() and " if len(output) > 1 else ""
        raise CifarlabError(
            f"The design ends with {describe(output)} values, but the data needs {num_classes}. "
            f"End it with {view}add_fc({num_classes})."
        )
    return assemble(planned)
