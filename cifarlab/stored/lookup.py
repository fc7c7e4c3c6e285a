"""Decides whether an experiment is a run that exists, and makes the run if it is not."""

from dataclasses import replace
from functools import cache, partial

from torch import nn

from cifarlab.data.dataset import Data
from cifarlab.data.load import as_format_1
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import Code
from cifarlab.files import Root
from cifarlab.models.imagenet_stem import stem_advice
from cifarlab.resolving import Resolved
from cifarlab.stored import identity, index, scores
from cifarlab.stored.folder import FORMAT_VERSION
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.making import checked_training, create_run
from cifarlab.stored.origin import find_start, run_named
from cifarlab.stored.store import RunStore
from cifarlab.stored.wanted import Wanted, wanted_run
from cifarlab.training import checks, ranks, setup
from cifarlab.training.assembly import Start
from cifarlab.training.hardware import choose_device
from cifarlab.training.state import TrainingState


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
        start = find_start(experiment, root, data.at_size(side))
        start = replace(start, made_in_format=trial_format or FORMAT_VERSION)
        # A search has rehearsed its code, but only a trial's own rehearsal shows what its step leaves unused.
        rehearses = not trial_format or "step" in code
        describe = cache(
            lambda images: wanted_run(images, replace(resolved, code=code), start, device, rehearses)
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
        made.append(training := checked_training(wanted, code | copies, device))
        example = checks.noise(training.scorer.preprocess.shape, training.hardware)
        if not trial_format and (pointer := stem_advice(training.model, max(wanted.data.shape[1:]), example)):
            say(pointer)
        return create_run(store, root, made[0], wanted).name

    store = RunStore(root, ranks.from_leader(choose))
    images = former() if not made and store.record().made_in_format == 1 else data.at_size(side)
    return RunLoop(store, images, code | copies, device, is_checked=True, training=made[0] if made else None)


def add_evidence(store: RunStore, data: Data, code: Code, device: str | None) -> None:
    """For a trial that becomes one of the project's runs, which `cl.train` may return."""
    if (record := store.record()).evidence is None and record.made_in_format > 1:
        resolved = Resolved(record.experiment, setup.complete_code(record.experiment, code))
        wanted = wanted_run(data, resolved, Start(), device, True)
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
