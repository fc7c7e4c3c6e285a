"""A run as a YAML file that `--config` repeats."""

from pathlib import Path
from typing import Any

import yaml

from cifarlab.data import named
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import CODE_SETTINGS
from cifarlab.files import check_output, replacing
from cifarlab.stored.records import EDITED, MODEL_CLASSES, Record
from cifarlab.stored.reopening import recorded_object
from cifarlab.stored.store import RunStore

HEADING = "# Written by run.save_config. To repeat the run: cifarlab --config FILE\n"


def load_keywords(source: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `load_data` that give this source's data, without those that are its defaults."""
    keywords = {"what": source["what"]} | {k: v for k, v in source.items() if k not in ("name", "root")}
    if isinstance(keywords["what"], dict):
        known = named.SETS[name := keywords["what"]["set"]]
        keywords = {k: v for k, v in keywords.items() if v != known.options.get(k)} | {"what": name}
    return keywords


def save_config(store: RunStore, record: Record, settings: dict[str, Any], path: str | Path) -> Path:
    target, source = check_output(path), record.data["source"]
    if target.exists() and not target.read_bytes().startswith(HEADING.strip().encode()):
        raise CifarlabError(f"{path} exists, and save_config did not write it. Give another name.")
    if EDITED in record.code:
        raise CifarlabError(f"{store} was edited while it was open, so no settings repeat it.")
    # An import path would silently stand for something else than an instance, or than code in a cell.
    in_memory = ["data"] * (source is None)
    in_memory += [key for key in CODE_SETTINGS if not is_importable(store, record, key)]
    keywords = source and load_keywords(source)
    is_bare = keywords and len(keywords) == 1 and isinstance(keywords["what"], str)
    head = {
        "data": keywords["what"] if is_bare else keywords,
        "recipe": record.recipe,
        "pass_again": in_memory,
    }
    content = {key: value for key, value in head.items() if value} | settings
    with replacing(target) as draft:
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        draft.write_text(HEADING + text, encoding="utf-8")
    if in_memory:
        say(f"{path} cannot hold the run's {' and '.join(in_memory)}. Give that again beside the file.")
    return target


def is_importable(store: RunStore, record: Record, key: str) -> bool:
    if key not in record.code:
        return True
    try:
        recorded_object(store, record, key, None, unchanged=True)
    except CifarlabError:
        return False
    is_instance = key == "model" and MODEL_CLASSES in record.code
    return "__main__:" not in str(record.settings[key]) and not is_instance
