"""Drawing, mutating, counting and comparing the values of Optuna distributions."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

Point = dict[str, Any]
Numeric = FloatDistribution | IntDistribution
Gene = CategoricalDistribution | Numeric
Genes = Mapping[str, Gene]
MUTATION_SPREAD = 0.2  # Standard deviation of a range's mutation, as a share of the range.


def seeded(*parts: object) -> Random:
    """A generator that depends only on `parts`, so that a resumed search draws as an unbroken one does."""
    return Random(repr(parts))


def count_points(genes: Genes) -> float:
    return math.prod(float(_count_values(gene)) for gene in genes.values())


def shuffled_points(genes: Genes, random: Random) -> Iterator[Point]:
    """All the points of a finite space. Nothing is drawn until the first is asked for."""
    rows = list(itertools.product(*map(_values, genes.values())))
    random.shuffle(rows)
    yield from (dict(zip(genes, values, strict=True)) for values in rows)


def holds(gene: Gene, value: Any) -> bool:
    if isinstance(gene, CategoricalDistribution):
        return value in gene.choices
    if not isinstance(value, int | float) or not gene.low <= value <= gene.high:
        return False
    return gene.step is None or math.isclose(value, _value_at(gene, position(gene, value)), abs_tol=1e-12)


def draw(gene: Gene, random: Random) -> Any:
    if isinstance(gene, CategoricalDistribution):
        return random.choice(gene.choices)
    return _value_at(gene, random.random())


def draw_point(genes: Genes, random: Random) -> Point:
    return {name: draw(gene, random) for name, gene in genes.items()}


def mutate(gene: Gene, value: Any, random: Random) -> Any:
    """Another value: any other choice, or a nearby number."""
    if gene.single():
        return value
    if isinstance(gene, CategoricalDistribution):
        offset = random.randrange(1, len(gene.choices))
        return gene.choices[(gene.choices.index(value) + offset) % len(gene.choices)]
    while True:
        share = random.gauss(position(gene, value), MUTATION_SPREAD)
        if 0 <= share <= 1 and (moved := _value_at(gene, share)) != value:
            return moved


def position(gene: Any, value: Any) -> float:
    """A choice's index, or where a number lies in its range. Choices that differ are at least 1 apart."""
    if isinstance(gene, CategoricalDistribution):
        return gene.choices.index(value)
    low, high = _bounds(gene)
    return ((math.log(value) if gene.log else value) - low) / ((high - low) or 1)


def _count_values(gene: Gene) -> float:
    if isinstance(gene, CategoricalDistribution):
        return len(gene.choices)
    if gene.step is None:
        return 1 if gene.single() else math.inf
    return round((gene.high - gene.low) / gene.step) + 1


def _values(gene: Gene) -> Sequence[Any]:
    if isinstance(gene, CategoricalDistribution):
        return gene.choices
    return [_stepped(gene, index) for index in range(int(_count_values(gene)))]


def _stepped(gene: Numeric, index: int) -> Any:
    return min(gene.high, round(gene.low + index * (gene.step or 0), 15))


def _bounds(gene: Numeric) -> tuple[float, float]:
    # Half a step is added at each end, so that the end values are as likely as the others.
    margin = (gene.step or 0) / 2
    low, high = gene.low - margin, gene.high + margin
    return (math.log(low), math.log(high)) if gene.log else (low, high)


def _value_at(gene: Numeric, share: float) -> Any:
    low, high = _bounds(gene)
    value = low + share * (high - low)
    value = min(max(math.exp(value) if gene.log else value, gene.low), gene.high)
    return value if gene.step is None else _stepped(gene, round((value - gene.low) / gene.step))
