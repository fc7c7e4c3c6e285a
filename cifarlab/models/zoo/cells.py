"""An image classifier made of the cells that a genome describes. States are (N, H, W, C) grids of patches."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError
from cifarlab.models.zoo.cells_genome import KERNEL_GROUPS, SCALE, STEM_WIDTH, Branch, Genome, read_genome

GRID = 8  # The most patches along a side.
MAX_PARAMETERS = 500_000_000
ACTIVATIONS = {"swish": nn.SiLU, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "none": nn.Identity}


class GridConv(nn.Conv2d):
    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class LightweightConv(nn.Module):
    """Depthwise, with kernels that sum to one and are shared within groups of channels."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.channels, self.size = channels, size
        self.weight = nn.Parameter(torch.randn(math.gcd(channels, KERNEL_GROUPS), 1, size * size))

    def forward(self, grid: Tensor) -> Tensor:
        shared = self.weight.softmax(-1).expand(-1, self.channels // len(self.weight), -1)
        kernels = shared.reshape(self.channels, 1, self.size, self.size)
        planes = grid.permute(0, 3, 1, 2)
        mixed = functional.conv2d(planes, kernels, padding=self.size // 2, groups=self.channels)
        return mixed.permute(0, 2, 3, 1)


class Attention(nn.Module):
    def __init__(self, incoming: int, outgoing: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(incoming, 3 * outgoing)
        self.mix = nn.Linear(outgoing, outgoing)

    def forward(self, grid: Tensor) -> Tensor:
        parts = self.project(grid.flatten(1, 2)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*parts.unbind())
        return self.mix(attended.transpose(1, 2).flatten(2)).unflatten(1, grid.shape[1:3])


def _layer(branch: Branch, incoming: int, outgoing: int) -> nn.Module:
    size = branch.size
    match branch.kind:
        case "conv" if size == 1:
            return nn.Linear(incoming, outgoing)
        case "conv":
            return GridConv(incoming, outgoing, size, padding=size // 2)
        case "separable":
            depthwise = GridConv(incoming, incoming, size, padding=size // 2, groups=incoming, bias=False)
            return nn.Sequential(depthwise, nn.Linear(incoming, outgoing))
        case "lightweight":
            return LightweightConv(incoming, size)
        case "attention":
            return Attention(incoming, outgoing, size)
        case "glu":
            return nn.Sequential(nn.Linear(incoming, 2 * outgoing), nn.GLU())
    return nn.Identity()


def _branch(branch: Branch, incoming: int, scale: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(incoming) if branch.norm else nn.Identity(),
        _layer(branch, incoming, branch.channels(incoming, scale)),
        ACTIVATIONS[branch.activation](),
        # Dropout on an identity branch would cut the residual path.
        nn.Dropout(dropout) if dropout and branch.layer != "identity" else nn.Identity(),
    )


def combine(states: Sequence[Tensor], combiner: str) -> Tensor:
    """Narrower states are extended with the value that leaves the wider one's channels as they are."""
    if combiner == "concatenate":
        return torch.cat(list(states), -1)
    width = max(state.shape[-1] for state in states)
    operation, neutral = (torch.mul, 1.0) if combiner == "multiply" else (torch.add, 0.0)

    def widened(state: Tensor) -> Tensor:
        missing = width - state.shape[-1]
        return functional.pad(state, (0, missing), value=neutral) if missing else state

    return reduce(operation, map(widened, states))


class Cell(nn.Module):
    def __init__(self, genome: Genome, widths: Sequence[int], scale: int, dropout: float) -> None:
        super().__init__()
        self.outputs = genome.outputs
        self.wiring = [([branch.input for branch in block.live], block.combiner) for block in genome.blocks]
        live = [branch for block in genome.blocks for branch in block.live]
        self.branches = nn.ModuleList(_branch(each, widths[each.input], scale, dropout) for each in live)

    def forward(self, grid: Tensor) -> Tensor:
        states, branches = [grid], iter(self.branches)
        for inputs, combiner in self.wiring:
            states.append(combine([next(branches)(states[source]) for source in inputs], combiner))
        return combine([states[state] for state in self.outputs], "add")


class CellNetwork(nn.Module):
    """A patch stem, the genome's cells, a layer norm, mean pooling and a linear head.

    `genome` is "transformer", "evolved-transformer" or a mapping. A branch has `scale` channels for each
    unit of its relative width.
    """

    def __init__(
        self,
        genome: str | Mapping[str, Any] = "transformer",
        scale: int = SCALE,
        dropout: float = 0.0,
        num_classes: int = 10,
        input_shape: tuple[int, int, int] = (3, 32, 32),
    ) -> None:
        super().__init__()
        genes = read_genome(genome)
        if not isinstance(scale, int) or scale < 1 or genes.count_parameters(scale) > MAX_PARAMETERS:
            raise CifarlabError(
                f"scale is {scale!r}. Give a whole number of channels, such as {SCALE}, "
                f"that keeps the network under {MAX_PARAMETERS:,} parameters."
            )
        channels, height, width = input_shape
        down, across = (min(side, max(2, math.ceil(side / GRID))) for side in (height, width))
        self.padding = (0, -width % across, 0, -height % down)
        self.stem = nn.Conv2d(channels, STEM_WIDTH, (down, across), (down, across))
        grid = (math.ceil(height / down), math.ceil(width / across), STEM_WIDTH)
        self.position = nn.Parameter(torch.randn(grid) * 0.02)
        widths = list(genes.state_widths(scale))
        self.cells = nn.Sequential(*(Cell(genes, cell, scale, dropout) for cell in widths))
        self.norm = nn.LayerNorm(widths[-1][-1])
        self.head = nn.Linear(widths[-1][-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images, self.padding) if any(self.padding) else images
        grid = self.stem(padded).permute(0, 2, 3, 1) + self.position
        return self.head(self.norm(self.cells(grid)).mean((1, 2)))
