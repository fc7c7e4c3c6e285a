"""Loads weights into a model, whole or not at all."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.models.backbones import mixing_layers
from cifarlab.models.weights_file import read_weights as read_weights

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod|_(?:checkpoint|fsdp)_wrapped_module)\.")
_SIDE_HEAD = re.compile(r"(.*\.)?(aux\w*|\w*_dist|dist_\w*)(?=\.|$)", re.IGNORECASE)


def unwrapped(key: str) -> str:
    """A key without what DataParallel and torch.compile add to it."""
    return _WRAPPERS.sub("", key)


def load_weights(
    model: nn.Module, weights: Mapping[str, Tensor], origin: str, keep: Collection[str] = ()
) -> None:
    """Load every tensor but those named in `keep`, or raise an error that lists what does not match."""
    given = {unwrapped(key): tensor for key, tensor in weights.items()}
    wanted = model.state_dict()
    problems, loaded = [], {}
    for key, current in wanted.items():
        tensor = given.pop(unwrapped(key), None)
        if key in keep:
            loaded[key] = current
        elif tensor is None:
            problems.append(f"{key} is missing")
        elif tensor.shape != current.shape:
            problems.append(f"{key} is {tuple(tensor.shape)}, not {tuple(current.shape)}")
        else:
            loaded[key] = tensor
    problems += [f"{key} is not in the model" for key in given]
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        raise CifarlabError(
            f"The weights of {origin} do not fit {type(model).__name__}: {'; '.join(problems[:4])}{more}. "
            "Use the model and the image size that they were trained with."
        )
    model.load_state_dict(loaded)


def load_start(
    model: nn.Module,
    weights: Mapping[str, Tensor],
    origin: str,
    same_classes: bool | None,
    example: Tensor | None = None,
) -> bool:
    """Load the weights, but not a head that was trained for other classes. True if the head was loaded.

    `same_classes` None judges by the head's shape. `example`, an input, shows which layer gives the outputs.
    """
    own = {unwrapped(key): tensor for key, tensor in model.state_dict().items()}
    given = _renamed({unwrapped(key): tensor for key, tensor in weights.items()}, own)
    layers = tuple(f"{name}.".lstrip(".") for name in _head_layers(model, example))
    keep = [key for key in model.state_dict() if key.startswith(layers)]
    head = [unwrapped(key) for key in keep if unwrapped(key) in given]
    fits = bool(head) and all(given[key].shape == own[key].shape for key in head)
    same_head = fits if same_classes is None else same_classes and bool(head)
    if not head and len(keep) < len(own):
        given = _without_foreign_head(given, own)
    # Older files lack this counter, and torch itself does without it.
    counters = {key: tensor for key, tensor in own.items() if key.endswith("num_batches_tracked")}
    load_weights(model, counters | given, origin, keep=() if same_head else keep)
    return same_head


def _prefixes(keys: Collection[str]) -> list[str]:
    """What wrappers may have put before the names of at least half of the layers."""
    paths = [key.split(".") for key in keys]
    counts = Counter(".".join(path[:end]) + "." for path in paths for end in range(1, len(path) - 1))
    return ["", *(prefix for prefix, count in counts.items() if 2 * count >= len(keys))]


def _renamed(given: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights with one prefix exchanged for another, so that the most keys are the model's."""

    def exchanged(old: str, new: str) -> dict[str, Tensor]:
        names = {key: new + key.removeprefix(old) if key.startswith(old) else key for key in given}
        return {name if name in own else key: given[key] for key, name in names.items()}

    options = (exchanged(old, new) for old, new in product(_prefixes(given), _prefixes(own)))
    whole = (option for option in options if len(option) == len(given))
    return max(whole, key=lambda option: len(option.keys() & own.keys()))


def _without_foreign_head(given: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop one linear layer if it is all that the model lacks: it is a head under another name."""
    spare = {key.rpartition(".")[2]: key for key in given if key not in own}
    is_linear = spare.keys() - {"bias"} == {"weight"} and given[spare["weight"]].ndim == 2
    return {key: tensor for key, tensor in given.items() if not (is_linear and key in spare.values())}


def _head_layers(model: Any, example: Tensor | None) -> list[str]:
    """The layers whose width is the number of classes: the one that gives the outputs, and side heads."""
    widths = mixing_layers(model)
    modules = {name: layer for name, layer in model.named_modules() if name in widths}
    stated = model.get_classifier() if hasattr(model, "get_classifier") else ()
    parts = [
        part
        for head in (stated if isinstance(stated, tuple) else [stated])
        if head
        for part in head.modules()
    ]
    main = [name for name in widths if modules[name] in parts]
    main = main or _last_run(model, modules, example) or [n for n in widths if not _SIDE_HEAD.match(n)][-1:]
    sides = {side[0]: name for name in widths if (side := _SIDE_HEAD.match(name))}  # the last layer of each
    return [name for name in (*main, *sides.values()) if main and widths[name] == widths[main[-1]]]


def _last_run(model: nn.Module, layers: dict[str, nn.Module], example: Tensor | None) -> list[str]:
    if example is None or any(isinstance(layer, torch.jit.ScriptModule) for layer in layers.values()):
        return []  # TorchScript takes no hooks.
    ran: list[nn.Module] = []
    modes = {layer: layer.training for layer in model.modules()}
    hooks = [layer.register_forward_hook(lambda layer, *_: ran.append(layer)) for layer in layers.values()]
    try:
        with torch.no_grad():
            model.eval()(example)
    finally:
        for hook in hooks:
            hook.remove()
        for layer, training in modes.items():
            layer.training = training
    return [name for name, layer in layers.items() if layer in ran[-1:]]
