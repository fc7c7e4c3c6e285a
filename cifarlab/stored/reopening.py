"""Finding a stored run's data and code again, and making sure that they are still the same."""

from typing import Any

from torch import nn

from cifarlab.data.dataset import Data
from cifarlab.data.load import as_format_1, reopen
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Code
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.models import blueprint
from cifarlab.models.importing import import_object, is_own
from cifarlab.stored.records import EDITED, MODEL_CLASSES, Record, as_list
from cifarlab.stored.rehearsal import rehearse, replays_agree
from cifarlab.stored.store import RunStore
from cifarlab.training.setup import complete_code, input_side

GIVE_DATA = "Give the data with --data, or with data= in Python."


def classes_digest(model: nn.Module) -> str | None:
    return fingerprint(tuple(type(layer) for layer in model.modules()))


def as_recorded(record: Record, data: Data) -> Data:
    """The data at the run's size, and read with the defaults that the run was made with."""
    if record.made_in_format > 1:
        return data.at_size(input_side(record.experiment))
    data = as_format_1(data).at_size(input_side(record.experiment))
    return data if data.flip == record.data["flip"] else data._with(flip=record.data["flip"])


def recorded_data(store: RunStore, record: Record, digest: str | None = "fingerprint") -> Data:
    """The run's data, provided that its training images, or else its test images, are as they were."""
    if record.data["source"] is None:
        raise CifarlabError(f"{store} trained on data that was in memory. {GIVE_DATA}")
    try:
        data = as_recorded(record, reopen(record.data["source"]))
    except CifarlabError as error:
        raise CifarlabError(f"The data of run '{store.name}' is gone. {error} {GIVE_DATA}") from error
    if digest and getattr(data, digest) != record.data[digest]:
        raise CifarlabError(
            f"The data '{data.name}' has changed since run '{store.name}' trained. {GIVE_DATA}"
        )
    return data


def matching_data(store: RunStore, record: Record, data: Data) -> Data:
    data = as_recorded(record, data)
    if data.fingerprint != record.data["fingerprint"]:
        raise CifarlabError(
            f"'{data.name}' is not the data that run '{store.name}' trained on: images, labels or their order "
            "differ. Score other data with run.test(data), or train on it with init_from."
            + " If it is, load it with format_1=True, which reads as version 0.2.0 did."
            * (record.made_in_format == 1)
        )
    return data


def recorded_object(store: RunStore, record: Record, key: str, given: Any, unchanged: bool = False) -> Any:
    """One of the user's objects. With `unchanged`, code that is found, not handed over, must be as it was."""
    path = record.settings[key]
    was_instance = key == "model" and MODEL_CLASSES in record.code
    if given is not None and not (was_instance and isinstance(given, type) and record.blueprint):
        return given
    hint = "an instance like the one it trained" if was_instance and not record.blueprint else "it"
    shown = "[...]" if key == "callbacks" else path.rpartition(":")[2].rpartition(".")[2]
    ask = f"Pass {hint}: cl.open_run({store.name!r}, {key}={shown})."
    found: Any
    try:
        if was_instance:
            found = blueprint.rebuild(record.blueprint or {}, given)
        else:
            found = [import_object(key, each) for each in as_list(path)]
            found = found if key == "callbacks" else found[0]
    except (CifarlabError, ImportError, AttributeError, ValueError, KeyError) as error:
        raise CifarlabError(f"{store} needs its {key} {path}, which cannot be imported. {ask}") from error
    is_ours = key != "callbacks" and is_own(path) and not was_instance and not record.evidence
    if not unchanged or given is not None or is_ours:
        return found
    digest = classes_digest(found) if was_instance else fingerprint(found)
    if digest != record.code[MODEL_CLASSES if was_instance else key]:
        raise CifarlabError(
            f"The {key} {path} has changed since run '{store.name}' trained, or was given arguments, "
            f"so it is not used unasked. {ask}"
        )
    return found


def recorded_code(store: RunStore, record: Record, given: Code) -> Code:
    """All the code that it takes to train on."""
    lacks_weights = not store.holds_work() and not isinstance(given.get("model"), nn.Module)
    if MODEL_CLASSES in record.code and lacks_weights:
        raise CifarlabError(f"{store} never started. Call cl.train with its model again.")
    keys = [key for key in CODE_SETTINGS if key in record.code]
    found = {key: recorded_object(store, record, key, given.get(key), unchanged=True) for key in keys}
    return complete_code(record.experiment, found)


def has_drifted(
    store: RunStore, record: Record, data: Data, code: Code, device: str | None, strict: bool
) -> bool:
    """Whether the code that a run is to go on with may not be what it had. If it surely is not, `strict` refuses."""
    if not (then := record.evidence) or EDITED in record.code:
        return False
    now = rehearse(data, record.experiment, code, device)
    if replays_agree(then, now):
        # The digest of an instance covers its first weights, which nobody has any more.
        keys = now["reach"].keys() - {"model" if MODEL_CLASSES in record.code else ""}
        return any(now["reach"][key] != then["reach"].get(key) for key in keys)
    # Code with a generator of its own never repeats, and nor need another build of torch.
    comparable = strict and now["draws"] == then["draws"]
    if comparable and replays_agree(now, rehearse(data, record.experiment, code, device)):
        raise CifarlabError(
            f"{store} cannot go on: one step of its code on a few images now gives another loss or other gradients. "
            "Put the code back, with the files and variables that it reads, or train it anew with cl.train."
        )
    return True
