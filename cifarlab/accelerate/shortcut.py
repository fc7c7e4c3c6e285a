"""What a shortcut is, and how it takes a layer's place without changing the layer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


@dataclass(eq=False)
class Scope:
    """What the shortcuts know about the run, and what they may do at present."""

    model: nn.Module
    device: torch.device
    precision: str
    native_precision: bool  # Whether `precision` is the hardware's fastest.
    int8: bool = False  # Whether the user has allowed 8-bit products.
    on: list[str] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # Each shortcut adds its name when it does its work.
    forced: bool = False  # Stand in even for a batch so small that it does not pay.
    prepared: dict[nn.Module, Any] | None = None  # Room for converted weights, while they are fixed.
    frozen: dict[nn.Module, Any] = field(default_factory=dict)  # The same, for layers that do not train.


@dataclass(frozen=True)
class Shortcut:
    name: str
    suits: Callable[[Scope], bool]  # Is it quicker on this hardware?
    matches: Callable[[Any], bool]  # Was it written for exactly this layer? Asked again at every call.
    run: Callable[[Any, Tensor, Scope], Any]  # The layer's result, or None to leave this input to the layer.


@dataclass(eq=False)
class StandIn:
    """Sits in the slot that `Module.compile` uses, which torch leaves out of copies and pickles."""

    shortcut: Shortcut
    layer: nn.Module
    scope: Scope
    fallback: "StandIn | None" = None  # Another shortcut for the same layer.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and self.accepts(args[0]):
            result = self.shortcut.run(self.layer, args[0], self.scope)
            if result is not None:
                return result
        return (self.fallback or self.layer._call_impl)(*args, **kwargs)

    def accepts(self, values: Any) -> bool:
        return _is_eager(values) and self.shortcut.name in self.scope.on and self.shortcut.matches(self.layer)


def _is_eager(values: Any) -> bool:
    """Whether these are ordinary values, which nothing is compiling, tracing or transforming."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(values) is not Tensor:
        return False
    return not torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0


def is_plain(layer: Any, *types: type) -> bool:
    """Whether `layer` is exactly one of `types`, with no hook and no method replaced."""
    kind: type = type(layer)
    every = nn.modules.module
    return (
        kind in types
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        and not (every._global_forward_hooks or every._global_forward_pre_hooks)
        and not (every._global_backward_hooks or every._global_backward_pre_hooks)
        and isinstance(layer._compiled_call_impl, StandIn | None)
        and _has_own_forward(kind, layer.__class__.forward)
        and _methods(kind).isdisjoint(vars(layer))
    )


@cache
def _has_own_forward(kind: type, forward: Any) -> bool:
    """False once other code has patched the class, as tools that record attention maps do."""
    owner = next(base for base in kind.__mro__ if "forward" in vars(base))
    return getattr(forward, "__globals__", {}).get("__name__") == owner.__module__


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if callable(getattr(kind, name, None)))
