"""The search loop: hands tasks to workers and enters their outcomes. Only this touches the study."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import optuna
from optuna.trial import Trial, TrialState

from cifarlab import markup
from cifarlab.errors import CifarlabError, say
from cifarlab.stored.store import RunStore
from cifarlab.tuning.fitness import design_number, is_finalist
from cifarlab.tuning.folder import SearchRecord, SearchStore
from cifarlab.tuning.hurdles import HurdlePruner
from cifarlab.tuning.ledger import Ledger
from cifarlab.tuning.request import Request
from cifarlab.tuning.results import Design
from cifarlab.tuning.task import Outcome, Task, Workshop
from cifarlab.tuning.workers import Processes, ThisProcess, Workers, gpu_count

GRACE = 1.05  # A finalist may overrun the time budget by this much, as its cost is only a guess.
GIVE_UP_AFTER = 30  # Failures with no success among them.
CLOSED_AT = "closed_at"  # The study's user attribute: the limits at which it stopped taking new designs.
Listener = Callable[[Design, RunStore], None]


class Driver:
    """`on_design` hears of each design as it ends, while its run is still on disk."""

    def __init__(
        self, folder: SearchStore, request: Request, cluster: Any, device: str | None, log_to: Any
    ) -> None:
        self.folder, self.request, self.cluster, self.device = folder, request, cluster, device
        self.log_to = log_to
        self.on_design: Listener = lambda design, run: None
        self.study: optuna.Study | None = None  # The live one, while the search runs.
        self.training: dict[int, Trial] = {}
        self.commits, self._slots = 0, 1
        self._asked = request.options.trials, request.options.budget

    def steps(self, trials: int | None = None, budget: float | None = None) -> Generator[None, None, None]:
        """Search, yielding every moment. Closing the generator pauses. New limits replace the stored ones."""
        if not (trials or budget):
            trials, budget = self._asked
        self._asked = None, None
        with self.folder.writing():
            record = self.folder.record()
            if not self.request.is_still(record):
                raise CifarlabError(
                    f"The code of search '{self.folder.name}' has changed. Call cl.search again."
                )
            if (trials or budget) and (trials, budget) != (record.trials, record.budget):
                record.trials, record.budget = trials, budget
                self.folder.write_record(record)
            self._open(record)
            try:
                yield from self._search()
                self._conclude()
            finally:
                self.study, self.training = None, {}

    def _open(self, record: SearchRecord) -> None:
        self._record, (self._journal, study) = record, self.folder.open_journal()
        if {trial.state for trial in study.get_trials(deepcopy=False)} == {TrialState.FAIL}:
            # Nothing is lost by starting afresh, and the cause may have been mended since.
            self._journal.path.write_bytes(b"")
            return self._open(record)
        pacing: dict[str, Any] = (
            {"spent": self._budget_spent} if record.paced_by_time and record.budget else {}
        )
        pruner = HurdlePruner(**record.pruner | pacing) if record.pruner else None
        sampler = self.request.sampler(record.sampler)
        self._ledger = Ledger(study, self.request.space.genes, sampler, pruner, record.finalists)
        self._failures = 0 if self._ledger.trials(TrialState.COMPLETE, TrialState.PRUNED) else 1
        self._began = time.monotonic() - study.user_attrs.get("seconds", 0)
        self.study = study
        return self._discard_losers()

    def _search(self) -> Generator[None, None, None]:
        ready = deque(self._ledger.unfinished())
        ready.extend([] if ready else self._more())
        self._commit(timed=False)
        if not ready:
            return
        with closing(self._workers()) as workers:
            while ready or self.training:
                self._slots = workers.slots
                while len(self.training) < self._slots and (ready or self._refill(ready)):
                    self._submit(ready.popleft(), workers, ready)
                for number, outcome in workers.poll() if self.training else ():
                    self._enter(self.training.pop(number), outcome, ready)
                if not ready and not self.training:
                    self._refill(ready)
                yield

    def _refill(self, ready: deque[Trial]) -> bool:
        ready.extend(self._more())
        if ready:
            self._commit()
        return bool(ready)

    def _more(self) -> list[Trial]:
        """A new design while the limits allow; after that, once all have ended, the finalists."""
        ledger, record = self._ledger, self._record
        if ledger.study.user_attrs.get(CLOSED_AT) != (limits := [record.trials, record.budget]):
            if self._has_room():
                if trial := ledger.ask():
                    return [trial]
                if not ledger.designs:
                    raise CifarlabError(self._nothing_fits())
                say(
                    f"The space holds no more designs to try, so the search ends after {ledger.designs} trials."
                )
            ledger.study.set_user_attr(CLOSED_AT, limits)
            self._commit()
        left = GRACE * (record.budget or math.inf) - (time.monotonic() - self._began)
        return [] if self.training else ledger.start_finalists(left * self._slots)

    def _has_room(self) -> bool:
        ledger, trials, budget = self._ledger, self._record.trials, self._record.budget
        if (trials is not None and ledger.designs >= trials) or self._failures > GIVE_UP_AFTER:
            return False
        return budget is None or not ledger.designs or self._budget_spent() < 1

    def _budget_spent(self) -> float:
        """The share of the time that is gone, or set aside for the next trial and the finalists."""
        budget = self._record.budget or math.inf
        return (time.monotonic() - self._began + self._ledger.seconds_owed(budget, self._slots)) / budget

    def _submit(self, trial: Trial, workers: Workers, ready: deque[Trial]) -> None:
        number = design_number(self._ledger.frozen(trial))
        try:
            resolved = self.request.resolved(trial.params)
        except CifarlabError as error:  # Settings that are each fine, but not together.
            self._enter(trial, Outcome(error=str(error)), ready)
            return
        self.training[number] = trial
        workers.submit(Task(number, self.folder.run(number).name, resolved, self._ledger.next_stop(trial)))

    def _enter(self, trial: Trial, outcome: Outcome, ready: deque[Trial]) -> None:
        if self._ledger.record(trial, outcome):
            ready.appendleft(trial)
            self._commit()
            return
        frozen = self._ledger.frozen(trial)
        design = Design.of(frozen)
        self._failures = self._failures + 1 if self._failures and design.error else 0
        self.on_design(design, self.folder.run(design.number))
        self._commit()
        self._discard_losers()
        of = f" ({self._ledger.designs} of {self._record.trials} begun)" if self._record.trials else ""
        if design.error:
            say(f"Trial {design.number} {design.state}: {design.error}")
        else:
            kind, of = ("Finalist", "") if is_finalist(frozen) else ("Trial", of)
            score = (
                f"{markup.score(self._record.metric['name'], design.score)} at epoch {design.epochs_trained}"
            )
            say(f"{kind} {design.number} {design.state}: {score}, {design.parameters:,} parameters{of}")

    def _commit(self, timed: bool = True) -> None:
        if timed:
            self._ledger.study.set_user_attr("seconds", round(time.monotonic() - self._began, 3))
        try:
            self._journal.commit()
        except OSError as error:
            raise CifarlabError(
                f"Cannot write {self._journal.path}: {error.strerror}. Mend that, and search again to go on."
            ) from error
        self.commits += 1

    def _discard_losers(self) -> None:
        on_disk = self.folder.runs_kept()
        for number in on_disk - self._ledger.worth_keeping(on_disk):
            run = self.folder.run(number)
            run.delete([run.folder, run.history_file])  # Its curves stay, in the journal and in TensorBoard.

    def _conclude(self) -> None:
        results = self.folder.results(self._ledger.study)
        if results.winner is None:
            first = results.designs[0]
            raise CifarlabError(
                f"All {len(results.designs)} trials failed. Trial {first.number}: {first.error}"
            )
        if self.folder.run(results.winner.number).exists():
            self.folder.publish(results.winner.number)

    def _nothing_fits(self) -> str:
        cap, smallest = self.request.options.max_parameters, self.request.smallest_seen
        if cap is None or smallest is None:
            return "No design in this space can be built. Widen it."
        return f"max_parameters is {cap:,}, but the smallest design found has {smallest:,}. Raise it."

    def _workers(self) -> Workers:
        options = self.request.options
        workshop = Workshop(
            {None: self.request.data},
            self.folder.folder,
            self.device,
            options.max_parameters,
            self.log_to,
            self._record.made_in_format,
        )
        if self.cluster is not None:
            try:
                from cifarlab.tuning.cluster import Cluster
            except ImportError as error:
                raise CifarlabError("A cluster needs Dask: pip install 'cifarlab[cluster]'.") from error
            return Cluster(workshop.portable(self.request.sides), self.cluster, str(self._record.created))
        count = options.workers or gpu_count(self.device)
        return Processes(workshop.portable(self.request.sides), count) if count > 1 else ThisProcess(workshop)
