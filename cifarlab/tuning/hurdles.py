"""Progressive dynamic hurdles (So, Liang and Le, 2019), as an Optuna pruner."""

import itertools
import math
from collections.abc import Callable, Sequence
from statistics import fmean

from optuna import Study
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from cifarlab.errors import CifarlabError
from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.fitness import (
    design_number,
    ended_designs,
    fitness,
    is_finalist,
    last_trials,
    outlooks,
    reading,
    sign,
)

HURDLES = "hurdles"  # The study's user attribute: a step, a value and a count of trials for each hurdle.
FINALISTS = 3
SHORTEST_PHASE = 4


def stages_for(steps: int, trials: int) -> list[int]:
    """About half of the trials clear each hurdle, so stages double, and twice the trials fill one more."""
    hurdles = min(max(int(math.log2(max(trials, 1))) - 1, 3), 5)
    return sorted({steps, *(math.ceil(steps * 2 / (5 * 2**halvings)) for halvings in range(hurdles))})


def hurdles_of(study: Study) -> list[dict[str, float]]:
    return study.user_attrs.get(HURDLES, [])


def hurdles_missed(study: Study) -> dict[int, float]:
    """The height that each stopped design did not beat. One that stopped before a hurdle was set is left out."""
    missed: dict[int, float] = {}
    better = sign(study)
    for ended_before, trial in enumerate(ended_designs(study)):
        for hurdle in hurdles_of(study) if trial.state == TrialState.PRUNED else ():
            was_met = hurdle["after"] <= ended_before and hurdle["step"] <= (trial.last_step or 0)
            if was_met and not better * reading(trial, hurdle["step"]) > better * hurdle["value"]:
                missed.setdefault(design_number(trial), hurdle["value"])
    return missed


class HurdlePruner(BasePruner):
    """A trial trains on past a stage only if it is strictly better than that stage's hurdle.

    `stages` is the number of steps done at the end of each stage, or just the full length. Report with
    `trial.report(value, steps_done)`. After every `phase` trials the next hurdle is set for good, at the
    mean of the population's members that reached it. Until then all trials stop there, so end the search
    by training its `finalists` in full. `trials`, the expected length of the search, sets the defaults.
    If that is unknown, `spent()` can give the share of a budget that is gone: each phase then gets its part.
    """

    def __init__(
        self,
        stages: int | Sequence[int],
        *,
        trials: int = 40,
        phase: int | None = None,
        spent: Callable[[], float] = lambda: 1.0,
    ) -> None:
        self.stages = stages_for(stages, trials) if isinstance(stages, int) else list(stages)
        # Hurdles never move, so they are spread over the search: evolution soon outgrows an early one.
        self.phase = max(trials // max(len(self.stages), 1), SHORTEST_PHASE) if phase is None else phase
        self._spent = spent
        if not self.stages or self.phase < 1 or any(a >= b for a, b in itertools.pairwise([0, *self.stages])):
            raise CifarlabError(
                f"Hurdles have stages {stages} and phase {self.phase}. "
                "Give rising stages such as [2, 4, 8, 20], and a phase of at least 1."
            )

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if trial.last_step is None or is_finalist(trial):
            return False
        if math.isnan(trial.intermediate_values[trial.last_step]):
            return True
        reached = [end for end in self.stages[:-1] if end <= trial.last_step]
        heights = [hurdle["value"] for hurdle in self._raise_hurdle(study)] if reached else []
        return len(reached) > len(heights) or not all(
            sign(study) * reading(trial, end) > sign(study) * height
            for end, height in zip(reached, heights, strict=False)
        )

    def finalists(self, study: Study, count: int = FINALISTS) -> list[FrozenTrial]:
        """Those of the best `count` designs that are not yet trained in full, the most promising first."""
        scored = [trial for trial in last_trials(study).values() if fitness(study, trial) > -math.inf]
        ranked = sorted(zip(outlooks(study, scored), scored, strict=True), key=lambda pair: -pair[0])
        return [trial for _, trial in ranked[:count] if trial.state == TrialState.PRUNED]

    def _raise_hurdle(self, study: Study) -> list[dict[str, float]]:
        hurdles = hurdles_of(study)
        if len(hurdles) == len(self.stages) - 1 or self._spent() < (len(hurdles) + 1) / len(self.stages):
            return hurdles
        if len(designs := ended_designs(study)) < (hurdles[-1]["after"] if hurdles else 0) + self.phase:
            return hurdles
        sampler, end = study.sampler, self.stages[len(hurdles)]
        members = sampler.population(study) if isinstance(sampler, EvolutionSampler) else designs
        readings = [reading(member, end) for member in members if fitness(study, member) > -math.inf]
        if readings := [value for value in readings if math.isfinite(value)]:
            hurdles = [*hurdles, {"step": end, "value": fmean(readings), "after": len(designs)}]
            study.set_user_attr(HURDLES, hurdles)
        return hurdles
