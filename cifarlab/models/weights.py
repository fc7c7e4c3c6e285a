"""Reading weights files safely, and loading them whole or not at all."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cifarlab.errors import CifarlabError

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod)\.")


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a state dict that torch.save wrote on any device."""
    try:
        found = (
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:  # The two readers raise many kinds for a damaged file.
        raise CifarlabError(
            f"{path} cannot be read as weights ({type(error).__name__}): it is damaged, or holds more than "
            "tensors. Save them with torch.save(model.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(found, Mapping) and isinstance(found.get(key), Mapping):
            found = found[key]
    if not isinstance(found, Mapping) or not all(isinstance(value, Tensor) for value in found.values()):
        raise CifarlabError(
            f"{path} holds no state dict. Save one with torch.save(model.state_dict(), path)."
        )
    return dict(found)


def unwrapped(key: str) -> str:
    """A key without what DataParallel and torch.compile add to it."""
    return _WRAPPERS.sub("", key)


def head_keys(model: nn.Module) -> list[str]:
    """The state keys of the last layer that mixes features: the one that depends on the classes."""
    layers = [
        (name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    return [f"{name}.{key}".lstrip(".") for name, layer in layers[-1:] for key in layer.state_dict()]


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
