"""Memory that training and scoring borrow: it is given back afterwards, and running out says what to lower."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cifarlab.accelerate.allocator import reuse_freed_memory
from cifarlab.errors import CifarlabError

# CUDA and MPS, cuBLAS and cuDNN, and the CPU on Linux and Windows. Only CUDA's allocator has a type for it.
NO_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED|can't allocate memory|not enough memory")
FOR_THE_MODEL = "Lower image_size, or choose a smaller model."
FOR_A_STEP = (
    "Halve batch_size and double accumulate, which keeps the size of a step; or lower image_size, or choose "
    "a smaller model."
)

_borrowers: list[str] = []  # The kind of device of each open block, in any thread.


class OutOfMemory(CifarlabError, torch.OutOfMemoryError):
    """Code that catches torch's error, to try a smaller batch, catches this too."""


@contextmanager
def naming_shortage(remedy: str = FOR_THE_MODEL) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_shortage = isinstance(error, MemoryError | torch.OutOfMemoryError) or NO_MEMORY.search(str(error))
        if isinstance(error, OutOfMemory) or not is_shortage:
            raise
        traceback.clear_frames(error.__traceback__)  # A notebook keeps the error, and would keep its tensors.
        detail = ". ".join(str(error).partition("\n")[0].split(". ")[:2]) or type(error).__name__
        raise OutOfMemory(
            f"Out of memory ({detail}). {remedy} Another notebook or program may also be holding some."
        ) from error


@contextmanager
def borrowing(device: torch.device, fast_paths: bool) -> Iterator[None]:
    """For long work. A kernel lives on after it, so the last such block to end gives back what is free."""
    _borrowers.append(device.type)
    try:
        if device.type == "cpu":
            reuse_freed_memory(fast_paths)
        with naming_shortage():
            yield
    finally:
        _borrowers.remove(device.type)
        if device.type not in _borrowers:
            _give_back(device)


def _give_back(device: torch.device) -> None:
    if device.type == "cpu":
        reuse_freed_memory(False)
    else:
        torch.get_device_module(device).empty_cache()
