"""Vega's pipeline files and model descriptions, translated to cifarlab's settings."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cifarlab.checking import checked
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.formats.vega import schema
from cifarlab.models.importing import import_object, is_import_path
from cifarlab.yaml_file import read_yaml

RECIPE = "simple-cnn"  # It supplies what a file leaves unsaid, Vega's pad-and-crop included.
SIMPLE_CNN = ("SimpleCnn", "SimpleCnnModel", "simple-cnn")
ALGORITHMS = {"RandomSearch": "random", "random": "random", "evolution": "evolution", "tpe": "tpe"}
TORCH_CLASSES = {"optim": "optimizer", "lr_scheduler": "schedule", "loss": "loss"}
# Where `ref` may stand.
SECTIONS = (schema.StepKeys.model_fields, {*schema.DatasetKeys.model_fields, *TORCH_CLASSES})
MAX_REFERENCES = 20


class PipelineStep(NamedTuple):
    """A search if it has a `space`; otherwise it retrains the descriptions in `models`, a file or folder."""

    name: str
    place: str
    data: str | None
    settings: dict[str, Any]
    space: dict[str, Any] | None
    algorithm: schema.AlgorithmKeys
    models: str | None


class PipelineFile(NamedTuple):
    task: schema.TaskKeys
    steps: list[PipelineStep]


def is_pipeline(document: Mapping[str, Any]) -> bool:
    return "pipeline" in document


def read_pipeline(path: str | Path, own_model: Any = None) -> PipelineFile:
    """`own_model` stands in for the networks that the file names."""
    document = read_yaml(path)
    shared = {key: document[key] for key in document.keys() & {"pipeline", "general"}}
    top = checked(schema.FileKeys, shared, f"{path}: ")
    for key, value in document.items():
        # A step that the pipeline leaves out is switched off, and may still be referred to.
        if key not in ("pipeline", "general", *top.pipeline) and not (
            isinstance(value, dict) and "pipe_step" in value
        ):
            hint = did_you_mean(key, ["general", *top.pipeline])
            raise CifarlabError(f"{path}: '{key}' is neither 'general' nor a step with a pipe_step.{hint}")
    steps = []
    for name in top.pipeline:
        if not isinstance(document.get(name), dict) or top.pipeline.count(name) > 1:
            raise CifarlabError(
                f"{path}: pipeline names '{name}', which needs a section of its own and one place in the list."
                + did_you_mean(name, document.keys() - {name, "pipeline"})
            )
        place, section = f"{path}: {name}.", _followed(document[name], document, path)
        if (
            own_model is None
        ):  # Another network is the first thing to hear of, since no other key can mend it.
            for key in ("search_space", "model"):
                _check_networks(section.get(key), f"{place}{key}.")
        steps.append(_step(name, place, checked(schema.StepKeys, section, place)))
    return PipelineFile(top.general.task, steps)


def _check_networks(description: Any, place: str) -> None:
    """Look at every module that a search space or a `model` section describes."""
    for module, content in description.items() if isinstance(description, dict) else ():
        if module == "model_desc":
            _check_networks(content, f"{place}{module}.")
        elif isinstance(content, dict) and (key := "name" if "name" in content else "type") in content:
            _check_network(content[key], f"{place}{module}.{key}")
        elif isinstance(content, dict) and len(content) == 1:  # Vega also takes {ResNetVariant: {...}}.
            _check_network(next(iter(content)), f"{place}{module}")


def _check_network(network: Any, place: str) -> None:
    if network not in SIMPLE_CNN and not is_import_path(str(network)):
        raise CifarlabError(
            f"{place} is {network!r}.{did_you_mean(network, SIMPLE_CNN)} Of Vega's networks only SimpleCnn "
            "runs here. Use it, or your own class as module:Name."
        )


def module_of(description: Mapping[str, Any], place: str) -> tuple[str, dict[str, Any]]:
    """The name and content of the one module in a search space or a model description."""
    names = description.get("modules", description.get("module"))
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or len(names) != 1 or not isinstance(description.get(str(names[0])), dict):
        raise CifarlabError(
            f"{place}modules is {names!r}. It should name one section beside it, as in [custom]; "
            "join several modules in one class of your own."
        )
    others = {key: value for key, value in description.items() if key not in ("modules", "module", names[0])}
    checked(schema.SpaceKeys, others, place)
    return names[0], description[names[0]]


def model_settings(description: Mapping[str, Any], place: str, own: Any = None) -> dict[str, Any]:
    """`model` and `model_args` for a description, lists and all. `own` stands in for the network it names."""
    module, content = module_of(description, place)
    key = "name" if "name" in content else "type"
    network, place = content.get(key), f"{place}{module}.{key}"
    arguments = {name: value for name, value in content.items() if name != key}
    if isinstance(own, str):
        network, place, own = own, "model", None
    if own is None and network in SIMPLE_CNN:
        return {"model": "simple-cnn", "model_args": {"desc": arguments}}
    if own is None:
        _check_network(network, place)
    factory = import_object(place, str(network)) if own is None else own
    takes_desc = callable(factory) and "desc" in inspect.signature(factory).parameters
    model_args = {"desc": arguments} if takes_desc else arguments
    return {"model": network if own is None else own, "model_args": model_args}


def search_arguments(step: PipelineStep, own_model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What `cl.search` needs for a step, with `given` overriding the file."""
    name = step.algorithm.type
    if "algorithm" not in given and name not in ALGORITHMS and ":" not in name:
        raise CifarlabError(
            f"{step.place}search_algorithm.type is {name!r}.{did_you_mean(name, ALGORITHMS)} "
            "Use RandomSearch, evolution, tpe, or your own Optuna sampler as module:Name."
        )
    algorithm = {"algorithm": ALGORITHMS.get(name, name), "algorithm_args": step.algorithm.params}
    return {
        **step.settings,
        **model_settings(step.space or {}, f"{step.place}search_space.", own_model),
        **({} if "algorithm" in given else algorithm),
        **({} if "budget" in given else {"trials": step.algorithm.max_samples}),
        **given,
    }


def description_of(step: PipelineStep, model_args: dict[str, Any]) -> dict[str, Any]:
    """The step's search space with each list replaced by its choice."""
    module, content = module_of(step.space or {}, step.place)
    chosen = model_args if "desc" in content else model_args.get("desc", model_args)
    picked = {key: chosen.get(key, content[key]) for key in content}
    return {"type": "SearchSpace", "modules": [module], module: picked}


def _step(name: str, place: str, step: schema.StepKeys) -> PipelineStep:
    sources = {"pipe_step.models_folder": step.pipe_step.models_folder, "model": step.model.model_desc_file}
    given = [key for key, value in sources.items() if value]
    searches = step.pipe_step.type == "NasPipeStep"
    unused = given if searches else sorted(step.model_fields_set & {"search_space", "search_algorithm"})
    if unused:
        raise CifarlabError(f"{place}{unused[0]} has no meaning in a {step.pipe_step.type}. Remove it.")
    if searches:
        module_of(step.search_space or {}, f"{place}search_space.")
    elif len(given) != 1:
        raise CifarlabError(
            f"{place[:-1]} needs either pipe_step.models_folder or model.model_desc_file. Give one."
        )
    dataset = step.dataset
    settings = {"recipe": RECIPE, **dict(_trainer_settings(step.trainer))}
    shared = (dataset.common, dataset)
    if batch_size := next((part.batch_size for part in (dataset.train, *shared) if part.batch_size), None):
        settings["batch_size"] = batch_size
    if portion := _agreed("train_portion", place, [dataset.train, dataset.valid, dataset.val], shared):
        if portion == 1 and searches:
            raise CifarlabError(
                f"{place}dataset: train_portion is 1, which leaves nothing to validate on, "
                "and a search never uses the test set. Use 0.9."
            )
        settings["val_fraction"] = round(1 - portion, 12)
    path = _agreed("data_path", place, [dataset.train, dataset.valid, dataset.val, dataset.test], shared)
    data = path or schema.DATA_SETS.get(dataset.type or "")
    models = sources[given[0]] if given else None
    return PipelineStep(name, place, data, settings, step.search_space, step.search_algorithm, models)


def _agreed(
    key: str, place: str, splits: list[schema.LoaderKeys], shared: tuple[schema.LoaderKeys, ...]
) -> Any:
    """The one value that the splits give, or else the one they inherit."""
    values = {getattr(split, key) for split in splits} - {None}
    if len(values) > 1:
        raise CifarlabError(
            f"{place}dataset gives {key} as {' and '.join(map(str, sorted(values)))}. Give one."
        )
    return next(filter(None, [*values, *(getattr(part, key) for part in shared)]), None)


def _trainer_settings(trainer: schema.TrainerKeys) -> Iterator[tuple[str, Any]]:
    for key in ("epochs", "seed", "grad_clip"):
        if getattr(trainer, key) is not None:
            yield key, getattr(trainer, key)
    for section, key in TORCH_CLASSES.items():
        if (named := getattr(trainer, section)) is None:
            continue
        arguments = (named.model_extra or {}) | named.params
        if key == "optimizer":
            # The class gets the arguments that the file gives it, and for the rest keeps torch's defaults.
            defaults = {"weight_decay": 0.01 if named.type == "AdamW" else 0.0, "momentum": 0.0}
            lifted = {name: arguments.pop(name) for name in ("lr", *defaults) if name in arguments}
            yield from (defaults | lifted).items()
        yield key, named.type
        # Only a search space's lists are choices; a tuple is a fixed value.
        yield f"{key}_args", {name: tuple(v) if isinstance(v, list) else v for name, v in arguments.items()}


def _followed(section: Any, document: dict[str, Any], path: str | Path, depth: int = 0) -> Any:
    """A section in which each `ref` is replaced by what it names, overridden by the keys beside it."""
    if not isinstance(section, dict):
        return section
    section, followed = dict(section), 0
    while "ref" in section:
        if (followed := followed + 1) > MAX_REFERENCES:
            raise CifarlabError(f"{path}: ref {section['ref']!r} leads back to itself. Name another section.")
        reference = section.pop("ref")
        target: Any = document
        for key in str(reference).split("."):
            if not isinstance(target.get(key), dict):
                hint = did_you_mean(key, target) or " Name a section, such as nas.trainer."
                raise CifarlabError(f"{path}: ref is {reference!r}, but there is no section '{key}'.{hint}")
            target = target[key]
        section = _merged(target, section)
    inner = SECTIONS[depth] if depth < len(SECTIONS) else ()
    return {k: _followed(v, document, path, depth + 1) if k in inner else v for k, v in section.items()}


def _merged(below: Any, above: Any, key: str = "") -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    if key in TORCH_CLASSES and above.get("type") not in (None, below.get("type")):
        return above  # One class's arguments would not suit another.
    return below | {name: _merged(below.get(name), value, name) for name, value in above.items()}
