import math
from collections import Counter
from random import Random
from statistics import fmean

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from cifarlab.errors import CifarlabError
from cifarlab.tuning import EvolutionSampler, NoRepeats, RandomSearch
from cifarlab.tuning.genes import draw, mutate

optuna.logging.set_verbosity(optuna.logging.ERROR)
SAMPLERS = {
    "random": RandomSearch,
    "evolution": lambda **options: EvolutionSampler(population=4, **options),
    "tpe": NoRepeats,
    "the user's": lambda **options: NoRepeats(optuna.samplers.RandomSampler(seed=5), **options),
}
BITS = {f"bit{index}": CategoricalDistribution([0, 1]) for index in range(16)}
MIXED = {
    "rate": FloatDistribution(1e-4, 1, log=True),
    "depth": IntDistribution(2, 10, step=2),
    "kind": CategoricalDistribution(["a", None, True]),
}
every_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


def run(sampler, genes, score, trials, study=None, direction="maximize"):
    study = study or optuna.create_study(direction=direction)
    study.sampler = sampler
    for _ in range(trials):
        trial = study.ask(genes)
        study.tell(trial, score(trial.params))
    return study


def ones(point):
    return sum(point.values())


def points(study):
    return [tuple(trial.params.values()) for trial in study.trials]


@every_sampler
def test_a_new_sampler_carries_on_as_the_old_one_would(make):
    def score(point):
        return point["depth"] - abs(math.log(point["rate"]) + 4)

    whole = run(make(seed=1, genes=MIXED), MIXED, score, 16)
    halves = run(make(seed=1, genes=MIXED), MIXED, score, 12)
    run(make(seed=1, genes=MIXED), MIXED, score, 4, halves)
    assert points(halves) == points(whole)


@every_sampler
def test_every_allowed_point_is_tried_once_and_no_other(make):
    genes = dict(list(BITS.items())[:4])
    sampler = make(seed=0, genes=genes, allow=lambda point: ones(point) != 2)
    study = run(sampler, genes, ones, 9)
    assert sampler.has_untried(study)
    run(sampler, genes, ones, 1, study)
    assert not sampler.has_untried(study)
    assert len(set(points(study))) == 10 and all(sum(point) != 2 for point in points(study))


@every_sampler
def test_running_trials_and_equal_designs_are_not_repeated(make):
    study = optuna.create_study(sampler=make(seed=0, genes=BITS, identify=lambda point: ones(point)))
    assert len({ones(study.ask(BITS).params) for _ in range(8)}) == 8


@every_sampler
def test_the_start_is_tried_first(make):
    start = dict.fromkeys(BITS, 1)
    assert run(make(seed=0, genes=BITS, start=start), BITS, ones, 2).trials[0].params == start


@every_sampler
def test_they_work_in_anyones_study_with_conditional_parameters(make):
    def objective(trial):
        loss = trial.suggest_float("x", -1, 1) ** 2
        return loss + (trial.suggest_int("extra", 1, 3) if trial.suggest_categorical("more", [0, 1]) else 0)

    study = optuna.create_study(sampler=make(seed=0))
    study.optimize(objective, 25)
    assert study.best_value < 0.2 and len(set(points(study))) == 25


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
@pytest.mark.parametrize("candidates", [1, 16])
def test_evolution_beats_random_search(direction, candidates):
    def best(sampler):
        return abs(run(sampler, BITS, ones, 50, direction=direction).best_value - 8)

    evolved = [best(EvolutionSampler(seed=seed, candidates=candidates)) for seed in range(3)]
    assert fmean(evolved) >= fmean(best(RandomSearch(seed=seed)) for seed in range(3)) + 1


def test_the_fittest_breeds_and_a_worse_child_still_replaces_the_least_fit():
    sampler = EvolutionSampler(seed=0, genes=BITS, population=3, tournament=3, mutation=0, candidates=1)
    scores = iter([5, 1, 3, 0, 0])
    study = run(sampler, BITS, lambda point: next(scores), 5)
    for child in points(study)[3:]:
        assert sum(a != b for a, b in zip(child, points(study)[0], strict=True)) == 1
    assert [member.number for member in sampler.population(study)] == [0, 4, 2]


def test_pruned_trials_breed_and_failed_ones_rank_last():
    sampler = EvolutionSampler(seed=0, genes=BITS, population=3, tournament=3, mutation=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    pruned, failed, complete = (study.ask(BITS) for _ in range(3))
    pruned.report(-1, 1)
    study.tell(pruned, state=TrialState.PRUNED)
    study.tell(failed, state=TrialState.FAIL)
    study.tell(complete, -2)
    run(sampler, BITS, ones, 1, study)
    assert sum(a != b for a, b in zip(points(study)[3], points(study)[0], strict=True)) == 1
    assert [member.number for member in sampler.population(study)] == [0, 3, 2]


def test_a_seeded_population_is_the_seed_and_its_mutants():
    sampler = EvolutionSampler(seed=0, genes=BITS, population=8, mutation=0, start=dict.fromkeys(BITS, 0))
    assert [sum(point) for point in points(run(sampler, BITS, ones, 8))] == [0] + [1] * 7


def test_work_for_each_trial_does_not_grow():
    calls = Counter()

    def identify(point):
        calls[len(study.get_trials(deepcopy=False)) // 100] += 1
        return tuple(point.values())

    study = optuna.create_study()
    run(RandomSearch(seed=0, genes=BITS, identify=identify), BITS, ones, 500, study)
    assert calls[4] <= 1.1 * calls[0]


def test_draws_are_uniform_and_mutants_differ_but_stay_in_range():
    random = Random(0)
    depths = Counter(draw(MIXED["depth"], random) for _ in range(5000))
    assert sorted(depths) == [2, 4, 6, 8, 10] and min(depths.values()) > 900
    assert 2350 < sum(draw(MIXED["rate"], random) < 1e-2 for _ in range(5000)) < 2650
    for gene in [*MIXED.values(), FloatDistribution(0.1, 0.7, step=0.1), IntDistribution(1, 900, log=True)]:
        for _ in range(200):
            value = draw(gene, random)
            mutant = mutate(gene, value, random)
            assert mutant != value and gene._contains(gene.to_internal_repr(mutant))


def test_impossible_settings_are_refused():
    with pytest.raises(CifarlabError, match="population 3, tournament 5"):
        EvolutionSampler(population=3, tournament=5)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("kind", ["GridSampler", "BruteForceSampler", "NSGAIISampler", "TPESampler"])
def test_optunas_own_samplers_cover_a_small_space_once(kind):
    genes = dict(list(BITS.items())[:3])
    grid = [dict.fromkeys(genes, (0, 1))] if kind == "GridSampler" else []
    sampler = NoRepeats(getattr(optuna.samplers, kind)(*grid, seed=0), genes=genes)
    assert len(set(points(run(sampler, genes, ones, 8)))) == 8
