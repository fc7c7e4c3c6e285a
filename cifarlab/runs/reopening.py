"""Finding a stored run's data and code again, and making sure that they are still the same."""

from typing import Any

from torch import nn

from cifarlab.data.dataset import Data
from cifarlab.data.load import reopen
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Code
from cifarlab.models import blueprint, importing
from cifarlab.runs.fingerprint import fingerprint
from cifarlab.runs.records import Record
from cifarlab.runs.store import RunStore
from cifarlab.training.setup import Origin, input_side


def code_digests(code: Code, origin: Origin | None) -> dict[str, str | None]:
    digests = {key: fingerprint(value) for key, value in code.items()}
    if origin is not None:
        digests["init_from"] = fingerprint(sorted(origin.weights.items(), key=lambda item: item[0]))
    return digests


def classes_digest(model: nn.Module) -> str | None:
    return fingerprint(tuple(type(layer) for layer in model.modules()))


def recorded_data(store: RunStore, record: Record, digest: str = "fingerprint") -> Data:
    """The run's data, provided that its training images, or else its test images, are as they were."""
    ask = "Give the data with --data, or with data= in Python."
    if record.data["source"] is None:
        raise CifarlabError(f"Run '{store.name}' trained on data that was in memory. {ask}")
    try:
        data = reopen(record.data["source"]).at_size(input_side(record.experiment))
    except CifarlabError as error:
        raise CifarlabError(f"The data of run '{store.name}' is gone. {error} {ask}") from error
    if getattr(data, digest) != record.data[digest]:
        raise CifarlabError(
            f"The data '{data.name}' has changed since run '{store.name}' trained on it. {ask}"
        )
    return data


def matching_data(store: RunStore, record: Record, data: Data) -> Data:
    data = data.at_size(input_side(record.experiment))
    if data.fingerprint != record.data["fingerprint"]:
        raise CifarlabError(
            f"'{data.name}' is not the data that run '{store.name}' trained on: images, labels or their order "
            "differ. Score other data with run.test(data), or train on it with init_from."
        )
    return data


def recorded_object(store: RunStore, record: Record, key: str, given: Any, to_train: bool = False) -> Any:
    """The user's model, loss, optimiser or augmentation. Code that is found, not handed over, is checked."""
    path = record.settings[key]
    was_instance = key == "model" and "model_classes" in record.code
    if given is not None and not (was_instance and isinstance(given, type) and record.blueprint):
        return given
    hint = "an instance like the one it trained" if was_instance and not record.blueprint else "it"
    ask = f"Pass {hint}: cl.open_run({store.name!r}, {key}={path.rpartition(':')[2].rpartition('.')[2]})."
    try:
        if was_instance and not record.blueprint:
            raise ImportError("it was an instance that cannot be described")
        if was_instance and record.blueprint:
            found = blueprint.rebuild(record.blueprint, given)
        else:
            found = importing.import_object(key, path)
    except (CifarlabError, ImportError, AttributeError, ValueError) as error:
        raise CifarlabError(
            f"Run '{store.name}' needs its {key} {path}, which cannot be imported. {ask}"
        ) from error
    # A model that is only to be scored is judged by its outputs instead.
    if not to_train or given is not None or (importing.is_own(path) and not was_instance):
        return found
    digest = classes_digest(found) if was_instance else fingerprint(found)
    if digest != record.code["model_classes" if was_instance else key]:
        raise CifarlabError(
            f"The {key} {path} has changed since run '{store.name}' trained, so it is not used unasked. {ask}"
        )
    return found


def recorded_code(store: RunStore, record: Record, given: Code, has_state: bool) -> Code:
    """All the code that it takes to train on."""
    if not has_state and "model_classes" in record.code and not isinstance(given.get("model"), nn.Module):
        raise CifarlabError(f"Run '{store.name}' never started. Call cl.train with its model again.")
    return {
        key: recorded_object(store, record, key, given.get(key), to_train=True)
        for key in CODE_SETTINGS
        if key in record.code
    }
