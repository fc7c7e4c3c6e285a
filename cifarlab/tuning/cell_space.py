"""The cell genome as flat genes, with its widths scaled so that all designs are of about one size."""

import bisect
from collections.abc import Hashable, Mapping
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution

from cifarlab.models.zoo import cells_genome as cells
from cifarlab.models.zoo.cells_genome import Block, Branch, Genome, read_genome
from cifarlab.tuning.genes import Gene, Point

WINDOW = 0.15  # How far a design's parameter count may lie from the target, as a share of it.
SCALES = range(1, 513)
SIDES = ("left", "right")


class CellSpace:
    """`seed` sets the target size; without one the Transformer does. `cap` can lower it."""

    def __init__(self, seed: str | Mapping[str, Any] | None = None, cap: int | None = None) -> None:
        genome = read_genome(seed or "transformer")
        self.start = flatten(genome) if seed else None
        self.target = min(genome.count_parameters(cells.SCALE), 0.8 * (cap or float("inf")))
        self.genes: dict[str, Gene] = {"cells": IntDistribution(1, cells.MAX_CELLS)}
        for index in range(cells.BLOCKS):
            for side in SIDES:
                self.genes |= {
                    f"{index}.{side}.input": CategoricalDistribution(range(index + 1)),
                    f"{index}.{side}.norm": CategoricalDistribution([False, True]),
                    f"{index}.{side}.layer": CategoricalDistribution(cells.LAYERS),
                    f"{index}.{side}.width": IntDistribution(1, cells.MAX_WIDTH),
                    f"{index}.{side}.activation": CategoricalDistribution(cells.ACTIVATIONS),
                }
            self.genes[f"{index}.combiner"] = CategoricalDistribution(cells.COMBINERS)

    def settings(self, point: Point) -> dict[str, Any]:
        genome = _genome(point)
        _, scale = self._fit(genome)
        return {"model": "cells", "model_args": {"genome": genome.model_dump(), "scale": scale}}

    def identify(self, point: Point) -> Hashable:
        """Leaves out the genes that build nothing, and the order of branches where it does not matter."""
        blocks = []
        for index in range(cells.BLOCKS):
            block = _block(point, index)
            live = [repr(block[side]) for side in SIDES if block[side]["layer"] != "dead"]
            combiner = block["combiner"] if len(live) == 2 else None
            blocks.append((combiner, *(live if combiner == "concatenate" else sorted(live))))
        return point["cells"], *blocks

    def allow(self, point: Point) -> bool:
        if any(all(point[f"{i}.{side}.layer"] == "dead" for side in SIDES) for i in range(cells.BLOCKS)):
            return False
        genome = _genome(point)
        return genome.has_residual_path and self._fit(genome)[0] <= WINDOW * self.target

    def _fit(self, genome: Genome) -> tuple[float, int]:
        """By how many parameters the genome misses the target at its best scale, and that scale."""
        above = bisect.bisect_left(SCALES, self.target, key=genome.count_parameters)
        nearest = SCALES[max(above - 1, 0) : above + 1]
        return min((abs(genome.count_parameters(scale) - self.target), scale) for scale in nearest)


def flatten(genome: Genome) -> Point:
    point: Point = {"cells": genome.cells}
    for index, block in enumerate(genome.blocks):
        for side in SIDES:
            point |= {f"{index}.{side}.{key}": value for key, value in getattr(block, side)}
            # A dead branch's input is never read, so a genome may give it any value.
            point[f"{index}.{side}.input"] = min(getattr(block, side).input, index)
        point[f"{index}.combiner"] = block.combiner
    return point


def _block(point: Point, index: int) -> dict[str, Any]:
    block = {side: {key: point[f"{index}.{side}.{key}"] for key in Branch.model_fields} for side in SIDES}
    for branch in block.values():
        if branch["layer"].startswith(cells.KEEP_WIDTH):
            del branch["width"]
    return block | {"combiner": point[f"{index}.combiner"]}


def _genome(point: Point) -> Genome:
    blocks = [Block(**_block(point, index)) for index in range(cells.BLOCKS)]
    return Genome(blocks=blocks, cells=point["cells"])
