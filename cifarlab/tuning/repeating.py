"""What it takes to repeat a search that ran against the clock, or whose limits have changed since it began."""

from typing import Any

from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.folder import SearchRecord
from cifarlab.tuning.hurdles import HurdlePruner
from cifarlab.tuning.request import TRIALS_ASSUMED_FOR_A_BUDGET
from cifarlab.tuning.results import Results


def limits_reached(record: SearchRecord, results: Results) -> dict[str, Any]:
    """Once it has ended, the trials that it made: the same time would be other trials on another day.

    Hurdles that the clock has spaced cannot be put as a number of trials.
    """
    limits = {"trials": record.trials, "budget": record.budget}
    made = len(results.designs)
    if results.closed_at != [*limits.values()] or (record.pruner and record.paced_by_time):
        return limits
    return {"trials": made if record.budget else max(made, record.trials or 0), "budget": None}


def earlier_endings(results: Results, trials: int | None) -> list[int]:
    """The counts of trials, short of `trials`, at which it trained finalists. Later trials learnt from those."""
    return sorted(ending for ending in results.finals_after if ending < (trials or 0))


def as_first_scaled(record: SearchRecord, trials: int | None) -> dict[str, Any]:
    """The options that keep the population and the hurdles as they are, where `trials` would size them anew."""
    trials = trials or TRIALS_ASSUMED_FOR_A_BUDGET
    options: dict[str, Any] = {}
    if population := record.sampler.get("population"):
        given = record.plan["algorithm_args"]
        if not given.get("population") and EvolutionSampler(trials=trials).size != population:
            options["algorithm_args"] = given | {"population": population}
    if record.pruner and not record.paced_by_time:
        given, stages = record.plan["hurdles"], record.pruner["stages"]
        now = HurdlePruner(
            stages if given.get("stages") else stages[-1], trials=trials, phase=given.get("phase")
        )
        if {"stages": now.stages, "phase": now.phase} != record.pruner:
            options["hurdles"] = given | record.pruner
    return options
