"""A model's layers, with their shapes and parameters."""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.markup import Shown
from cifarlab.models.backbones import layers_as_run
from cifarlab.models.build import copied

MOST_LAYERS = 45
HEADER = ("layer", "kind", "output", "parameters")


def layer_table(module: nn.Module, input_shape: Sequence[int]) -> Shown:
    """A table of layers in the order they run, with their real shapes. A deep model is shown block by block."""
    try:  # On a copy, since the model may be training in another thread.
        ran = layers_as_run(copied(module).cpu().float(), torch.zeros(2, *input_shape))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise CifarlabError(
            f"{type(module).__name__} does not take images of {_times(input_shape)}: {error} "
            "Give data or an image_size that fits it."
        ) from error
    shapes = {name: "-" if shape is None else _times(shape[1:]) for name, shape in ran}
    finest_first = [dict(_layers(module, "", depth)) for depth in range(7, 0, -1)]
    layers = next((layers for layers in finest_first if len(layers) <= MOST_LAYERS), finest_first[-1])
    order = [name for name in dict.fromkeys([*shapes, *layers]) if name in layers]
    rows = [(key, type(layers[key]).__name__, shapes.get(key, "-"), _count(layers[key])) for key in order]
    trained = sum(weights.numel() for weights in module.parameters() if weights.requires_grad)
    detail = f"{_count(module)} parameters, {trained:,} trainable; input {_times(input_shape)}"
    page = markup.page(markup.heading(type(module).__name__, detail), markup.table(HEADER, rows, left=2))
    return Shown.of(f"{type(module).__name__}: {detail}\n{markup.plain_table(HEADER, rows, left=2)}", page)


def _layers(module: nn.Module, name: str, depth: int) -> Iterator[tuple[str, nn.Module]]:
    if depth and (children := list(module.named_children())):
        for child_name, child in children:
            yield from _layers(child, f"{name}.{child_name}".lstrip("."), depth - 1)
    elif not isinstance(module, nn.Identity):
        yield name, module


def _count(module: nn.Module) -> str:
    return f"{sum(weights.numel() for weights in module.parameters()):,}"


def _times(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape)) or "1"
