"""The search loop: hands each trial's stages to the workers, and their outcomes to the ledger."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing
from typing import TYPE_CHECKING, Any

import optuna
from optuna.trial import Trial

from cifarlab import markup
from cifarlab.errors import CifarlabError, say
from cifarlab.stored.lookup import add_evidence
from cifarlab.stored.rehearsal import replays_agree
from cifarlab.stored.store import RunStore
from cifarlab.tuning.folder import SearchRecord, SearchStore
from cifarlab.tuning.ledger import Ledger
from cifarlab.tuning.pool import Life, advance, open_workers
from cifarlab.tuning.request import Request
from cifarlab.tuning.results import Design
from cifarlab.tuning.task import Outcome, Task, Workshop

if TYPE_CHECKING:
    from cifarlab.tuning.pool import Workers


class Driver:
    """`on_design` hears of each design as it ends, while its run is still on disk."""

    def __init__(
        self, folder: SearchStore, request: Request, cluster: Any, device: str | None, log_to: Any
    ) -> None:
        self.folder, self.request = folder, request
        request.balancing = folder.record().balancing
        self.cluster, self.device, self.log_to = cluster, device, log_to
        self.on_design: Callable[[Design, RunStore], None] = lambda design, run: None
        self.study: optuna.Study | None = None  # The live one, while the search runs.
        self.training: dict[int, Life] = {}
        self.commits = 0
        self._is_first_sitting = True

    def steps(self, trials: int | None = None, budget: float | None = None) -> Generator[None, None, None]:
        """Search, yielding every moment. Closing the generator pauses. New limits replace the stored ones."""
        is_first, self._is_first_sitting = self._is_first_sitting, False
        if is_first and not (trials or budget):
            trials, budget = self.request.options.trials, self.request.options.budget
        with self.folder.writing():
            record = self.folder.record()
            # The user may edit their code between two sittings.
            if not is_first and not all(map(replays_agree, record.evidence, self.request.rehearse())):
                raise CifarlabError(f"{self.folder}: its code has changed. Call cl.search again.")
            if (trials or budget) and (trials, budget) != (record.trials, record.budget):
                record.trials, record.budget = trials, budget
                self.folder.write_record(record)
            ledger = Ledger(self.folder, self.request)
            try:
                self.study = ledger.study
                ledger.discard_losers()
                if ledger.has_ready():
                    yield from self._search(ledger)
            finally:
                self.study, self.training = None, {}
            results = self.folder.results(ledger.study)
            if results.winner is None:
                first = results.designs[0]
                raise CifarlabError(f"All {ledger.designs} trials failed. Trial 0: {first.error}")
            if (run := self.folder.run(results.winner.number)).exists():
                won = self.request.resolved(results.winner.point)
                add_evidence(run, self.request.data_for(won.experiment), won.code, self.device)
                self.folder.publish(results.winner.number)

    def _search(self, ledger: Ledger) -> Generator[None, None, None]:
        with ExitStack() as stack:
            workers = stack.enter_context(self._workers(ledger.record))
            while self.training or ledger.has_ready():
                ledger.slots = workers.slots
                while len(self.training) < ledger.slots and ledger.has_ready():
                    trial = ledger.ready.popleft()
                    life = self._life(trial, ledger, workers)
                    self.training[ledger.design(trial).number] = stack.enter_context(closing(life))
                advance(self.training.values())
                yield

    def _life(self, trial: Trial, ledger: Ledger, workers: "Workers") -> Life:
        run = self.folder.run(ledger.design(trial).number)
        while (design := ledger.design(trial)).state == "running":
            ledger.commit()
            self.commits += 1
            try:
                task = Task(run.name, self.request.resolved(design.point), ledger.next_stop(design))
            except CifarlabError as error:  # Settings that are each fine, but not together.
                ledger.enter(trial, Outcome().failed(str(error)))
            else:
                ledger.enter(trial, (yield from workers.train(task)))
        del self.training[design.number]
        self.on_design(design, run)
        ledger.commit()
        self.commits += 1
        ledger.discard_losers()
        say(_report(design, ledger.designs, ledger.record))

    def _workers(self, record: SearchRecord) -> "AbstractContextManager[Workers]":
        request, options, root = self.request, self.request.options, self.folder.folder
        limits = options.max_parameters, self.log_to, record.made_in_format
        workshop = Workshop({None: request.data}, root, self.device, *limits)
        return open_workers(workshop, options.workers, self.cluster, str(record.created), request.sides)


def _report(design: Design, begun: int, record: SearchRecord) -> str:
    if design.error:
        return f"Trial {design.number} {design.state}: {design.error}"
    kind = "Finalist" if design.finalist else "Trial"
    score = f"{markup.score(record.metric['name'], design.score)} at epoch {design.epochs_trained}"
    of = f" ({begun} of {record.trials} begun)" if record.trials and not design.finalist else ""
    return f"{kind} {design.number} {design.state}: {score}, {design.parameters:,} parameters{of}"
