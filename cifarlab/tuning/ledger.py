"""The study's side of a search: which trial trains next and how far, and what its result means."""

import itertools
from collections.abc import Collection
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from cifarlab.tuning.fitness import CONTINUES, design_number, fitness, is_finalist
from cifarlab.tuning.genes import Genes
from cifarlab.tuning.hurdles import HurdlePruner
from cifarlab.tuning.samplers import NovelSampler
from cifarlab.tuning.task import Outcome

CHOSEN = "finalists"  # The study's user attribute: the latest finalists, noted before any of them starts.


class Ledger:
    """Holds nothing that the study does not, so one made after a kill decides as the old one would have."""

    def __init__(
        self,
        study: optuna.Study,
        genes: Genes,
        sampler: NovelSampler,
        pruner: HurdlePruner | None,
        finalists: int,
    ) -> None:
        self.study, self.genes, self.finalists = study, genes, finalists
        self.sampler, self.pruner = sampler, pruner
        study.sampler, study.pruner = sampler, pruner or optuna.pruners.NopPruner()
        self.designs = sum(not is_finalist(trial) for trial in self.trials())

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def frozen(self, trial: Trial) -> FrozenTrial:
        return self.trials()[trial.number]

    def unfinished(self) -> list[Trial]:
        """The trials that an earlier process left running."""
        trials = [self._reopen(frozen.number) for frozen in self.trials(TrialState.RUNNING)]
        return [trial for trial in trials if self._goes_on(trial)]

    def ask(self) -> Trial | None:
        """A new design, unless the space is used up."""
        if not self.sampler.has_untried(self.study):
            return None
        self.designs += 1
        return self.study.ask(dict(self.genes))

    def start_finalists(self, seconds: float) -> list[Trial]:
        """Those that fit in `seconds`. Optuna cannot reopen a trial, so each is a new, linked one."""
        trials = self.trials()
        if not self.pruner or not trials:
            return []
        started = {design_number(trial) for trial in trials if is_finalist(trial)}
        chosen = [trials[number] for number in self.study.user_attrs.get(CHOSEN, []) if number not in started]
        has_winner = bool(self.trials(TrialState.COMPLETE))
        if not chosen and not (is_finalist(trials[-1]) and has_winner):
            wanted = self.pruner.finalists(self.study, self.finalists)
            fitting = sum(total <= seconds for total in itertools.accumulate(self._costs_to_finish(wanted)))
            if chosen := wanted[: max(fitting, 0 if has_winner else 1)]:
                self.study.set_user_attr(CHOSEN, [trial.number for trial in chosen])
        for old in chosen:
            new = optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params=old.params,
                distributions=old.distributions,
                intermediate_values=dict(old.intermediate_values),
                user_attrs=old.user_attrs | {CONTINUES: old.number},
            )
            self.study.add_trial(new)
        return [self._reopen(len(trials) + index) for index in range(len(chosen))]

    def next_stop(self, trial: Trial) -> int | None:
        """The epoch at which the trial meets its next hurdle; None if it trains to the end."""
        frozen = self.frozen(trial)
        stages = self.pruner.stages[:-1] if self.pruner and not is_finalist(frozen) else []
        return next((end for end in stages if end > (frozen.last_step or 0)), None)

    def record(self, trial: Trial, outcome: Outcome) -> bool:
        """Enter a stage's outcome, and say whether the trial trains on."""
        before = self.frozen(trial)
        trial.set_user_attr("seconds", before.user_attrs.get("seconds", 0) + outcome.seconds)
        for key, value in outcome.notes.items():
            if value != before.user_attrs.get(key, []):
                trial.set_user_attr(key, value)
        for epoch, score in outcome.curve.items():
            if epoch not in before.intermediate_values:
                trial.report(score, epoch)
        if outcome.error is not None:
            trial.set_user_attr("error", outcome.error)
            trial.set_user_attr("diverged", outcome.diverged)
            self.study.tell(trial, state=TrialState.FAIL)
        elif outcome.score is not None:
            self.study.tell(trial, outcome.score)
        else:
            return self._goes_on(trial)
        return False

    def worth_keeping(self, numbers: Collection[int]) -> set[int]:
        """Those of these designs that are running, or could still be a finalist or the winner."""
        trials = self.trials()
        carried_on = (
            {design_number(trial): trial for trial in trials if is_finalist(trial)} if self.pruner else {}
        )
        latest = {n: carried_on.get(n, trials[n]) for n in sorted(numbers) if n < len(trials)}
        kept = {number for number, trial in latest.items() if trial.state == TrialState.RUNNING}
        levels: dict[int | None, list[int]] = {}
        for number, trial in latest.items():
            if trial.value is not None:
                levels.setdefault(trial.last_step if trial.state == TrialState.PRUNED else None, []).append(
                    number
                )
        for level in levels.values():
            kept.update(
                sorted(level, key=lambda number: -fitness(self.study, latest[number]))[: self.finalists]
            )
        return kept

    def seconds_owed(self, budget: float, workers: int) -> float:
        """A guess at the time for one more trial and the finalists, who get at most half of the budget."""
        timed = self._timed()
        costs = sorted(self._costs_to_finish(timed))
        finals = max(sum(costs[: self.finalists]) / workers, *costs[-1:], 0)
        return fmean([trial.user_attrs["seconds"] for trial in timed] or [0]) + min(finals, budget / 2)

    def _timed(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials()[-50:] if trial.value is not None and not is_finalist(trial)]

    def _costs_to_finish(self, trials: list[FrozenTrial]) -> list[float]:
        """In seconds, at the pace of the longest recent trial, in which setting up weighs least."""
        if self.pruner is None or not (timed := self._timed()):
            return [0] * len(trials)
        longest = max(reversed(timed), key=lambda trial: trial.last_step or 0)
        pace = longest.user_attrs["seconds"] / (longest.last_step or 1)
        return [pace * (self.pruner.stages[-1] - (trial.last_step or 0)) for trial in trials]

    def _goes_on(self, trial: Trial) -> bool:
        if trial.should_prune():
            self.study.tell(trial, state=TrialState.PRUNED)
            return False
        return True

    def _reopen(self, number: int) -> Trial:
        # In a journal of one study, a trial's id is its number.
        trial = Trial(self.study, number)
        for name, gene in self.genes.items():  # A write that was cut short may have lost the last genes.
            trial._suggest(name, gene)
        return trial
