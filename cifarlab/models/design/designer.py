"""Design a network by listing its layers; every size follows from the input's."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from pydantic import BaseModel, Field

from cifarlab.checking import checked
from cifarlab.errors import CifarlabError
from cifarlab.models.design import design_view, render
from cifarlab.models.design.layers import SPATIAL_KINDS, Size, parse_layer
from cifarlab.models.design.ops import Shape
from cifarlab.models.design.plan import Planned, plan

if TYPE_CHECKING:
    from torch import nn

T = TypeVar("T")
Choice: TypeAlias = T | list[T]  # a list offers its values to cl.search
DRAWS_FOR_AN_EXAMPLE = 200


class _Input(BaseModel):
    channels: Size | None = None
    imsize: tuple[Size, Size] | None = None


class _Design(BaseModel, extra="forbid"):
    shape: list[Size] = Field(min_length=1)
    bn_first: bool = False
    layers: list[dict[str, Any]]


class ModelDesigner:
    """A network as data. `dim` is the number of channels, or of flat values if there is no `imsize`.

    Each `add_` call checks its layer and returns the designer. A layer that is refused is not added.
    """

    def __init__(
        self, dim: int | None = None, imsize: int | Sequence[int] | None = None, bn_first: bool = False
    ) -> None:
        self.channels: int | None = None
        self.imsize: tuple[int, int] | None = None
        self.bn_first = bool(bn_first)
        self.layers: list[dict[str, Any]] = []
        self._set_input(dim, imsize)

    def set_channels(self, n_channels: int) -> Self:
        return self._set_input(n_channels, self.imsize)

    def set_imsize(self, imsize: int | Sequence[int]) -> Self:
        """(width, height), or the side of a square."""
        return self._set_input(self.channels, imsize)

    def add_block(self, name: str) -> Self:
        """Start a named sequential block."""
        return self._add("block", locals())

    def add_conv_block(
        self,
        nout: Choice[int],
        kw: Choice[int] = 3,
        kh: Choice[int] | None = None,
        sw: Choice[int] = 1,
        sh: Choice[int] | None = None,
        pw: Choice[int] | None = None,
        ph: Choice[int] | None = None,
        bnpar: Choice[float | None] = 1e-3,
        leakyrelu: Choice[float] = 0.1,
        activation: Choice[str] = "leaky_relu",
    ) -> Self:
        """Convolution, batch norm with epsilon `bnpar` (None for no norm), and activation.

        Kernel, stride and padding are given for the width, then the height. The height's follow the
        width's, and the padding keeps the size.
        """
        return self._add("conv_block", locals())

    def add_residual_block(
        self,
        nout: Choice[int] = -1,
        stride: Choice[int] = 1,
        bnpar: Choice[float | None] = 1e-3,
        leakyrelu: Choice[float] = 0.1,
        activation: Choice[str] = "leaky_relu",
    ) -> Self:
        """Two 3x3 convolutions and a shortcut, which is a 1x1 convolution if the shape changes."""
        return self._add("residual_block", locals())

    def add_pool(
        self,
        kw: Choice[int] = 2,
        kh: Choice[int] = 2,
        sw: Choice[int] = 2,
        sh: Choice[int] = 2,
        pw: Choice[int] = 0,
        ph: Choice[int] = 0,
        mode: Choice[str] = "max",
        floor: bool = False,
    ) -> Self:
        """'max' or 'avg' pooling. With `floor`, rows and columns that are left over are dropped."""
        return self._add("pool", locals())

    def add_avg_pool(self, *window: Choice[int], **arguments: Any) -> Self:
        """Average pooling, with the arguments of `add_pool`."""
        return self.add_pool(*window, **{"mode": "avg", **arguments})  # type: ignore[arg-type]

    def add_global_pool(self, mode: Choice[str] = "avg") -> Self:
        """One flat value for each channel: its 'avg' or its 'max'."""
        return self._add("global_pool", locals())

    def add_drop(self, p: Choice[float]) -> Self:
        return self._add("drop", locals())

    def add_view(self) -> Self:
        """Flatten."""
        return self._add("view", locals())

    def add_fc_block(
        self,
        nout: Choice[int],
        bnpar: Choice[float | None] = 1e-3,
        leakyrelu: Choice[float] = 0.1,
        activation: Choice[str] = "leaky_relu",
    ) -> Self:
        """Linear layer, batch norm and activation. An `nout` of -1 keeps the size."""
        return self._add("fc_block", locals())

    def add_fc(self, nout: Choice[int]) -> Self:
        return self._add("fc", locals())

    def add_activation(self, activation: Choice[str] = "relu", leakyrelu: Choice[float] = 0.1) -> Self:
        return self._add("activation", locals())

    def add_softmax(self) -> Self:
        """Log-softmax."""
        return self._add("softmax", locals())

    @property
    def input_shape(self) -> Shape:
        """In torch's order: (channels, height, width), or (values,)."""
        if self.channels is None:
            raise CifarlabError(
                "The design has no input size yet. Start with ModelDesigner(3, (32, 32)) or "
                "ModelDesigner(100), or call set_channels and set_imsize first."
            )
        return (self.channels, *reversed(self.imsize or ()))

    @property
    def shapes(self) -> list[Shape]:
        """The shape after each layer, in torch's order."""
        return [layer.after for layer in self.plan()]

    @property
    def output_shape(self) -> Shape:
        return [self.input_shape, *self.shapes][-1]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.plan())

    @property
    def multiply_adds(self) -> int:
        """Of the convolutions and linear layers, for one image."""
        return sum(layer.multiply_adds for layer in self.plan())

    def plan(self) -> list[Planned]:
        """The layers with their sizes. Of a design with choices, one network that can be built."""
        errors = []
        for point in self._points():
            try:
                return list(plan(self.layers_at(point), self.input_shape, self.bn_first))
            except CifarlabError as error:
                errors.append(error)
        raise max(errors, key=lambda error: getattr(error, "index", 0))

    def build(self) -> nn.Module:
        """A new torch module with fresh weights."""
        from cifarlab.models.design.network import assemble

        self._require_no_choices()
        return assemble(self.plan())

    def render(self, onlymodel: bool = False, language: str = "pytorch") -> str:
        """Stand-alone 'pytorch' or Torch7 'lua' source that defines `model`, and the table of shapes."""
        if isinstance(onlymodel, str):
            raise CifarlabError(f"onlymodel is {onlymodel!r}. Use render(language={onlymodel!r}).")
        return render.source(self.plan(), language, table=not onlymodel, remark=self._remark())

    def choices(self) -> dict[str, list[Any]]:
        """The arguments that are lists, keyed like 'layers[0].nout'."""
        return {
            f"layers[{index}].{name}": value
            for index, layer in enumerate(self.layers)
            for name, value in layer.items()
            if isinstance(value, list)
        }

    def layers_at(self, point: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [
            {name: point.get(f"layers[{index}].{name}", value) for name, value in layer.items()}
            for index, layer in enumerate(self.layers)
        ]

    def pick(self, point: Mapping[str, Any]) -> ModelDesigner:
        """A copy with those choices made."""
        return self.from_dict(self.to_dict() | {"layers": self.layers_at(point)})

    def to_dict(self) -> dict[str, Any]:
        """The design as JSON holds it, which is also the `model_args` of its runs."""
        layers = copy.deepcopy(self.layers)
        return {"shape": list(self.input_shape), "bn_first": self.bn_first, "layers": layers}

    @classmethod
    def from_dict(cls, design: Mapping[str, Any]) -> ModelDesigner:
        given = checked(_Design, design, "design: ")
        channels, *size = given.shape
        designer = cls(channels, size[::-1] or None, given.bn_first)
        designer.layers = [checked_layer(layer, index) for index, layer in enumerate(given.layers)]
        designer.plan()
        return designer

    def as_settings(self) -> dict[str, Any]:
        self._require_no_choices()
        return {"model": "design", "model_args": self.to_dict()}

    def __repr__(self) -> str:
        if not self.layers:
            return f"ModelDesigner({self.channels}, {self.imsize}) with no layers"
        return "\n".join([*render.table_lines(self.plan()), self._remark()]).rstrip()

    def _repr_html_(self) -> str | None:
        return design_view.design_html(self.plan(), self._remark()) if self.layers else None

    def _set_input(self, channels: int | None, imsize: Any) -> Self:
        pair = (imsize, imsize) if isinstance(imsize, int) else imsize
        given = checked(_Input, {"channels": channels, "imsize": pair}, "ModelDesigner: ")
        return self._change(channels=given.channels, imsize=given.imsize)

    def _add(self, kind: str, arguments: dict[str, Any]) -> Self:
        if len(self.input_shape) == 1 and kind in SPATIAL_KINDS:
            raise CifarlabError(f"add_{kind} needs an image size. Call set_imsize((width, height)) first.")
        layer = {"kind": kind} | {name: value for name, value in arguments.items() if name != "self"}
        return self._change(layers=[*self.layers, checked_layer(layer, len(self.layers))])

    def _change(self, **parts: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(parts)
        if changed.layers:
            changed.plan()
        vars(self).update(parts)
        return self

    def _points(self) -> Iterator[dict[str, Any]]:
        choices, draw = self.choices(), random.Random(0)
        yield {name: values[0] for name, values in choices.items()}
        for _ in range(DRAWS_FOR_AN_EXAMPLE if choices else 0):
            yield {name: draw.choice(values) for name, values in choices.items()}

    def _remark(self) -> str:
        listed = "; ".join(f"{name} in {values}" for name, values in self.choices().items())
        return listed and f"This is one network of a search space: {listed}"

    def _require_no_choices(self) -> None:
        for name, values in self.choices().items():
            raise CifarlabError(
                f"{name} is a list, {values}, so this design is a search space. "
                "Use cl.search(data, model=designer), or give one value."
            )


def checked_layer(layer: Mapping[str, Any], index: int) -> dict[str, Any]:
    """The layer with its defaults filled in and every value, listed ones too, checked and made plain."""
    place = f"layers[{index}]"
    lists = {name: list(value) for name, value in layer.items() if isinstance(value, list | range)}
    if empty := [name for name, values in lists.items() if not values]:
        raise CifarlabError(f"{place}.{empty[0]} is an empty list. Give at least one value.")
    first = dict(layer) | {name: values[0] for name, values in lists.items()}
    fixed = parse_layer(first, place).model_dump()
    for name, values in lists.items():
        fixed[name] = [getattr(parse_layer(first | {name: value}, place), name) for value in values]
    return {"kind": layer["kind"], **fixed}
