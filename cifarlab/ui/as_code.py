"""The Python and the command line that repeat a panel's form."""

import inspect
import json
import os
import shlex
from typing import Any

from cifarlab.experiment import import_path
from cifarlab.resolving import resolve
from cifarlab.stored.config_file import load_keywords
from cifarlab.ui.session import Call

LINE_WIDTH = 90
CONFIG_FILE = "settings.yaml"


def python_code(request: Call) -> str:
    values, code = _values(request)
    texts = {key: _variable(key, code[key]) if key in code else repr(value) for key, value in values.items()}
    source = _source(request.data)
    if source is None:
        lines = ["# data: the images that the panel was given"]
    else:
        keywords = [repr(value) if key == "what" else f"{key}={value!r}" for key, value in source.items()]
        keywords += [f"root={values['root']!r}"] if "root" in values else []
        lines = [f"data = cl.load_data({', '.join(keywords)})"]
    arguments = ["data", *(f"{key}={text}" for key, text in texts.items())]
    call = f"run = cl.train({', '.join(arguments)})"
    if len(call) > LINE_WIDTH:
        call = "run = cl.train(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    return "\n".join(["import cifarlab as cl", "", *lines, call])


def command_line(request: Call) -> str:
    """A POSIX shell command, or a comment that says why there can be none."""
    values, code = _values(request)
    source = _source(request.data)
    if (
        source is None
        or source.keys() - {"what", "layout", "label_column"}
        or isinstance(source.get("what"), tuple)
    ):
        return "# Only Python can load this data. For a command, save it as one file or folder."
    for key, thing in code.items():
        things = thing if isinstance(thing, list) else [thing]
        paths = [import_path(each) if hasattr(each, "__qualname__") else "<an object>" for each in things]
        if key == "log_to" or any(path.startswith("__main__:") or "<" in path for path in paths):
            flag = key.replace("_", "-")
            return f"# For a command, put your {key} in a .py file and pass it as --{flag} module:Name."
    lines = []
    if "changes" in values or None in values.values():
        # Flags cannot say these. JSON is YAML, and fits on one line.
        stored = {key: values.pop(key) for key in request.settings if key in values}
        lines.append(f"printf '%s\\n' {shlex.quote(json.dumps(stored))} > {CONFIG_FILE}")
        values["config"] = CONFIG_FILE
    words = ["python", "-m", "cifarlab", "--mode", "train"]
    for key, value in (source | values).items():
        flag = "data" if key == "what" else key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
    return "\n".join([*lines, shlex.join(words)])


def _values(request: Call) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords of `cl.train` as the schema reads them, and the user's own objects among them."""
    resolved, log_to = resolve(request.settings | {"recipe": request.recipe}), request.options.get("log_to")
    typed = resolved.experiment.model_dump(mode="json")
    plain = resolve({"recipe": request.recipe, "model": typed["model"]}).experiment
    code = resolved.code | ({} if isinstance(log_to, str | None) else {"log_to": log_to})
    settings = {
        key: typed[key] for key in request.settings if (typed[key], getattr(plain, key)) != (None, None)
    }
    options = {key: value if value is True else str(value) for key, value in request.options.items() if value}
    given = {key: value for key, value in (("recipe", request.recipe), ("name", request.name)) if value}
    return given | settings | options, code


def _variable(key: str, thing: Any) -> str:
    if isinstance(thing, list) and all(map(inspect.isclass, thing)):
        return f"[{', '.join(each.__name__ for each in thing)}]"
    named_in_code = inspect.isclass(thing) or inspect.isfunction(thing)
    return thing.__name__ if named_in_code and thing.__name__.isidentifier() else key


def _source(data: Any) -> dict[str, Any] | None:
    """The arguments of `load_data` that are not its defaults; None for data that is only in memory."""
    if data is None or isinstance(data, str | os.PathLike):
        return {} if data is None else {"what": os.fspath(data)}
    keywords = load_keywords(data.source) if getattr(data, "source", None) else None
    return keywords and {
        k: tuple(v) if isinstance(v, list) and k != "classes" else v for k, v in keywords.items()
    }
