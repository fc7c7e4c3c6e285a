"""The networks of problem files, and their weights files: one flat float64 npy of the matrices, row by row."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.files import replacing
from cifarlab.formats.layered.tying import Tying, as_matrices, as_parameters
from cifarlab.models.design.network import Network, build_network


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
