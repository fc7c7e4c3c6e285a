"""The tensors in a run's folder: the resume state, and the best weights that belong with it.

New best weights are first written beside the old ones, and take their name only once the state that
mentions them is on disk. Whenever a kill comes, one of the two files matches the state.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from cifarlab.errors import CifarlabError
from cifarlab.files import patiently, replacing, unwritten
from cifarlab.stored.store import BEST, RunStore
from cifarlab.training.history import Progress

NEXT_BEST = "next-best.safetensors"
Tensors = dict[str, Tensor]


def save(store: RunStore, progress: Progress, state: dict[str, Any], new_best: Tensors | None) -> None:
    if new_best is not None:
        _write(store.folder / NEXT_BEST, new_best, {"step": str(progress.best_step)})
    tensors: Tensors = {}
    tree = _pack(state, "", tensors)
    _write(store.state_file, tensors, {"progress": json.dumps(vars(progress)), "tree": json.dumps(tree)})
    settle(store, progress)


def settle(store: RunStore, progress: Progress) -> None:
    """Bring the other files into line with the state, also after a save that was cut short."""
    waiting = store.folder / NEXT_BEST
    if waiting.exists():
        with store.reading(waiting), safe_open(waiting, "pt") as file:
            wanted = file.metadata()["step"] == str(progress.best_step)
        try:
            patiently(lambda: waiting.replace(store.folder / BEST) if wanted else waiting.unlink())
        except OSError as error:
            raise unwritten(store.folder / BEST, error) from error
    store.write_history(progress.rows, is_last=progress.status != "unfinished")


def load_state(store: RunStore) -> dict[str, Any]:
    with store.reading(store.state_file), safe_open(store.state_file, "pt") as file:
        return _unpack(json.loads(file.metadata()["tree"]), file)


def best_weights(store: RunStore) -> tuple[Tensors, int]:
    """The weights of the best row, or the latest ones if there is no row yet, and their step."""
    progress = store.progress()
    if progress.best_step is None:
        if progress.status == "diverged" or not progress.step:
            reason = "diverged in its first epoch" if progress.step else "has not trained yet"
            hint = "" if progress.step else " To score init_from as it is, call cl.train with epochs=0."
            raise CifarlabError(f"Run '{store.name}' {reason}, so it has no weights to use.{hint}")
        state = load_state(store)
        return state.get("average", state["model"]), progress.step
    with store.reading(store.folder / BEST):
        for name in (NEXT_BEST, BEST):
            try:
                with safe_open(store.folder / name, "pt") as file:
                    step = int(file.metadata()["step"])
                    # A writer may have moved on since the progress was read.
                    if step == progress.best_step or (name == BEST and step > progress.best_step):
                        # Copied, since Windows cannot replace or delete a file while a tensor maps it.
                        return {key: file.get_tensor(key).clone() for key in file.keys()}, step  # noqa: SIM118
            except FileNotFoundError:
                continue
        raise ValueError(f"it should hold the weights of step {progress.best_step}")


def _write(path: Path, tensors: Tensors, metadata: dict[str, str]) -> None:
    separate, storages = {}, set()
    for key, tensor in tensors.items():
        plain = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = plain.untyped_storage()
        shared = storage.data_ptr() in storages or storage.nbytes() != plain.nbytes
        storages.add(storage.data_ptr())
        separate[key] = plain.clone() if shared else plain
    with replacing(path) as draft:
        save_file(separate, draft, metadata)


def _pack(value: Any, path: str, tensors: Tensors) -> Any:
    """Nested state as JSON, with its tensors moved out into `tensors` under their paths."""
    if isinstance(value, Tensor):
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, dict):
        items = [_pack(item, f"{path}/{key}".lstrip("/"), tensors) for key, item in value.items()]
        return {"dict": [[_pack(key, "", {}), item] for key, item in zip(value, items, strict=True)]}
    if isinstance(value, list | tuple):
        items = [_pack(item, f"{path}/{index}", tensors) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        content = torch.from_numpy(value.copy()) if value.dtype.kind in "biuf" else value.tolist()
        return {"array": _pack(content, path, tensors)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return {"skipped": type(value).__name__}


def _unpack(tree: Any, file: Any) -> Any:
    match tree:
        case list():
            return [_unpack(item, file) for item in tree]
        case {"tuple": items}:
            return tuple(_unpack(items, file))
        case {"dict": pairs}:
            # What is not data, such as a function among an optimiser's options, comes from building it anew.
            kept = [(key, item) for key, item in pairs if not (isinstance(item, dict) and "skipped" in item)]
            return {_unpack(key, file): _unpack(item, file) for key, item in kept}
        case {"tensor": path}:
            return file.get_tensor(path).clone()
        case {"array": tensor}:
            return np.asarray(_unpack(tensor, file))
    return tree
