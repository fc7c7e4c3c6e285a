"""A run's files. All but the tensors can be read without torch."""

import csv
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from cifarlab.errors import CifarlabError, say
from cifarlab.files import Root, patiently, project_root, reason, replacing, write_if_possible
from cifarlab.stored import format_1
from cifarlab.stored.folder import Store
from cifarlab.stored.records import Record
from cifarlab.training.history import Progress, Row, history_columns

BEST, STATE, IMAGES = "best.safetensors", "state.safetensors", "images.npz"
LOG_ENDING = ".cifarlab"  # It tells our TensorBoard files from any that the user puts beside them.


def write_hashes(hashes: dict[str, Any], folder: Path) -> None:
    with replacing(folder / IMAGES) as draft, draft.open("wb") as file:
        np.savez(file, **hashes)


class RunStore(Store):
    kind, parent, record_name, traces = "run", "checkpoint", "run.json", (IMAGES, STATE)
    activity = "being trained elsewhere,"

    @property
    def history_file(self) -> Path:
        return self.root / "history_csv" / f"{self.name}.csv"

    @property
    def state_file(self) -> Path:
        return self.folder / STATE

    @property
    def log_folder(self) -> Path:
        return self.root / "tensorboard" / self.name

    @property
    def log_files(self) -> list[Path]:
        return sorted(self.log_folder.glob(f"*{LOG_ENDING}"))

    @property
    def paths(self) -> list[Path]:
        return [self.folder, self.history_file, *self.log_files]

    @classmethod
    def latest(cls, root: Root = None) -> "RunStore":
        """The run that trained last."""
        if not (trained := [store for store in cls.all(root) if store.state_file.exists()]):
            place = project_root(root) / cls.parent
            raise CifarlabError(f"There are no trained runs in {place}. Train one first, or give the root.")
        return max(trained, key=lambda store: store.state_file.stat().st_mtime_ns)

    def record(self) -> Record:
        return self.read_record(format_1.upgrade_run, Record)

    def holds_work(self) -> bool:
        # The state is written first, so either of the others without it means that it was lost.
        return any(path.exists() for path in (self.state_file, self.folder / BEST, self.history_file))

    def progress(self) -> Progress:
        if not self.holds_work():
            return Progress()
        with (
            self.reading(self.state_file) as path,
            # Windows refuses to open a file while it is being replaced, and to replace one that is held like this.
            patiently(lambda: path.open("rb"), is_patient=os.name == "nt"),
            safe_open(path, "np") as file,
        ):
            return Progress(**json.loads(file.metadata()["progress"]))

    def hashes(self, kind: str) -> np.ndarray:
        """The run's 'trained', 'validated' and 'test' images, and those 'inherited' from its ancestors' training."""
        with self.reading(self.folder / IMAGES) as path, path.open("rb") as file:
            return np.load(file)[kind]

    def all_hashes(self) -> dict[str, np.ndarray]:
        """Every kind, with the traces of `data/lineage.py`."""
        with self.reading(self.folder / IMAGES) as path, path.open("rb") as file:
            return dict(np.load(file))

    def note(self, kind: str) -> dict[str, Any] | None:
        """The latest 'test' result, or the 'pulse' of a run that is going; neither is part of its state."""
        try:
            return json.loads((self.folder / f"{kind}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write_note(self, kind: str, content: dict[str, Any]) -> None:
        """A note is a convenience, so a folder that cannot be written to goes without."""
        write_if_possible(self.folder / f"{kind}.json", json.dumps(content), is_patient=kind != "pulse")

    def write_history(self, rows: list[Row], is_last: bool = True) -> None:
        """The state holds the history too, so a file that Excel has open is left for the next save."""
        try:
            with (
                replacing(self.history_file, is_patient=is_last) as draft,
                draft.open("w", newline="", encoding="utf-8") as file,
            ):
                writer = csv.DictWriter(file, history_columns(rows))
                writer.writeheader()
                writer.writerows(rows)
        except CifarlabError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            if is_last:
                say(
                    f"{self.history_file} is not up to date: {reason(error.__cause__)}. The run has its whole "
                    "history, and writes the file when you run the same thing again."
                )
