"""Training every combination of some settings, each with several seeds."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from cifarlab.analysis.as_code import command_line, data_keywords, python_code
from cifarlab.analysis.comparison import check_split
from cifarlab.analysis.grid_rows import find_row, name_of
from cifarlab.analysis.observers import choose_observers
from cifarlab.api.grid_reader import GridReader
from cifarlab.api.grid_runs import GridRuns
from cifarlab.api.grid_training import GridTraining
from cifarlab.api.grids import Grid
from cifarlab.api.train import seeds_of
from cifarlab.checking import checked
from cifarlab.data.ingest.options import DATA_KEYS
from cifarlab.errors import CifarlabError, listening
from cifarlab.experiment import Experiment, read_config
from cifarlab.files import Root, project_root
from cifarlab.resolving import resolve
from cifarlab.stored.folder import check_name
from cifarlab.stored.grid_store import GridRecord, GridStore
from cifarlab.stored.origin import run_named
from cifarlab.stored.store import BEST
from cifarlab.training.hardware import choose_device
from cifarlab.tuning.axes import MOST_RUNS, Combination, combinations, merged
from cifarlab.tuning.choices import from_text
from cifarlab.tuning.pool import check_workers
from cifarlab.tuning.request import USUAL_VAL_FRACTION

JSON_AS_TEXT = {*Experiment.model_fields, "recipe", "data", "variants", "harder"}


class GridOptions(BaseModel, extra="forbid"):
    """The arguments of a grid that are not settings of its runs."""

    seeds: Any = None
    seed: Any = None
    baseline: Any = 0
    split: str = "validation"
    paired: bool = False
    workers: int | None = Field(None, ge=1, le=256)
    log_to: Any = None


def grid(
    data: Any = None,
    recipe: Any = None,
    *,
    config: str | Path | None = None,
    name: str | None = None,
    root: Root = None,
    device: str | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    progress: bool = True,
    **given: Any,
) -> Grid:
    """Train every combination with each seed, and return the Grid. Runs that the project has are not trained again.

    Any setting of `cl.train` may be given, `data` and `recipe` too. A list is an axis, and so is a mapping of
    names to values.

    Args:
        variants: One more axis, of names with the settings that each changes.
        seeds: How many seeds, 3 by default, or a list of them.
        baseline: The values of the combination that the others are compared with; by default the first.
        split: What the table shows: 'validation', or 'test'. The ranks are always by validation.
        paired: Judge the differences seed by seed.
        config: A YAML file of these options and settings.
        overwrite: Train every run afresh, in place of the grid of this name.
        workers, cluster: As for `cl.search`.
        name, root, device, log_to: As for `cl.train`.
    """
    stated = {key: value for key, value in (("data", data), ("recipe", recipe)) if value is not None}
    in_file, typed = read_config(config), from_text(stated | given, JSON_AS_TEXT)
    for key in in_file.pop("pass_again", None) or ():
        if key not in typed:
            raise CifarlabError(f"{config} needs {key} beside it, since that was in memory. Give {key} too.")
    options = _take_options(in_file, typed)
    choose_device(device)
    choose_observers(options.log_to)
    check_workers(options.workers, cluster)
    name = None if name is None else check_name(name)
    planned = combinations(in_file, typed, len(seeds := _seeds(options)))
    baseline = find_row([each.labels for each in planned], options.baseline)
    notes = _share_validation(planned, check_split(options.split))

    runs = GridRuns(root := project_root(root), device, seeds, overwrite)
    try:
        for combination in planned:
            with _blaming(combination):
                start = combination.settings.get("init_from")
                if cluster is not None and isinstance(start, str) and (origin := run_named(start, root)):
                    combination.settings["init_from"] = origin.folder / BEST  # Workers have no project.
                runs.add(combination)
        shown: dict[str, Any] = {"baseline": baseline, "split": options.split, "paired": options.paired}
        notes += runs.notes
        record = GridRecord(created=time.time(), seeds=seeds, cells=runs.cells, notes=notes, **shown)
        record.call = _call(merged(in_file, typed), options, record, runs)
        label = f"{next(iter(runs.loaded.values())).name[:12]}-grid"
        folder = GridStore.find_or_make(root, name, label, record, runs.found, overwrite)
    except BaseException:
        runs.discard()
        raise
    with folder.writing(), nullcontext() if progress else listening(lambda text: None):
        folder.replace_record(record, overwrite)
        runs.settle()
        GridTraining(folder, record, runs).run(options.workers, cluster, options.log_to)
    if all(member.error for member in record.members):
        raise CifarlabError(f"Every run of the grid failed. The first: {record.members[0].error}")
    result = Grid(GridReader(folder, record, runs.materials))
    if options.split == "test":
        result.test()  # Now, while the data and the user's code are at hand.
    return result


def _call(keywords: dict[str, Any], options: GridOptions, record: GridRecord, runs: GridRuns) -> list[str]:
    if len(runs.loaded) > 1:
        return []
    keywords = {key: value for key, value in keywords.items() if key not in DATA_KEYS}
    (data,) = runs.loaded.values()
    keywords |= {"data": data_keywords(data.source, runs.root), "seeds": record.seeds}
    keywords |= options.model_dump(include={"split", "paired"}, exclude_defaults=True)
    keywords |= {"baseline": record.baseline} if record.baseline else {}
    return [command_line(keywords, "grid"), python_code(keywords, "grid")]


def _take_options(*layers: dict[str, Any]) -> GridOptions:
    chosen: dict[str, Any] = {}
    for layer in layers:
        chosen |= {
            key: value for key in GridOptions.model_fields if (value := layer.pop(key, None)) is not None
        }
    return checked(GridOptions, chosen)


def _seeds(options: GridOptions) -> list[int]:
    if isinstance(options.seeds, int) and options.seeds > MOST_RUNS:
        raise CifarlabError(f"seeds is {options.seeds:,}, but a grid has at most {MOST_RUNS:,} runs.")
    if not isinstance(options.seed, Iterable) or isinstance(options.seed, str):
        return seeds_of(3 if options.seeds is None else options.seeds, options.seed or 0)
    if options.seeds is not None:
        raise CifarlabError("seed is a list, and seeds is given too. Give the list as seeds.")
    return seeds_of(options.seed, 0)


def _share_validation(planned: list[Combination], split: str) -> list[str]:
    """Recipes hold out different shares of the images, or none. Unless the user gave one, all get the largest."""
    unset: list[tuple[Combination, float]] = []
    for combination in planned:
        with _blaming(combination):
            if combination.settings.get("folds") and combination.settings.get("fold") is None:
                raise CifarlabError(
                    "folds is given, but a grid repeats by seeds. Leave it out, or give a fold."
                )
            experiment = resolve(combination.settings | {"metric": None, "patience": None}).experiment
            if "val_fraction" not in combination.settings and not experiment.folds:
                unset.append((combination, experiment.val_fraction))
            elif not experiment.validates and split != "test":
                raise CifarlabError(
                    "there are no validation images to rank by. Use val_fraction=0.1, or split='test'."
                )
    shared = max((own for _, own in unset), default=0) or USUAL_VAL_FRACTION
    for combination, _ in unset:
        combination.settings["val_fraction"] = shared
    if all(own == shared for _, own in unset):
        return []
    return [
        f"All runs hold out {shared:.0%} of the training images for validation, whatever their recipe says. "
        "With val_fraction=0 and split='test' they train on all."
    ]


@contextmanager
def _blaming(combination: Combination) -> Iterator[None]:
    try:
        yield
    except CifarlabError as error:
        raise CifarlabError(f"With {name_of(combination.labels)}: {error}") from error
    except Exception as error:  # Of the user's own code, whose traceback they need.
        error.add_note(f"In the grid's combination {name_of(combination.labels)}.")
        raise
