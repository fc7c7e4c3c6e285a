"""What a run starts from: the weights that `init_from` names, or its own last save."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cifarlab.data.dataset import Data
from cifarlab.data.lineage import relatives_in
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.files import Root
from cifarlab.models.weights import read_weights
from cifarlab.stored import checkpoint
from cifarlab.stored.records import Record
from cifarlab.stored.store import BEST, RunStore
from cifarlab.training.assembly import Start

WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".rar", ".ckpt", ".bin")


def run_named(init_from: str | None, root: Root) -> RunStore | None:
    """None if `init_from` names a file, or nothing."""
    if init_from is None:
        return None
    path = Path(init_from).expanduser()
    if not (path.is_file() or (path.suffix in WEIGHTS_SUFFIXES and path.name != init_from)):
        return RunStore.named(init_from, root)
    is_of_a_run = path.name == BEST and (path.parent / RunStore.record_name).exists()
    return RunStore(path.resolve().parents[2], path.resolve().parent.name) if is_of_a_run else None


def find_start(experiment: Experiment, root: Root, data: Data | None = None) -> Start:
    """With `data`, its relatives of what trained the weights count as having trained them."""
    if experiment.init_from is None:
        return Start()
    if (store := run_named(experiment.init_from, root)) is None:
        if not (path := Path(experiment.init_from).expanduser()).is_file():
            raise CifarlabError(f"init_from is {experiment.init_from!r}, but there is no such file.")
        return Start(experiment.init_from, read_weights(path))
    record, hashes = store.record(), store.all_hashes()
    trained = np.union1d(hashes["trained"], hashes["inherited"])
    if data is not None:
        judged = np.concatenate([trained, hashes["validated"], hashes["test"]])
        trained = np.union1d(trained, relatives_in(data.whole or data.train, hashes, judged))
    kept = ("mean", "std") if record.settings["normalize"] == experiment.normalize else ()
    statistics = {key: record.preprocessing[key] for key in kept}
    weights, _ = checkpoint.best_weights(store)
    return Start(f"run '{store.name}'", weights, record.data["classes"], trained, hashes, statistics)


def start_of(store: RunStore, record: Record) -> Start:
    if store.holds_work():
        start = Start(preprocessing=record.preprocessing, resumed=True)
    else:
        start = find_start(record.experiment, store.root)
    inherited = store.hashes("inherited") if record.settings["init_from"] else None
    return replace(start, trained=inherited, made_in_format=record.made_in_format)
