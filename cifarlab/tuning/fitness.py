"""What a finished Optuna trial says about its design."""

import itertools
import math
from collections.abc import Container, Sequence
from statistics import fmean

from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

CONTINUES = "continues"  # The user attribute in which a finalist names the trial that it carries on.
# Another: its design's number. Finalists use up Optuna's numbers, which format 1 went by.
DESIGN = "design"
CLOSED_AT = "closed_at"  # The study's user attribute: the limits at which it stopped taking new designs.


def sign(study: Study) -> int:
    """The factor that makes greater values better."""
    return -1 if study.direction == StudyDirection.MINIMIZE else 1


def fitness(study: Study, trial: FrozenTrial) -> float:
    """The trial's last value, greater being better. A failed or diverged trial ranks last."""
    value = trial.value
    return sign(study) * value if value is not None and math.isfinite(value) else -math.inf


def outlooks(study: Study, trials: Sequence[FrozenTrial]) -> list[float]:
    """Fitness as it would be after full training: a pruned trial is given what others gained from there on."""
    scores = [fitness(study, trial) for trial in trials]
    stops = [trial.last_step or 0 if trial.state == TrialState.PRUNED else math.inf for trial in trials]
    to_come = {math.inf: 0.0}
    for end, start in itertools.pairwise(sorted({math.inf, *stops}, reverse=True)):
        gains = [
            (score if end == math.inf else sign(study) * reading(trial, end))
            - sign(study) * reading(trial, start)
            for trial, score, stop in zip(trials, scores, stops, strict=True)
            if stop >= end and score > -math.inf
        ]
        to_come[start] = to_come[end] + fmean([gain for gain in gains if math.isfinite(gain)] or [0])
    return [score + to_come[stop] for score, stop in zip(scores, stops, strict=True)]


def reading(trial: FrozenTrial, step: float) -> float:
    """The first value reported at or after a step; NaN if the trial stopped before."""
    values = trial.intermediate_values
    first = int(step) if step in values else min((later for later in values if later > step), default=None)
    return math.nan if first is None else values[first]


def is_finalist(trial: FrozenTrial) -> bool:
    return CONTINUES in trial.user_attrs


def design_number(trial: FrozenTrial) -> int:
    """The same for a finalist as for the trial that it carries on."""
    return int(trial.user_attrs.get(DESIGN, trial.user_attrs.get(CONTINUES, trial.number)))


def last_trials(study: Study) -> dict[int, FrozenTrial]:
    """The latest trial of each design, by the design's number."""
    return {design_number(trial): trial for trial in study.get_trials(deepcopy=False)}


def ended_designs(study: Study, known: Container[int] = ()) -> list[FrozenTrial]:
    """The first trial of each design, but for `known` numbers, in the order in which they ended."""
    fresh = (trial for trial in study.get_trials(deepcopy=False) if trial.number not in known)
    ended = (trial for trial in fresh if trial.state.is_finished() and not is_finalist(trial))
    return sorted(ended, key=lambda trial: trial.datetime_complete or 0)
