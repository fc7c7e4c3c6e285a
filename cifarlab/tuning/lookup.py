"""Finding the stored search that is the same as a request, or making one."""

from contextlib import suppress

from cifarlab.data.load import as_format_1
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import Experiment
from cifarlab.stored import format_1, identity
from cifarlab.tuning.choices import dotted
from cifarlab.tuning.folder import PLANNED, SearchRecord, SearchStore
from cifarlab.tuning.request import Request


def search_differences(stored: SearchRecord, wanted: SearchRecord) -> list[str]:
    """A line for each way in which `wanted` is another search."""
    then, now = stored.plan, wanted.plan
    asked = [dotted(plan["settings"] | {key: plan[key] for key in PLANNED}) for plan in (then, now)]
    # Format 1 never balanced, and had no setting that said so.
    implied = ["balance"] * (stored.made_in_format == 1 and not now["settings"].get("balance"))
    lines = identity.setting_differences(asked[0], asked[1], implied)
    lines += identity.data_differences(then["data"], now["data"])
    lines += identity.code_differences(then["code"], now["code"])
    lines += identity.setting_differences(stored.suited, wanted.suited, stored.suited.keys() ^ wanted.suited)
    later = [*implied, *(format_1.ADDED_SETTINGS.keys() - {"balance"} if stored.made_in_format == 1 else ())]
    for name in stored.recipes.keys() & wanted.recipes.keys():
        then, now = (Experiment(**each.recipes[name]).model_dump() for each in (stored, wanted))
        lines += [f"the recipe's {line}" for line in identity.setting_differences(then, now, later)]
    return lines or sum(map(identity.evidence_differences, stored.evidence, wanted.evidence), [])


def find_or_make_search(request: Request, name: str | None, afresh: bool) -> tuple[SearchStore, Request]:
    """The search's folder, and the request as that search reads it."""
    request, root = request if afresh else _as_in_format_1(request, name), request.root
    new = request.new_record()

    def differences(store: SearchStore) -> list[str]:
        return search_differences(store.record(), new)

    store = next(reversed(identity.find_same(SearchStore, root, name, differences)), None)
    overwrite = afresh or bool(store and store.exists() and not store.holds_work())
    advice = "Only trials, budget, workers, cluster and device may change."
    if store and identity.may_reuse(store, overwrite, differences, advice):
        say(f"{store} is this same search; going on from its {len(store.results().designs)} trials.")
        return store, request
    return identity.create(SearchStore, root, store, f"{request.data.name[:12]}-search", new), request


def _as_in_format_1(request: Request, name: str | None) -> Request:
    """If it repeats a search of format 1, that keeps its data's defaults and the order of its settings."""
    records = []
    for store in (store for store in SearchStore.all(request.root) if name in (None, store.name)):
        with suppress(CifarlabError):
            records.append(store.record())
    if old := [record for record in records if record.made_in_format == 1]:
        data = as_format_1(request.data)
        for record in reversed(old):
            former = Request(data, request.options, request.settings, request.root, order=record.order)
            if not search_differences(record, former.new_record()):
                return former
    return request
