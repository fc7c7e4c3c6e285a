"""Vega's pipeline files and model descriptions, translated to cifarlab's settings."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cifarlab.checking import checked
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.formats.vega import schema
from cifarlab.models.importing import import_object, is_import_path
from cifarlab.yaml_file import read_yaml

RECIPE = "simple-cnn"  # It supplies what a file leaves unsaid, Vega's pad-and-crop included.
AS_IN_VEGA: dict[str, Any] = {"balance": False}  # It takes the classes as they come, and ranks by accuracy.
SIMPLE_CNN = ("SimpleCnn", "SimpleCnnModel", "simple-cnn")
ALGORITHMS = {"RandomSearch": "random", "random": "random", "evolution": "evolution", "tpe": "tpe"}
TORCH_CLASSES = {"optim": "optimizer", "lr_scheduler": "schedule", "loss": "loss"}
# Where `ref` may stand.
SECTIONS = (schema.StepKeys.model_fields, {*schema.DatasetKeys.model_fields, *TORCH_CLASSES})


class PipelineStep:
    """A search if it has a `space`; otherwise it retrains the descriptions in `models`, a file or folder."""

    def __init__(self, name: str, place: str, step: schema.StepKeys) -> None:
        self.name, self.place = name, place
        self.space, self.algorithm = step.search_space or {}, step.search_algorithm
        folder, file = step.pipe_step.models_folder, step.model.model_desc_file
        self.models = folder or file or ""
        searches = step.pipe_step.type == "NasPipeStep"
        if searches and self.models:
            raise CifarlabError(f"{place[:-1]} searches, so it cannot retrain {self.models}. Remove that.")
        if searches:
            module_of(self.space, f"{place}search_space.")
        elif unused := step.model_fields_set & {"search_space", "search_algorithm"}:
            raise CifarlabError(f"{place}{min(unused)} has no meaning in a FullyTrainPipeStep. Remove it.")
        elif bool(folder) == bool(file):
            raise CifarlabError(f"{place[:-1]} needs either a models_folder or a model_desc_file. Give one.")

        dataset = step.dataset
        path = self._agreed(dataset, "data_path", "train", "valid", "val", "test")
        self.data = path or schema.DATA_SETS.get(dataset.type or "")
        self.settings = {"recipe": RECIPE, **_trainer_settings(step.trainer)}
        if batch_size := self._agreed(dataset, "batch_size", "train"):
            self.settings["batch_size"] = batch_size
        if portion := self._agreed(dataset, "train_portion", "train", "valid", "val"):
            self.settings["val_fraction"] = round(1 - portion, 12)
        if portion == 1 and searches:
            raise CifarlabError(
                f"{place}dataset: train_portion is 1, which leaves nothing to validate on, "
                "and a search never uses the test set. Use 0.9."
            )

    def _agreed(self, dataset: schema.DatasetKeys, key: str, *splits: str) -> Any:
        """The one value that the splits give, or else the one they inherit."""
        values = sorted({getattr(getattr(dataset, split), key) for split in splits} - {None})
        if len(values) > 1:
            raise CifarlabError(f"{self.place}dataset gives {key} as {values[0]} and {values[1]}. Give one.")
        return values[0] if values else getattr(dataset.common, key) or getattr(dataset, key)

    def search_arguments(self, own_model: Any, given: dict[str, Any]) -> dict[str, Any]:
        """What `cl.search` needs, with `given` overriding the file."""
        arguments = (
            AS_IN_VEGA | self.settings | model_settings(self.space, f"{self.place}search_space.", own_model)
        )
        if "budget" not in given:
            arguments["trials"] = self.algorithm.max_samples
        if "algorithm" not in given:
            name = self.algorithm.type
            if name not in ALGORITHMS and ":" not in name:
                raise CifarlabError(
                    f"{self.place}search_algorithm.type is {name!r}.{did_you_mean(name, ALGORITHMS)} "
                    "Use RandomSearch, evolution, tpe, or your own Optuna sampler as module:Name."
                )
            arguments |= {"algorithm": ALGORITHMS.get(name, name), "algorithm_args": self.algorithm.params}
        return arguments | given

    def description(self, model_args: dict[str, Any]) -> dict[str, Any]:
        """The search space with each list replaced by its choice."""
        module, content = module_of(self.space, self.place)
        chosen = model_args if "desc" in content else model_args.get("desc", model_args)
        picked = {key: chosen.get(key, content[key]) for key in content}
        return {"type": "SearchSpace", "modules": [module], module: picked}


class PipelineFile(NamedTuple):
    task: schema.TaskKeys
    steps: list[PipelineStep]


def is_pipeline(document: Mapping[str, Any]) -> bool:
    return "pipeline" in document


def read_pipeline(path: str | Path, own_model: Any = None) -> PipelineFile:
    """`own_model` stands in for the networks that the file names."""
    document = read_yaml(path)
    # A step that the pipeline leaves out is switched off, and may still be referred to.
    sections = {key: part for key, part in document.items() if isinstance(part, dict)}
    known = {key for key, section in sections.items() if "pipe_step" in section or "ref" in section}
    top = checked(schema.FileKeys, {key: document[key] for key in document if key not in known}, f"{path}: ")
    steps = []
    for name in top.pipeline:
        if name not in known or top.pipeline.count(name) > 1:
            raise CifarlabError(
                f"{path}: pipeline names '{name}', which needs a section of its own and one place in the list."
                + did_you_mean(name, known - {name})
            )
        place, section = f"{path}: {name}.", _followed(document[name], document, path)
        # Another network is the first thing to hear of, since no other key can mend it.
        for key in ("search_space", "model") if own_model is None else ():
            _check_networks(section.get(key), f"{place}{key}.")
        steps.append(PipelineStep(name, place, checked(schema.StepKeys, section, place)))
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
    if own is None:
        _check_network(network, place)
        if network in SIMPLE_CNN:
            return {"model": "simple-cnn", "model_args": {"desc": arguments}}
    factory = import_object(place, str(network)) if own is None else own
    takes_desc = callable(factory) and "desc" in inspect.signature(factory).parameters
    model_args = {"desc": arguments} if takes_desc else arguments
    return {"model": network if own is None else own, "model_args": model_args}


def _trainer_settings(trainer: schema.TrainerKeys) -> dict[str, Any]:
    settings = trainer.model_dump(include={"epochs", "seed", "grad_clip"}, exclude_none=True)
    for section, key in TORCH_CLASSES.items():
        if named := getattr(trainer, section):
            # Only a search space's lists are choices; a tuple is a fixed value.
            stated = named.model_extra | (named.params or {})
            arguments = {name: tuple(v) if isinstance(v, list) else v for name, v in stated.items()}
            if key == "optimizer":  # It gets the file's arguments, and for the rest keeps torch's defaults.
                settings |= {"weight_decay": 0.01 if named.type == "AdamW" else 0.0, "momentum": 0.0}
                for name in sorted(stated.keys() & {"lr", "weight_decay", "momentum"}):
                    settings[name] = arguments.pop(name)
            settings |= {key: named.type, f"{key}_args": arguments}
    return settings


def _followed(section: Any, document: dict[str, Any], path: str | Path, depth: int = 0) -> Any:
    """A section in which each `ref` is replaced by what it names, overridden by the keys beside it."""
    if not isinstance(section, dict):
        return section
    section, followed = dict(section), []
    while "ref" in section:
        reference, target = section.pop("ref"), document
        if reference in followed:
            raise CifarlabError(f"{path}: ref {reference!r} leads back to itself. Name another section.")
        followed.append(reference)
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
