"""Optuna samplers that never propose the same design twice, nor one that is not allowed."""

import copy
import itertools
import secrets
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.search_space import IntersectionSearchSpace
from optuna.trial import FrozenTrial, TrialState

from cifarlab.tuning.genes import Genes, Point, count_points, draw, draw_point, seeded, shuffled_points

MAX_DRAWS = 3000  # Random draws that may all be unusable before a space counts as used up.


@dataclass(kw_only=True, eq=False, repr=False)
class RandomSearch(BaseSampler):
    """Uniform draws of points that are new and allowed. A subclass's `proposals` are tried before those.

    `identify(point)` is equal for points that build the same thing, and `allow(point)` rules points out.
    Without `genes`, the space is the parameters that the finished trials share. `start` is tried first.
    Every draw derives from the seed and the trial's number, so a sampler built anew carries on exactly.
    """

    seed: int | None = None
    genes: Genes | None = None
    identify: Callable[[Point], Hashable] = lambda point: tuple(sorted(point.items()))
    allow: Callable[[Point], bool] = lambda point: True
    start: Point | None = None

    def __post_init__(self) -> None:
        self.seed = secrets.randbits(63) if self.seed is None else self.seed
        self._shared = IntersectionSearchSpace(include_pruned=True)
        self._space: Genes = {}
        self._tried: set[Hashable] = set()
        self._read = 0
        self._spare: Point | None = None

    def proposals(self, study: Study, trial: FrozenTrial, genes: Genes, random: Random) -> Iterator[Point]:
        """A bounded number of points, the most wanted first."""
        return iter(())

    def is_usable(self, point: Point) -> bool:
        return self.identify(point) not in self._tried and self.allow(point)

    def has_untried(self, study: Study) -> bool:
        """Whether `genes` still holds a usable point."""
        self._note_tried(study, self.genes or {})
        if self._spare is None or not self.is_usable(self._spare):
            self._spare = self._random_point(seeded(self.seed, "spare", self._read))
        return self._spare is not None or (self.start is not None and self.is_usable(self.start))

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return dict(self.genes or self._shared.calculate(study))

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, Any]) -> Point:
        if not search_space:
            return {}
        self._note_tried(study, search_space)
        random = seeded(self.seed, trial.number)
        first = [self.start] if self.start and self.start.keys() >= search_space.keys() else []
        wanted = itertools.chain(first, self.proposals(study, trial, search_space, random))
        return next(filter(self.is_usable, wanted), None) or self._random_point(random) or self._spare or {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        if self.start and trial.number == 0 and param_name in self.start:
            return self.start[param_name]
        return draw(param_distribution, seeded(self.seed, trial.number, param_name))

    def _note_tried(self, study: Study, genes: Genes) -> None:
        if genes != self._space:
            self._space, self._tried, self._read = genes, set(), 0
        settled = True
        for trial in study.get_trials(deepcopy=False)[self._read :]:
            if drawn := trial.params.keys() >= genes.keys():
                self._tried.add(self.identify({name: trial.params[name] for name in genes}))
            settled = settled and (drawn or trial.state.is_finished())
            self._read += settled

    def _random_point(self, random: Random) -> Point | None:
        points: Iterator[Point] = (draw_point(self._space, random) for _ in range(MAX_DRAWS))
        if count_points(self._space) <= MAX_DRAWS:
            points = itertools.chain(itertools.islice(points, 20), shuffled_points(self._space, random))
        return next(filter(self.is_usable, points), None)


class NoRepeats(RandomSearch):
    """Asks another Optuna sampler again when it repeats itself. With none given, that is TPE."""

    ATTEMPTS = 20

    def __init__(self, sampler: BaseSampler | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._sampler, self._has_proposed = sampler, False

    def proposals(self, study: Study, trial: FrozenTrial, genes: Genes, random: Random) -> Iterator[Point]:
        sampler = self._sampler or TPESampler(seed=random.getrandbits(32))
        # After a resume, the user's seeded sampler first draws all the earlier trials again.
        replayed = 0 if self._has_proposed or self._sampler is None else trial.number
        self._has_proposed = True
        for _ in range(self.ATTEMPTS + replayed):
            # Samplers read what they noted in `before_trial`, and the values drawn so far.
            draft = copy.copy(study.get_trials(deepcopy=False)[trial.number])
            draft.params, draft.distributions = {}, {}
            joint = sampler.sample_relative(study, draft, sampler.infer_relative_search_space(study, draft))
            for name, gene in genes.items():
                value = joint[name] if name in joint else sampler.sample_independent(study, draft, name, gene)
                draft.params[name], draft.distributions[name] = value, gene
            yield draft.params

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self._sampler:
            self._sampler.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if self._sampler:
            # Grid samplers call study.stop() at their last point, which raises outside study.optimize().
            with suppress(RuntimeError):
                self._sampler.after_trial(study, trial, state, values)
