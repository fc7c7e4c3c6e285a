"""The state of a user's object as plain data and tensors, so that it is saved without pickle."""

import copy
import random
from collections import deque
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.inspection.fingerprint import Walk, is_library

PLAIN = (bool, int, float, str, type(None))
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "deque": deque}
REMEDY = "Make it in set_up and key it by names, or write state_dict and load_state_dict."
State = list[Any] | None  # A kind and its content. None stands for what `__init__` or `set_up` makes again.


class Keeper:
    """Takes and restores the state of `thing`. The run saves `model` and what is `shared` by itself."""

    def __init__(self, thing: Any, model: nn.Module, shared: tuple[Any, ...], device: torch.device) -> None:
        self.thing, self.model, self.shared, self.device = thing, model, shared, device
        self._weights = set(map(_memory, model.state_dict(keep_vars=True).values()))

    def state(self) -> State:
        return self._state(self.thing, type(self.thing).__name__, self.shared)

    def restore(self, state: State, code: Any = None) -> Any:
        """The thing as it was: itself, if it can be filled in place."""
        # A file can name no class but those that the object's own code, or `code`, refers to.
        walk = Walk((self.thing, code), False, self.shared).further()
        reached = (each for _, each in reversed(walk.seen.values()))
        own = {each.__qualname__: each for each in reached if isinstance(each, type)}
        self._classes: dict[str, Any] = own | SEQUENCES | {"SimpleNamespace": SimpleNamespace}
        return self._restored(self.thing, state, type(self.thing).__name__)

    def _state(self, value: Any, name: str, above: tuple[Any, ...]) -> State:
        def inner(items: dict[Any, Any]) -> dict[Any, Any]:
            if not all(map(_is_key, items)):
                raise CifarlabError(f"{name} cannot be saved: its keys are not text or numbers. {REMEDY}")
            return {key: self._state(item, f"{name}.{key}", (*above, value)) for key, item in items.items()}

        kind = type(value)
        if kind in PLAIN or isinstance(value, np.generic | np.ndarray):
            return ["plain", value]
        if any(value is each for each in above) or isinstance(value, type):
            return None
        if isinstance(value, Enum):
            return ["enum", kind.__qualname__, value.name if value.name in kind.__members__ else value.value]
        if isinstance(value, Tensor):  # A view of the model's weights must go on following them.
            is_view = _memory(value) in self._weights
            return None if is_view else ["cpu" if value.is_cpu else "device", value.detach()]
        if isinstance(value, nn.Module):
            public = inner({key: item for key, item in vars(value).items() if key[0] != "_"})
            return ["module", kind.__qualname__, value.state_dict(), public]
        if hasattr(value, "state_dict"):
            return ["own", value.state_dict()]
        if isinstance(value, torch.Generator | np.random.RandomState | random.Random):
            return ["dice", value.get_state() if isinstance(value, torch.Generator) else value.__getstate__()]
        if isinstance(value, np.random.Generator):
            return ["dice", value.bit_generator.state]
        if isinstance(value, dict):
            return ["dict", inner(value)]
        if kind in SEQUENCES.values() or hasattr(kind, "_make"):
            return ["items", kind.__qualname__, inner(dict(enumerate(value))), getattr(value, "maxlen", None)]
        is_users = kind is SimpleNamespace or not is_library(kind.__module__)
        has_state = hasattr(value, "__dict__") or hasattr(kind, "__slots__")
        return ["object", kind.__qualname__, inner(_attributes(value))] if is_users and has_state else None

    def _restored(self, value: Any, state: State, name: str) -> Any:
        """`value` as it was when `state` was taken. Objects are filled in place."""

        def inner(items: dict[Any, Any], states: dict[Any, Any]) -> dict[Any, Any]:
            known = [key for key in states if states[key] is not None or key in items]
            return {key: self._restored(items.get(key), states[key], f"{name}.{key}") for key in known}

        classes = self._classes
        match state:
            case None:
                return value
            case ["plain", content]:
                return content
            case ["enum", kind, key] if kind in classes:
                return classes[kind][key] if isinstance(key, str) else classes[kind](key)
            case ["cpu" | "device" as place, tensor] if not getattr(value, "requires_grad", False):
                return tensor.to(getattr(value, "device", "cpu" if place == "cpu" else self.device))
            case ["dict", states]:
                filled, items = value if isinstance(value, dict) else {}, inner(value or {}, states)
                filled.clear()
                filled.update(items)
                return filled
            case ["items", kind, states, longest] if kind in classes:
                found, make = inner(dict(enumerate(value or ())), states).values(), classes[kind]
                return deque(found, longest) if make is deque else getattr(make, "_make", make)(found)
            case ["object", kind, _] if type(value).__qualname__ != kind and kind in classes:
                return self._restored(classes[kind].__new__(classes[kind]), state, name)
            case ["module", kind, *_] if value is None and kind == type(self.model).__qualname__:
                return self._restored(copy.deepcopy(self.model), state, name)
            case [kind, *_] if value is None or kind in ("enum", "items"):
                raise CifarlabError(f"{name} was made in training, so it cannot be brought back. {REMEDY}")
            case ["cpu" | "device", tensor]:
                value.data.copy_(tensor)
            case ["dice", content] if isinstance(value, np.random.Generator):
                value.bit_generator.state = content
            case ["dice", content]:
                (value.set_state if isinstance(value, torch.Generator) else value.__setstate__)(content)
            case ["own", content]:
                value.load_state_dict(content)
            case [_, _, *weights, states]:
                if weights:
                    value.load_state_dict(*weights)
                for key, item in inner(_attributes(value), states).items():
                    object.__setattr__(value, key, item)  # A dataclass may be frozen.
        return value


def switches(model: nn.Module) -> dict[str, Any]:
    """What code can change in a model besides its weights: plain attributes, and which weights train."""
    found = {f"{name}/requires_grad": weight.requires_grad for name, weight in model.named_parameters()}
    for name, layer in model.named_modules():
        found |= {f"{name}/{k}": v for k, v in vars(layer).items() if type(v) in PLAIN and k[0] != "_"}
    return found


def set_switches(model: nn.Module, changed: dict[str, Any]) -> None:
    owners = dict(model.named_modules()) | dict(model.named_parameters())
    for path, value in changed.items():
        name, _, key = path.rpartition("/")
        setattr(owners[name], key, value)


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # With slots, it is a pair.
    return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if type(key) is tuple else type(key) in PLAIN or isinstance(key, np.generic)


def _memory(tensor: Any) -> int:
    is_dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if is_dense else id(tensor)
