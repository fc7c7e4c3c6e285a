"""A design as plain data while it is edited: it may be wrong, and then its first mistake is found."""

from dataclasses import dataclass, field
from typing import Any

from cifarlab.errors import CifarlabError
from cifarlab.models.design.designer import ModelDesigner, checked_layer
from cifarlab.models.design.layers import SPATIAL_KINDS, LayerError, check_fit
from cifarlab.models.design.ops import Planned, Shape

Design = dict[str, Any]  # As `ModelDesigner.to_dict` gives it.
LARGEST_FLATTENED = 16  # The starter pools until the image's side is at most this.


@dataclass
class Review:
    """The layers as far as they can be built. `place` is that of the mistake; None stands for the whole."""

    planned: list[Planned] = field(default_factory=list)
    mistake: str = ""
    place: int | None = None


def has_lists(design: Design) -> bool:
    return any(isinstance(value, list) for layer in design["layers"] for value in layer.values())


def input_of(design: Design) -> ModelDesigner:
    """A designer with this design's input and no layers."""
    channels, *size = design["shape"]
    return ModelDesigner(channels, size[::-1] or None, design["bn_first"])


def review(design: Design, needs: tuple[Shape, int] | None) -> Review:
    """`needs` are the data's shape and its number of outputs."""
    found = Review()
    try:
        designer = input_of(design)
        for index, layer in enumerate(design["layers"]):
            found.place = index
            designer.layers.append(checked_layer(layer, index))
            found.planned = designer.plan()
        found.place = None
        if needs:
            check_fit(designer.input_shape, designer.output_shape, *needs)
    except CifarlabError as error:
        found.mistake = error.reason if isinstance(error, LayerError) else str(error)
    return found


def with_layer(layers: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    """A layer goes where it is likely wanted: before the view if it needs an image, else before the output."""
    kinds = [layer["kind"] for layer in layers]
    place = len(kinds)
    if kind in SPATIAL_KINDS:
        place = next((i for i, other in enumerate(kinds) if other in ("view", "global_pool")), place)
        while 1 < place < len(kinds) and kinds[place - 1] == "block":
            place -= 1
    elif kind not in ("fc", "softmax") and "fc" in kinds:
        place = len(kinds) - 1 - kinds[::-1].index("fc")
    return [*layers[:place], checked_layer({"kind": kind}, place), *layers[place:]]


def starter(shape: Shape, outputs: int) -> ModelDesigner:
    """A small network that suits the data."""
    channels, height, width = shape
    if height == 1:
        return ModelDesigner(channels * width).add_fc_block(64).add_fc(outputs)
    designer = ModelDesigner(channels, (width, height))
    while not designer.layers or min(height, width) > LARGEST_FLATTENED:
        designer.add_conv_block(32).add_pool(floor=bool(height % 2 or width % 2))
        _, height, width = designer.output_shape
    return designer.add_conv_block(32).add_view().add_fc(outputs)
