"""The Python and the command line that stand for some keywords of `cl.train`, `cl.search` or `cl.grid`."""

import inspect
import json
import os
import re
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cifarlab.analysis.quoting import python_string, shell_word
from cifarlab.analysis.run_table import settings_of
from cifarlab.data.ingest.options import DATA_KEYS, is_request, with_pairs
from cifarlab.experiment import CODE_SETTINGS, Experiment, import_path
from cifarlab.resolving import resolve
from cifarlab.stored.config_file import is_importable, load_keywords
from cifarlab.stored.store import RunStore

Keywords = dict[str, Any]
SETTINGS = Experiment.model_fields
LINE_WIDTH = 90
RESULTS = {"train": "run", "search": "study", "grid": "grid"}
RANGE = "cifarlab.tuning.choices:Range"  # By name, since tuning lies above.


class InMemory:
    """Stands for data or code that only the user's own program has."""

    def __call__(self) -> None:
        """It must pass for code."""


IN_MEMORY = InMemory()


def keywords_of(store: RunStore) -> Keywords:
    """The keywords that repeat a stored run from its project folder: its recipe, and what it does not say."""
    record, progress = store.record(), store.progress()
    settings = settings_of(record, progress)
    if settings["budget"] and progress.planned_steps:  # The same time would be other steps on another day.
        settings |= {"budget": None, "steps": progress.planned_steps}
    own = {key: IN_MEMORY for key in CODE_SETTINGS if not is_importable(store, record, key)}
    keywords = ({"recipe": record.recipe} if record.recipe else {}) | departures(record.recipe, settings)
    data = data_keywords(record.data["source"], store.root)
    if isinstance(data, dict) and record.made_in_format == 1:
        data["format_1"] = True
    if keywords.get("init_from"):
        keywords["init_from"] = _within(store.root, keywords["init_from"])
    return {"data": data} | keywords | own


def data_keywords(source: Keywords | None, root: Path) -> Keywords | InMemory:
    """Those of `load_data` that read a recorded source from the project folder."""
    if not source:
        return IN_MEMORY
    data = with_pairs(load_keywords(source))
    return data | {key: _within(root, data[key]) for key in ("what", "test", "val") if key in data}


def departures(recipe: str | None, wanted: Keywords) -> Keywords:
    """The settings that turn a recipe into `wanted`. One setting can clear another, hence the loop."""
    settings = {} if recipe else {"model": wanted["model"]}
    while True:
        got = resolve(settings | {"recipe": recipe}).experiment.model_dump(mode="json") | settings
        if not (missing := {key: value for key, value in wanted.items() if got.get(key, value) != value}):
            return settings
        settings |= {key: value for key, value in missing.items() if value is not None} or missing


def _within(folder: Path, place: Any) -> Any:
    """Paths inside the folder as seen from it, so that they hold on the machine that it is copied to."""
    if isinstance(place, tuple):
        return tuple(_within(folder, each) for each in place)
    is_inside = isinstance(place, str) and Path(place).is_relative_to(folder)
    return f"./{Path(place).relative_to(folder).as_posix()}" if is_inside else place


def python_code(keywords: Keywords, function: str = "train") -> str:
    values, source = _values(keywords, function), _source(keywords)
    loading = "# data: your own images, which are not in a file"
    if source is not None:
        loading = f"data = {_loading(source, values, in_command=False)}"
    arguments = ["data"]
    for key, value in values.items():
        try:
            arguments.append(_argument(key, value, in_command=False))
        except TypeError:  # The reader has to supply it.
            arguments.append(f"{key}={key}")
    if len(dotted := [each[3:-1] for each in arguments if each.startswith("**")]) > 1:
        block = "".join(f"        {each},\n" for each in dotted)
        arguments = [*(each for each in arguments if not each.startswith("**")), f"**{{\n{block}    }}"]
    start = f"{RESULTS[function]} = cl.{function}("
    if len(call := f"{start}{', '.join(arguments)})") > LINE_WIDTH or "\n" in call:
        call = f"{start}\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    return f"import cifarlab as cl\n\n{loading}\n{call}"


def command_line(keywords: Keywords, function: str = "train") -> str:
    """One line that bash and PowerShell read alike, or a comment that says why there can be none."""
    values, source = _values(keywords, function), _source(keywords)
    if source is None:
        return "# Only Python can load this data. For a command, save it as one file or folder."
    arguments = [_loading(source, values, in_command=True)]
    for key, value in values.items():
        try:
            arguments.append(_argument(key, value, in_command=True))
        except TypeError:
            return f"# For a command, put your {key} in a .py file and pass it as {_flag(key)} module:Name."
    flags = [_flag_words(key, value) for key, value in (_data_flags(source) | values).items()]
    if function != "grid" and source.keys() <= {"what", *DATA_KEYS.values()} and all(flags):
        return " ".join([f"python -m cifarlab --mode {function}", *flags])
    return f'python -c "import cifarlab as cl; print(cl.{function}({", ".join(arguments)}))"'


def _flag_words(key: str, value: Any) -> str:
    """Empty where a flag cannot say it."""
    if isinstance(value, bool):
        is_switch = key in (*SETTINGS, *DATA_KEYS) or (value and key != "progress")
        return _flag(key if value else f"no_{key}") if is_switch else ""
    value = import_path(value) if _is_code(value) else value
    if not isinstance(value, str | int | float | os.PathLike) or not key.isidentifier():
        return ""
    words = [f"{_flag(key)}={value}"] if str(value).startswith("-") else [_flag(key), str(value)]
    spelt = [*filter(None, map(shell_word, words))]
    return " ".join(spelt) if len(spelt) == len(words) else ""


def _loading(source: Keywords, values: Keywords, in_command: bool) -> str:
    source = source | ({"root": values["root"]} if "root" in values else {})
    texts = [_argument(key, value, in_command).removeprefix("what=") for key, value in source.items()]
    return f"cl.load_data({', '.join(texts)})"


def _values(keywords: Keywords, function: str) -> Keywords:
    """All but the data: settings as the schema reads them, and the user's own objects as they are."""
    values = {key: value for key, value in keywords.items() if key != "data"}
    if function != "train":  # Their settings may be lists and ranges.
        return values
    resolved = resolve({key: value for key, value in values.items() if key in ("recipe", *SETTINGS)})
    typed = resolved.experiment.model_dump(mode="json")
    usual = vars(resolve({"recipe": keywords.get("recipe"), "model": typed["model"]}).experiment)
    designs = {key: value for key, value in values.items() if hasattr(value, "as_settings")}
    values = {key: typed.get(key, value) for key, value in values.items()} | resolved.code | designs
    return {key: value for key, value in values.items() if value is not None or usual.get(key) is not None}


def _argument(key: str, value: Any, in_command: bool) -> str:
    if key.isidentifier():
        return f"{key}={_expression(value, in_command)}"
    return f"**{_expression({key: value}, in_command)}"


def _expression(value: Any, in_command: bool) -> str:
    """A TypeError stands for an object that has no name in the user's code, or none that a command can import."""
    inner = partial(_expression, in_command=in_command)
    if isinstance(value, str | os.PathLike):
        return (python_string if in_command else repr)(str(value))
    if hasattr(value, "tolist"):
        return inner(value.tolist())
    if isinstance(value, int | float | range | None):
        return repr(value)
    if isinstance(value, dict):
        return f"{{{', '.join(f'{inner(key)}: {inner(each)}' for key, each in value.items())}}}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(inner, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if hasattr(value, "as_settings"):
        return f"cl.ModelDesigner.from_dict({inner(value.to_dict())})"
    if is_dataclass(value) and import_path(value) == RANGE:
        return f"cl.Range{inner(tuple(vars(value).values()))}"
    if _is_code(value) and not re.search("^__main__:|<", import_path(value)):
        return inner(import_path(value))
    if _is_code(value) and not in_command and value.__name__.isidentifier():
        return value.__name__
    raise TypeError(f"{value!r} cannot be written out.")


def _is_code(value: Any) -> bool:
    return inspect.isclass(value) or inspect.isfunction(value)


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _data_flags(source: Keywords) -> Keywords:
    names = {"what": "data"} | {key: name for name, key in DATA_KEYS.items()}
    flags: Keywords = {}
    for key, value in source.items():
        if key in ("what", "test", "val") and isinstance(value, tuple) and len(value) == 2:
            flags |= {names[key]: value[0], "labels" if key == "what" else f"{key}_labels": value[1]}
        else:
            flags[names.get(key, key)] = value
    return flags


def _source(keywords: Keywords) -> Keywords | None:
    """The arguments of `load_data` that are not its defaults; None for data that is only in memory."""
    data: Any = keywords.get("data")
    if is_request(data) and len(data) == 1 and not isinstance(data["what"], tuple):
        data = data["what"]
    if data is None or isinstance(data, str | os.PathLike):
        return {} if data is None else {"what": os.fspath(data)}
    if is_request(data):
        try:
            return with_pairs(json.loads(json.dumps(data, default=os.fspath)))
        except TypeError:
            return None
    return with_pairs(load_keywords(data.source)) if getattr(data, "source", None) else None
