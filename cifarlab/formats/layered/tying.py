"""Weights as matrices with the bias in row 0, and groups of their slices that are kept equal."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from cifarlab.errors import CifarlabError

_NUMBER = r"-?\d{1,9}"
_RANGE = rf"(?:{_NUMBER})?(?::(?:{_NUMBER})?(?::(?:[1-9]\d{{0,8}})?)?)?"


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
