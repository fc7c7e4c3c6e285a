"""Decides whether an experiment is a run that exists, and makes the run if it is not."""

import itertools
import platform
import re
import sys
import time
import uuid
from contextlib import suppress
from typing import Any

from torch import nn

import cifarlab
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import Code, Experiment
from cifarlab.models import blueprint
from cifarlab.training import ranks, setup
from cifarlab.training.hardware import choose_device
from cifarlab.training.learner import Learner
from cifarlab.training.records import Record
from cifarlab.training.reopening import classes_digest, code_digests
from cifarlab.training.schedule import Schedule, steps_per_epoch
from cifarlab.training.store import Root, RunStore, list_runs
from cifarlab.training.trainer import Trainer


def start(
    data: Data,
    experiment: Experiment,
    code: Code,
    *,
    name: str | None = None,
    root: Root = None,
    overwrite: bool = False,
    device: str | None = None,
    recipe: str | None = None,
) -> Trainer:
    """The run of this experiment: one to resume, one that has finished, or a new one."""
    choose_device(device)
    trainers = []

    def find_or_make() -> str:
        trainers.append(_find_or_make(data, experiment, code, name, root, overwrite, device, recipe))
        return trainers[0].name

    store = RunStore(root, ranks.from_leader(find_or_make))
    if trainers:
        return trainers[0]
    return Trainer(
        store, data.at_size(setup.input_side(experiment)), setup.complete_code(experiment, code), device
    )


def _find_or_make(
    data: Data,
    experiment: Experiment,
    code: Code,
    name: str | None,
    root: Root,
    overwrite: bool,
    device: str | None,
    recipe: str | None,
) -> Trainer:
    store = None if name is None else RunStore(root, name)
    code = setup.complete_code(experiment, code)
    data = data.at_size(setup.input_side(experiment))
    origin = setup.Origin.find(experiment.init_from, root)
    digests = code_digests(code, origin)
    if experiment.min_batches:
        train, _ = data.partition(
            experiment.val_fraction, experiment.limit, origin.trained if origin else None
        )
        fitted = {"batch_size": setup.fitted_batch_size(experiment, len(train)), "min_batches": 0}
        experiment = experiment.model_copy(update=fitted)

    store = store or _find_same(root, experiment, data, digests)
    if store is not None and not overwrite:
        if store.exists():
            return _reuse(store, experiment, data, code, digests, device)
        _check_vacant(store)
    if store is not None and origin is not None and store.exists() and origin.name == f"run '{store.name}'":
        raise CifarlabError(f"Run '{store.name}' cannot overwrite the run it starts from. Use another name.")

    # Everything that can fail comes before an old run is removed.
    learner = Learner(data, experiment, code, device, root)
    per_epoch = steps_per_epoch(experiment, len(learner.train))
    Schedule(experiment, experiment.steps or (experiment.epochs or 1) * per_epoch, per_epoch, ()).lr(
        0, learner.peak_lr
    )
    record = _describe(learner, digests, recipe)
    hashes = {
        "trained": learner.train.hashes,
        "validated": learner.val.hashes if learner.val else setup.NO_IMAGES,
    }
    hashes["test"] = data.test.hashes
    hashes["inherited"] = setup.NO_IMAGES if learner.inherited is None else learner.inherited
    if store is None:
        label = re.sub(
            r"[^\w.]+", "-", f"{data.name[:40]}-{recipe or experiment.model.rpartition(':')[2][:40]}"
        )
        numbered = (RunStore(root, f"{label.strip('-.')}-{number}") for number in itertools.count(1))
        store = next(free for free in numbered if not _occupants(free) and free.create(record, hashes))
    else:
        if overwrite:
            if store.folder.exists() and not store.exists():
                _check_vacant(store)
            store.delete()
        if not store.create(record, hashes):
            raise CifarlabError(
                f"Another process has just made a run named '{store.name}'. Use another name."
            )
    return Trainer(store, data, code, device, learner)


def _occupants(store: RunStore) -> list[Any]:
    return [path for path in (store.folder, store.history_file) if path.exists()]


def _check_vacant(store: RunStore) -> None:
    for path in _occupants(store):
        remedy = "move it away" if path == store.folder else "pass overwrite=True (--overwrite) to replace it"
        raise CifarlabError(
            f"{path} exists and is not part of a cifarlab run. Use another name, or {remedy}."
        )


def _find_same(
    root: Root, experiment: Experiment, data: Data, digests: dict[str, str | None]
) -> RunStore | None:
    same = []
    for store in list_runs(root):
        with suppress(CifarlabError):  # A damaged run is no reason not to train another.
            record = store.record()
            if record.data["fingerprint"] == data.fingerprint and not _differences(
                store, record, experiment, data, digests
            ):
                same.append((-len(store.progress().changes), record.created, store.name))
    return RunStore(root, max(same)[-1]) if same else None


def _differences(
    store: RunStore, record: Record, experiment: Experiment, data: Data, digests: dict[str, str | None]
) -> list[str]:
    stored, wanted = record.experiment.model_dump(mode="json"), experiment.model_dump(mode="json")
    # The user's objects are compared by their digests, wherever they were imported from.
    skipped = {"changes", *(key for key in digests if key in record.code)}
    lines = [
        f"{key}: {stored[key]!r} -> {wanted[key]!r}"
        for key in wanted
        if key not in skipped and stored[key] != wanted[key]
    ]
    if (
        wanted["changes"]
        and store.progress().changes[: len(wanted["changes"])] != wanted["changes"] != stored["changes"]
    ):
        lines.append("changes: not those that were made")
    if record.data["fingerprint"] != data.fingerprint:
        lines.append(f"data: '{data.name}' has other images or labels, or another order")
    elif record.data["flip"] != data.flip:
        lines.append(f"the data's flip: {record.data['flip']} -> {data.flip}")
    for key in sorted(skipped - {"changes"}):
        if digests[key] is None:
            lines.append(f"{key}: it refers to something that cannot be compared, so it may have changed")
        elif digests[key] != record.code[key]:
            lines.append(f"{key}: the code or the weights of {wanted[key]} differ")
    if ("model" in digests) != ("model" in record.code) and stored["model"] == wanted["model"]:
        lines.append("model: given in another way")
    return lines


def _reuse(
    store: RunStore,
    experiment: Experiment,
    data: Data,
    code: Code,
    digests: dict[str, str | None],
    device: str | None,
) -> Trainer:
    record = store.record()
    if differences := _differences(store, record, experiment, data, digests):
        raise CifarlabError(
            f"Run '{store.name}' exists, and this experiment differs from it:\n  "
            + "\n  ".join(differences)
            + "\nUse another name, pass overwrite=True (--overwrite) to replace it, or train it for longer with "
            f"cl.open_run({store.name!r}).extend(epochs=...)."
        )
    moved = (
        data.source not in (None, record.data["source"])
        and data.test_fingerprint == record.data["test_fingerprint"]
    )
    if moved and not store.is_busy():
        record.data["source"] = data.source
        store.write_record(record)
    trainer = Trainer(store, data, code, device)
    later = trainer.progress.changes[len(experiment.changes) :]
    added = sum(change["epochs"] for change in later)
    notes = [f"{added} epochs added"] * bool(added) + [
        f"lr set to {change['lr']:g}" for change in later if change["lr"]
    ]
    since = f" (with its later changes: {', '.join(notes)})" if notes else ""
    if trainer.status == "unfinished":
        say(f"Resuming run '{store.name}'{since} from step {trainer.step:,}.")
    else:
        say(f"Run '{store.name}'{since} is this same experiment and has already {trainer.status}; using it.")
    return trainer


def _describe(learner: Learner, digests: dict[str, str | None], recipe: str | None) -> Record:
    data, is_instance = learner.data, isinstance(learner.code.get("model"), nn.Module)
    libraries = [name for name in ("torch", "torchvision", "timm", "numpy") if name in sys.modules]
    return Record(
        id=uuid.uuid4().hex,
        created=time.time(),
        recipe=recipe,
        group=None,
        settings=learner.experiment.model_dump(mode="json"),
        code=digests | ({"model_classes": classes_digest(learner.model)} if is_instance else {}),
        data={
            **{key: getattr(data, key) for key in ("name", "source", "fingerprint", "test_fingerprint")},
            **{key: getattr(data, key) for key in ("classes", "shape", "reading", "flip")},
            "outputs": learner.outputs,
            "train_images": len(learner.train),
            "val_images": len(learner.val or ()),
        },
        preprocessing=learner.preprocessing,
        parameters=sum(parameter.numel() for parameter in learner.model.parameters()),
        versions={"cifarlab": cifarlab.__version__, "python": platform.python_version()}
        | {name: str(sys.modules[name].__version__) for name in libraries},
        blueprint=blueprint.describe(learner.model) if is_instance else None,
    )
