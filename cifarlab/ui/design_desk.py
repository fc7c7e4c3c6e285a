"""The designer panel's state: a desk whose subject holds a design, kept in step with the user's ModelDesigner."""

import copy
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.models.design.designer import ModelDesigner, checked_layer
from cifarlab.models.design.editing import Design, Review, has_lists, input_of, review, starter
from cifarlab.models.design.ops import Shape
from cifarlab.training.setup import output_count
from cifarlab.ui.desk import Desk
from cifarlab.ui.drafts import Keywords

SEARCH_OPTIONS = ("trials", "algorithm", "hurdles", "max_parameters", "workers")


@dataclass
class Link:
    """`first` is the design that a designer came with, and `last` what its latest desk left in it."""

    first: Design
    last: Design
    desk_id: int


LINKS: WeakKeyDictionary[ModelDesigner, Link] = WeakKeyDictionary()


class DesignDesk(Desk):
    """The design is the subject's `model_args`, right or wrong. With lists in it, the subject is a search."""

    def __init__(
        self, data: Data | None, designer: ModelDesigner | None, keywords: Keywords, **place: str
    ) -> None:
        self.designer = designer or starter(*_needs(data, keywords) or ((3, 32, 32), 10))
        self._known = first = self.designer.to_dict()
        # A cell that is run again passes a designer that its panel has edited. It is still the same panel.
        if (link := LINKS.get(self.designer)) and link.last == first:
            first = link.first
        LINKS[self.designer] = self._link = Link(first, self._known, id(self))
        self._history: list[Design] = []
        is_search = has_lists(first) or not keywords.keys().isdisjoint(SEARCH_OPTIONS)
        kinds = ("search", "run") if is_search else ("run", "search")
        super().__init__(data, keywords | {"model": ModelDesigner.from_dict(first)}, kinds, **place)
        self.listeners.append(self._write_back)
        if self._known != first and self.design != self._known:
            self._put(self._known)
        offers_choices = any(
            not isinstance(value, str | int | float | PathLike | None) for value in keywords.values()
        )
        if self.subject.address == ("draft", None) and not (has_lists(first) or offers_choices):
            self.edit(self.typed, "run")  # Options such as `trials` wait for a list in the design.
        self._write_back()

    @property
    def design(self) -> Design | None:
        """None if a run or search of another kind of model has been opened."""
        design = self.typed.get("model_args")
        if self.typed.get("model") != "design" or not isinstance(design, dict) or "layers" not in design:
            return None
        shape = (_needs(self.data, self.typed) or [(3, 32, 32)])[0]
        return copy.deepcopy({"shape": list(shape), "bn_first": False} | design)

    @property
    def can_undo(self) -> bool:
        return bool(self._history)

    def review(self) -> Review:
        return review(self.design or self._known, _needs(self.data, self.typed))

    def redesign(self, **parts: Any) -> None:
        """Replace the design's `shape`, `bn_first` or `layers`."""
        before = self.design or self._known
        design = before | parts
        with suppress(
            CifarlabError
        ):  # What is right is stored as numbers, and what is wrong as it was typed.
            design["shape"] = list(input_of(design).input_shape)
        design["layers"] = [_tidied(layer) for layer in design["layers"]]
        if design != before:
            self._history.append(before)
        self._put(design)

    def undo(self) -> None:
        if self._history:
            self._put(self._history.pop())

    def follow(self) -> None:
        """Take in what a cell has done to the designer. Every edit and every start begins with this."""
        if (now := self.designer.to_dict()) != self._known:
            self._known = now
            self.redesign(**now)

    def follow_if_latest(self) -> None:
        """A panel whose cell has been run again is out of sight, and must not file drafts."""
        if LINKS[self.designer].desk_id == id(self):
            self.follow()

    def start(self, unasked: bool = False) -> None:
        self.follow()
        super().start(unasked)

    def _put(self, design: Design) -> None:
        kind = self.kind
        if has_lists(design) != has_lists(self.design or {"layers": []}):
            kind = "search" if has_lists(design) else "run"
        self.edit(self.typed | {"model": "design", "model_args": design}, kind)

    def _write_back(self) -> None:
        if self.designer.to_dict() != self._known:  # A cell's edit comes first.
            self.follow_if_latest()
            return
        if design := self.design:
            with suppress(CifarlabError):
                vars(self.designer).update(vars(input_of(design)))
            self.designer.layers = design["layers"]
        self._known = self._link.last = self.designer.to_dict()


def _tidied(layer: dict[str, Any]) -> dict[str, Any]:
    with suppress(CifarlabError):
        return checked_layer(layer, 0)
    return layer


def _needs(data: Any, keywords: Keywords) -> tuple[Shape, int] | None:
    """The input and the number of outputs that the data asks for."""
    if not isinstance(data, Data):
        return None
    side = None
    with suppress(ValueError):  # The form says what is wrong with it.
        side = Experiment.model_validate({"image_size": keywords.get("image_size")}).image_size
    return (data.shape[0], side, side) if side else data.shape, output_count(data)
