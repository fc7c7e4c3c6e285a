import math

import optuna
import pytest
from optuna.trial import TrialState

from cifarlab.errors import CifarlabError
from cifarlab.tuning import EvolutionSampler, HurdlePruner
from cifarlab.tuning.hurdles import hurdles_of

optuna.logging.set_verbosity(optuna.logging.ERROR)


def follow(study, curve):
    """The number of steps that a trial with this curve is given."""
    trial = study.ask()
    for step, value in enumerate(curve, 1):
        trial.report(value, step)
        if trial.should_prune():
            study.tell(trial, state=TrialState.PRUNED)
            return step
    study.tell(trial, value)
    return step


def new_study(stages, phase, direction="maximize", **options):
    return optuna.create_study(direction=direction, pruner=HurdlePruner(stages, phase=phase), **options)


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_case_worked_by_hand(direction, sign):
    study = new_study([1, 2, 3], 2, direction)
    curves = [(2, 9, 9), (4, 9, 9), (3, 9, 9), (5, 6, 9), (4, 6, 9), (4, 7, 8), (1, 9, 9)]
    assert [follow(study, [sign * value for value in curve]) for curve in curves] == [1, 1, 1, 2, 2, 3, 1]
    assert [hurdle["value"] for hurdle in hurdles_of(study)] == [sign * 3, sign * 6]


def test_a_hurdle_waits_for_someone_to_reach_it_and_ignores_the_diverged():
    study = new_study([1, 2, 3], 3)
    for first in (2, math.nan, 4, 1, 1, 1, 1):
        assert follow(study, (first, 9, 9)) == 1
    assert [hurdle["value"] for hurdle in hurdles_of(study)] == [3]
    assert [follow(study, curve) for curve in [(5, 5, 5), (5, 6, 7)]] == [2, 3]


def test_with_evolution_a_hurdle_is_the_mean_of_the_living():
    study = new_study([1, 2], 3, sampler=EvolutionSampler(population=2, tournament=2))
    for first in (1, 5, 7, 0):
        follow(study, (first, 9))
    assert hurdles_of(study)[0]["value"] == 6


def test_a_strong_early_trial_is_a_finalist_before_a_weak_one_trained_longer():
    study = new_study([1, 2, 3], 3)
    for curve in [(9, 0, 0), (1, 0, 0), (2, 0, 0), (5, 10, 0), (6, 11, 0)]:
        follow(study, curve)
    assert [trial.number for trial in study.pruner.finalists(study, 2)] == [0, 4]


@pytest.mark.parametrize(
    ("steps", "trials", "stages"),
    [(20, 20, [2, 4, 8, 20]), (20, 60, [1, 2, 4, 8, 20]), (2, 5, [1, 2]), (1, 500, [1])],
)
def test_stages_scale_to_the_budget(steps, trials, stages):
    assert HurdlePruner(steps, trials=trials).stages == stages


def test_a_budget_spaces_the_hurdles():
    spent = [0.0]
    study = optuna.create_study(
        direction="maximize", pruner=HurdlePruner([1, 2], phase=1, spent=lambda: spent[0])
    )
    assert [follow(study, (first, 9)) for first in (1, 2, 3)] == [1, 1, 1]
    spent[0] = 0.5
    assert [follow(study, (first, 9)) for first in (3, 2)] == [2, 1]


def test_stages_must_rise():
    with pytest.raises(CifarlabError, match="rising"):
        HurdlePruner([4, 2])
