"""Replays a training step as one CUDA graph, since launching its kernels takes longer than running them."""

from collections import Counter
from collections.abc import Callable, Hashable

import torch
from torch import Tensor, nn

from cifarlab.accelerate import vit
from cifarlab.accelerate.shortcut import is_plain

# Real steps that come first, in which cuDNN picks its kernels and the optimiser makes its state.
EAGER_CALLS = 2
KNOWN_PACKAGES = ("cifarlab.", "torch.nn.modules.", "torchvision.", "timm.")

Tensors = tuple[Tensor, ...]
Capture = tuple[torch.cuda.CUDAGraph, list[Tensor], Tensors]  # With its inputs and its outputs.


def can_replay(model: nn.Module) -> bool:
    """A graph freezes Python's side of a step, which is safe only for code that is known to us."""
    is_known = type(model).__module__.startswith("cifarlab.") or vit.is_timm(model, "VisionTransformer")
    return is_known and all(
        type(layer).__module__.startswith(KNOWN_PACKAGES) and is_plain(layer, type(layer))
        for layer in model.modules()
    )


class Replayed:
    """Wraps `function(variant, *tensors)`, with one graph for each variant and set of shapes."""

    def __init__(self, function: Callable[..., Tensors]) -> None:
        self._function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, Capture] = {}
        self._stream = torch.cuda.Stream()
        # Graphs may share memory because none keeps a value in it from one replay to the next.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, variant: Hashable, *tensors: Tensor) -> Tensors:
        key = (variant, *(tensor.shape for tensor in tensors))
        if key not in self._graphs:
            self._calls[key] += 1
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                if self._calls[key] <= EAGER_CALLS:
                    result = tuple(output.clone() for output in self._function(variant, *tensors))
                else:
                    self._graphs[key] = self._capture(variant, tensors)
            torch.cuda.current_stream().wait_stream(self._stream)
            if key not in self._graphs:
                return result
        graph, inputs, outputs = self._graphs[key]
        for place, tensor in zip(inputs, tensors, strict=True):
            place.copy_(tensor)
        graph.replay()
        return tuple(output.clone() for output in outputs)

    def _capture(self, variant: Hashable, tensors: Tensors) -> Capture:
        inputs = [tensor.clone() for tensor in tensors]
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a notebook's cells, may use the GPU meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(variant, *inputs)
        return graph, inputs, outputs
