"""Decides whether an experiment is a run that exists, and makes the run if it is not."""

import copy
import itertools
import platform
import re
import sys
import time
import uuid
from contextlib import suppress

from torch import nn

import cifarlab
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import Code, Experiment
from cifarlab.files import Root
from cifarlab.models import blueprint
from cifarlab.models.importing import is_own
from cifarlab.runs.identity import FIRST_WEIGHTS, Identity
from cifarlab.runs.loop import Trainer
from cifarlab.runs.records import Record
from cifarlab.runs.reopening import classes_digest, code_digests
from cifarlab.runs.store import RunStore, list_runs
from cifarlab.training import ranks, setup
from cifarlab.training.hardware import choose_device
from cifarlab.training.learner import Learner
from cifarlab.training.schedule import Schedule, steps_per_epoch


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
    data, code = data.at_size(setup.input_side(experiment)), setup.complete_code(experiment, code)
    if isinstance(code.get("model"), nn.Module):
        code["model"] = copy.deepcopy(code["model"])  # The user may go on changing theirs.
    trainers = []

    def find_or_make() -> str:
        trainers.append(_find_or_make(data, experiment, code, name, root, overwrite, device, recipe))
        return trainers[0].name

    store = RunStore(root, ranks.from_leader(find_or_make))
    return trainers[0] if trainers else Trainer(store, data, code, device)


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
    origin = setup.Origin.find(experiment.init_from, root)
    digests = code_digests(code, origin)
    if experiment.min_batches:
        train, _ = data.partition(
            experiment.val_fraction, experiment.limit, origin.trained if origin else None
        )
        fitted = {"batch_size": setup.fitted_batch_size(experiment, len(train)), "min_batches": 0}
        experiment = experiment.model_copy(update=fitted)
    learner = None
    if "model" in code and not isinstance(code["model"], nn.Module) and not is_own(experiment.model):
        # A factory may read a file, which its code does not show.
        learner = Learner(data, experiment, code, device, root)
        digests[FIRST_WEIGHTS] = learner.first_weights
    identity = Identity(experiment, data, digests)

    store = store or _find_same(root, identity)
    if store is not None and store.exists():
        differences = identity.differences(store, store.record())
        if not overwrite and not differences:
            return _reuse(store, identity, code, device)
        # A run that failed before its first save holds nothing to protect.
        if not overwrite and store.state_file.exists():
            raise CifarlabError(
                f"Run '{store.name}' exists, and this experiment differs from it:\n  "
                + "\n  ".join(differences)
                + "\nUse another name, pass overwrite=True (--overwrite) to replace it, or train it for longer "
                f"with cl.open_run({store.name!r}).extend(epochs=...)."
            )
        if origin is not None and origin.record is not None and origin.record.id == store.record().id:
            raise CifarlabError(
                f"Run '{store.name}' cannot overwrite the run it starts from. Use another name."
            )
    elif store is not None and (store.folder.exists() or (store.history_file.exists() and not overwrite)):
        remedy = (
            "move it away" if store.folder.exists() else "pass overwrite=True (--overwrite) to replace it"
        )
        path = store.folder if store.folder.exists() else store.history_file
        raise CifarlabError(
            f"{path} exists and is not part of a cifarlab run. Use another name, or {remedy}."
        )

    # The checks come before an old run is removed.
    learner = learner or Learner(data, experiment, code, device, root)
    per_epoch = steps_per_epoch(experiment, len(learner.train))
    length = experiment.steps or (experiment.epochs or 1) * per_epoch
    Schedule(experiment, length, per_epoch, ()).lr(0, learner.peak_lr)
    return Trainer(
        _create(store, root, learner, _describe(learner, digests, recipe)), data, code, device, learner
    )


def _create(store: RunStore | None, root: Root, learner: Learner, record: Record) -> RunStore:
    hashes = {
        "trained": learner.train.hashes,
        "validated": learner.val.hashes if learner.val else setup.NO_IMAGES,
        "test": learner.data.test.hashes,
        "inherited": setup.NO_IMAGES if learner.inherited is None else learner.inherited,
    }
    if store is None:
        what = record.recipe or learner.experiment.model.rpartition(":")[2]
        label = re.sub(r"[^\w.]+", "-", f"{learner.data.name[:30]}-{what[:30]}").strip("-.")
        numbered = (RunStore(root, f"{label}-{number}") for number in itertools.count(1))
        vacant = (each for each in numbered if not each.folder.exists() and not each.history_file.exists())
        return next(each for each in vacant if each.create(record, hashes))
    store.delete()
    if not store.create(record, hashes):
        raise CifarlabError(f"Another process has just made a run named '{store.name}'. Use another name.")
    return store


def _find_same(root: Root, identity: Identity) -> RunStore | None:
    """Of several, the one with the fewest changes, and then the newest."""
    same = []
    for store in list_runs(root):
        with suppress(CifarlabError):  # A damaged run is no reason not to train another.
            record = store.record()
            if record.data["fingerprint"] == identity.data.fingerprint and not identity.differences(
                store, record
            ):
                same.append((-len(store.progress().changes), record.created, store.name))
    return RunStore(root, max(same)[-1]) if same else None


def _reuse(store: RunStore, identity: Identity, code: Code, device: str | None) -> Trainer:
    record, data = store.record(), identity.data
    moved = data.source not in (None, record.data["source"])
    if moved and data.test_fingerprint == record.data["test_fingerprint"] and not store.is_busy():
        record.data["source"] = data.source
        store.write_record(record)
    trainer = Trainer(store, data, code, device)
    later = trainer.progress.changes[len(identity.experiment.changes) :]
    notes = [f"lr set to {change['lr']:g}" for change in later if change["lr"]]
    if added := sum(change["epochs"] for change in later):
        notes.append(f"{added} epochs added")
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
