"""A run's files. Each is replaced atomically, and all but the tensors can be read without torch."""

import csv
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import Root, building, project_root, replacing
from cifarlab.runs.records import (
    FORMAT_VERSION,
    Progress,
    Record,
    Row,
    current_recipe_name,
    history_columns,
)

LONGEST_NAME = 150
FORBIDDEN_IN_NAMES = '/\\<>:"|?*' if os.name == "nt" else "/\\"


def check_name(name: object) -> str:
    text = str(name)
    unsafe = not text.isprintable() or any(character in FORBIDDEN_IN_NAMES for character in text)
    if unsafe or not 0 < len(text.encode()) <= LONGEST_NAME or text != text.strip(" ."):
        raise CifarlabError(
            f"name is {text!r}, which cannot name a folder. Use 1 to {LONGEST_NAME} printable characters other "
            f"than {' '.join(FORBIDDEN_IN_NAMES)}, with no dot or space at either end."
        )
    return text


class RunStore:
    def __init__(self, root: Root, name: str) -> None:
        self.root, self.name = project_root(root), check_name(name)
        self.folder = self.root / "checkpoint" / self.name

    @property
    def history_file(self) -> Path:
        return self.root / "history_csv" / f"{self.name}.csv"

    @property
    def state_file(self) -> Path:
        return self.folder / "state.safetensors"

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self.folder / ".lock", thread_local=False)

    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    def record(self) -> Record:
        with self.reading(self.folder / "run.json") as path:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise CifarlabError(f"Run '{self.name}' was stored by a newer cifarlab. Upgrade to open it.")
            record = Record(**stored)
            record.recipe = record.recipe and current_recipe_name(record.versions["cifarlab"], record.recipe)
            return record

    def progress(self) -> Progress:
        if not self.state_file.exists():
            return Progress()
        with self.reading(self.state_file), safe_open(self.state_file, "np") as file:
            return Progress(**json.loads(file.metadata()["progress"]))

    def hashes(self, kind: str) -> np.ndarray:
        """The run's 'trained', 'validated' and 'test' images, and those 'inherited' from its ancestors' training."""
        with self.reading(self.folder / "images.npz") as path, np.load(path) as arrays:
            return arrays[kind]

    @contextmanager
    def reading(self, path: Path) -> Iterator[Path]:
        try:
            yield path
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            if not self.folder.exists():
                raise CifarlabError(f"Run '{self.name}' is gone from {self.folder.parent}.") from error
            raise CifarlabError(
                f"{path} is missing or damaged ({error}). Restore it, or train again with overwrite=True."
            ) from error

    def note(self, kind: str) -> dict[str, Any] | None:
        """The latest 'test' result, or the 'pulse' of a run that is going; neither is part of its state."""
        try:
            return json.loads((self.folder / f"{kind}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write_note(self, kind: str, content: dict[str, Any]) -> None:
        """A note is a convenience, so a folder that cannot be written to goes without."""
        draft = self.folder / f".{kind}.{os.getpid()}.draft"
        try:
            draft.write_text(json.dumps(content), encoding="utf-8")
            draft.replace(self.folder / f"{kind}.json")
        except OSError:
            pass

    def create(self, record: Record, hashes: dict[str, Any]) -> bool:
        """False if another process took the name first."""
        try:
            self.history_file.parent.mkdir(parents=True, exist_ok=True)
            with building(self.folder) as draft:
                (draft / "run.json").write_text(json.dumps(asdict(record), indent=1), encoding="utf-8")
                np.savez(draft / "images.npz", **hashes)
        except OSError as error:
            raise CifarlabError(
                f"Cannot create {self.folder}: {error.strerror}. Choose another root."
            ) from error
        return self.exists() and self.record().id == record.id

    def write_record(self, record: Record) -> None:
        with replacing(self.folder / "run.json") as draft:
            draft.write_text(json.dumps(asdict(record), indent=1), encoding="utf-8")

    def write_history(self, rows: list[Row]) -> None:
        self.history_file.parent.mkdir(exist_ok=True)
        with replacing(self.history_file) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, history_columns(rows))
            writer.writeheader()
            writer.writerows(rows)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the run's one writer. The system frees the lock of a process that dies."""
        self.record()
        try:
            self._lock.acquire(timeout=1)  # Long enough to outlast someone's is_busy().
        except Timeout:
            raise CifarlabError(
                f"Run '{self.name}' is being trained elsewhere, in another process, cell or panel. "
                "Stop it there, or use another name."
            ) from None
        try:
            yield
        finally:
            self._lock.release()

    def is_busy(self) -> bool:
        if not (self.folder / ".lock").exists():
            return False
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                return False
        except Timeout:
            return True

    def delete(self) -> None:
        if self.is_busy():
            raise CifarlabError(f"Run '{self.name}' is being trained. Stop it first.")
        self.history_file.unlink(missing_ok=True)
        if self.folder.exists():
            # Renamed first, so that a kill cannot leave half a run under the name.
            shutil.rmtree(self.folder.rename(self.folder.with_name(f".deleted-{os.urandom(6).hex()}")))


def list_runs(root: Root = None) -> list[RunStore]:
    """The project's runs, by name."""
    project = project_root(root)
    records = sorted((project / "checkpoint").glob("[!.]*/run.json"))
    return [RunStore(project, path.parent.name) for path in records]


def find_run(name: str | None, root: Root = None) -> RunStore:
    """The run with this name, or with none the one that trained last."""
    if name is not None and (store := RunStore(root, name)).exists():
        return store
    runs = list_runs(root)
    place = project_root(root) / "checkpoint"
    if name is None:
        trained = [store for store in runs if store.state_file.exists()]
        if not trained:
            raise CifarlabError(f"There are no trained runs in {place}. Train one first, or give the root.")
        return max(trained, key=lambda store: store.state_file.stat().st_mtime_ns)
    names = [store.name for store in runs]
    known = f" It holds: {', '.join(names[:8])}{', ...' if len(names) > 8 else '.'}" if names else ""
    raise CifarlabError(f"There is no run '{name}' in {place}.{did_you_mean(name, names)}{known}")
