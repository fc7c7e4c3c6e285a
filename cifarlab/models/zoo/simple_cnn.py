"""The three-stage network of Vega's architecture-search tutorial."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from torch import Tensor, nn

from cifarlab.checking import checked
from cifarlab.errors import CifarlabError
from cifarlab.models.design.layers import Size, plan
from cifarlab.models.design.network import module_for
from cifarlab.models.design.ops import Shape

SMALLEST_POOLED = 4  # shorter sides are kept, so that small images do not shrink to one pixel


class StageDescription(BaseModel, extra="forbid"):
    kernel_size: Size = 3
    bn: bool = True
    relu: bool = True
    filters: Size = 16


class Head(BaseModel, extra="forbid"):
    output_unit: Size = 32


class Description(BaseModel, extra="forbid"):
    conv_layer_0: StageDescription = StageDescription(filters=32)
    conv_layer_1: StageDescription = StageDescription(filters=32)
    conv_layer_2: StageDescription = StageDescription(filters=32)
    fully_connect: Head = Head()


def simple_cnn_layers(desc: Any, num_classes: int, input_shape: Shape) -> list[dict[str, Any]]:
    """`desc` is the `custom` section of a Vega file, or a whole model description holding one."""
    custom = (desc.get("custom", desc) if isinstance(desc, Mapping) else desc) or {}
    if not isinstance(custom, Mapping):
        raise CifarlabError(f"SimpleCnn: desc is {desc!r}. Give a mapping, such as a model_desc file holds.")
    parts = {key: value for key, value in custom.items() if key not in ("name", "type")}
    described = checked(Description, parts, "SimpleCnn: ")
    layers: list[dict[str, Any]] = []
    for stage in (described.conv_layer_0, described.conv_layer_1, described.conv_layer_2):
        conv = {"nout": stage.filters, "kw": stage.kernel_size, "bnpar": 1e-5 if stage.bn else None}
        layers.append({"kind": "conv_block", **conv, "activation": "none"})
        *_, last = plan(layers, input_shape)
        down, across = (2 if size >= SMALLEST_POOLED else 1 for size in last.after[1:])
        if (down, across) != (1, 1):
            window = {"kw": across, "kh": down, "sw": across, "sh": down}
            layers.append({"kind": "pool", **window, "floor": True})
        if stage.relu:  # the same result as before pooling, on a quarter of the values
            layers.append({"kind": "activation", "activation": "relu"})
    units = described.fully_connect.output_unit
    hidden = {"kind": "fc_block", "nout": units, "bnpar": None, "activation": "relu"}
    return [*layers, {"kind": "view"}, hidden, {"kind": "fc", "nout": num_classes}]


class PooledConv(nn.Sequential):
    """A Conv2d, perhaps a BatchNorm2d, and a 2x2 MaxPool2d."""


class SimpleCnn(nn.Module):
    """Three stages of convolution, batch norm, ReLU and max pooling, then two linear layers."""

    def __init__(
        self, desc: Mapping[str, Any] | None = None, num_classes: int = 10, input_shape: Shape = (3, 32, 32)
    ) -> None:
        super().__init__()
        planned = plan(simple_cnn_layers(desc, num_classes, input_shape), tuple(input_shape))
        self.layers = nn.Sequential()
        for op in (op for layer in planned for op in layer.ops):
            self.layers.append(module_for(op))
            if op.name == "MaxPool2d" and op.options["kernel_size"] == 2:
                stage = -3 if isinstance(self.layers[-2], nn.BatchNorm2d) else -2
                self.layers = self.layers[:stage].append(PooledConv(*self.layers[stage:]))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)
