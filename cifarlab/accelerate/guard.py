"""Decides which shortcuts a model gets, checks them against plain torch, and drops those that fail."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.accelerate import int8, layout, onednn, pool_first, spectral, vit, winograd
from cifarlab.accelerate.shortcut import Scope, Shortcut, StandIn

# The layout comes first, since those for convolutions build on it. Of two for one layer, the later is tried first.
SHORTCUTS = [module.SHORTCUT for module in (layout, pool_first, spectral, winograd, vit, onednn, int8)]
SHORTCUTS.append(vit.PATCH_SHORTCUT)
# By precision: the relative error allowed in the outputs and in the rest, and a nudge well above its rounding.
TOLERANCES = {
    "float64": ((1e-7, 1e-6), 1e-11),
    "float32": ((1e-3, 1e-2), 1e-4),
    "float16": ((1e-2, 0.1), 2e-3),
    "bfloat16": ((5e-2, 0.3), 1e-2),
}
NOISE_MARGIN = 3
CHAOS = 0.5  # Results that a nudge changes by more than this cannot be compared at all.
Compute = Callable[[], Sequence[Tensor]]


@dataclass(eq=False, kw_only=True)
class Guard(Scope):
    enabled: bool = True
    compiled: bool = False
    refused: list[str] = field(default_factory=list)  # Shortcuts that stay off.

    def __post_init__(self) -> None:
        self.refused, self._nudge = list(self.refused), 0.0
        self._matched: list[tuple[Shortcut, nn.Module]] = []
        for shortcut in SHORTCUTS if self.enabled else []:
            is_layout = (name := shortcut.name) == layout.NAME
            if name not in self.refused and (is_layout or not self.compiled) and shortcut.suits(self):
                found = [(shortcut, layer) for layer in self.model.modules() if shortcut.matches(layer)]
                self._matched += found
                self.on += [name] if found or is_layout else []

    @property
    def is_on(self) -> bool:
        return bool(self.on)

    @property
    def used(self) -> list[str]:
        """The shortcuts that are on and have done some work, in the check or since."""
        return [name for name in self.on if name in self.taken]

    @contextmanager
    def applied(self, *, fixed_weights: bool = False) -> Iterator[None]:
        """Keep a backward pass inside too, since it may run layers again and expect the same steps."""
        before = self.prepared
        wanted = self._matched if self.on and (self.forced or not self.compiled) else []
        placed: dict[nn.Module, StandIn] = {}
        for each, layer in wanted:
            if layer._compiled_call_impl is None:
                placed[layer] = StandIn(each, layer, self, placed.get(layer))
        try:
            self.prepared = {} if fixed_weights else before
            for stand_in in placed.values():
                vars(stand_in.layer)["_compiled_call_impl"] = stand_in
            yield
        finally:
            self.prepared = before
            for stand_in in placed.values():
                if stand_in.layer._compiled_call_impl is stand_in:
                    del vars(stand_in.layer)["_compiled_call_impl"]

    def laid_out(self, images: Tensor) -> Tensor:
        if self._nudge:
            noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
            images = images + self._nudge * images.detach().std() * noise.to(images)
        if images.dim() != 4:
            return images.contiguous()
        self.taken.add(layout.NAME)
        return layout.laid_out(images, layout.NAME in self.on)

    def features(self, images: Tensor) -> Tensor:
        """What a timm backbone gives its classifier. It is quicker inside `applied`."""
        model: Any = self.model
        stand_in = model._compiled_call_impl
        if isinstance(stand_in, StandIn) and stand_in.shortcut.name == vit.NAME and stand_in.accepts(images):
            return vit.features(model, images, self)
        return model.forward_head(model.forward_features(images), pre_logits=True)

    def give_way(self) -> bool:
        """Turn every shortcut off, and say whether any was on."""
        were_on, self.on = self.on, []
        self.refused += were_on
        return bool(were_on)

    def check(self, compute: Compute) -> None:
        """Drop what changes the results of `compute`: outputs first, then any loss and gradients."""
        if not (names := self.on):
            return
        tolerances, nudge = TOLERANCES[self.precision]
        plain = [result.detach().clone() for result in self._run(compute, [])]

        def errors(names: list[str], nudge: float = 0.0) -> Tensor:
            try:
                return _errors(self._run(compute, names, nudge), plain)
            except Exception:
                return torch.full((2,), torch.nan)

        allowed, together = torch.tensor(tolerances), errors(names)
        if (together <= allowed).all():
            return
        # Rounding flips some ReLUs and poolings, which a deep network magnifies. Nudged images show by how much.
        noise = errors([], nudge)
        allowed = torch.fmax(allowed, NOISE_MARGIN * noise).masked_fill(noise > CHAOS, torch.inf)
        if not (together <= allowed).all():
            kept: list[str] = []
            for name in names:
                (kept if (errors([*kept, name]) <= allowed).all() else self.refused).append(name)
            self.on, self.taken = kept, set()
            errors(kept)  # To see which of them still find work.

    def _run(self, compute: Compute, names: list[str], nudge: float = 0.0) -> Sequence[Tensor]:
        before = self.on
        self.on, self.forced, self._nudge = names, True, nudge
        try:
            with self.applied(fixed_weights=True):
                return compute()
        finally:
            self.on, self.forced, self._nudge = before, False, 0.0


def _errors(results: Sequence[Tensor], plain: Sequence[Tensor]) -> Tensor:
    """The relative error of the outputs, and the worst of all."""
    pairs = ((got.detach() - wanted, wanted) for got, wanted in zip(results, plain, strict=True))
    gaps, sizes = torch.tensor([[each.float().norm().item() for each in pair] for pair in pairs]).T
    # Some gradients, such as a bias's before a norm, are rounding and nothing else, so a typical size is added.
    sizes[1:] += sizes.nanmedian()
    errors = (gaps / sizes).masked_fill((gaps == 0) | ~sizes.isfinite(), 0)
    return torch.stack([errors[0], errors.max()])
