"""Decides whether an experiment is a run that exists, and makes the run if it is not."""

import platform
import sys
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from torch import nn

from cifarlab.data.dataset import Data
from cifarlab.data.load import as_format_1
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import Code, Experiment
from cifarlab.files import Root
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.models import backbones, blueprint
from cifarlab.models.imagenet_stem import stem_advice
from cifarlab.models.importing import is_own
from cifarlab.resolving import Resolved
from cifarlab.stored import identity, index, scores
from cifarlab.stored.folder import FORMAT_VERSION
from cifarlab.stored.format_1 import ADDED_SETTINGS
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.origin import find_start, run_named
from cifarlab.stored.records import EDITED, FIRST_WEIGHTS, MODEL_CLASSES, Record
from cifarlab.stored.rehearsal import Evidence, rehearse
from cifarlab.stored.reopening import classes_digest
from cifarlab.stored.store import RunStore, write_hashes
from cifarlab.training import checks, ranks, setup
from cifarlab.training.assembly import Start, assemble
from cifarlab.training.balance import balancing, class_counts, settled
from cifarlab.training.hardware import choose_device
from cifarlab.training.memory import naming_shortage
from cifarlab.training.partition import partition
from cifarlab.training.schedule import Schedule, steps_per_epoch
from cifarlab.training.state import TrainingState

DATA_FACTS = ("name", "source", "fingerprint", "test_fingerprint", "classes", "shape", "reading", "flip")
LIBRARIES = ("cifarlab", "torch", "torchvision", "timm", "numpy")
NO_IMAGES = np.empty(0, np.uint64)


@dataclass
class Wanted:
    """The run that is asked for: its settings, its data and the user's code."""

    resolved: Resolved
    data: Data
    start: Start
    digests: dict[str, str | None]
    evidence: Evidence | None
    automatic: set[str]  # The settings that followed from leaving `balance` unset.

    def differences(self, store: RunStore) -> list[str]:
        """A line for each way in which the stored run is another experiment."""
        record, wanted = store.record(), self.resolved.experiment.model_dump(mode="json")
        # The user's objects are compared by their digests, wherever they were imported from.
        skipped = self.digests.keys() & record.code.keys() | {"changes"}
        skipped |= {key for key, value in record.unused.items() if wanted[key] == value} - self.resolved.given
        if record.made_in_format == 1:  # It was made without these.
            skipped |= self.automatic | (ADDED_SETTINGS.keys() - self.resolved.given)
        lines = identity.setting_differences(record.settings, wanted, skipped)
        facts = {"fingerprint": self.data.fingerprint, "flip": self.data.flip}
        lines += identity.data_differences(record.data, facts)
        # Among square images the fit changes no pixel, but later images follow it.
        if (then := record.data["reading"].get("fit", "crop")) != (
            now := self.data.reading.get("fit", "crop")
        ):
            lines.append(f"the data's fit: {then} -> {now}")
        lines += identity.code_differences(record.code, self.digests)
        if EDITED in record.code:
            lines.append("its model or code was edited while it was open, in a steps() loop or before")
        if lines:
            return lines
        made, asked = store.progress().changes, wanted["changes"]
        if asked and asked not in (record.settings["changes"], made[: len(asked)]):
            return ["changes: not those that were made"]
        return identity.evidence_differences(record.evidence, self.evidence)


def find_or_make(
    data: Data,
    resolved: Resolved,
    name: str | None = None,
    root: Root = None,
    device: str | None = None,
    overwrite: bool = False,
    trial_format: int | None = None,  # For a trial, the format that its search was made in.
) -> RunLoop:
    """The run of this experiment: one to resume, one that has finished, or a new one."""
    choose_device(device)
    experiment = resolved.experiment
    side, code = setup.input_side(experiment), setup.complete_code(experiment, resolved.code)
    former = cache(lambda: as_format_1(data).at_size(side))
    # The user may go on changing their objects.
    copied = {"step", "callbacks", *["model"] * isinstance(code.get("model"), nn.Module)}
    copies = {key: setup.own_copy(key, code[key]) for key in copied & code.keys()}
    made: list[TrainingState] = []

    def choose() -> str:
        start = replace(find_start(experiment, root), made_in_format=trial_format or FORMAT_VERSION)
        # A search has rehearsed its code, but only a trial's own rehearsal shows what its step leaves unused.
        rehearses = not trial_format or "step" in code
        describe = cache(
            lambda images: _describe(images, replace(resolved, code=code), start, device, rehearses)
        )
        wanted = describe(data.at_size(side))

        def wanted_of(store: RunStore) -> Wanted:
            """A stored run keeps the defaults that its data was read with. Reading twice takes time."""
            record = store.record()
            is_near = record.made_in_format == 1 and len(record.data["classes"]) == len(wanted.data.classes)
            return describe(former()) if is_near else wanted

        def differences(store: RunStore) -> list[str]:
            return wanted_of(store).differences(store)

        settings = wanted.resolved.experiment.model_dump(mode="json")
        alike = partial(index.alike, settings=settings, fingerprint=wanted.data.fingerprint)
        same = identity.find_same(RunStore, root, name, differences, alike)
        store = same[0] if name else max(same, key=_precedence, default=None)
        advice = f"cl.open_run({name!r}) opens it as it is, to go on with or to extend."
        if store and identity.may_reuse(store, overwrite, differences, advice):
            return _announce(store, wanted_of(store), wanted)
        if store and (origin := run_named(experiment.init_from, root)) and origin.folder == store.folder:
            raise CifarlabError(f"{store} cannot overwrite the run it starts from. Use another name.")
        made.append(training := _assemble(wanted, code | copies, device))
        example = checks.noise(training.scorer.preprocess.shape, training.hardware)
        if not trial_format and (pointer := stem_advice(training.model, max(data.shape[1:]), example)):
            say(pointer)
        return _create(store, root, made[0], wanted).name

    store = RunStore(root, ranks.from_leader(choose))
    images = former() if not made and store.record().made_in_format == 1 else data.at_size(side)
    return RunLoop(store, images, code | copies, device, is_checked=True, training=made[0] if made else None)


def _describe(data: Data, resolved: Resolved, start: Start, device: str | None, rehearses: bool) -> Wanted:
    asked, code = resolved.experiment, resolved.code
    experiment = settled(asked, balancing(data, [asked]))
    automatic = {key for key, value in asked if asked.balance is None and value != getattr(experiment, key)}
    digests = {key: fingerprint(value) for key, value in code.items()}
    if start.weights is not None:
        digests["init_from"] = fingerprint(sorted(start.weights.items(), key=lambda item: item[0]))
    if experiment.min_batches:
        train, _ = partition(data, experiment, start.trained)
        experiment = setup.with_fitted_batch(experiment, len(train))
    rehearses &= setup.has_own_code(experiment, code)
    evidence = rehearse(data, experiment, code, device) if rehearses else None
    if evidence and FIRST_WEIGHTS in evidence and not is_own(experiment.model):
        digests[FIRST_WEIGHTS] = evidence[FIRST_WEIGHTS]
    return Wanted(replace(resolved, experiment=experiment), data, start, digests, evidence, automatic)


def add_evidence(store: RunStore, data: Data, code: Code, device: str | None) -> None:
    """For a trial that becomes one of the project's runs, which `cl.train` may return."""
    if (record := store.record()).evidence is None and record.made_in_format > 1:
        resolved = Resolved(record.experiment, setup.complete_code(record.experiment, code))
        wanted = _describe(data, resolved, Start(), device, True)
        if wanted.evidence:
            store.write_record(replace(record, evidence=wanted.evidence, code=wanted.digests | record.code))


def _precedence(store: RunStore) -> tuple[int, float]:
    """Of several that are the same, the one with the fewest changes, and then the newest."""
    return -len(store.progress().changes), store.record().created


def _announce(store: RunStore, wanted: Wanted, anew: Wanted) -> str:
    scores.adopt(store, wanted.data)
    progress = store.progress()
    later = progress.changes[len(wanted.resolved.experiment.changes) :]
    notes = [f"lr set to {change['lr']:g}" for change in later if change["lr"]]
    if added := sum(change["epochs"] for change in later):
        notes.append(f"{added} epochs added")
    since = f" (with its later changes: {', '.join(notes)})" if notes else ""
    if progress.status == "unfinished":
        say(f"Resuming run '{store.name}'{since} from step {progress.step:,}.")
    else:
        say(f"{store}{since} is this same experiment and has already {progress.status}; using it.")
    if (
        wanted.data.fingerprint != anew.data.fingerprint
        or anew.resolved.experiment.balance != store.record().settings["balance"]
    ):
        say(
            "It keeps the crop, pixel scale, split and balance of the earlier version that made it. "
            "For today's, give another name, or overwrite=True."
        )
    return store.name


@naming_shortage()
def _assemble(wanted: Wanted, code: Code, device: str | None) -> TrainingState:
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


def _create(store: RunStore | None, root: Root, training: TrainingState, wanted: Wanted) -> RunStore:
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
    }
    label = f"{data.name[:30]}-{(record.recipe or experiment.model.rpartition(':')[2])[:30]}"
    store = identity.create(RunStore, root, store, label, record, partial(write_hashes, hashes))
    store.history_file.parent.mkdir(exist_ok=True)  # With it, the folder is known for a project.
    return store
