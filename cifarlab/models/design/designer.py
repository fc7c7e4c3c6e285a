"""Design a network by listing its layers; every size follows from the input's."""

from __future__ import annotations

import copy
import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, get_type_hints

from pydantic import BaseModel, Field

from cifarlab import markup
from cifarlab.checking import checked
from cifarlab.errors import CifarlabError
from cifarlab.models.design import drawing, source
from cifarlab.models.design.layers import KINDS, LayerError, Size, parse_layer, plan
from cifarlab.models.design.ops import Planned, Shape

if TYPE_CHECKING:
    from torch import nn

DRAWS_FOR_AN_EXAMPLE = 200


class _Input(BaseModel):
    channels: Size | None = None
    imsize: tuple[Size, Size] | None = None


class _Design(BaseModel, extra="forbid"):
    shape: list[Size] = Field(min_length=1)
    bn_first: bool = False
    layers: list[dict[str, Any]]


def _adding(kind: str, required: str = "") -> Callable[..., ModelDesigner]:
    """The method that adds a layer. It shows the signature and the docstring of that kind's function."""
    types = get_type_hints(KINDS[kind])  # without the checks that annotate them
    first, *stated = inspect.signature(KINDS[kind]).parameters.values()
    stated = [
        p.replace(annotation=types[p.name], default=p.empty if p.name == required else p.default)
        for p in stated
    ]
    signature = inspect.Signature([inspect.Parameter("self", first.kind), *stated])

    def add(self: ModelDesigner, *values: Any, **keywords: Any) -> ModelDesigner:
        _, *arguments = signature.bind(self, *values, **keywords).arguments.items()
        layer = checked_layer(dict(arguments, kind=kind), len(self.layers))
        return self._change(layers=[*self.layers, layer])

    add.__name__ = add.__qualname__ = f"add_{kind}"
    add.__doc__, vars(add)["__signature__"] = KINDS[kind].__doc__, signature
    return add


class ModelDesigner:
    """A network as data. `dim` is the number of channels, or of flat values if there is no `imsize`.

    Each `add_` call checks its layer and returns the designer. A layer that is refused is not added.
    Any argument may be a list, which offers its values to `cl.search`.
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

    add_block = _adding("block", required="name")
    add_conv_block = _adding("conv_block", required="nout")
    add_residual_block = _adding("residual_block")
    add_pool = _adding("pool")
    add_global_pool = _adding("global_pool")
    add_drop = _adding("drop", required="p")
    add_view = _adding("view")
    add_fc_block = _adding("fc_block", required="nout")
    add_fc = _adding("fc", required="nout")
    add_activation = _adding("activation")
    add_softmax = _adding("softmax")

    def add_avg_pool(self, *window: int | list[int], **arguments: Any) -> ModelDesigner:
        """Average pooling, with the arguments of `add_pool`."""
        return self.add_pool(*window, **{"mode": "avg", **arguments})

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
        choices, draw = self.choices(), random.Random(0)
        point, errors = {name: values[0] for name, values in choices.items()}, []
        for _ in range(1 + DRAWS_FOR_AN_EXAMPLE if choices else 1):
            try:
                return plan(self._layers_at(point), self.input_shape, self.bn_first)
            except LayerError as error:
                errors.append(error)
            point = {name: draw.choice(values) for name, values in choices.items()}
        raise max(errors, key=lambda error: error.index)

    def build(self) -> nn.Module:
        """A new torch module with fresh weights."""
        from cifarlab.models.design.network import build_network

        return build_network(**self.as_settings()["model_args"], input_shape=self.input_shape)

    def render(self, onlymodel: bool = False, language: str = "pytorch") -> str:
        """Stand-alone 'pytorch' or Torch7 'lua' source that defines `model`, and the table of shapes."""
        if isinstance(onlymodel, str):
            raise CifarlabError(f"onlymodel is {onlymodel!r}. Use render(language={onlymodel!r}).")
        return source.rendered(self.plan(), language, self._remark() if onlymodel else repr(self))

    def choices(self) -> dict[str, list[Any]]:
        """The arguments that are lists, keyed like 'layers[0].nout'."""
        return {
            f"layers[{index}].{name}": value
            for index, layer in enumerate(self.layers)
            for name, value in layer.items()
            if isinstance(value, list)
        }

    def _layers_at(self, point: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [
            {name: point.get(f"layers[{index}].{name}", value) for name, value in layer.items()}
            for index, layer in enumerate(self.layers)
        ]

    def pick(self, point: Mapping[str, Any]) -> ModelDesigner:
        """A copy with those choices made."""
        return self.from_dict(self.to_dict() | {"layers": self._layers_at(point)})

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
        for name, values in self.choices().items():
            raise CifarlabError(
                f"{name} is a list, {values}, so this design is a search space. "
                "Use cl.search(data, model=designer), or give one value."
            )
        return {"model": "design", "model_args": self.to_dict()}

    def __repr__(self) -> str:
        if not self.layers:
            return f"ModelDesigner({self.channels}, {self.imsize}) with no layers"
        return f"{drawing.text_table(self.plan())}\n{self._remark()}".rstrip()

    def _repr_html_(self) -> str | None:
        if not self.layers:
            return None
        planned, note = self.plan(), markup.note(self._remark()) if self.choices() else ""
        return markup.page(drawing.diagram(planned), drawing.table(planned), note)

    def _set_input(self, channels: int | None, imsize: Any) -> Self:
        pair = (imsize, imsize) if isinstance(imsize, int) else imsize
        given = checked(_Input, {"channels": channels, "imsize": pair}, "ModelDesigner: ")
        return self._change(channels=given.channels, imsize=given.imsize)

    def _change(self, **parts: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(parts)
        if changed.layers:
            changed.plan()
        vars(self).update(parts)
        return self

    def _remark(self) -> str:
        listed = "; ".join(f"{name} in {values}" for name, values in self.choices().items())
        return listed and f"This is one network of a search space: {listed}"


def checked_layer(layer: Mapping[str, Any], index: int) -> dict[str, Any]:
    """The layer with its defaults filled in and every value, listed ones too, checked and made plain."""
    place = f"layers[{index}]"
    lists = {name: list(value) for name, value in layer.items() if isinstance(value, list | range)}
    if empty := [name for name, values in lists.items() if not values]:
        raise CifarlabError(f"{place}.{empty[0]} is an empty list. Give at least one value.")
    first = dict(layer) | {name: values[0] for name, values in lists.items()}
    fixed = parse_layer(first, place)
    for name, values in lists.items():
        fixed[name] = [parse_layer(first | {name: value}, place)[name] for value in values]
    return {"kind": layer["kind"], **fixed}
