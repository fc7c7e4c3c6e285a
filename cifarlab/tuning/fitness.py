"""What a finished Optuna trial says about its design."""

import math

from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

CONTINUES = "continues"  # The user attribute in which a finalist names the trial that it carries on.


def sign(study: Study) -> int:
    """The factor that makes greater values better."""
    return -1 if study.direction == StudyDirection.MINIMIZE else 1


def fitness(study: Study, trial: FrozenTrial) -> float:
    """The trial's last value, greater being better. A failed or diverged trial ranks last."""
    value = trial.value
    return sign(study) * value if value is not None and math.isfinite(value) else -math.inf


def is_finalist(trial: FrozenTrial) -> bool:
    return CONTINUES in trial.user_attrs


def design_number(trial: FrozenTrial) -> int:
    """The number of the first trial of this design."""
    return int(trial.user_attrs.get(CONTINUES, trial.number))


class Finished:
    """Hands over each of a study's designs once, in the order in which their trials ended."""

    def __init__(self) -> None:
        self._read = 0
        self._unfinished: list[int] = []

    def since_last(self, study: Study) -> list[FrozenTrial]:
        trials = study.get_trials(deepcopy=False)
        fresh = [trials[number] for number in self._unfinished] + trials[self._read :]
        self._read = len(trials)
        self._unfinished = [trial.number for trial in fresh if not trial.state.is_finished()]
        ended = [trial for trial in fresh if trial.state.is_finished() and not is_finalist(trial)]
        return sorted(ended, key=lambda trial: (trial.datetime_complete, trial.number))
