"""What makes a stored run or search the one that is asked for, and what happens to its name if it is not."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from cifarlab.errors import CifarlabError
from cifarlab.files import Root
from cifarlab.stored.folder import Store
from cifarlab.stored.records import FIRST_WEIGHTS
from cifarlab.stored.rehearsal import Evidence, replays_agree

Stored = TypeVar("Stored", bound=Store)
Facts = Mapping[str, Any]
Differences = Callable[[Stored], list[str]]  # A line for each way in which it is not what is asked for.
MOST_DIFFERENCES = 12


def setting_differences(stored: Facts, wanted: Facts, but: Collection[str] = ()) -> list[str]:
    keys = [key for key in {**stored, **wanted} if key not in but]
    changed = [key for key in keys if stored.get(key, ...) != wanted.get(key, ...)]
    return [f"{key}: {stored.get(key, 'unset')!r} -> {wanted.get(key, 'unset')!r}" for key in changed]


def data_differences(stored: Facts, wanted: Facts) -> list[str]:
    if stored["fingerprint"] != wanted["fingerprint"]:
        return ["data: it has other images or labels, or another order"]
    return [f"the data's flip: {stored['flip']} -> {wanted['flip']}"] * (stored["flip"] != wanted["flip"])


def code_differences(stored: Mapping[str, str | None], wanted: Mapping[str, str | None]) -> list[str]:
    """Of the digests that both have. If in doubt, it is another experiment."""
    return [
        f"{key}: the code or the weights differ, or something that they refer to"
        if wanted[key]
        else f"{key}: it refers to something that cannot be compared, so it may have changed"
        for key in sorted(stored.keys() & wanted.keys())
        if wanted[key] is None or wanted[key] != stored[key]
    ]


def evidence_differences(stored: Evidence | None, wanted: Evidence | None) -> list[str]:
    """What was stored before there were rehearsals has no evidence, and is known by its digests alone."""
    if stored is None or wanted is None:
        return []
    if stored.get(FIRST_WEIGHTS) != wanted.get(FIRST_WEIGHTS):
        return ["model: it now starts from other weights"]
    if not replays_agree(stored, wanted):
        return ["your code: one step on a few images now gives another loss or other gradients"]
    built = ["your code: the objects that it makes differ"] * (stored.get("built") != wanted.get("built"))
    return code_differences(stored["reach"], wanted["reach"]) or built


def find_same(
    kind: type[Stored],
    root: Root,
    name: str | None,
    differences: Differences[Stored],
    candidates: Callable[[Root], list[Stored]] | None = None,
) -> list[Stored]:
    """Those that are the same, of all or of the `candidates`; or with a name the one that has it."""
    if name is not None:
        return [kind(root, name)]
    same = []
    for store in (candidates or kind.all)(root):
        with suppress(CifarlabError):  # A damaged one is no reason not to make another.
            same += [] if differences(store) else [store]
    return same


def may_reuse(store: Stored, overwrite: bool, differences: Differences[Stored], advice: str) -> bool:
    """True if it is the same; False if its name may be taken. Otherwise the error says what stands in the way."""
    if store.exists():
        if overwrite or not (lines := differences(store)):
            return not overwrite
        if store.holds_work():
            raise CifarlabError(
                f"{store} exists, and this differs from it:\n  "
                + "\n  ".join(lines[:MOST_DIFFERENCES])
                + f"\nUse another name, or pass overwrite=True (--overwrite) to replace it. {advice}"
            )
        return False
    is_ours = any((store.folder / trace).exists() for trace in store.traces)
    for path in (path for path in store.paths if path.exists()):
        if (is_foreign := path == store.folder and not is_ours) or not overwrite:
            what = (
                f"has lost its {store.record_name}" if is_ours else f"is not part of a cifarlab {store.kind}"
            )
            remedy = "move it away" if is_foreign else "pass overwrite=True (--overwrite) to replace it"
            raise CifarlabError(f"{path} exists and {what}. Use another name, or {remedy}.")
    return False


def create(kind: type[Stored], root: Root, store: Stored | None, label: str, *content: Any) -> Stored:
    """In place of `store`, or under a new name. Call it last: whatever can fail comes before anything is removed."""
    if store is None:
        return next(each for each in kind.numbered(root, label) if each.create(*content))
    store.delete()
    if not store.create(*content):
        raise CifarlabError(f"Another process has just made {str(store).lower()}. Use another name.")
    return store
