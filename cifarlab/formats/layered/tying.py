"""Reads groups of slices such as '1,:,:', which name weights that are kept equal."""

import re
from collections.abc import Sequence

from cifarlab.errors import CifarlabError

Part = tuple[int, tuple[slice, slice]]  # a matrix, and its rows and columns
Tie = list[Part]

_NUMBER = r"-?\d{1,9}"
_RANGE = rf"(?:{_NUMBER})?(?::(?:{_NUMBER})?(?::(?:[1-9]\d{{0,8}})?)?)?"


def parse_ties(groups: Sequence[Sequence[str]], shapes: Sequence[tuple[int, int]]) -> list[Tie]:
    ties = []
    for number, group in enumerate(groups):
        place = f"weight_tying[{number}]"
        if len(group) < 2:
            raise CifarlabError(
                f"{place} is {list(group)}. Give two or more slices, such as ['1,:,:', '2,:,:']."
            )
        parts = [_part(text, shapes, f"{place}[{index}]") for index, text in enumerate(group)]
        sizes = [
            "x".join(str(len(range(size)[span])) for size, span in zip(shapes[index], where, strict=True))
            for index, where in parts
        ]
        if len(set(sizes)) > 1 or "0" in sizes[0].split("x"):
            found = ", ".join(f"{text!r} is {size}" for text, size in zip(group, sizes, strict=True))
            raise CifarlabError(
                f"{place}: {found}. Choose slices of one shape that are not empty. "
                "A matrix has a row for the bias and for each input, and a column for each output."
            )
        ties.append(parts)
    return ties


def _part(text: str, shapes: Sequence[tuple[int, int]], place: str) -> Part:
    match = re.fullmatch(rf"({_NUMBER})(?:,({_RANGE}))?(?:,({_RANGE}))?", text.replace(" ", ""))
    if not match:
        raise CifarlabError(
            f"{place} is {text!r}. Write 'matrix,rows,columns' in quotes, such as '1,:,0:10'."
        )
    index = int(match[1])
    if not -len(shapes) <= index < len(shapes):
        raise CifarlabError(
            f"{place} is {text!r}, but there is no matrix {index}. Use 0 to {len(shapes) - 1}."
        )
    # A bare number k makes slice(k): the first k.
    rows, columns = (
        slice(*(int(n) if n else None for n in span.split(":"))) for span in match.groups("")[1:]
    )
    return index % len(shapes), (rows, columns)
