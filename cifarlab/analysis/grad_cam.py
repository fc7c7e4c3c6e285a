"""Grad-CAM (Selvaraju et al., 2017): a layer's channels, each weighted by its mean gradient for one output."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.picture_layers import Call, Picture, PictureFinder, probe_images, tapping

# Never chosen unasked: they repeat the layer before, stretch it, or lie inside attention.
PASSED_OVER = (nn.Identity, nn.Dropout, nn.Softmax, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)
# In a network for small images, each place of a coarser grid sees the whole image, and tells little.
SMALL_IMAGE, COARSEST = 64, 4
SQUASHING = ("softmax", "log_softmax", "sigmoid")


class _Watch(TorchFunctionMode):
    """Notes what goes into a softmax or sigmoid and, if asked, lets gradients through `detach`."""

    def __init__(self, undetach: bool) -> None:
        super().__init__()
        self.undetach = undetach
        self.squashed: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "detach" and self.undetach:
            return args[0]
        result = function(*args, **kwargs or {})
        if name in SQUASHING and args:
            self.squashed = args[0], result
        return result


class GradCam:
    """Probes a model once, then maps batches. `model` must be a copy of its own, in evaluation mode."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], like: Tensor) -> None:
        """`like` has the type and device of the model's inputs."""
        for weights in model.parameters():
            weights.requires_grad_(False)
        self.model, self.like = model, like
        self.layers = dict(model.named_modules(remove_duplicate=False))
        images = probe_images(shape).to(like)
        self.is_small, self.undetach = min(shape[1:]) < SMALL_IMAGE, False
        self.pictures, self.live = self._probe(images)
        if self.pictures and not self.live:  # A backbone may be frozen by detaching its features.
            self.undetach = True
            self.pictures, self.live = self._probe(images)

    def _scores(
        self, images: Tensor, layers: dict[str, nn.Module], tap: Callable[..., Any]
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the same before any final softmax, whose gradient vanishes for a sure answer."""
        with tapping(layers, tap), _Watch(self.undetach) as watch:
            outputs = self.model(images)
        return outputs, watch.squashed[0] if watch.squashed and watch.squashed[1] is outputs else outputs

    def _probe(self, images: Tensor) -> tuple[dict[Call, Picture], list[Call]]:
        """The calls that give a picture, and those of them whose places the outputs depend on."""
        finder = PictureFinder((images.shape[2], images.shape[3]))
        pictures: dict[Call, Picture] = {}
        zeros: list[Tensor] = []

        def tap(call: Call, given: Any, output: Tensor) -> Tensor | None:
            if getattr(given, "ndim", 0) == 3:  # Tokens are best read before any layer has mixed them.
                finder.read(given)
            if picture := finder.read(output, self.layers[call[0]]):
                pictures[call] = picture
                zeros.append(torch.zeros_like(output, requires_grad=True))
                torch.set_grad_enabled(True)  # Even inside the model's own no_grad, which restores it.
                return output + zeros[-1]
            return None

        with torch.enable_grad():
            _, scores = self._scores(images, dict(self.model.named_modules()), tap)
            if not (zeros and scores.requires_grad):
                return pictures, []
            mixed = scores.flatten() @ torch.linspace(1, 2, scores.numel()).to(scores)
            slopes = torch.autograd.grad(mixed, zeros, allow_unused=True, materialize_grads=True)
        return pictures, [
            call for call, slope in zip(pictures, slopes, strict=True) if pictures[call].of(slope).any()
        ]

    def _usual(self) -> Call:
        """The last. In a ViT that reads its class token, that is the last block's first norm."""
        calls = self._without(self.live, PASSED_OVER)
        if not calls:
            raise CifarlabError(
                f"{type(self.model).__name__} has no layer whose output has a picture's shape and reaches its "
                "answer, so it has no heat maps. They take convolutions or patches, outside TorchScript."
            )
        last = (self._without(calls, nn.Linear) or calls)[-1]
        if not self.is_small or self.pictures[last].patches is not None:
            return last
        grids = dict.fromkeys(self.pictures[call].grid for call in reversed(calls))
        for grid in (grid for grid in grids if min(grid) >= COARSEST):
            stage = [call for call in calls if self.pictures[call].grid == grid]
            # A pooling after the last convolution adds nothing to its map but blur.
            if self._without(stage, nn.Conv2d | nn.Linear) != stage:
                activated = self._without(stage, nn.Conv2d | nn.MaxPool2d)
                return last if last in stage else (activated or stage)[-1]
        return last

    def _without(self, calls: list[Call], kinds: Any) -> list[Call]:
        return [call for call in calls if not isinstance(self.layers[call[0]], kinds)]

    def choose(self, name: str | None) -> Call:
        """The named layer's last call that can be explained, or without a name the usual one."""
        if name is None:
            return self._usual()
        if not isinstance(name, str) or name not in self.layers:
            raise CifarlabError(
                f"layer is {name!r}, which is no layer's name.{did_you_mean(name, self.layers)} "
                "run.show_model() lists them."
            )
        calls = [call for call in self.pictures if self.layers[call[0]] is self.layers[name]]
        if live := [call for call in calls if call in self.live]:
            return live[-1]
        fault = "places do not reach the answer" if calls else "output is no picture of at least 2 × 2"
        raise CifarlabError(f"layer is {name!r}, whose {fault}. Try {self._usual()[0]!r}.")

    def __call__(self, images: Tensor, at: Call, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """The outputs, and a map at the layer's size for each image's target, by default its highest output."""
        kept = []

        def tap(call: Call, _given: Any, output: Tensor) -> Tensor | None:
            if call != at:
                return None
            torch.set_grad_enabled(True)  # Only from here on is a graph needed.
            kept.append(output.data.requires_grad_())
            return kept[0].clone()  # The next layer may work in place.

        with torch.enable_grad():
            outputs, scores = self._scores(
                images.to(self.like).contiguous(), {at[0]: self.layers[at[0]]}, tap
            )
            scores = scores.reshape(len(images), -1)
            chosen = scores.argmax(1) if targets is None else targets.to(scores.device)
            (slopes,) = torch.autograd.grad(scores.gather(1, chosen[:, None]).sum(), kept)
        weights = self.pictures[at].of(slopes).mean((1, 2), keepdim=True)
        return outputs.detach(), (weights * self.pictures[at].of(kept[0].detach())).sum(3).relu()
