"""The weights file of `layered`: one flat float64 npy of the matrices in order, each row by row."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.files import replacing
from cifarlab.formats.layered.dense import as_matrix, from_matrix, matrix_shapes


def npy_path(path: str | Path) -> Path:
    """numpy, and so the original, adds the suffix when it saves."""
    path = Path(path).expanduser()
    return path if path.suffix == ".npy" else Path(f"{path}.npy")


def flat_weights(network: nn.Module) -> np.ndarray:
    parameters = [parameter.detach().cpu().double() for parameter in network.parameters()]
    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    return np.concatenate([as_matrix(*pair).numpy().ravel() for pair in pairs])


def save_weights(network: nn.Module, path: str | Path) -> Path:
    path = npy_path(path)
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, flat_weights(network))
    return path


@torch.no_grad()
def load_weights(network: nn.Module, path: str | Path) -> None:
    path = Path(path).expanduser() if Path(path).expanduser().is_file() else npy_path(path)
    parameters = list(network.parameters())
    shapes = matrix_shapes(parameters)
    counts = [rows * columns for rows, columns in shapes]
    try:
        flat = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise CifarlabError(f"Cannot read {path}: {error.strerror}. Name a file saved with -s.") from None
    except (ValueError, EOFError):
        raise CifarlabError(
            f"{path} is not a whole npy file of numbers. Name a file saved with -s."
        ) from None
    if flat.shape != (sum(counts),) or flat.dtype.kind not in "fiu":
        raise CifarlabError(
            f"{path} holds {flat.dtype} values of shape {flat.shape}, but these layers have {sum(counts):,} "
            "weights in one flat row. Use the problem file that the weights were saved with."
        )
    values = torch.from_numpy(np.array(flat, dtype=np.float64))
    if not values.isfinite().all():
        raise CifarlabError(f"{path} holds NaN or infinity. Use weights from a run that did not diverge.")
    matrices = (part.view(shape) for part, shape in zip(values.split(counts), shapes, strict=True))
    loaded = [part for matrix in matrices for part in from_matrix(matrix)]
    for parameter, value in zip(parameters, loaded, strict=True):
        parameter.copy_(value)
