"""Tournament evolution, as an Optuna sampler."""

import itertools
from collections import deque
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from cifarlab.errors import CifarlabError
from cifarlab.tuning.fitness import ended_designs, fitness, outlooks
from cifarlab.tuning.genes import Genes, Point, draw, mutate, position, seeded
from cifarlab.tuning.samplers import RandomSearch

REDRAWS = 20  # For each child wanted.
MOST_MUTATION = 0.125  # By default one further gene mutates on average, or fewer in a small space.
REMEMBERED = 100  # The latest trials from which a child's promise is judged; this bounds the cost.


class EvolutionSampler(RandomSearch):
    """Tournament selection in a population of fixed size.

    The fittest of `tournament` random members is the parent. Its child has one gene mutated, and each other
    with probability `mutation`. Once evaluated, pruned or not, the child replaces the least fit of another
    `tournament` members. Of `candidates` such children, only the most promising is evaluated; 1 gives the
    classic algorithm. The first population is random, or `start` and its mutants. `trials`, the expected
    length of the search, sizes the population.
    """

    def __init__(
        self,
        *,
        trials: int = 100,
        population: int | None = None,
        tournament: int | None = None,
        mutation: float | None = None,
        candidates: int = 16,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.size = min(max(trials // 10, 10), 100) if population is None else population
        self.tournament = min((self.size + 1) // 2, 30) if tournament is None else tournament
        self.mutation, self.candidates = mutation, candidates
        if not (1 <= self.tournament <= self.size and 0 <= (mutation or 0) <= 1 and candidates >= 1):
            raise CifarlabError(
                f"Evolution has population {self.size}, tournament {self.tournament}, mutation {mutation} "
                f"and candidates {candidates}. Choose a tournament from 1 to the population, "
                "a mutation from 0 to 1, and at least 1 candidate."
            )
        self._known: set[int] = set()
        self._members: list[FrozenTrial] = []
        self._recent: deque[FrozenTrial] = deque(maxlen=REMEMBERED)

    def population(self, study: Study) -> list[FrozenTrial]:
        """The living members. They follow from the study's trials, so they need no storing."""
        members = self._members
        for child in ended_designs(study, self._known):
            self._known.add(child.number)
            self._recent.append(child)
            if len(members) < self.size:
                members.append(child)
            else:
                places = seeded(self.seed, child.number, "cull").sample(range(self.size), self.tournament)
                members[min(places, key=lambda place: fitness(study, members[place]))] = child
        return list(members)

    def proposals(self, study: Study, trial: FrozenTrial, genes: Genes, random: Random) -> Iterator[Point]:
        members = self.population(study)
        if trial.number < self.size or not members:
            for _ in range(REDRAWS * self.candidates if self.start else 0):
                yield self._mutant(self.start or {}, genes, random)
            return
        scores = {member.number: fitness(study, member) for member in members}

        def children() -> Iterator[Point]:
            for _ in range(REDRAWS * self.candidates):
                rivals = random.sample(members, min(self.tournament, len(members)))
                parent = max(rivals, key=lambda member: scores[member.number])
                yield self._mutant(parent.params, genes, random)

        brood = list(itertools.islice(filter(self.is_usable, children()), self.candidates))
        known = [other for other in self._recent if other.params.keys() >= genes.keys()]
        if len(brood) > 1 and len(known) > 1:
            points, results = [other.params for other in known], outlooks(study, known)
            yield brood[int(np.argmax(_promise(brood, points, results, genes)))]
        yield from brood

    def _mutant(self, parent: Point, genes: Genes, random: Random) -> Point:
        certain = random.choice([name for name, gene in genes.items() if not gene.single()] or [None])
        chance = min(1 / len(genes), MOST_MUTATION) if self.mutation is None else self.mutation
        child = {name: parent.get(name) for name in genes}
        for name, gene in genes.items():
            if name not in parent:  # It failed before this gene was drawn.
                child[name] = draw(gene, random)
            elif name == certain or random.random() < chance:
                child[name] = mutate(gene, parent[name], random)
        return child


def _promise(children: list[Point], points: list[Point], results: list[float], genes: Genes) -> np.ndarray:
    """Predicted rank plus its uncertainty, from a Gaussian process over the share of genes that differ."""
    places = [[position(gene, point[name]) for name, gene in genes.items()] for point in children + points]
    everyone = np.array(places)
    known = everyone[len(children) :]
    # Ranks, because one diverged trial would swamp the raw scores.
    ranks = np.greater.outer(results, results).sum(1) - np.less.outer(results, results).sum(1)
    ranks = ranks / (ranks.std() or 1)
    distance = np.zeros((len(everyone), len(known)))
    for column, known_column in zip(everyone.T, known.T, strict=True):
        distance += np.minimum(2 * np.abs(np.subtract.outer(column, known_column)), 1)
    across, among = np.split(np.exp(-1.5 * distance / len(genes)), [len(children)])
    weights = np.linalg.solve(among + 0.02 * np.eye(len(known)), across.T).T
    return weights @ ranks + np.sqrt(np.maximum(1 - (weights * across).sum(1), 0))
