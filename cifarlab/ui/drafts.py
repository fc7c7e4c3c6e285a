"""What panels keep in the project's drafts/ folder: each draft, and what each panel last showed."""

import inspect
import json
import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from cifarlab.errors import CifarlabError
from cifarlab.experiment import import_path
from cifarlab.files import replacing

Keywords = dict[str, Any]
NOT_IN_HAND = " (an object that this panel was not given)"


def plain(value: Any) -> Any:
    """As JSON holds it. The user's objects become their import paths."""
    return json.loads(json.dumps(value, default=_stand_in))


def _stand_in(thing: Any) -> Any:
    if isinstance(thing, os.PathLike):
        return os.fspath(thing)
    return thing.tolist() if hasattr(type(thing), "tolist") else import_path(thing)


def objects_in(keywords: Mapping[str, Any]) -> Keywords:
    """Those keywords that no file can hold."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, dict | list | tuple):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return isinstance(value, str | int | float | os.PathLike | None) or hasattr(type(value), "tolist")

    return {key: value for key, value in keywords.items() if not is_plain(value)}


def with_objects(keywords: Keywords, objects: Keywords) -> Keywords:
    """The opposite of `plain`, as far as these objects go."""
    return keywords | {key: thing for key, thing in objects.items() if keywords.get(key) == plain(thing)}


def instances_in(keywords: Keywords) -> list[str]:
    """Of the keywords that hold objects, those whose import path would give something else, such as a class."""

    def has_path(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(has_path, value))
        return isinstance(value, str) or inspect.isclass(value) or inspect.isroutine(value)

    return [key for key, value in objects_in(keywords).items() if not has_path(value)]


def lacking(keywords: Keywords, keys: Collection[str]) -> Keywords:
    """Where these keys hold a path in place of their object, it is marked, so that it is never imported."""
    absent = (keywords.keys() - objects_in(keywords).keys()) & set(keys)
    return keywords | {key: f"{keywords[key]}{NOT_IN_HAND}" for key in absent}


def check_in_hand(keywords: Keywords) -> None:
    for key, value in keywords.items():
        if isinstance(value, str) and value.endswith(NOT_IN_HAND):
            raise CifarlabError(f"This draft's {key} was an object. Give it to the panel, as {key}=...")


def digest(value: Any) -> str:
    return xxh3_64_hexdigest(json.dumps(plain(value), sort_keys=True).encode())


def running_cell() -> str:
    """The id of the notebook cell that is running; empty if the front end does not say."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    about = getattr(shell, "parent_header", {}).get("metadata", {})
    return about.get("cellId") or about.get("colab", {}).get("cell_id", "")


class Drafts:
    """Small JSON files by name, each with a checksum. One that is missing or damaged reads as None."""

    def __init__(self, root: Path) -> None:
        self.folder = root / "drafts"

    def read(self, name: str) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            content = json.loads((self.folder / f"{name}.json").read_bytes())
            return (
                content if isinstance(content, dict) and content.pop("check", "") == digest(content) else None
            )
        return None

    def write(self, name: str, content: dict[str, Any]) -> None:
        with replacing(self.folder / f"{name}.json") as path:
            path.write_text(
                json.dumps(plain(content) | {"check": digest(content)}, indent=1), encoding="utf-8"
            )

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / f"{name}.json").unlink()

    def names(self, prefix: str, but: Collection[str] = ()) -> list[str]:
        """The latest first."""
        paths = latest_first(list(self.folder.glob(f"{prefix}*.json")))
        return [path.stem for path in paths if path.stem not in but]


def latest_first(paths: list[Path]) -> list[Path]:
    times = {}
    for path in paths:
        with suppress(OSError):  # It has just been removed.
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)
