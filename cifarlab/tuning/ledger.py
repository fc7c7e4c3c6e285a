"""The study's side of a search: which trial trains next and how far, and what its result means."""

import itertools
import math
import time
from collections import Counter, deque
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from cifarlab.errors import CifarlabError, say
from cifarlab.tuning.fitness import CLOSED_AT, CONTINUES, DESIGN, fitness, is_finalist, last_trials
from cifarlab.tuning.folder import SearchStore
from cifarlab.tuning.hurdles import HurdlePruner
from cifarlab.tuning.request import Request
from cifarlab.tuning.results import Design
from cifarlab.tuning.task import Outcome

GRACE = 1.05  # A finalist may overrun the time budget by this much, as its cost is only a guess.
GIVE_UP_AFTER = 30  # Failures with no success among them.
CHOSEN = "finalists"  # The study's user attribute: the latest finalists, noted before any of them starts.


class Ledger:
    """Only this touches the study. One made after a kill decides as the old one would have."""

    def __init__(self, folder: SearchStore, request: Request) -> None:
        self.folder, self.request, self.record = folder, request, folder.record()
        self._journal, self.study = folder.open_journal()
        if {trial.state for trial in self._trials()} == {TrialState.FAIL}:
            # Nothing is lost by starting afresh, and the cause may have been mended since.
            self._journal.path.write_bytes(b"")
            self._journal, self.study = folder.open_journal()
        self._budget, self._pruner = self.record.budget or math.inf, None
        self._began = time.monotonic() - self.study.user_attrs.get("seconds", 0)
        if self.record.pruner:
            spent = self._budget_spent if self.record.paced_by_time and self.record.budget else lambda: 1.0
            self._pruner = HurdlePruner(**self.record.pruner, spent=spent)
        self.study.sampler = self._sampler = request.sampler(self.record.sampler)
        self.study.pruner = self._pruner or optuna.pruners.NopPruner()
        self.designs, self.slots = sum(not is_finalist(trial) for trial in self._trials()), 1
        left_running = [self._reopen(trial.number) for trial in self._trials(TrialState.RUNNING)]
        self.ready = deque(filter(self._clears_hurdle, left_running))

    def has_ready(self) -> bool:
        """Fills `ready`: with a new design while the limits allow; once all have ended, with the finalists."""
        limits = [self.record.trials, self.record.budget]
        if not self.ready and self.study.user_attrs.get(CLOSED_AT) != limits:
            if self._has_room() and self._has_untried():
                self.designs += 1
                self.ready.append(self._numbered(self.study.ask(dict(self.request.space.genes))))
            else:
                self.study.set_user_attr(CLOSED_AT, limits)
        if not self.ready and self._pruner and not self._trials(TrialState.RUNNING):
            self.ready += map(self._carry_on, self._choose_finalists(self._pruner))
        self.commit()
        return bool(self.ready)

    def design(self, trial: Trial) -> Design:
        return Design(self._trials()[trial.number])

    def next_stop(self, design: Design) -> float:
        """The epoch at which it meets its next hurdle, if any."""
        stages = self._pruner.stages[:-1] if self._pruner and not design.finalist else []
        return next((end for end in stages if end > design.epochs_trained), math.inf)

    def enter(self, trial: Trial, outcome: Outcome) -> None:
        """Note a stage's outcome, and end the trial unless it trains on."""
        before = self._trials()[trial.number]
        trial.set_user_attr("seconds", before.user_attrs.get("seconds", 0) + outcome.seconds)
        for key, value in outcome.notes.items():
            if value != before.user_attrs.get(key, []):
                trial.set_user_attr(key, value)
        for epoch in sorted(outcome.curve.keys() - before.intermediate_values.keys()):
            trial.report(outcome.curve[epoch], epoch)
        if "error" in outcome.notes:
            self.study.tell(trial, state=TrialState.FAIL)
        elif outcome.score is not None:
            self.study.tell(trial, outcome.score)
        else:
            self._clears_hurdle(trial)

    def commit(self) -> None:
        if self._journal.unsaved:
            self.study.set_user_attr("seconds", round(time.monotonic() - self._began, 3))
            self._journal.commit()

    def discard_losers(self) -> None:
        """Keep the runs that are going, and the best at each stage, which could be finalists or the winner."""
        on_disk = self.folder.runs_kept()
        latest = {number: trial for number, trial in last_trials(self.study).items() if number in on_disk}
        kept = {number for number, trial in latest.items() if trial.state == TrialState.RUNNING}
        places: Counter[int | None] = Counter()
        for number, trial in sorted(latest.items(), key=lambda item: -fitness(self.study, item[1])):
            stage = trial.last_step if trial.state == TrialState.PRUNED else None
            if trial.value is not None and places[stage] < self.record.finalists:
                places[stage] += 1
                kept.add(number)
        for run in map(self.folder.run, on_disk - kept):
            run.delete([run.folder, run.history_file])  # Its curves stay, in the journal and in TensorBoard.

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def _has_room(self) -> bool:
        failures = len(self._trials(TrialState.FAIL))
        if failures >= GIVE_UP_AFTER and not self._trials(TrialState.COMPLETE, TrialState.PRUNED):
            return False
        has_time = not self.record.budget or not self.designs or self._budget_spent() < 1
        return has_time and self.designs < (self.record.trials or math.inf)

    def _has_untried(self) -> bool:
        if self._sampler.has_untried(self.study):
            return True
        if not self.designs:
            raise CifarlabError(self.request.why_nothing_fits())
        say(f"The space holds no more designs to try, so the search ends after {self.designs} trials.")
        return False

    def _clears_hurdle(self, trial: Trial) -> bool:
        if stops := trial.should_prune():
            self.study.tell(trial, state=TrialState.PRUNED)
        return not stops

    def _choose_finalists(self, pruner: HurdlePruner) -> list[FrozenTrial]:
        """Those that a kill kept from starting, or else those that fit in the time left."""
        trials, has_winner = self._trials(), bool(self._trials(TrialState.COMPLETE))
        started = {trial.user_attrs[CONTINUES] for trial in trials if is_finalist(trial)}
        chosen = [trials[number] for number in self.study.user_attrs.get(CHOSEN, []) if number not in started]
        if chosen or (has_winner and is_finalist(trials[-1])):
            return chosen
        seconds = (GRACE * self._budget - (time.monotonic() - self._began)) * self.slots
        wanted = pruner.finalists(self.study, self.record.finalists)
        fitting = sum(total <= seconds for total in itertools.accumulate(self._costs_to_finish(wanted)))
        if chosen := wanted[: max(fitting, 0 if has_winner else 1)]:
            self.study.set_user_attr(CHOSEN, [trial.number for trial in chosen])
        return chosen

    def _carry_on(self, old: FrozenTrial) -> Trial:
        """Optuna cannot reopen a trial, so a finalist is a new, linked one."""
        new = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=old.params,
            distributions=old.distributions,
            intermediate_values=dict(old.intermediate_values),
            user_attrs=old.user_attrs | {CONTINUES: old.number},
        )
        self.study.add_trial(new)
        return self._reopen(self._trials()[-1].number)

    def _reopen(self, number: int) -> Trial:
        trial = Trial(self.study, number)  # In a journal of one study, a trial's id is its number.
        for name, gene in self.request.space.genes.items():  # A write that was cut short may have lost some.
            trial._suggest(name, gene)
        return self._numbered(trial)

    def _numbered(self, trial: Trial) -> Trial:
        if self.record.made_in_format > 1 and DESIGN not in trial.user_attrs:
            earlier = self._trials()[: trial.number]
            trial.set_user_attr(DESIGN, sum(not is_finalist(other) for other in earlier))
        return trial

    def _budget_spent(self) -> float:
        """The share of the time that is gone, or owed to one more trial and the finalists (at most half)."""
        timed = self._timed()
        costs = sorted(self._costs_to_finish(timed))
        finals = max(sum(costs[: self.record.finalists]) / self.slots, *costs[-1:], 0)
        owed = fmean([trial.user_attrs["seconds"] for trial in timed] or [0]) + min(finals, self._budget / 2)
        return (time.monotonic() - self._began + owed) / self._budget

    def _timed(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials()[-50:] if trial.value is not None and not is_finalist(trial)]

    def _costs_to_finish(self, trials: list[FrozenTrial]) -> list[float]:
        """In seconds, at the pace of the longest recent trial, in which setting up weighs least."""
        if self._pruner is None or not (timed := self._timed()):
            return [0] * len(trials)
        longest = max(reversed(timed), key=lambda trial: trial.last_step or 0)
        pace = longest.user_attrs["seconds"] / (longest.last_step or 1)
        return [pace * (self._pruner.stages[-1] - (trial.last_step or 0)) for trial in trials]
