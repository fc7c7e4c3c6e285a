"""Turns a list of layers into a torch module."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.models.design import modules
from cifarlab.models.design.layers import by_block, check_fit, plan
from cifarlab.models.design.ops import Op, Shape


def module_for(op: Op) -> nn.Module:
    module = getattr(modules, op.name, None) or getattr(nn, op.name)
    args = [nn.Sequential(*map(module_for, arg)) if isinstance(arg, list) else arg for arg in op.args]
    return module(*args, **op.options)


class Network(nn.Sequential):
    """Named blocks in sequence, with the same state-dict keys as the rendered source."""

    gives_probabilities = False
    takes_flat_values = False

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1) if self.takes_flat_values else inputs)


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
    planned = plan(layers, designed, bn_first)
    check_fit(designed, planned[-1].after if planned else designed, tuple(input_shape), num_classes)
    network = Network()
    for name, ops in by_block(planned).items():
        if hasattr(network, name):
            raise CifarlabError(f"A block is named {name!r}, which torch uses. Choose another name.")
        network.add_module(name, nn.Sequential(*map(module_for, ops)))
    network.gives_probabilities = [op.name for layer in planned for op in layer.ops][-1:] == ["Softmax"]
    network.takes_flat_values = bool(planned) and len(designed) == 1
    return network
