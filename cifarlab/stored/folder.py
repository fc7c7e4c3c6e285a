"""A named folder of the project with a record in it: what a stored run and a stored search share."""

import itertools
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.files import Root, building, project_root, reason, remove_together, replacing
from cifarlab.stored.locks import Lock, is_held, lock_of

FORMAT_VERSION = 2
LONGEST_NAME = 150
FORBIDDEN_IN_NAMES = '/\\<>:"|?*' if os.name == "nt" else "/\\"
DEVICE_NAMES = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\..*)?", re.IGNORECASE)
DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, SafetensorError, zipfile.BadZipFile)


def check_name(name: object) -> str:
    text = str(name)
    unsafe = not text.isprintable() or any(character in FORBIDDEN_IN_NAMES for character in text)
    if unsafe or not 0 < len(text.encode()) <= LONGEST_NAME or text != text.strip(" ."):
        raise CifarlabError(
            f"name is {text!r}, which cannot name a folder. Use 1 to {LONGEST_NAME} printable characters other "
            f"than {' '.join(FORBIDDEN_IN_NAMES)}, with no dot or space at either end."
        )
    if os.name == "nt" and DEVICE_NAMES.fullmatch(text):
        raise CifarlabError(f"name is {text!r}, which Windows keeps for a device. Use another.")
    return text


class Store:
    """Each file is replaced atomically, and there is one writer at a time."""

    kind: str
    parent: str
    record_name: str
    activity: str
    traces: tuple[str, ...]  # Files by which a folder that has lost its record is still known to be ours.

    def __init__(self, root: Root, name: str) -> None:
        self.root, self.name = project_root(root), check_name(name)
        self.folder = self.root / self.parent / self.name

    def __str__(self) -> str:
        return f"{self.kind.title()} '{self.name}'"

    @classmethod
    def all(cls, root: Root = None) -> list[Self]:
        project = project_root(root)
        stores = []
        for name in cls.names(project):
            with suppress(CifarlabError, OSError):  # A folder of the user's may have a name that no run can.
                stores += [store] if (store := cls(project, name)).exists() else []
        return stores

    @classmethod
    def names(cls, root: Root) -> list[str]:
        """Of all that lies beside them, whether or not it is ours."""
        return sorted(path.name for path in (project_root(root) / cls.parent).glob("[!.]*"))

    @classmethod
    def named(cls, name: str, root: Root = None) -> Self:
        if (store := cls(root, name)).exists():
            return store
        names = [each.name for each in cls.all(root)]
        known = f" It holds: {', '.join(names[:8])}{', ...' if len(names) > 8 else '.'}" if names else ""
        hint = did_you_mean(name, names) + known
        raise CifarlabError(f"There is no {cls.kind} '{name}' in {store.folder.parent}.{hint}")

    @classmethod
    def numbered(cls, root: Root, label: str) -> Iterator[Self]:
        """Those of label-1, label-2 and on that are free."""
        label = re.sub(r"[^\w.]+", "-", label).strip("-.")
        taken = set(cls.names(root))
        names = (f"{label}-{number}" for number in itertools.count(1))
        stores = (cls(root, name) for name in names if name not in taken)
        return (store for store in stores if not any(path.exists() for path in store.paths))

    @property
    def paths(self) -> list[Path]:
        """All that goes by this name."""
        return [self.folder]

    def exists(self) -> bool:
        return (self.folder / self.record_name).is_file()

    def holds_work(self) -> bool:
        """False if it failed before its first result, and so has nothing to protect."""
        raise NotImplementedError

    @contextmanager
    def reading(self, path: Path) -> Iterator[Path]:
        try:
            yield path
        except DAMAGE as error:
            if not self.folder.exists():
                raise CifarlabError(f"{self} is gone from {self.folder.parent}.") from error
            remedy = "Restore it, or start afresh with overwrite=True."
            raise CifarlabError(f"{path} is missing or damaged ({error}). {remedy}") from error

    def read_record(self, from_format_1: Callable[[dict[str, Any]], None], parse: Callable[..., Any]) -> Any:
        with self.reading(self.folder / self.record_name) as path:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT_VERSION:
                raise CifarlabError(f"{self} was stored by a newer cifarlab. Upgrade to open it.")
            if stored.pop("format") == 1:
                from_format_1(stored)
            return parse(**stored)

    def write_record(self, record: Any, folder: Path | None = None) -> None:
        with replacing((folder or self.folder) / self.record_name) as draft:
            content = vars(record) | {"format": FORMAT_VERSION}
            # A line for each item. With `indent`, Python's own encoder runs, which a search of small runs feels.
            draft.write_text(json.dumps(content, separators=(",\n", ": "), default=vars), encoding="utf-8")

    def create(self, record: Any, fill: Callable[[Path], None] = lambda draft: None) -> bool:
        """False if another process took the name first."""
        try:
            with building(self.folder) as draft:
                self.write_record(record, draft)
                fill(draft)
        except OSError as error:
            raise self._unwritable(error) from error
        return self.exists() and self.read_record(lambda _: None, dict)["created"] == record.created

    @cached_property
    def _lock(self) -> Lock:
        return lock_of(self.folder)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the one writer. The lock of a process that dies is freed."""
        if not self.folder.exists():
            raise CifarlabError(f"{self} is gone from {self.folder.parent}.")
        try:
            self._lock.acquire(timeout=1)  # Long enough to outlast someone's is_busy().
        except TimeoutError:
            raise self._busy() from None
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            yield
        finally:
            self._lock.release()

    def _unwritable(self, error: OSError) -> CifarlabError:
        return CifarlabError(f"Cannot write {self.folder}: {reason(error)}. Mend that, or use another root.")

    def _busy(self) -> CifarlabError:
        where = "in another process, cell or panel"
        return CifarlabError(f"{self} is {self.activity} {where}. Stop it there, or use another name.")

    def is_busy(self) -> bool:
        return is_held(self.folder)

    def delete(self, paths: list[Path] | None = None) -> None:
        if self.is_busy():
            raise self._busy()
        remove_together((paths or self.paths)[::-1])
