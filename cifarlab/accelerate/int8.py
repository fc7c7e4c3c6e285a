"""Linear layers in 8-bit integers, of which a CPU multiplies twice as many a second as of float32.

Results change by more than rounding, so this runs only where it was asked for, and no gradient passes through it.
"""

import torch
from torch import Tensor, nn

from cifarlab.accelerate.shortcut import Scope, Shortcut, is_plain

NAME = "int8"
# Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
LARGEST_WEIGHT = 63
NARROWEST = 128  # Converting a narrower layer's input costs what its product saves.


class Int8Linear(nn.Module):
    """Each row of the input has its own scale, so a result does not depend on the rest of its batch."""

    whole: Tensor
    steps: Tensor
    offsets: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        steps = weight.abs().amax(1).clamp_min_(1e-30) / LARGEST_WEIGHT
        whole = (weight / steps[:, None]).round_()
        bias = torch.zeros_like(steps) if layer.bias is None else layer.bias.detach().float()
        self.register_buffer("whole", whole.to(torch.int8))
        self.register_buffer("steps", steps)
        self.register_buffer("offsets", torch.stack([whole.sum(1) * steps, bias]))
        self._packed: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).float()
        low, high = rows.amin(1, keepdim=True), rows.amax(1, keepdim=True)
        step = (high - low).clamp_min(1e-12) / 254
        # Zero stays exact. Most of what follows an activation is zero, and those errors would all add up.
        low = (low / step).floor() * step
        # By way of int16, since torch converts floats to bytes one at a time.
        products = self._product((rows - (low - step / 2)).div_(step).short().byte())
        with torch.autocast("cpu", enabled=False):
            products.mul_(step).addmm_(torch.cat([low, torch.ones_like(low)], 1), self.offsets)
        return products.view(*inputs.shape[:-1], -1)

    def _product(self, rows: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            shape = rows.shape[0], len(self.whole)
            sums = torch.onnx.ops.symbolic(
                "MatMulInteger", (rows, self.whole.T), dtype=torch.int32, shape=shape
            )
            return sums * self.steps
        if self._packed is None:
            self._packed = torch.ops.onednn.qlinear_prepack(self.whole, list(rows.shape))
        weights = self._packed, self.steps, torch.zeros(len(self.steps), dtype=torch.long), None
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
        )


def is_available(device: torch.device) -> bool:
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and has_vectors and torch.backends.mkldnn.is_available()


def is_wide(layer: nn.Module) -> bool:
    return is_plain(layer, nn.Linear) and min(layer.weight.shape) >= NARROWEST  # type: ignore[arg-type]


def _run(layer: nn.Linear, inputs: Tensor, scope: Scope) -> Tensor | None:
    is_frozen = not any(weight.requires_grad for weight in layer.parameters())
    if not is_frozen:
        scope.frozen.pop(layer, None)
    # The guard's check is for the shortcuts that change nothing.
    if scope.forced or (torch.is_grad_enabled() and (inputs.requires_grad or not is_frozen)):
        return None
    kept = scope.frozen if is_frozen else scope.prepared if scope.prepared is not None else {}
    versions = [(id(weight), weight._version) for weight in layer.parameters()]
    if kept.get(layer, [None])[0] != versions:
        kept[layer] = versions, Int8Linear(layer)
    scope.taken.add(NAME)
    return kept[layer][1](inputs).to(inputs.dtype)


SHORTCUT = Shortcut(NAME, lambda scope: scope.int8 and is_available(scope.device), is_wide, _run)
