"""Starting a search, and opening one that exists."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cifarlab.analysis.observers import choose_observers
from cifarlab.api.pipeline import run_pipeline
from cifarlab.api.study import Study
from cifarlab.checking import checked
from cifarlab.data.ingest.options import is_request, take_data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Experiment, read_config
from cifarlab.files import Root
from cifarlab.formats.vega.pipeline import is_pipeline
from cifarlab.training.hardware import choose_device
from cifarlab.tuning.choices import from_text
from cifarlab.tuning.driver import Driver
from cifarlab.tuning.folder import SearchStore
from cifarlab.tuning.lookup import find_or_make_search
from cifarlab.tuning.pool import check_workers
from cifarlab.tuning.request import Options, Request
from cifarlab.tuning.space import default_space

NOT_GIVEN_WHEN_NONE = {*Options.model_fields, *CODE_SETTINGS, "recipe", "log_to"} - {"augment"}
NOT_IN_A_SPACE = {
    *Options.model_fields,
    "name",
    "root",
    "device",
    "overwrite",
    "cluster",
    "config",
    "progress",
    "data",
} - {"budget"}


def search(
    data: Any = None, *, config: str | Path | None = None, progress: bool = True, **options: Any
) -> Any:
    """Search to the end and return the Study. The same search again resumes; more `trials` extend it.

    Any setting of `cl.train` may be given, and one that is a list or a `cl.Range` is searched.

    Args:
        data: Anything that `load_data` takes. Its options may be given here too.
        config: A Vega pipeline file, or a YAML file of these options and settings.
        space: 'simple-cnn', 'cells', or a mapping of settings.
        algorithm: 'evolution' (the default), 'random', 'tpe', or an Optuna sampler; see `algorithm_args`.
        hurdles: True to stop weak trials early; or the epochs at which to judge them.
        trials: How many designs to try in all; 20 by default.
        budget: How long the whole search may take, such as '10min'. `trial_budget` limits each run.
        max_parameters: Larger designs are not trained.
        start: A design to try first, which also seeds evolution.
        workers: Processes to train in; by default this one, or one for each of several GPUs.
        cluster: The address of a Dask scheduler.
        name, root, device, overwrite, log_to: As for `cl.train`.
    """
    if config is not None and is_pipeline(read_config(config)):
        given = _given(options) | {"data": data}
        if is_request(data := take_data({}, given)) and data["what"] is None:
            raise CifarlabError(f"{config} is a Vega pipeline. Options for its data need --data (data=) too.")
        return run_pipeline(config, data, progress, given, prepare_search)
    return prepare_search(data, config=config, **options).run(progress=progress)


def prepare_search(
    data: Any = None,
    *,
    config: str | Path | None = None,
    name: str | None = None,
    root: Root = None,
    device: str | None = None,
    overwrite: bool = False,
    cluster: Any = None,
    **given: Any,
) -> Study:
    """The Study of these arguments, found or made, with nothing trained."""
    choose_device(device)
    options, settings = split_options(config, given)
    check_workers(options.workers, cluster)
    data, log_to = take_data(read_config(config), given | {"data": data}), settings.pop("log_to", None)
    choose_observers(log_to)
    request = Request(load_data(data, root=root), options, settings, root)
    folder, request = find_or_make_search(request, name, overwrite)
    return Study(folder, Driver(folder, request, cluster, device, log_to))


def split_options(config: str | Path | None, given: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The search's own options, and the settings of its runs. Keywords override the file."""
    layers = _given(read_config(config)), _given(given)
    take_data(*layers)  # The data and its options are neither, and their lists are not searched.
    settings: dict[str, Any] = {}
    chosen: dict[str, Any] = {}
    for layer in layers:
        space = layer.get("space")
        if isinstance(space, os.PathLike) or (isinstance(space, str) and space.endswith((".yml", ".yaml"))):
            space = read_config(os.fspath(space))
        if isinstance(space, Mapping):
            settings |= checked_space(space)
            del layer["space"]
        chosen |= {key: layer.pop(key) for key in Options.model_fields if key in layer}
        settings |= layer
    if "trial_budget" in settings:
        settings["budget"] = settings.pop("trial_budget")
    chosen.setdefault("space", default_space(settings))
    return checked(Options, chosen), settings


def checked_space(space: Mapping[str, Any]) -> Mapping[str, Any]:
    """A space holds the settings of runs, so its `budget` is each run's."""
    for key in space:
        if str(key).partition(".")[0] in NOT_IN_A_SPACE:
            raise CifarlabError(
                f"The space holds '{key}', which is an option of the search and not a setting of its runs. "
                "Give it beside the space."
            )
    return space


def open_study(name: str, root: Root = None, *, data: Any = None, device: str | None = None) -> Study:
    """A stored search. Give `data` to go on with one whose data was in memory or has moved."""
    return Study(SearchStore.named(name, root), data=data, device=device)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {k: v for k, v in options.items() if v is not None or k not in NOT_GIVEN_WHEN_NONE}
    return from_text(given, {*Experiment.model_fields, "recipe", "start", "algorithm_args"})
