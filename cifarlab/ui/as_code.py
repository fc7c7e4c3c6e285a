"""The Python and the command line that stand for some keywords of `cl.train`."""

import inspect
import json
import os
import shlex
from typing import Any

from cifarlab.data.ingest.options import DATA_KEYS
from cifarlab.experiment import Experiment, import_path
from cifarlab.resolving import resolve
from cifarlab.stored.config_file import load_keywords

SETTINGS = Experiment.model_fields
LINE_WIDTH = 90
CONFIG_FILE = "settings.yaml"


def python_code(keywords: dict[str, Any]) -> str:
    values, source = _values(keywords), _source(keywords["data"])
    loading = "# data: the images that the panel was given"
    if source is not None:
        source |= {"root": values["root"]} if "root" in values else {}
        texts = [repr(value) if key == "what" else f"{key}={value!r}" for key, value in source.items()]
        loading = f"data = cl.load_data({', '.join(texts)})"
    arguments = ["data", *(f"{key}={_expression(value) or key}" for key, value in values.items())]
    call = f"run = cl.train({', '.join(arguments)})"
    if len(call) > LINE_WIDTH:
        call = "run = cl.train(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    return f"import cifarlab as cl\n\n{loading}\n{call}"


def command_line(keywords: dict[str, Any]) -> str:
    """A POSIX shell command, or a comment that says why there can be none."""
    values, source = _values(keywords), _source(keywords["data"])
    if source is None or source.keys() - {"what", *DATA_KEYS.values()}:
        return "# Only Python can load this data. For a command, save it as one file or folder."
    if isinstance(values.get("log_to"), list | tuple):
        return "# A command takes one --log-to. For several observers, use Python."
    for key, value in values.items():
        try:
            values[key] = json.loads(json.dumps(value, default=_importable))
        except TypeError:
            return f"# For a command, put your {key} in a .py file and pass it as {_flag(key)} module:Name."
    before, words = "", ["python", "-m", "cifarlab", "--mode", "train"]
    if "changes" in values or None in values.values():
        # Flags cannot say these. JSON is YAML, and fits on one line.
        stored = {key: values.pop(key) for key in list(values) if key in SETTINGS}
        before = f"printf '%s\\n' {shlex.quote(json.dumps(stored))} > {CONFIG_FILE}\n"
        values["config"] = CONFIG_FILE
    for key, value in (_data_flags(source) | values).items():
        if isinstance(value, bool):
            words.append(_flag(key if value else f"no_{key}"))
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            words += [f"{_flag(key)}={text}"] if text.startswith("-") else [_flag(key), text]
    return before + shlex.join(words)


def _values(keywords: dict[str, Any]) -> dict[str, Any]:
    """All but the data: settings as the schema reads them, and the user's own objects as they are."""
    resolved = resolve({key: value for key, value in keywords.items() if key in ("recipe", *SETTINGS)})
    typed = resolved.experiment.model_dump(mode="json")
    usual = vars(resolve({"recipe": keywords.get("recipe"), "model": typed["model"]}).experiment)
    values = {key: typed.get(key, value) for key, value in keywords.items() if key != "data"} | resolved.code
    return {key: value for key, value in values.items() if value is not None or usual.get(key) is not None}


def _expression(value: Any) -> str:
    """Empty for an object that has no name in the user's code."""
    if isinstance(value, list | tuple):
        parts = [_expression(each) for each in value]
        return f"[{', '.join(parts)}]" if all(parts) else ""
    if inspect.isclass(value) or inspect.isfunction(value):
        return value.__name__ if value.__name__.isidentifier() else ""
    return repr(value) if isinstance(value, str | int | float | dict | None) else ""


def _importable(thing: Any) -> str:
    path = import_path(thing)
    if not hasattr(thing, "__qualname__") or path.startswith("__main__:") or "<" in path:
        raise TypeError(f"Another process cannot import {thing!r}.")
    return path


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _data_flags(source: dict[str, Any]) -> dict[str, Any]:
    names = {"what": "data"} | {key: name for name, key in DATA_KEYS.items()}
    flags: dict[str, Any] = {}
    for key, value in source.items():
        if key in ("what", "test", "val") and isinstance(value, tuple):
            flags |= {names[key]: value[0], "labels" if key == "what" else f"{key}_labels": value[1]}
        else:
            flags[names[key]] = value
    return flags


def _source(data: Any) -> dict[str, Any] | None:
    """The arguments of `load_data` that are not its defaults; None for data that is only in memory."""
    if data is None or isinstance(data, str | os.PathLike):
        return {} if data is None else {"what": os.fspath(data)}
    if not getattr(data, "source", None):
        return None
    keywords = load_keywords(data.source)
    return {k: tuple(v) if isinstance(v, list) and k != "classes" else v for k, v in keywords.items()}
