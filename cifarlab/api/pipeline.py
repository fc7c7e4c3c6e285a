"""Running a Vega pipeline file: its searches, its full-training steps and its output folders."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cifarlab.api.run import Run
from cifarlab.api.study import Study
from cifarlab.data.dataset import Data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError, DivergedError, listening, say
from cifarlab.files import project_root
from cifarlab.formats.vega import pipeline as vega
from cifarlab.formats.vega.output import StepOutput, read_descriptions
from cifarlab.stored.store import RunStore
from cifarlab.tuning.request import Options
from cifarlab.tuning.results import Design

SEARCH_ONLY = {*Options.model_fields, "cluster", "trial_budget"}
PLACE = ("root", "device", "overwrite", "log_to")


@dataclass
class Retraining:
    """The result of a pipeline that holds no search."""

    output: Path
    retrained: list[Run]

    @property
    def best(self) -> Run:
        return max(self.retrained, key=lambda run: run.val_accuracy or 0)

    def summary(self) -> dict[str, Any]:
        best = {"best_val_accuracy": self.best.val_accuracy, "best_name": self.best.name}
        runs = [run.summary() for run in self.retrained]
        return {"name": self.output.name, **best, "output": str(self.output), "retrained": runs}

    def __str__(self) -> str:
        return "\n".join([*(f"Retrained {run}" for run in self.retrained), f"Vega output: {self.output}"])


def run_pipeline(
    path: str | Path, data: Any, progress: bool, given: dict[str, Any], prepare: Callable[..., Study]
) -> Study | Retraining:
    """`given` overrides the file in every step. The result is the last search's."""
    pipeline, root = vega.read_pipeline(path, given.get("model")), given.get("root")
    if "space" in given:
        raise CifarlabError(f"{path} has its own search_space, but space is given too. Keep one.")
    name, own_model = given.pop("name", None), given.pop("model", None)
    training = {key: value for key, value in given.items() if key not in SEARCH_ONLY}
    searches = [step for step in pipeline.steps if step.space]
    loaded = _data_by_step(pipeline, data, root)
    fingerprints = {
        step.name: _check_early(step, {s.name for s in pipeline.steps[:index]}, loaded[step.name], training)
        for index, step in enumerate(pipeline.steps)
        if step.models
    }
    studies = {
        step.name: prepare(
            loaded[step.name],
            name=f"{name}-{step.name}" if name and step is not searches[-1] else name,
            **step.search_arguments(own_model, given),
        )
        for step in searches
    }
    # The time stamp is the first search's, so that a resumed pipeline finds its folder again.
    began = next((study.folder.record().created for study in studies.values()), time.time())
    stamp = f"{time.strftime('%m%d.%H%M%S', time.localtime(began))}.{int(began % 1 * 1000):03}"
    base = project_root(root) / Path(pipeline.task.local_base_path).expanduser()
    task, overwrite = base / (pipeline.task.task_id or stamp), given.get("overwrite", False)
    retrained = []
    for step in pipeline.steps:
        if study := studies.get(step.name):
            owner = f"{study.name} {study.folder.record().created}"
            _search(step, study, StepOutput(task, step.name, owner, overwrite), progress)
        else:
            source = Path(step.models.replace("{local_base_path}", str(task))).expanduser()
            settings = step.settings | training
            work = {key: value for key, value in settings.items() if key not in PLACE}
            owner = json.dumps([step.models, work, fingerprints[step.name]], default=lambda thing: "object")
            output = StepOutput(task, step.name, owner, overwrite)
            retrained += _retrain(source, loaded[step.name], settings, own_model, output, progress)
    if not searches:
        return Retraining(task, retrained)
    result = studies[searches[-1].name]
    result.output, result.retrained = task, retrained
    return result


def _check_early(step: vega.PipelineStep, earlier: set[str], data: Data, training: dict[str, Any]) -> str:
    """Report a mistake in a full-training step before an hour's search. Gives the fingerprint of its data."""
    with tempfile.TemporaryDirectory() as scratch, listening(lambda text: None):
        try:
            run = Run(data, **step.settings | training | {"root": scratch, "init_from": None})
        except CifarlabError as error:
            raise CifarlabError(f"{step.place}trainer: {error}") from error
    source = Path(step.models).expanduser()
    if "{local_base_path}" not in step.models and earlier.isdisjoint(source.parts):
        read_descriptions(source)
    return run.data.fingerprint


def _data_by_step(pipeline: vega.PipelineFile, data: Any, root: Any) -> dict[str, Data]:
    """`data` stands in for every data_path. A step that names no data takes the one before's."""
    if data is not None:
        return dict.fromkeys((step.name for step in pipeline.steps), load_data(data, root=root))
    loaded, load, source = {}, cache(load_data), None
    for step in pipeline.steps:
        source = step.data or source
        try:
            loaded[step.name] = load(source, root=root)
        except CifarlabError as error:
            raise CifarlabError(
                f"{step.place}dataset: {error} --data (data=) stands in for data_path."
            ) from error
    return loaded


def _search(step: vega.PipelineStep, study: Study, output: StepOutput, progress: bool) -> None:
    space, written = study.driver.request.space, set()
    counts: dict[int, int] = {}  # Vega counts designs from 1, while finalists take trial numbers too.

    def write(design: Design, run: RunStore) -> None:
        if design.number not in counts:
            counts.update({each.number: count for count, each in enumerate(study.results.designs, 1)})
        description = step.description(space.settings(design.point).get("model_args", {}))
        output.write(counts[design.number], description, design.val_accuracy, design.error, run)
        written.add(design.number)

    study.driver.on_design = write
    study.run(progress=progress)
    for design in study.results.designs:  # In case the task folder is new to a study that is not.
        if design.number not in written:
            write(design, study.folder.run(design.number))


def _retrain(
    source: Path, data: Data, settings: dict[str, Any], own_model: Any, output: StepOutput, progress: bool
) -> list[Run]:
    descriptions = read_descriptions(source)
    models = {
        n: vega.model_settings(text, f"{file}: ", own_model) for n, (file, text) in descriptions.items()
    }
    runs, failures = [], []
    for number, (file, description) in descriptions.items():
        error = None
        try:
            run = Run(data, **vega.AS_IN_VEGA | models[number] | settings)
        except CifarlabError as refusal:
            failures.append(f"{file.name}: {refusal}")
            continue
        try:
            runs.append(run.fit(progress))
        except DivergedError as divergence:
            failures.append(f"{file.name}: {(error := str(divergence))}")
        output.write(number, description, run.val_accuracy, error, run.store)
    if not runs:
        raise CifarlabError(f"No description in {source} could be trained. {failures[0]}")
    for failure in failures:
        say(failure)
    return runs
