"""A new run: assembled and checked in memory first, and only then written."""

import platform
import sys
from functools import partial

import numpy as np
from torch import nn

from cifarlab.data.lineage import traces_of
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.files import Root
from cifarlab.models import backbones, blueprint
from cifarlab.stored import identity
from cifarlab.stored.records import MODEL_CLASSES, Record
from cifarlab.stored.reopening import classes_digest
from cifarlab.stored.store import RunStore, write_hashes
from cifarlab.stored.wanted import Wanted
from cifarlab.training.assembly import assemble
from cifarlab.training.balance import class_counts
from cifarlab.training.memory import naming_shortage
from cifarlab.training.schedule import Schedule, steps_per_epoch
from cifarlab.training.state import TrainingState

DATA_FACTS = ("name", "source", "fingerprint", "test_fingerprint", "classes", "shape", "reading", "flip")
LIBRARIES = ("cifarlab", "torch", "torchvision", "timm", "numpy")
NO_IMAGES = np.empty(0, np.uint64)


@naming_shortage()
def checked_training(wanted: Wanted, code: Code, device: str | None) -> TrainingState:
    """A setting that can have no effect is refused if the user gave it, and dropped if the recipe did."""
    experiment, usual = wanted.resolved.experiment, vars(Experiment.model_construct(balance=False))
    training = assemble(wanted.data, experiment, code, device, wanted.start)
    reasons = training.unused if wanted.start.made_in_format > 1 else {}
    if wanted.evidence and not wanted.evidence.get("uses_loss", True):
        reasons |= dict.fromkeys(("label_smoothing", "balance"), "step does not call batch.loss(outputs)")
    dropped = {key: value for key, value in experiment if key in reasons and value and value != usual[key]}
    for key in sorted(dropped.keys() & wanted.resolved.given):
        raise CifarlabError(f"{key} is {dropped[key]!r}, but {reasons[key]}. Leave it out.")
    experiment = experiment.model_copy(update={key: usual[key] for key in dropped})
    if dropped.keys() & {"label_smoothing", "balance"} and "step" in code:  # They would reach validation.
        training = assemble(wanted.data, experiment, code, device, wanted.start)
    training.experiment = experiment
    if wanted.start.made_in_format > 1:
        backbones.check_patches(training.model)
    per_epoch = steps_per_epoch(experiment, len(training.train))
    length = experiment.steps or (experiment.epochs or 1) * per_epoch
    Schedule(experiment, length, per_epoch, ()).lr(0, training.rates.peak)  # A bad one is refused here.
    return training


def create_run(store: RunStore | None, root: Root, training: TrainingState, wanted: Wanted) -> RunStore:
    data, experiment, model, metric = training.data, training.experiment, training.model, training.metric
    is_instance = isinstance(wanted.resolved.code.get("model"), nn.Module)
    versions = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    facts = {key: getattr(data, key) for key in DATA_FACTS} | {"outputs": training.criterion.outputs}
    record = Record(
        recipe=wanted.resolved.recipe,
        settings=experiment.model_dump(mode="json"),
        code=wanted.digests | ({MODEL_CLASSES: classes_digest(model)} if is_instance else {}),
        data=facts | {"train_images": len(training.train), "val_images": len(training.val or ())},
        preprocessing=training.scorer.preprocess.settings,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        versions=versions | {"python": platform.python_version()},
        blueprint=blueprint.describe(model) if is_instance else None,
        evidence=wanted.evidence,
        gives_probabilities=training.gives_probabilities,
        class_counts=class_counts(data.train, data.classes),
        metric=metric.described if experiment.metric else None,
        unused={key: value for key, value in wanted.resolved.experiment if value != getattr(experiment, key)},
        plan=wanted.resolved.plan,
        made_in_format=wanted.start.made_in_format,
    )
    hashes = {
        "trained": training.train.hashes,
        "validated": training.val.hashes if training.val else NO_IMAGES,
        "test": data.test.hashes,
        "inherited": NO_IMAGES if wanted.start.trained is None else wanted.start.trained,
        **traces_of(training.train, wanted.start.traces),
    }
    label = f"{data.name[:30]}-{(record.recipe or experiment.model.rpartition(':')[2])[:30]}"
    store = identity.create(RunStore, root, store, label, record, partial(write_hashes, hashes))
    store.history_file.parent.mkdir(exist_ok=True)  # With it, the folder is known for a project.
    return store
