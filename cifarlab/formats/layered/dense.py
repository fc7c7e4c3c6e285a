"""The networks of problem files. Their weights are tied and saved as matrices with the bias in row 0."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.files import replacing
from cifarlab.models.design.network import Network, build_network

_NUMBER = r"-?\d{1,9}"
_RANGE = rf"(?:{_NUMBER})?(?::(?:{_NUMBER})?(?::(?:[1-9]\d{{0,8}})?)?)?"


def dense_network(
    layers: Sequence[Mapping[str, Any]],
    shape: Sequence[int],
    weight_scale: float = 0.1,
    weight_mean: float = 0.0,
    weight_tying: Sequence[Sequence[str]] = (),
    *,
    num_classes: int | None = None,
    input_shape: tuple[int, ...] = (),
) -> Network:
    """Linear layers and activations, with every weight and bias drawn from one normal distribution."""
    network = build_network(layers, shape, num_classes=num_classes, input_shape=input_shape or tuple(shape))
    # The costs take each sigmoid for its class's probability, so a softmax on top would only flatten them.
    network.gives_probabilities |= layers[-1].get("activation") == "sigmoid"
    drawn = [nn.init.normal_(parameter, weight_mean, weight_scale) for parameter in network.parameters()]
    _set_tied(network, drawn, weight_tying)
    return network


@torch.no_grad()
def _set_tied(network: nn.Module, values: list[Tensor], weight_tying: Sequence[Sequence[str]]) -> None:
    torch._foreach_copy_([*network.parameters()], Tying(as_matrices(values), weight_tying)(values))


def as_matrices(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Copies of `parameters`, which alternate weight and bias."""
    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    return [torch.cat([bias[:, None], weight], 1).detach().T for weight, bias in pairs]


def as_parameters(matrices: Sequence[Tensor]) -> list[Tensor]:
    """The inverse, as views."""
    return [part for matrix in matrices for part in (matrix[1:].T, matrix[0])]


class Tying:
    """Replaces each group of slices, such as ['1,:,:', '2,:,:'], by its mean. It works in `matrices`."""

    def __init__(self, matrices: list[Tensor], weight_tying: Sequence[Sequence[str]]) -> None:
        # The views are made once: slicing takes longer than averaging a small layer.
        self._matrices, self._views = matrices, as_parameters(matrices)
        self._places: set[int] = set()  # of the weights and biases that some slice lies in
        self._groups = [self._group(texts, f"weight_tying[{n}]") for n, texts in enumerate(weight_tying)]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """`tensors` are shaped like the parameters, and stay as they are. The result holds until the next call."""
        result = list(tensors)
        for place in self._places:
            result[place] = self._views[place].copy_(tensors[place])
        for parts in self._groups:
            mean = sum(parts[1:], parts[0]).div_(len(parts))
            for part in parts:
                part.copy_(mean)
        return result

    def _group(self, texts: Sequence[str], place: str) -> list[Tensor]:
        parts = [self._slice(text, f"{place}[{index}]") for index, text in enumerate(texts)]
        sizes = ["{}x{}".format(*part.shape) for part in parts]
        if len(parts) < 2 or len(set(sizes)) > 1 or not parts[0].numel():
            found = ", ".join(f"{text!r} is {size}" for text, size in zip(texts, sizes, strict=True))
            raise CifarlabError(
                f"{place}: {found or 'it is empty'}. Give two or more slices of one shape that are not empty. "
                "A matrix has a row for the bias and for each input, and a column for each output."
            )
        return parts

    def _slice(self, text: str, place: str) -> Tensor:
        match = re.fullmatch(rf"({_NUMBER})(?:,({_RANGE}))?(?:,({_RANGE}))?", text.replace(" ", ""))
        if not match:
            raise CifarlabError(
                f"{place} is {text!r}. Write 'matrix,rows,columns' in quotes, such as '1,:,0:10'."
            )
        index, count = int(match[1]), len(self._matrices)
        if not -count <= index < count:
            raise CifarlabError(f"{place} is {text!r}, but there is no matrix {index}. Use 0 to {count - 1}.")
        self._places |= {2 * (index % count), 2 * (index % count) + 1}
        # A bare number k makes slice(k): the first k.
        spans = ([int(n) if n else None for n in span.split(":")] for span in match.groups("")[1:])
        return self._matrices[index][tuple(slice(*span) for span in spans)]


def npy_path(path: str | Path) -> Path:
    """numpy, and so the original, adds the suffix when it saves."""
    return Path(f"{str(path).removesuffix('.npy')}.npy").expanduser()


def flat_weights(network: nn.Module) -> np.ndarray:
    matrices = as_matrices([*network.parameters()])
    return torch.cat([matrix.flatten() for matrix in matrices]).cpu().double().numpy()


def save_weights(network: nn.Module, path: Path) -> Path:
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, flat_weights(network))
    return path


def load_weights(network: nn.Module, path: str | Path, weight_tying: Sequence[Sequence[str]] = ()) -> None:
    path = Path(path).expanduser() if Path(path).expanduser().is_file() else npy_path(path)
    matrices = as_matrices([*network.parameters()])
    counts = [matrix.numel() for matrix in matrices]
    try:
        flat = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", "it is not a whole npy file of numbers")
        raise CifarlabError(f"Cannot read {path}: {reason}. Name a file saved with -s.") from None
    if flat.shape != (sum(counts),) or flat.dtype.kind not in "fiu":
        raise CifarlabError(
            f"{path} holds {flat.dtype} values of shape {flat.shape}, but these layers have {sum(counts):,} "
            "weights in one flat row. Use the problem file that the weights were saved with."
        )
    if not np.isfinite(flat).all():
        raise CifarlabError(f"{path} holds NaN or infinity. Use weights from a run that did not diverge.")
    parts = torch.from_numpy(np.array(flat, dtype=np.float64)).split(counts)
    _set_tied(network, as_parameters(list(map(Tensor.view_as, parts, matrices))), weight_tying)
