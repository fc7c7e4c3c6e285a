"""A search as a panel's job, with the full training of its winner."""

from collections.abc import Generator
from typing import Any

from cifarlab import markup
from cifarlab.analysis.as_code import IN_MEMORY, command_line, python_code
from cifarlab.analysis.chart import Chart
from cifarlab.analysis.views import RunView
from cifarlab.api.search import open_study, prepare_search, split_options
from cifarlab.checking import checked
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.formats.vega.pipeline import is_pipeline
from cifarlab.models.design.designer import ModelDesigner
from cifarlab.progress_bar import now_and_then
from cifarlab.tuning import display
from cifarlab.tuning.folder import PLANNED, SearchStore
from cifarlab.tuning.repeating import as_first_scaled, earlier_endings, limits_reached
from cifarlab.tuning.request import Options
from cifarlab.tuning.space import Space
from cifarlab.ui.drafts import Keywords, objects_in, plain, with_objects
from cifarlab.ui.job import Job
from cifarlab.ui.same_data import Source, has_moved

# In place of settings, a draft holds the text of a space that cannot be read, and why.
UNREAD = "unread space"
WORK_PER_BOARD, LONGEST_REST = 100, 10  # The board is drawn less often as it grows.


class SearchJob(Job):
    """`typed` is flat: the search's options, and the settings of its runs by their dotted names."""

    kind, stores, limits = "search", SearchStore, ("trials", "budget", "workers")

    def __init__(self, typed: Keywords, place: Keywords) -> None:
        super().__init__(typed, place)
        self.trains_winner = False  # If so, that is the work in hand, and `run` and `view` are the winner's.
        self.board, self.importance = markup.Html(), dict[str, float]()
        self.results: Any = None
        self._status, self._is_in_hand = "unfinished", False
        self._drawn: object = None
        self._record: Any = None  # As it was when last read.

    @staticmethod
    def first_draft(config: Any, given: Keywords) -> Keywords:
        if is_pipeline(read_config(config)):
            raise CifarlabError(f"{config} is a Vega pipeline, which the panel cannot edit. Use cl.search.")
        options, settings = split_options(config, given)
        settings.pop("log_to", None)
        return _flat(dict(options), Space(options.space, settings, cap=options.max_parameters).described())

    @property
    def keywords(self) -> Keywords:
        """For `cl.search`."""
        typed = dict(self.typed)
        if UNREAD in typed:
            raise CifarlabError(typed[UNREAD]["why"])
        if typed.get("model") == "design" and "model_args" in typed:
            typed["model"] = ModelDesigner.from_dict(typed.pop("model_args"))
        return typed

    def open(self, name: str) -> None:
        self.study = open_study(name, self.place["root"], device=self.place.get("device"))
        self._become(self.study.folder)

    def _make(self, overwrite: bool) -> SearchStore:
        self.study = prepare_search(**self.keywords | self.place, overwrite=overwrite)
        self._is_in_hand = True
        return self.study.folder

    def _recorded(self) -> Keywords:
        record = self.store.record()
        options = {key: record.plan[key] for key in PLANNED}
        # A draft that turns out to be a stored search still has its own limits.
        given = self._limits().model_dump(include=set(self.limits), exclude_none=True)
        asked = given if self._is_in_hand else {}
        if asked.keys() <= {"workers"}:
            asked |= {"trials": record.trials, "budget": record.budget}
        options |= asked
        self._record = record
        self.refresh()
        typed = {"name": self.store.name} | _flat(options, record.plan["settings"])
        return with_objects(typed, objects_in(self.typed))

    def refresh(self) -> None:
        """The board is drawn here, so that no button waits for it."""
        before, self._record = _limits_of(self._record), self.store.record()
        if (now := _limits_of(self._record)) != before:  # Someone has given it other limits.
            self.typed = {key: value for key, value in self.typed.items() if key not in before} | now
        journal, driver = self.study.journal, self.study.driver if self._is_in_hand else None
        stamp = journal.exists() and journal.stat().st_size, self.store.is_busy(), driver and driver.commits
        if self._drawn == stamp:
            return
        self._drawn, results = stamp, self.study.results
        self.results, self.importance = results, results.importance()
        self.board, self._status = (
            display.overview(results, self.importance, live=True),
            self.store.status(results),
        )

    def stored_status(self) -> str:
        return "unfinished" if self._status == "running" or self.trains_winner else self._status

    def has_more(self) -> bool:
        is_as_stored = all(self.typed.get(key) == getattr(self._record, key) for key in ("trials", "budget"))
        return super().has_more() or not is_as_stored

    def plan_start(self) -> None:
        self.plan_change(winner=False)

    def plan_change(self, **change: Any) -> None:
        """`winner` chooses between searching and training the winner. Left out, what was paused goes on."""
        self._limits()
        self.trains_winner = change.get("winner", self.trains_winner and self.state == "paused")

    def _limits(self) -> Options:
        return checked(Options, {key: self.typed[key] for key in self.limits if key in self.typed})

    def _go_on(self) -> Generator[Any]:
        if not self._is_in_hand:
            self._take_in_hand()
        if self.trains_winner:
            self.run = self.study.full_run()
            self.view = RunView(self.run.loop)
            yield from self.run.loop.steps([*self.run.observers, self.view])
            self.trains_winner = False
            return
        limits, self.run, self.view = self._limits(), None, None
        self.study.driver.request.options.workers = limits.workers
        draw_if_due = now_and_then(self.refresh, WORK_PER_BOARD, LONGEST_REST)
        steps = self.study.steps(limits.trials, limits.budget)
        try:
            for _ in steps:
                draw_if_due()
                yield
        finally:
            steps.close()
            self.typed = self._recorded()

    def _take_in_hand(self) -> None:
        """A search that was opened needs its data and the user's code to go on."""
        record, place = self.store.record(), self.place
        data = self.source or place["data"]
        if record.needs_objects:
            self.study = prepare_search(**self.keywords | place | Keywords(data=data))
        else:
            given = None if self.source else data
            self.study = open_study(self.store.name, place["root"], data=given, device=place.get("device"))
            self.study.driver.cluster, self.study.driver.log_to = place.get("cluster"), place.get("log_to")
        self._is_in_hand = True

    @property
    def recorded_source(self) -> Source:
        return self._record.data_source

    def code(self) -> tuple[str, ...]:
        keywords = self.without_usual_root(self.keywords | self.place)
        first, *later = calls = self._calls(keywords) if self.store else [keywords]
        extensions = (python_code(each, "search").partition("\nstudy = ")[2] for each in later)
        python = "\nstudy = ".join([python_code(first, "search"), *extensions])
        return python, "\n".join(dict.fromkeys(command_line(each, "search") for each in calls))

    def _calls(self, keywords: Keywords) -> list[Keywords]:
        """The keywords of each call that it takes to repeat the stored search."""
        record, limits = self._record, _limits_of(self._limits())
        if limits in ({}, _limits_of(record)):
            limits = limits_reached(record, self.results)
        endings = earlier_endings(self.results, limits.get("trials"))
        pinned = as_first_scaled(record, endings[0] if endings else limits.get("trials"))
        dropped = {"trials", "budget"} | ({"name"} if pinned else set())  # It is that of other options.
        data = self.source or (self.place["data"] if has_moved(record.data_source) else IN_MEMORY)
        same = {key: value for key, value in keywords.items() if key not in dropped} | pinned | {"data": data}
        last = {key: value for key, value in limits.items() if value}
        return [*(same | {"trials": ending} for ending in endings), same | last]

    def picture_line(self) -> str:
        results, winner = self.results, self.results.winner
        status = self._status if self.trains_winner else self.status
        at = [*map(str, list(self.study.driver.training))] if self._is_in_hand else []
        parts = [f"{status}, at trial {', '.join(at)}" if at else status, f"{len(results.designs)} trials"]
        if winner:
            score = f"{markup.spoken(results.measure)} {markup.score(results.measure, winner.score)}"
            parts.append(f"best: trial {winner.number}, validation {score}")
        return " · ".join(parts)

    def picture_charts(self) -> list[Chart]:
        return [display.curves(self.results), display.sizes(self.results)] if self.results.scored else []


def _limits_of(holder: Any) -> Keywords:
    return holder.model_dump(include={"trials", "budget"}, exclude_none=True)


def spread(settings: Keywords) -> Keywords:
    """Beside the search's own budget, that of each run goes by another name."""
    return {"trial_budget" if key == "budget" else key: value for key, value in settings.items()}


def _flat(options: Keywords, settings: Keywords) -> Keywords:
    usual = dict(Options.model_construct())
    typed = {key: value for key, value in options.items() if value != usual[key]} | spread(settings)
    if typed.get("space") == "simple-cnn":  # The settings spell it out.
        del typed["space"]
    if typed.get("hurdles") == {}:
        typed["hurdles"] = True
    design = typed["model"].to_dict() if isinstance(typed.get("model"), ModelDesigner) else typed.get("model")
    if isinstance(design, dict) and "layers" in design:
        typed |= {"model": "design", "model_args": plain(design)}
    return typed
