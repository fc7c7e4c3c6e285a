"""State that the user's code keeps outside a step's or a callback's attributes, as in globals and closures."""

import types
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from cifarlab.errors import CifarlabError, say
from cifarlab.inspection.attributes import Keeper
from cifarlab.inspection.fingerprint import Walk, is_library

# What these hold is found as variables of their own.
DEFINITIONS = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, property)
Place = tuple[str, Callable[[], Any], Callable[[Any], Any] | None]  # A name, its reader and its writer.


@dataclass
class Variable:
    read: Callable[[], Any]
    write: Callable[[Any], Any] | None  # None if the code never gives it another object.
    value: Any
    first: str  # The digest of the value that the run began with.


class Variables:
    """Saves those that training has changed. They are the user's own, so only a first value is ever replaced."""

    def __init__(self, code: Any) -> None:
        self._code, self._names = code, Counter[str]()
        self._all: dict[str, Variable] = {}
        walk = Walk(code, contents=False).further()
        for name, read, write in _places(walk):
            self._add(name, read, write if name in walk.assigned else None)

    def add(self, name: str, thing: Any) -> None:
        if thing is not None:
            self._add(name, lambda: thing, None)

    def _add(self, name: str, read: Callable[[], Any], write: Callable[[Any], Any] | None) -> None:
        self._names[name] += 1
        if not isinstance(value := read(), DEFINITIONS) and (digest := Walk(value).digest):
            reader = read if write else lambda: value
            self._all[f"{name} {self._names[name]}"] = Variable(reader, write, value, digest)

    def state(self, keeper: Callable[[Any], Keeper], shared: tuple[Any, ...]) -> dict[str, Any]:
        found: dict[str, dict[str, Any]] = {}
        for key, variable in self._all.items():
            if (last := Walk(value := variable.read(), apart=shared).digest) != variable.first:
                is_new = value is not variable.value
                found[key] = {"first": variable.first, "last": last, "is_new": is_new, "state": None}
                with suppress(CifarlabError, RecursionError):  # That matters only if the run is resumed.
                    found[key]["state"] = keeper(value).state()
        return found

    def restore(
        self, saved: dict[str, Any], keeper: Callable[[Any], Keeper], shared: tuple[Any, ...]
    ) -> None:
        known = {key: self._all[key] for key in saved if key in self._all}
        fresh = {
            key: variable
            for key, variable in known.items()
            if variable.first == saved[key]["first"]
            # A set_up may have made again what could not be saved.
            and (saved[key]["state"] or Walk(variable.read(), apart=shared).digest != saved[key]["last"])
        }
        names = {key: key.partition(" ")[0] for key in fresh}
        if lost := [names[key] for key in fresh if saved[key]["state"] is None]:
            raise CifarlabError(
                f"This run cannot go on as it was: training changed {', '.join(lost)}, which cannot be saved. "
                "Keep that state as numbers, tensors, lists or dicts by name, and train anew with overwrite=True."
            )
        for key, variable in known.items():
            variable.first = saved[key]["first"]
        for key, variable in fresh.items():
            value = keeper(variable.read()).restore(saved[key]["state"], self._code)
            if (saved[key]["is_new"] or not _fill(variable.read(), value)) and variable.write:
                variable.write(value)
        if fresh:
            say(f"Putting back what training had changed in: {', '.join(dict.fromkeys(names.values()))}.")


def _places(walk: Walk) -> Iterator[Place]:
    spaces = {(id(space), name): space for space, name in walk.variables if isinstance(space, dict)}
    yield from (_entry(space, name) for (_, name), space in spaces.items())
    for _, thing in walk.seen.values():
        if isinstance(thing, type) and not is_library(thing.__module__):
            public = (name for name in vars(thing) if not name.startswith("_"))
            yield from (_attribute(name, thing, name) for name in public)
        elif isinstance(thing, types.FunctionType) and not is_library(thing.__globals__.get("__name__", "")):
            cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
            yield from (_attribute(name, cell, "cell_contents") for name, cell in cells)
            yield from (_entry(vars(thing), name) for name in vars(thing))
            named = zip(
                reversed(thing.__code__.co_varnames[: thing.__code__.co_argcount]),
                (thing.__defaults__ or ())[::-1],
                strict=False,
            )
            defaults = dict(named) | (thing.__kwdefaults__ or {})
            yield from (_entry(defaults, name) for name in defaults)


def _entry(space: dict[str, Any], name: str) -> Place:
    return name, partial(space.get, name), partial(space.__setitem__, name)


def _attribute(name: str, owner: Any, attribute: str) -> Place:
    def read() -> Any:
        with suppress(ValueError, AttributeError):  # A cell may be empty.
            return getattr(owner, attribute)

    return name, read, partial(setattr, owner, attribute)


def _fill(own: Any, value: Any) -> bool:
    """Give `own` this content, for all who hold it. False if it cannot take it."""
    if own is value:
        return True
    if isinstance(own, list | deque | set):
        own.clear()
        (own.update if isinstance(own, set) else own.extend)(value)
    elif isinstance(own, torch.Tensor):
        own.data = value
    elif isinstance(own, np.ndarray):
        own[...] = value
    elif isinstance(own, tuple):
        return all([_fill(*pair) for pair in zip(own, value, strict=True)])  # noqa: C419 - Each must be filled.
    else:
        return False
    return True
