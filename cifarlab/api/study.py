"""The search that users hold."""

import itertools
from collections.abc import Generator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cifarlab import markup
from cifarlab.analysis import sections
from cifarlab.analysis.as_code import IN_MEMORY, data_keywords
from cifarlab.analysis.document import save_document
from cifarlab.api.reports import of_groups
from cifarlab.api.run import Run
from cifarlab.checking import checked
from cifarlab.data.load import as_format_1, load_data, reopen
from cifarlab.errors import CifarlabError, listening
from cifarlab.resolving import resolve
from cifarlab.stored.loop import RunLoop
from cifarlab.training.balance import balancing, settled
from cifarlab.tuning import display
from cifarlab.tuning.choices import nest
from cifarlab.tuning.driver import Driver
from cifarlab.tuning.folder import PLANNED, SearchStore
from cifarlab.tuning.lookup import search_differences
from cifarlab.tuning.repeating import as_first_scaled, limits_reached
from cifarlab.tuning.request import Options, Request
from cifarlab.tuning.results import Design, Results

if TYPE_CHECKING:
    import optuna
    import pandas as pd

LENGTHS = ("epochs", "steps", "budget")


class Study:
    """A search, finished or not. It can be read while it runs, here or in another process."""

    def __init__(self, folder: SearchStore, driver: Driver | None = None, **reopening: Any) -> None:
        self.folder, self.name = folder, folder.name
        self.output: Path | None = None  # A Vega file's task folder,
        self.retrained: list[Run] = []  # and the runs of its full-training steps.
        self._driver, self._reopening = driver, reopening
        self._created = folder.record().created

    @property
    def optuna(self) -> "optuna.Study":
        """The Optuna study, for its plots and tools. Nothing done to it is stored."""
        return self.folder.open_journal()[1]

    @property
    def journal(self) -> Path:
        """The file that `optuna-dashboard` opens."""
        return self.folder.folder / "journal.log"

    @property
    def results(self) -> Results:
        return self.folder.results(self._driver.study if self._driver else None)

    @property
    def status(self) -> str:
        """'running', 'unfinished', 'finished' or 'failed'."""
        return self.folder.status(self.results)

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each design tried, with a column for each searched setting."""
        return self.results.table()

    @property
    def importance(self) -> "pd.Series":
        """Each searched setting's share in explaining validation accuracy."""
        import pandas as pd

        return pd.Series(self.results.importance(), name="importance", dtype=float)

    @property
    def best(self) -> Run:
        """The run with the best validation score among those trained in full."""
        self._check_not_replaced()
        winner = self.results.winner
        if winner is None:
            raise CifarlabError(f"{self.folder} has no trial trained in full yet. Let it run on.")
        store = self.folder.winning_run(winner.number)
        if self._driver is None and self._reopening.get("data") is None:
            return Run.of(RunLoop(store, device=self._reopening.get("device")))
        resolved = self.driver.request.resolved(winner.point)
        data = self.driver.request.data_for(resolved.experiment)
        return Run.of(RunLoop(store, data, resolved.code, self.driver.device))

    def settings(self, number: int | None = None) -> dict[str, Any]:
        """Keywords with which `cl.train` repeats a trial, by default the leading one."""
        request, design = self.driver.request, self._design(number)
        settings = request.space.settings(design.point)
        then, alone = vars(request.resolved(design.point).experiment), resolve(settings).experiment
        now = vars(settled(alone, balancing(request.data_for(alone), [alone])))
        # Its recipe may have changed since, and by itself it might choose another balance.
        settings |= {key: value for key, value in then.items() if value != now[key] and key != "init_from"}
        return {key: value for key, value in settings.items() if key not in design.unused}

    def full_run(self, number: int | None = None, **options: Any) -> Run:
        """The run that `train_best` trains, not yet started."""
        driver, design = self.driver, self._design(number)
        settings = {key: value for key, value in self.settings(design.number).items() if key not in LENGTHS}
        place = {"root": self.folder.root, "device": driver.device, "log_to": driver.log_to}
        if options.keys().isdisjoint(LENGTHS):
            experiment = vars(driver.request.resolved(design.point).experiment)
            settings |= {key: 2 * experiment[key] for key in LENGTHS if experiment[key]}
        return Run(driver.request.data, **settings | place | {"limit": None} | options)

    def train_best(self, number: int | None = None, *, progress: bool = True, **options: Any) -> Run:
        """Train the leading design from scratch, twice as long and with no `limit`, or as `options` say."""
        return self.full_run(number, **options).fit(progress)

    def steps(self, trials: int | None = None, budget: Any = None) -> Generator[None, None, None]:
        """Search a moment at a time; closing the generator pauses. The limits are totals."""
        self._check_not_replaced()
        limits = checked(Options, {"trials": trials, "budget": budget})
        return self.driver.steps(limits.trials, limits.budget)

    def run(self, trials: int | None = None, budget: Any = None, progress: bool = True) -> "Study":
        """Search until the study holds `trials` trials or has taken `budget`; by default, as last asked."""
        quiet = nullcontext() if progress else listening(lambda text: None)
        with quiet, closing(self.steps(trials, budget)) as steps:
            for _ in steps:
                pass
        return self

    def extend(self, trials: int, progress: bool = True) -> "Study":
        """Try this many more designs."""
        checked(Options, {"trials": trials})
        return self.run(len(self.results.designs) + trials, progress=progress)

    def save_report(self, path: str | Path = "report.html") -> Path:
        """Write one HTML file with every trial, the winner's settings and mistakes, and the command."""
        winner = self.results.winner
        groups = {self.name: [self.folder.winning_run(winner.number)]} if winner else {}
        details = of_groups(
            groups, sections.repeating(self._keywords(), "search"), lambda: self.best.validate()
        )
        return save_document(path, self.name, itertools.chain([("Results", self._repr_html_())], details))

    def delete(self) -> None:
        """Remove the study and its trials. Winners that were copied into the project stay."""
        self.folder.delete()

    @property
    def driver(self) -> Driver:
        if self._driver is None:
            self._driver = self._reopened(**self._reopening)
        return self._driver

    def summary(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        results = self.results
        winner = results.winner
        store = winner and self.folder.winning_run(winner.number)
        summary: dict[str, Any] = {
            "name": self.name,
            "best_val_accuracy": winner and winner.val_accuracy,
            f"best_val_{results.measure}": winner and winner.score,
            "best_name": store and store.name,
            "best_params": winner and winner.point,
            "trials": len(results.designs),
            "failed": sum(design.error is not None for design in results.designs),
            "epochs": sum(design.epochs_trained for design in results.designs),
            "seconds": results.seconds,
            "journal": str(self.journal),
        }
        if self.output is not None:
            summary |= {"output": str(self.output), "retrained": [run.summary() for run in self.retrained]}
        return summary

    def __str__(self) -> str:
        summary, measure = self.summary(), self.folder.record().metric["name"]
        failed = f" ({summary['failed']} failed)" if summary["failed"] else ""
        lines = [f"{self.folder}: {summary['trials']} trials{failed}, {summary['epochs']} epochs in all."]
        if summary["best_name"]:
            score = markup.score(measure, summary[f"best_val_{measure}"])
            lines.append(f"Best: run '{summary['best_name']}', validation {markup.spoken(measure)} {score}.")
            lines += [f"  {name}: {display.short(value)}" for name, value in summary["best_params"].items()]
        lines += [f"Retrained {run}" for run in self.retrained]
        return "\n".join(lines + ([f"Vega output: {self.output}"] if self.output else []))

    def __repr__(self) -> str:
        return f"<Study {self.name!r}>"

    def _repr_html_(self) -> markup.Html:
        results = self.results
        title = markup.heading(self.name, " ".join(str(self).splitlines()[:2]).partition(": ")[2])
        return markup.page(title, display.overview(results, results.importance()))

    def _keywords(self) -> dict[str, Any]:
        """Those of `cl.search` that repeat it."""
        record, request = self.folder.record(), self._driver and self._driver.request
        flat = dict(request.space.described() if request else record.plan["settings"])
        if record.needs_objects and not request:  # The record has only their names.
            flat |= dict.fromkeys(record.plan["code"].keys() & flat.keys(), IN_MEMORY)
        if "budget" in flat:
            flat["trial_budget"] = flat.pop("budget")
        options = {key: record.plan[key] for key in PLANNED} | limits_reached(record, self.results)
        options |= as_first_scaled(record, options["trials"])
        options["hurdles"] = True if options["hurdles"] == {} else options["hurdles"]
        data = data_keywords(record.data_source, self.folder.root)
        return {"data": data} | nest(flat) | {key: value for key, value in options.items() if value}

    def _check_not_replaced(self) -> None:
        if self.folder.record().created != self._created:
            raise CifarlabError(f"{self.folder} has been overwritten since this was made. Open it again.")

    def _design(self, number: int | None) -> Design:
        self._check_not_replaced()
        for design in self.results.ranking:
            if design.number == number or (number is None and design.score is not None):
                return design
        wanted = "result yet" if number is None else f"trial {number!r}"
        raise CifarlabError(f"{self.folder} has no {wanted}. See study.trials.")

    def _reopened(self, data: Any = None, device: str | None = None) -> Driver:
        record, root = self.folder.record(), self.folder.root
        if record.needs_objects or (data is None and record.data_source is None):
            raise CifarlabError(
                f"{self.folder} was given code or data that was in memory. "
                "Call cl.search again as you first did: that returns it, or resumes it."
            )
        loaded = reopen(record.data_source or {}) if data is None else load_data(data, root=root)
        loaded = as_format_1(loaded) if record.made_in_format == 1 else loaded
        options = Options(**{key: record.plan[key] for key in PLANNED})
        request = Request(loaded, options, record.plan["settings"], root, record, record.order)
        if (wanted := request.new_record()).plan["data"]["fingerprint"] != record.plan["data"]["fingerprint"]:
            raise CifarlabError(
                f"'{loaded.name}' is not the data that search '{self.name}' trained on: images, labels or their "
                f"order differ. Give that data with cl.open_study({self.name!r}, data=...), or search anew."
            )
        if lines := search_differences(record, wanted):
            raise CifarlabError("\n  ".join([f"{self.folder} cannot go on, since this has changed:", *lines]))
        return Driver(self.folder, request, None, device, None)
