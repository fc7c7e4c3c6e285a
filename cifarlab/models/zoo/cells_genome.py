"""The genes of the Evolved Transformer's cell (So, Liang and Le, 2019), and the sizes that they imply."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from cifarlab.checking import checked, one_of
from cifarlab.errors import CifarlabError, did_you_mean

BLOCKS, MAX_CELLS, MAX_WIDTH = 6, 6, 10
STEM_WIDTH = 64
SCALE = STEM_WIDTH // 2  # Channels for each unit of relative width, at which width 2 is the stem's.
KERNEL_GROUPS = 8  # Of channels that share a lightweight kernel.
LAYERS = (
    *("conv1", "conv3"),
    *(f"separable{size}" for size in (3, 5, 7, 9, 11)),
    *(f"lightweight{size}" for size in (3, 5, 7)),
    *(f"attention{heads}" for heads in (4, 8, 16)),
    *("glu", "identity", "dead"),
)
KEEP_WIDTH = ("identity", "lightweight")  # These ignore their width gene.
ACTIVATIONS = ("swish", "relu", "leaky_relu", "none")
COMBINERS = ("add", "concatenate", "multiply")


class Branch(BaseModel, extra="forbid", frozen=True):
    input: int = Field(0, ge=0)
    norm: bool = False
    layer: Annotated[str, one_of(LAYERS)]
    width: int = Field(2, ge=1, le=MAX_WIDTH)
    activation: Annotated[str, one_of(ACTIVATIONS)] = "none"

    @property
    def kind(self) -> str:
        return self.layer.rstrip("0123456789")

    @property
    def size(self) -> int:
        """A kernel's side, or the number of heads."""
        return int(self.layer.removeprefix(self.kind) or 1)

    def channels(self, incoming: int, scale: int) -> int:
        if self.kind in KEEP_WIDTH:
            return incoming
        multiple = self.size if self.kind == "attention" else 1
        return math.ceil(self.width * scale / multiple) * multiple

    def count_parameters(self, incoming: int, scale: int) -> int:
        outgoing, area = self.channels(incoming, scale), self.size**2
        affine = (incoming + 1) * outgoing
        weights = {
            "conv": (area * incoming + 1) * outgoing,
            "separable": area * incoming + affine,
            "lightweight": area * math.gcd(incoming, KERNEL_GROUPS),
            "attention": 3 * affine + (outgoing + 1) * outgoing,
            "glu": 2 * affine,
            "identity": 0,
        }
        return weights[self.kind] + 2 * incoming * self.norm


class Block(BaseModel, extra="forbid", frozen=True):
    left: Branch
    right: Branch
    combiner: Annotated[str, one_of(COMBINERS)] = "add"

    @property
    def live(self) -> list[Branch]:
        return [branch for branch in (self.left, self.right) if branch.layer != "dead"]


class Genome(BaseModel, extra="forbid", frozen=True):
    """State 0 is a cell's input, and state j the output of its block j - 1."""

    blocks: list[Block] = Field(min_length=BLOCKS, max_length=BLOCKS)
    cells: int = Field(3, ge=1, le=MAX_CELLS)

    @property
    def outputs(self) -> list[int]:
        """The states that no live branch reads, whose sum is the cell's output."""
        read = {branch.input for block in self.blocks for branch in block.live}
        return [state for state in range(BLOCKS + 1) if state not in read]

    @property
    def has_residual_path(self) -> bool:
        """Whether identity branches and additions alone lead from the cell's input to its output."""
        reached = {0}
        for state, block in enumerate(self.blocks, 1):
            adds = block.combiner == "add" or len(block.live) == 1
            if adds and any(branch.layer == "identity" and branch.input in reached for branch in block.live):
                reached.add(state)
        return not reached.isdisjoint(self.outputs)

    def state_widths(self, scale: int) -> Iterator[list[int]]:
        """For each cell, the channels of every state and then of the output."""
        incoming, outputs = STEM_WIDTH, self.outputs
        for _ in range(self.cells):
            widths = [incoming]
            for block in self.blocks:
                branches = [branch.channels(widths[branch.input], scale) for branch in block.live]
                widths.append(sum(branches) if block.combiner == "concatenate" else max(branches))
            incoming = max(widths[state] for state in outputs)
            yield [*widths, incoming]

    def count_parameters(self, scale: int) -> int:
        """Those of the cells and the closing layer norm; the stem and the head depend on the data."""
        cells = list(self.state_widths(scale))
        branches = [branch for block in self.blocks for branch in block.live]
        inner = sum(b.count_parameters(widths[b.input], scale) for widths in cells for b in branches)
        return inner + 2 * cells[-1][-1]


def _branch(state: int, layer: str, width: int = 2, activation: str = "none", norm: bool = False) -> Branch:
    return Branch(input=state, norm=norm, layer=layer, width=width, activation=activation)


def _transformer_layer(state: int) -> list[Block]:
    return [
        Block(left=_branch(state, "attention8", norm=True), right=_branch(state, "identity")),
        Block(left=_branch(state + 1, "conv1", 8, "relu", norm=True), right=_branch(state + 1, "dead")),
        Block(left=_branch(state + 2, "conv1"), right=_branch(state + 1, "identity")),
    ]


_EVOLVED_LAYER = [
    Block(left=_branch(0, "glu", norm=True), right=_branch(0, "identity")),
    Block(left=_branch(1, "conv1", 8, "relu", norm=True), right=_branch(1, "conv3", 1, "relu", norm=True)),
    Block(left=_branch(2, "separable9", 1, norm=True), right=_branch(1, "identity")),
]
GENOMES = {
    name: {"blocks": [block.model_dump(exclude_unset=True) for block in first + _transformer_layer(3)]}
    for name, first in (("transformer", _transformer_layer(0)), ("evolved-transformer", _EVOLVED_LAYER))
}


def read_genome(genome: str | Mapping[str, Any]) -> Genome:
    """A shipped genome by its name, or one given as a mapping."""
    if not isinstance(genome, Mapping):
        if str(genome) not in GENOMES:
            remedy = f"{did_you_mean(genome, GENOMES)} Give a mapping, or one of: {', '.join(GENOMES)}."
            raise CifarlabError(f"genome is {genome!r}.{remedy}")
        genome = GENOMES[genome]
    parsed = checked(Genome, genome, "genome: ")
    for index, block in enumerate(parsed.blocks):
        if not block.live:
            raise CifarlabError(f"genome: both branches of blocks[{index}] are dead. Give one a layer.")
        if (latest := max(branch.input for branch in block.live)) > index:
            raise CifarlabError(f"genome: blocks[{index}] reads state {latest}. Use one from 0 to {index}.")
    return parsed
