"""A panel that runs a search while the kernel stays free, and then trains its winner."""

import json
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.analysis.views import RunView
from cifarlab.api.run import Run
from cifarlab.api.search import prepare_search, split_options
from cifarlab.api.study import Study
from cifarlab.data.ingest.options import take_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.files import project_root
from cifarlab.formats.vega.pipeline import is_pipeline
from cifarlab.progress_bar import now_and_then
from cifarlab.tuning.choices import leaves
from cifarlab.tuning.display import overview
from cifarlab.tuning.request import ALGORITHMS, DEFAULT_TRIALS
from cifarlab.tuning.space import SPACES, Space, simple_cnn_space
from cifarlab.ui.parts import YES_NO, JobPanel, button, field_grid, labelled
from cifarlab.ui.worker import STARTED, Worker, data_name

HINT = "One setting to a line. A list or a range is searched: lr: {low: 1e-4, high: 1e-2, log: true}"
LIMITS = {"trials": str(DEFAULT_TRIALS), "budget": "none", "max_parameters": "none", "workers": "automatic"}
BESIDE_THE_FORM = ("root", "device", "cluster", "overwrite", "log_to")
WORK_PER_DRAWING = 20  # The board is drawn less often as it grows, so that it takes a twentieth of the time.


class SearchJob(Worker):
    """The search that `prepare` gives or, while that is None, the training of the last search's winner."""

    def __init__(self, key: object) -> None:
        super().__init__(self._work)
        self.key = key
        self.prepare: Callable[[], Study] | None = None
        self.study: Study | None = None
        self.run: Run | None = None
        self.view: RunView | None = None

    def _work(self) -> Generator[Any]:
        self.messages.clear()
        if self.prepare:
            self.study, self.run, self.view = self.prepare(), None, None
            yield from self.study.steps()
        elif self.study:
            self.run = self.study.full_run()
            self.view = RunView(self.run.loop)
            yield from self.run.loop.steps([*self.run.observers, self.view])


class SearchPanel(JobPanel):
    """Takes the arguments of `cl.search`, as the form's first values.

    If a panel's search is going under this name or, with no name, on this data, the new panel attaches to it.
    """

    worker: SearchJob

    def __init__(self, data: Any = None, **given: Any) -> None:
        self._place = {key: given.pop(key) for key in BESIDE_THE_FORM if key in given}
        given["data"] = data
        data = take_data(read_config(given.get("config")), given)
        self._place |= {"data": data, "root": project_root(self._place.get("root"))}
        name = given.pop("name", None)
        self.form = SearchForm(given.pop("config", None), name, given)
        train = button("Train the winner fully", self.train_winner, icon="trophy")
        self.winner, self.board = widgets.HTML(), widgets.HTML()
        self._drawn: tuple[Any, ...] = ()
        self._result, self._paint_board_if_due = "", now_and_then(self._paint_board, WORK_PER_DRAWING, 5)
        self._lay_out({"Train": train}, [], [], [self.winner, self.board])
        key = self._place["root"], name or data_name(data)
        going = (job for job in STARTED if isinstance(job, SearchJob) and job.busy and job.key == key)
        self._attach(next(going, SearchJob(key)))

    @property
    def study(self) -> Study | None:
        return self.worker.study

    def start(self) -> None:
        """Search as the form says. The same search again resumes, and more trials extend it."""
        if not self.worker.busy:
            self.worker.prepare = self._prepare
            self.worker.start()

    def train_winner(self) -> None:
        """Train the leading design as `Study.train_best` does, or go on with that."""
        if self.study and not self.worker.busy:
            self.worker.prepare = None
            self.worker.start()

    def wait(self, timeout: float | None = None) -> Study | None:
        """Block until the work halts, and return the study. A failure is raised here."""
        super().wait(timeout)
        return self.study

    def _prepare(self) -> Study:
        study = prepare_search(**self.form.arguments() | self._place)
        self._place.pop("overwrite", None)  # Or else resuming would start afresh.
        return study

    def _paint(self) -> None:
        job, study = self.worker, self.worker.study
        self.buttons["Start"].description = "Resume" if job.state == "paused" and job.prepare else "Start"
        self.winner.value = job.view.html(job.state) if job.view else ""
        if study and self._drawn != (study, study.driver.commits, job.busy):
            paint = self._paint_board_if_due if job.busy else self._paint_board
            paint(study)
        can_pause = job.state == "running" and job.background
        enabled = {"Start": not job.busy, "Pause": can_pause, "Train": bool(study) and not job.busy}
        status = [] if job.state == "idle" else [markup.heading(study.name if study else "", self._status())]
        self._show(enabled, [*status, *map(markup.note, job.messages[-1:])], self._result)

    def _status(self) -> str:
        job = self.worker
        if not job.prepare:
            return f"training the winner: {job.state}"
        trials = ", ".join(map(str, list(job.study.driver.training))) if job.study else ""
        hint = "; interrupt the kernel to pause" if job.busy and not job.background else ""
        return job.state + (f", at trial {trials}" if trials else "") + hint

    def _paint_board(self, study: Study) -> None:
        self._drawn, results = (study, study.driver.commits, self.worker.busy), study.results
        importance = results.importance()
        self.board.value = overview(results, importance, live=True)
        if not self.worker.busy:
            self._result = markup.folded(" ".join(str(study).splitlines()[:2]), overview(results, importance))


class SearchForm:
    """Options as fields, and the space as text. What text cannot hold, such as a model class, is passed on."""

    def __init__(self, config: Any, name: str | None, given: dict[str, Any]) -> None:
        if is_pipeline(read_config(config)):
            raise CifarlabError(f"{config} is a Vega pipeline, which the panel cannot edit. Use cl.search.")
        options, settings = split_options(config, given)
        described = Space(options.space, settings, cap=options.max_parameters).described()
        if "budget" in described:
            described["trial_budget"] = described.pop("budget")
        self._options, self._objects = options, {k: v for k, v in described.items() if not _as_line(k, v)}
        keys = sorted(described, key=lambda key: key.startswith("model"))
        text = "".join(_as_line(key, described[key]) for key in keys)
        self.space = widgets.Textarea(text, rows=min(max(text.count("\n") + 1, 4), 8), placeholder=HINT)
        spaces = [("as listed", ""), *((space, space) for space in SPACES)]
        self.preset = widgets.Dropdown(options=spaces, value=options.space or "")
        self.preset.observe(self._preset_picked, "value")
        known = list(ALGORITHMS)
        chosen = options.algorithm if options.algorithm in known else "your own"
        self.algorithm = widgets.Dropdown(options=list(dict.fromkeys([*known, chosen])), value=chosen)
        self.hurdles = widgets.Dropdown(options=YES_NO, value=options.hurdles is not None)
        stated = {key: str(getattr(options, key) or "") for key in LIMITS}
        self.limits = {key: widgets.Text(stated[key], placeholder=usual) for key, usual in LIMITS.items()}
        self._texts = {"name": widgets.Text(name or "", placeholder="automatic"), **self.limits}
        fields = {"network": self.preset, "algorithm": self.algorithm, "hurdles": self.hurdles, **self._texts}
        grid = field_grid([labelled(label, field) for label, field in fields.items()], 170)
        own = f" (and your own {', '.join(self._objects)})" if self._objects else ""
        self.widget = widgets.VBox([grid, labelled(f"space{own}", self.space, HINT)])

    def arguments(self) -> dict[str, Any]:
        """What `cl.search` should be given."""
        options = self._options
        same_algorithm = self.algorithm.value in ("your own", options.algorithm)
        return {
            **self._objects,
            **(_read_space(self.space.value) if self.space.value.strip() else {}),
            **{key: field.value.strip() for key, field in self._texts.items() if field.value.strip()},
            "space": "cells" if self.preset.value == "cells" else None,
            "start": options.start if self.preset.value == (options.space or "") else None,
            "algorithm": options.algorithm if same_algorithm else self.algorithm.value,
            "algorithm_args": options.algorithm_args if same_algorithm else {},
            "hurdles": self.hurdles.value and (options.hurdles or True),
        }

    def _preset_picked(self, change: dict[str, Any]) -> None:
        if change["new"]:
            self._objects.pop("model", None)
            kept = [line + "\n" for line in self.space.value.splitlines() if not line.startswith("model")]
            preset = leaves(simple_cnn_space() if change["new"] == "simple-cnn" else {})
            self.space.value = "".join(kept + [_as_line(".".join(place), value) for place, value in preset])


def _read_space(text: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "space"
        path.write_text(text, encoding="utf-8")
        try:
            return read_config(path)
        except CifarlabError as error:
            raise CifarlabError(str(error).replace(str(path), "The space")) from None


def _as_line(key: str, value: Any) -> str:
    """JSON is YAML. Empty if the value is an object."""
    try:
        return f"{key}: {json.dumps(value, ensure_ascii=False)}\n"
    except TypeError:
        return ""
