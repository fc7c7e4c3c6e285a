"""From a checkpoint into a model: nothing that the file names is run, and it loads whole or not at all."""

import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.models.backbones import layers_as_run, mixing_layers

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod|_(?:checkpoint|fsdp)_wrapped_module)\.")
_SIDE_HEAD = re.compile(r"(.*\.)?(aux\w*|\w*_dist|dist_\w*)(?=\.|$)", re.IGNORECASE)
_PLAIN_KEYS = {"state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights"}
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"optim|sched|scaler|callbacks|rng", re.IGNORECASE)
# torch cannot list what a file of its format before 1.6 names, so the usual ones are assumed.
_USUAL_NAMES = ("argparse.Namespace", "numpy.core.multiarray.scalar", "numpy.dtype", "pathlib.PosixPath")


class _Skipped:
    """Stands in for an object beside the weights, so that its own code never runs."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _SkippedMapping:
    """The same for a subclass of dict, since torch puts items only into the dicts that it knows."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _unpickled(path: Path) -> Any:
    try:
        return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        is_zip = zipfile.is_zipfile(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else _USUAL_NAMES
    mappings = re.compile("dict|cfg|config|munch", re.IGNORECASE)
    stand_ins: list[Any] = [(_SkippedMapping if mappings.search(name) else _Skipped, name) for name in names]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, "cpu", weights_only=True)


def _is_older_format(path: Path) -> bool:
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _state_dicts(found: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every mapping of names to tensors that could be a model's, with the keys that lead to it."""
    if not isinstance(found, Mapping) or "param_groups" in found:
        return
    if all(isinstance(key, str) and isinstance(value, Tensor) for key, value in found.items()):
        if any(tensor.ndim or not place for tensor in found.values()):  # Nested single numbers are scores.
            yield place, found
        return
    for key, inner in found.items():
        if not _BOOKKEEPING.search(str(key)):
            yield from _state_dicts(inner, (*place, str(key)))


def read_weights(path: Path) -> dict[str, Tensor]:
    """The model's tensors in a safetensors file, or in what torch.save wrote on any device."""
    remedy = "Save the weights alone with torch.save(model.state_dict(), path)."
    try:
        found = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
        for key in ("state_dict", "model_state_dict", "model"):
            inner = found.get(key) if isinstance(found, Mapping) else None
            found = inner if any(_state_dicts(inner)) else found
        candidates = dict(_state_dicts(found))
    except Exception as error:  # The two readers raise many kinds for a damaged file.
        if "not in the zipfile format" in str(error) and _is_older_format(path):
            raise CifarlabError(
                f"{path} is in the format from before torch 1.6, which this torch cannot read safely. "
                "If you trust it, convert it once: torch.save(torch.load(path, 'cpu', weights_only=False), new_path)."
            ) from error
        raise CifarlabError(
            f"{path} cannot be read as weights ({type(error).__name__}): it is damaged, or holds objects that "
            f"cannot be skipped safely. {remedy}"
        ) from error
    plain = [place for place in candidates if _PLAIN_KEYS.issuperset(place)]
    unaveraged = [place for place in candidates if not _AVERAGED.search(" ".join(place))]
    places = plain or unaveraged or list(candidates)
    if len(places) != 1:
        keys = ", ".join(repr(".".join(place)) for place in places)
        held = f"several state dicts, under {keys}" if places else "no state dict"
        raise CifarlabError(f"{path} holds {held}. {remedy}")
    # Copied, since Windows cannot replace or delete a file while a tensor maps it.
    return {key: tensor.clone() for key, tensor in candidates[places[0]].items()}


def unwrapped(key: str) -> str:
    """A key without what DataParallel and torch.compile add to it."""
    return _WRAPPERS.sub("", key)


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], origin: str) -> None:
    """Load every tensor, or raise an error that lists what does not match."""
    given = {unwrapped(key): tensor for key, tensor in weights.items()}
    problems, loaded = [], {}
    for key, current in model.state_dict().items():
        loaded[key] = tensor = given.pop(unwrapped(key), None)
        if tensor is None:
            problems.append(f"{key} is missing")
        elif tensor.shape != current.shape:
            problems.append(f"{key} is {tuple(tensor.shape)}, not {tuple(current.shape)}")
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
    given = {unwrapped(key): tensor for key, tensor in weights.items()}
    for pattern, name in getattr(model, "other_names", {}).items():
        given = {re.sub(pattern, name, key): tensor for key, tensor in given.items()}
    given = _renamed(given, own)
    layers = tuple(f"{name}.".lstrip(".") for name in _head_layers(model, example))
    head = {unwrapped(key): tensor for key, tensor in model.state_dict().items() if key.startswith(layers)}
    fits = [given[key].shape == own[key].shape for key in head.keys() & given.keys()]
    same_head = bool(fits) and (all(fits) if same_classes is None else same_classes)
    if not fits and len(head) < len(own):
        # One linear layer, if it is all that the model lacks, is a head under another name.
        spare = {key.rpartition(".")[2]: key for key in given if key not in own}
        if spare.keys() - {"bias"} == {"weight"} and given[spare["weight"]].ndim == 2:
            given = {key: tensor for key, tensor in given.items() if key not in spare.values()}
    # Older files lack this counter, and torch itself does without it.
    counters = {key: tensor for key, tensor in own.items() if key.endswith("num_batches_tracked")}
    load_weights(model, counters | given | ({} if same_head else head), origin)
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


def _head_layers(model: Any, example: Tensor | None) -> list[str]:
    """The layers whose width is the number of classes: the one that gives the outputs, and side heads."""
    widths = mixing_layers(model)
    modules = {name: layer for name, layer in model.named_modules() if name in widths}
    stated = model.get_classifier() if hasattr(model, "get_classifier") else ()
    heads = nn.ModuleList(filter(None, stated if isinstance(stated, tuple) else [stated]))
    main = [name for name in widths if modules[name] in heads.modules()]
    is_scripted = any(isinstance(layer, torch.jit.ScriptModule) for layer in modules.values())
    if not main and example is not None and not is_scripted:
        main = [name for name, _ in layers_as_run(model, example) if name in widths][-1:]
    main = main or [name for name in widths if not _SIDE_HEAD.match(name)][-1:]
    sides = {side[0]: name for name in widths if (side := _SIDE_HEAD.match(name))}  # the last layer of each
    return [name for name in (*main, *sides.values()) if main and widths[name] == widths[main[-1]]]
