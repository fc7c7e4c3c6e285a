"""The state of a user's object as plain data and tensors, so that it is saved without pickle."""

import random
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.inspection.fingerprint import is_library

PLAIN = (bool, int, float, str, type(None))
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "deque": deque}
REMEDY = "Make it in set_up and key it by names, or write state_dict and load_state_dict."


def state_of(value: Any, name: str, above: tuple[Any, ...] = ()) -> list[Any] | None:
    """A kind and its content. None stands for what is not data, such as a function or a path, or is in `above`."""

    def inner(items: dict[Any, Any]) -> dict[Any, Any]:
        if not all(isinstance(key, PLAIN) for key in items):
            raise CifarlabError(
                f"{name} has keys that are not text or numbers, so it cannot be saved. {REMEDY}"
            )
        return {key: state_of(item, f"{name}.{key}", (*above, value)) for key, item in items.items()}

    if type(value) in PLAIN or isinstance(value, np.generic | np.ndarray):
        return ["plain", value]
    if any(value is each for each in above) or isinstance(value, type):
        return None
    if isinstance(value, Tensor):
        return ["cpu" if value.is_cpu else "device", value.detach()]
    if isinstance(value, nn.Module):
        return ["module", value.state_dict(), inner({k: v for k, v in vars(value).items() if k[0] != "_"})]
    if hasattr(value, "state_dict"):
        return ["own", value.state_dict()]
    if isinstance(value, torch.Generator | np.random.Generator | np.random.RandomState | random.Random):
        dice: Any = getattr(value, "bit_generator", value)
        return [
            "dice",
            dice.get_state()
            if isinstance(dice, torch.Generator)
            else dice.state
            if dice is not value
            else dice.__getstate__(),
        ]
    if isinstance(value, dict):
        return ["dict", inner(value)]
    if type(value) in SEQUENCES.values():
        return [type(value).__name__, inner(dict(enumerate(value))), getattr(value, "maxlen", None)]
    is_users = isinstance(value, SimpleNamespace) or not is_library(type(value).__module__)
    return ["object", inner(vars(value))] if is_users and hasattr(value, "__dict__") else None


def restored(value: Any, state: list[Any] | None, name: str, device: torch.device) -> Any:
    """`value` as it was when `state` was taken. Objects are filled in place."""

    def inner(items: dict[Any, Any], states: dict[Any, Any]) -> dict[Any, Any]:
        known = [key for key in states if states[key] is not None or key in items]
        return {key: restored(items.get(key), states[key], f"{name}.{key}", device) for key in known}

    match state:
        case None:
            return value
        case ["plain", content]:
            return content
        case ["cpu" | "device" as place, tensor] if not isinstance(value, nn.Parameter):
            return tensor if place == "cpu" else tensor.to(device)
        case ["dict", states]:
            filled, items = value if isinstance(value, dict) else {}, inner(value or {}, states)
            filled.clear()
            filled.update(items)
            return filled
        case [kind, states, longest] if kind in SEQUENCES:
            found = inner(dict(enumerate(value or ())), states).values()
            return deque(found, longest) if kind == "deque" else SEQUENCES[kind](found)
        case _ if value is None:
            raise CifarlabError(f"{name} was made during training, so it cannot be brought back. {REMEDY}")
        case ["cpu" | "device", tensor]:
            value.data.copy_(tensor)
        case ["dice", content] if isinstance(value, np.random.Generator):
            value.bit_generator.state = content
        case ["dice", content]:
            (value.set_state if isinstance(value, torch.Generator) else value.__setstate__)(content)
        case [kind, *contents]:
            if kind != "object":
                value.load_state_dict(contents[0])
            if kind != "own":
                vars(value).update(inner(vars(value), contents[-1]))
    return value
