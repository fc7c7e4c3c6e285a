"""A model's layers, with the shapes that a real forward pass gives."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.markup import Html

MOST_ROWS = 45


def model_html(module: nn.Module, input_shape: Sequence[int]) -> Html:
    """A table of layers in the order they run. A deep model is shown block by block."""
    shapes = _output_shapes(module, input_shape)
    finest_first = [dict(_layers(module, "", depth)) for depth in range(7, 0, -1)]
    layers = next((layers for layers in finest_first if len(layers) <= MOST_ROWS), finest_first[-1])
    order = {name: position for position, name in enumerate(shapes)}
    rows = [
        (name, type(layer).__name__, shapes.get(name, "-"), f"{_count(layer):,}")
        for name, layer in sorted(layers.items(), key=lambda item: order.get(item[0], len(order)))
    ]
    trained = sum(weights.numel() for weights in module.parameters() if weights.requires_grad)
    detail = f"{_count(module):,} parameters, {trained:,} trainable; input {_times(input_shape)}"
    return markup.page(
        markup.heading(type(module).__name__, detail),
        markup.table(("layer", "kind", "output", "parameters"), rows, left=2),
    )


def _layers(module: nn.Module, name: str, depth: int) -> Iterator[tuple[str, nn.Module]]:
    if depth and (children := list(module.named_children())):
        for child_name, child in children:
            yield from _layers(child, f"{name}.{child_name}".lstrip("."), depth - 1)
    elif not isinstance(module, nn.Identity):
        yield name, module


@torch.no_grad()
def _output_shapes(module: nn.Module, input_shape: Sequence[int]) -> dict[str, str]:
    shapes: dict[str, str] = {}

    def record(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) and output else output
        shapes[name] = _times(output.shape[1:]) if isinstance(output, torch.Tensor) else "-"

    # A copy, since the model may be training in another thread.
    probe = copy.deepcopy(module).cpu().float().eval()
    for name, layer in probe.named_modules():
        if not isinstance(layer, torch.jit.ScriptModule):  # It takes no hooks.
            layer.register_forward_hook(partial(record, name))
    try:
        probe(torch.zeros(2, *input_shape))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise CifarlabError(
            f"{type(module).__name__} does not take images of {_times(input_shape)}: {error} "
            "Give data or an image_size that fits it."
        ) from error
    return shapes


def _count(module: nn.Module) -> int:
    return sum(weights.numel() for weights in module.parameters())


def _times(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape)) or "1"
