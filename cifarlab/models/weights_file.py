"""Finds the state dict in a checkpoint, without running anything that the file names."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from cifarlab.errors import CifarlabError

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
    with torch.serialization.safe_globals(
        [
            (_SkippedMapping if re.search("(?i)dict|cfg|config|munch", name) else _Skipped, name)
            for name in names
        ]
    ):
        return torch.load(path, "cpu", weights_only=True)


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
    return dict(candidates[places[0]])
