"""Every decision that depends on the device: precision, transfers and random state."""

import ctypes
import random
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.accelerate.guard import Guard
from cifarlab.errors import CifarlabError, say
from cifarlab.training import ranks
from cifarlab.training.mps import ContiguousAttention

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "float64")


def choose_device(name: str | torch.device | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable, is_auto = [kind for kind, present in available.items() if present], name in (None, "auto")
    kind, _, index = (usable[0] if is_auto else str(name).lower()).partition(":")
    if kind == "cuda" and not index and ranks.local_rank() is not None:
        index = str(ranks.local_rank())
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if kind not in usable or (index and not (index.isdigit() and int(index) < count)):
        gpus = f" ({count} GPUs, from cuda:0)" if kind == "cuda" and count else ""
        raise CifarlabError(f"device is {str(name)!r}, but this machine has only: {', '.join(usable)}{gpus}.")
    if kind != "cuda":
        return torch.device(kind)
    gpus_in_turn = [int(index)] if index else [torch.cuda.current_device(), *range(count)]
    if (gpu := next(filter(has_kernels_for, gpus_in_turn), None)) is not None:
        return torch.device(kind, gpu)
    problem = (
        f"This build of torch has no code for the {torch.cuda.get_device_name(gpus_in_turn[0])}. "
        "Choose another GPU (on Kaggle, the T4), or install a build for this one from pytorch.org."
    )
    if not is_auto:
        raise CifarlabError(f"device is {str(name)!r}. {problem}")
    _say_once(f"{problem} Using the CPU.")
    return torch.device("cpu")


def has_kernels_for(gpu: int) -> bool:
    """CUDA runs sm_XY on the later GPUs of generation X, and compiles compute_XY for any later GPU."""
    found = (re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list())
    builds = [(match[1], (int(match[2]), int(match[3]))) for match in found if match]
    own = torch.cuda.get_device_capability(gpu)
    runs = [built <= own and (form == "compute" or built[0] == own[0]) for form, built in builds]
    return any(runs) or not builds  # AMD's GPUs go by other names.


@cache
def _say_once(text: str) -> None:
    say(text)


def fastest_precision(device: torch.device) -> str:
    """Half precision only where the hardware has instructions for it: emulated, it is many times slower."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    has_bfloat16 = (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return "bfloat16" if has_bfloat16 else "float32"


def release_cpu_threads() -> None:
    """Dismiss the OpenMP threads that this thread has gathered, before another thread trains.

    With more threads than cores, even idle ones, GNU OpenMP sleeps between operations: steps take twice as long.
    """
    if sys.platform == "linux":
        soft = 1
        with suppress(OSError, AttributeError):  # A build of torch without OpenMP has no such threads.
            ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(soft)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device | None = None, precision: str | None = "auto") -> "Hardware":
        chosen = choose_device(device)
        if precision not in (None, *PRECISIONS):
            raise CifarlabError(f"precision is {precision!r}. Use {', '.join(PRECISIONS)}.")
        if chosen.type == "mps" and precision == "float64":
            raise CifarlabError("precision is 'float64', which Apple's MPS lacks. Use float32, or the CPU.")
        return cls(chosen, fastest_precision(chosen) if precision in (None, "auto") else str(precision))

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else self.device.type.upper()
        return f"{name}, {self.precision}"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @cached_property
    def weight_type(self) -> torch.dtype:
        return torch.float64 if self.precision == "float64" else torch.float32

    @cached_property
    def half_type(self) -> torch.dtype | None:
        return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(self.precision)

    @property
    def fuses_optimizers(self) -> bool:
        return self.device.type != "mps"

    @property
    def replays_graphs(self) -> bool:
        """Scaling float16 losses decides on the host whether to step, which a CUDA graph cannot hold."""
        return self.is_cuda and self.precision != "float16"

    @property
    def chunk_values(self) -> int:
        """How many pixel values to augment at once: within a CPU's cache, or enough to fill a GPU."""
        return 2**25 if self.is_cuda else 2**20

    def has_room_for(self, size_in_bytes: int) -> bool:
        """Whether to keep a data set on the GPU. A CPU reads it where it lies."""
        return self.is_cuda and size_in_bytes < torch.cuda.mem_get_info(self.device)[0] // 4

    def upload(self, tensor: Tensor) -> Tensor:
        # MPS can corrupt a transfer that does not block.
        return tensor.to(self.device, non_blocking=self.is_cuda)

    def autocast(self) -> AbstractContextManager[Any]:
        """What every pass through a model runs in."""
        return self._on_mps() if self.device.type == "mps" else self._in_precision()

    def _in_precision(self) -> AbstractContextManager[Any]:
        if self.half_type is None:
            return nullcontext()
        return torch.autocast(self.device.type, self.half_type, cache_enabled=False)

    @contextmanager
    def _on_mps(self) -> Iterator[None]:
        with ContiguousAttention(), self._in_precision():
            yield

    def selected(self) -> AbstractContextManager[Any]:
        """Makes this GPU the current one, on which streams and graphs are made."""
        return torch.cuda.device(self.device) if self.is_cuda else nullcontext()

    def loss_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")

    def guard(self, model: nn.Module, enabled: bool, **options: Any) -> Guard:
        native = self.precision == fastest_precision(self.device)
        return Guard(model, self.device, self.precision, native_precision=native, enabled=enabled, **options)

    def wait(self) -> None:
        if not self.is_cpu:
            torch.accelerator.synchronize(self.device)

    def generators(self) -> list[torch.Generator]:
        """The global generators that dropout draws on."""
        if self.is_cuda:
            torch.cuda.init()
            return [torch.default_generator, torch.cuda.default_generators[self.device.index]]
        return [torch.default_generator, *([] if self.is_cpu else [torch.mps._get_default_mps_generator()])]

    @contextmanager
    def seeded(self, seed: int, step: int = -1, rank: int = 0) -> Iterator[None]:
        """Seed the global generators of torch, numpy and Python for a while, then put them back."""
        generators = self.generators()
        states = [generator.get_state() for generator in generators]
        numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
        mixed = int(np.random.SeedSequence([seed, 5, step + 1, rank]).generate_state(1)[0])
        for generator in generators:
            generator.manual_seed(mixed)
        np.random.seed(mixed)  # noqa: NPY002
        random.seed(mixed)
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)
