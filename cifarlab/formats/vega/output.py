"""Vega's layout for the results of one pipeline step, and its model descriptions read back."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch

from cifarlab.errors import CifarlabError
from cifarlab.files import replacing
from cifarlab.stored import checkpoint
from cifarlab.stored.store import RunStore
from cifarlab.yaml_file import MAX_BYTES


class StepOutput:
    """`owner` identifies the work, so that a task_id used again never mixes or overwrites results unasked."""

    def __init__(self, task: Path, step: str, owner: str, overwrite: bool) -> None:
        self.descriptions, self.workers = task / "output" / step, task / "workers" / step
        mark = self.workers / ".owner"
        try:
            if overwrite or not (mark.is_file() and mark.read_text(encoding="utf-8") == owner):
                for folder in (self.descriptions, self.workers):
                    if any(folder.glob("[!.]*")) and not overwrite:
                        raise CifarlabError(
                            f"{folder} holds the results of other work. Change general.task.task_id, "
                            "or pass overwrite=True (--overwrite) to replace them."
                        )
                    shutil.rmtree(folder, ignore_errors=True)
            self.descriptions.mkdir(parents=True, exist_ok=True)
            self.workers.mkdir(parents=True, exist_ok=True)
            mark.write_text(owner, encoding="utf-8")
        except OSError as error:
            raise CifarlabError(f"Cannot write {task}: {error.strerror}. Change local_base_path.") from error

    def write(
        self, number: int, desc: dict[str, Any], accuracy: float | None, error: str | None, run: RunStore
    ) -> None:
        worker = self.workers / str(number)
        outcome = "performance.txt" if error is None else "error.txt"
        texts = {
            self.descriptions / f"model_desc_{number}.json": json.dumps(desc, indent=2),
            worker / outcome: error or json.dumps([] if accuracy is None else [100 * accuracy]),
        }
        for path, text in texts.items():
            with replacing(path) as draft:
                draft.write_text(text + "\n", encoding="utf-8")
        if error is None and run.exists():
            with replacing(worker / "model.pth") as draft, draft.open("wb") as file:
                torch.save(checkpoint.best_weights(run)[0], file)


def read_descriptions(path: Path) -> dict[int, tuple[Path, dict[str, Any]]]:
    """One file, or a folder's JSON files, by the numbers that end their names."""
    files = sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]
    if not files:
        raise CifarlabError(f"{path} holds no model descriptions. Point models_folder at a step's output.")
    endings = [re.search(r"\d+$", file.stem) for file in files]
    numbers = [int(ending[0]) for ending in endings if ending]
    if len(set(numbers)) < len(files):
        numbers = list(range(1, len(files) + 1))
    return {number: (file, _read_json(file)) for number, file in sorted(zip(numbers, files, strict=True))}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 1024} kB, the limit")
        description = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(description, dict):
            raise ValueError("it holds no JSON object")
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", error)
        raise CifarlabError(
            f"Cannot read {path}: {reason}. Name a model_desc file that a search wrote."
        ) from None
    return description
