"""Everything that can change in some objects, and in what they refer to: to notice an edit, or to undo one."""

import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cifarlab.inspection.fingerprint import Walk, is_library, is_ours

Slot = tuple[Callable[[], Any], Callable[[Any], Any]]  # Reads a copy of some state; puts such a copy back.
_UNSET = object()
_form = attrgetter("shape", "dtype", "device", "requires_grad")


class Snapshot:
    """As a context manager it undoes whatever happens inside."""

    def __init__(self, *things: Any, apart: tuple[Any, ...] = ()) -> None:
        walk = Walk(things, False, apart).further()
        self._slots = [slot for _, thing in walk.seen.values() for slot in _slots(thing)]
        self._slots += [_variable(*variable) for variable in walk.variables]
        self.renew()
        fixed = [_variable(place, name)[0] for place, name in walk.variables if name not in walk.assigned]
        self._fixed = [(read, read()) for read in fixed]

    def renew(self) -> None:
        self._kept = [read() for read, _ in self._slots]

    def _changes(self) -> Iterator[Callable[[], Any]]:
        for (read, write), kept in zip(self._slots, self._kept, strict=True):
            if not _same(read(), kept):
                yield partial(write, kept)

    def has_changed(self) -> bool:
        return any(self._changes()) or self.was_rebound()

    def was_rebound(self) -> bool:
        """Whether a variable that the code only reads has another value, whenever it got it."""
        return not all(_same(read(), kept) for read, kept in self._fixed)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for undo in self._changes():
            undo()


def _same(now: Any, kept: Any) -> bool:
    if isinstance(now, Tensor):
        alike = _form(now) == _form(kept)
        return alike and (torch.equal(now, kept) or torch.allclose(now, kept, 0, 0, equal_nan=True))
    if isinstance(now, list):  # What they hold has slots of its own, so only numbers and text count by value.
        return len(now) == len(kept) and all(
            a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)
            for a, b in zip(now, kept, strict=True)
        )
    return bool(now == kept)


def _slots(thing: Any) -> Iterator[Slot]:
    match thing:
        case Tensor():
            if thing.layout == torch.strided and not torch.nn.parameter.is_lazy(thing):
                yield lambda: thing.detach().clone().requires_grad_(thing.requires_grad), partial(_set, thing)
        case np.ndarray():
            if thing.flags.writeable and thing.dtype != object:
                yield thing.tobytes, lambda kept: np.copyto(thing, np.ndarray(thing.shape, thing.dtype, kept))
        case torch.Generator():
            yield thing.get_state, thing.set_state
        case np.random.BitGenerator() | np.random.RandomState() | random.Random():
            yield lambda: _Dice(thing), lambda kept: kept.generator.__setstate__(kept.state)
        case dict():
            yield lambda: [*thing, *thing.values()], partial(_refill, thing)
        case list() | deque() | set():
            yield partial(list, thing), partial(_refill, thing)
        case types.FunctionType():
            for cell in thing.__closure__ or ():
                with suppress(ValueError):  # It is empty.
                    _ = cell.cell_contents
                    yield _attribute(cell, "cell_contents")
            yield from _slots(vars(thing))
        case type():
            if not is_library(thing.__module__):
                yield from (_attribute(thing, key) for key in vars(thing) if not key.startswith("_"))
        case _ if not isinstance(thing, types.ModuleType) and not is_ours(thing):
            yield from _slots(vars(thing)) if hasattr(thing, "__dict__") else ()
            if not is_library(type(thing).__module__):
                slots = getattr(thing, "__slots__", ())
                yield from (_attribute(thing, key) for key in slots if key[0] != "_" and hasattr(thing, key))


class _Dice:
    def __init__(self, generator: Any) -> None:
        self.generator, self.state = generator, generator.__getstate__()

    def __eq__(self, other: Any) -> bool:
        return repr(self.state) == repr(other.state)


def _attribute(owner: Any, name: str) -> Slot:
    read = (lambda: vars(owner).get(name)) if isinstance(owner, type) else partial(getattr, owner, name)
    return lambda: [read()], lambda kept: setattr(owner, name, kept[0])


def _variable(namespace: Any, name: str) -> Slot:
    def write(kept: list[Any]) -> Any:
        return namespace.pop(name) if kept[0] is _UNSET else namespace.update({name: kept[0]})

    return lambda: [namespace.get(name, _UNSET)], write


def _set(tensor: Tensor, kept: Tensor) -> None:
    fits = (tensor.shape, tensor.dtype, tensor.device) == (kept.shape, kept.dtype, kept.device)
    tensor.data = tensor.data.copy_(kept.data) if fits else kept.data
    if tensor.is_leaf:
        tensor.requires_grad = kept.requires_grad


def _refill(container: Any, kept: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(kept, kept[len(kept) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(kept)
