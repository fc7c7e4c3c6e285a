"""Replay published training results through cifarlab's sampler and pruner, beside Optuna's own.

Tables: nas-bench-macro_cifar10.json from github.com/xiusu/NAS-Bench-Macro, and the MetaQNN learning curves
(columns acc_1 to acc_20) from github.com/MITAutoML/accelerating_nas.
"""

import argparse
import csv
import json
import statistics
import time
from pathlib import Path
from random import Random

import optuna
from optuna.trial import TrialState

from cifarlab.tuning import EvolutionSampler, HurdlePruner, NoRepeats, RandomSearch
from cifarlab.tuning.hurdles import FINALISTS

SAMPLERS = {
    "random": lambda seed, trials: RandomSearch(seed=seed),
    "evolution": lambda seed, trials: EvolutionSampler(seed=seed, trials=trials),
    "evolution, candidates=1": lambda seed, trials: EvolutionSampler(seed=seed, trials=trials, candidates=1),
    "tpe (no repeats)": lambda seed, trials: NoRepeats(seed=seed),
    "Optuna's TPESampler": lambda seed, trials: optuna.samplers.TPESampler(seed=seed),
}
PRUNERS = {
    "no pruning": lambda epochs: optuna.pruners.NopPruner(),
    "Optuna's MedianPruner": lambda epochs: optuna.pruners.MedianPruner(),
    "Optuna's HyperbandPruner": lambda epochs: optuna.pruners.HyperbandPruner(max_resource=epochs),
    "Optuna's SuccessiveHalvingPruner": lambda epochs: optuna.pruners.SuccessiveHalvingPruner(min_resource=1),
}


def mean_and_interval(values):
    return f"{statistics.fmean(values):.2f} ± {1.96 * statistics.stdev(values) / len(values) ** 0.5:.2f}"


def best_sampled(table, sampler, trials):
    columns = zip(*table, strict=True)
    genes = {f"gene{place}": sorted(set(values)) for place, values in enumerate(columns)}

    def run(seed):
        study = optuna.create_study(direction="maximize", sampler=sampler(seed, trials))
        study.optimize(
            lambda trial: table["".join(trial.suggest_categorical(*gene) for gene in genes.items())], trials
        )
        return study.best_value

    return run


def train(study, curve, epochs_left):
    """Follow one curve until it ends, is pruned or runs out of epochs. Returns the epochs used."""
    trial = study.ask()
    for epoch, accuracy in enumerate(curve, 1):
        trial.report(accuracy, epoch)
        if epoch == len(curve):
            study.tell(trial, accuracy)
        elif epoch >= epochs_left or trial.should_prune():
            study.tell(trial, state=TrialState.PRUNED)
            break
    return epoch


def best_finished(study):
    return max((trial.value for trial in study.get_trials(False, [TrialState.COMPLETE])), default=0)


def with_hurdles(curves, seed, trials):
    """The best final accuracy, and the epochs spent, those of the finalists included."""
    pruner = HurdlePruner(len(curves[0]), trials=trials)
    study = optuna.create_study(direction="maximize", sampler=RandomSearch(seed=seed), pruner=pruner)
    spent = sum(train(study, curve, len(curve)) for curve in curves[:trials])
    finalists = pruner.finalists(study, FINALISTS)
    spent += sum(len(curves[0]) - trial.last_step for trial in finalists)
    return max([best_finished(study), *(curves[trial.number][-1] for trial in finalists)]), spent


def with_pruner(curves, seed, pruner, epochs):
    # Hyperband assigns brackets by the study's name.
    study = optuna.create_study(direction="maximize", pruner=pruner, study_name=f"seed {seed}")
    for curve in curves:
        epochs -= train(study, curve, epochs)
        if epochs <= 0:
            break
    return best_finished(study)


def compare_samplers(path, seeds):
    table = {key: row["mean_acc"] for key, row in json.loads(path.read_text(encoding="utf-8-sig")).items()}
    print(f"{path.name}: mean best accuracy over {seeds} seeds (table's best {max(table.values()):.2f})")
    for name, trials in [*((name, 50) for name in SAMPLERS), ("random", 200)]:
        run, started = best_sampled(table, SAMPLERS[name], trials), time.process_time()
        result = mean_and_interval([run(seed) for seed in range(seeds)])
        cost = 1000 * (time.process_time() - started) / seeds / trials
        print(f"  {name:26}{trials:4} trials  {result}  {cost:.1f} ms a trial", flush=True)


def compare_pruners(path, seeds, sizes):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    curves = [[100 * float(row[key]) for key in row if key.startswith("acc_")] for row in rows]
    orders = [Random(seed).sample(curves, len(curves)) for seed in range(seeds)]
    print(f"{path.name}: mean best final accuracy over {seeds} seeds, at the epochs that hurdles spent")
    for trials in sizes:
        results, spent = zip(*(with_hurdles(o, seed, trials) for seed, o in enumerate(orders)), strict=True)
        label = f"hurdles, {trials} trials"
        print(f"  {label:34}{mean_and_interval(results)}  {statistics.fmean(spent):.0f} epochs")
        for name, pruner in PRUNERS.items():
            theirs = [with_pruner(o, s, pruner(len(o[0])), spent[s]) for s, o in enumerate(orders)]
            behind = mean_and_interval([ours - other for ours, other in zip(results, theirs, strict=True)])
            print(f"  {name:34}{mean_and_interval(theirs)}  hurdles ahead by {behind}", flush=True)


def toy_search(mode, seed, budget):
    """The hurdles authors' toy problem. Returns the true score of the member that looks the fittest."""
    genes = {f"bit{bit}": optuna.distributions.CategoricalDistribution([0, 1]) for bit in range(100)}
    noise = Random(seed)
    sampler = EvolutionSampler(
        seed=seed, genes=genes, population=100, tournament=10, mutation=0, candidates=1
    )
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=HurdlePruner([1, 2], phase=100))
    while budget > 0:
        trial = study.ask(genes)
        true = statistics.fmean(trial.params.values()) + noise.gauss(0, 0.01)
        trial.report(true / 100 + noise.gauss(0, 0.005), 1)
        stops = mode == "always early" or (mode == "hurdles" and trial.should_prune())
        study.tell(trial, None if stops else true, TrialState.PRUNED if stops else TrialState.COMPLETE)
        budget -= 1 if stops else 100
    return sum(max(sampler.population(study), key=lambda member: member.value).params.values())


def compare_on_toy(seeds, budget):
    print(f"Toy problem: ones among 100 bits at a cost of {budget:,}, over {seeds} seeds")
    for mode in ("hurdles", "always full", "always early"):
        print(
            f"  {mode:14}{mean_and_interval([toy_search(mode, s, budget) for s in range(seeds)])}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--macro", type=Path, help="the NAS-Bench-Macro table")
    parser.add_argument("--curves", type=Path, help="the MetaQNN curves")
    parser.add_argument("--quick", action="store_true", help="10 seeds in place of 200")
    parser.add_argument("--toy", action="store_true", help="also the hurdles authors' toy problem")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = 10 if options.quick else 200
    if options.macro:
        compare_samplers(options.macro, seeds)
    if options.curves:
        compare_pruners(options.curves, seeds, (20, 60, 200))
    if options.toy:
        compare_on_toy(*((2, 1000) if options.quick else (4, 10_000)))


if __name__ == "__main__":
    main()
