"""A group of folds as one entry of a comparison, from what its runs have stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from cifarlab.analysis.comparison import Entry
from cifarlab.analysis.run_table import stored_entries
from cifarlab.stored.store import RunStore

Result = dict[str, Any]  # A report's summary and headline.


def are_folds(stores: Sequence[RunStore]) -> bool:
    """Whether a group's runs are folds. Several seeds of one fold are not."""
    folds = [store.record().settings["fold"] for store in stores]
    return bool(folds) and None not in folds and len(set(folds)) == len(folds)


def weights_of(stores: Sequence[RunStore]) -> dict[str, int]:
    """Changes when any of these runs trains on, or is replaced."""
    return {store.record().id: store.progress().step for store in stores}


def keep_result(stores: Sequence[RunStore], result: Result) -> None:
    """The folds' own scores do not add up to it: a fold that lacks a rare class has a flattering balanced accuracy."""
    for store in stores:
        store.write_note("folds", result | {"weights": weights_of(stores)})


def kept_result(stores: Sequence[RunStore]) -> Result | None:
    result = stores[0].note("folds")
    return result if result and result.pop("weights") == weights_of(stores) else None


def folds_entry(name: str, members: Sequence[Any], result: Result, notes: list[str]) -> Entry:
    """These runs or stores with their one score: out of fold, or their ensemble's on the test split."""
    stores = [getattr(member, "store", member) for member in members]
    (first,) = stored_entries(name, members[:1], result["split"], notes)
    found = {key: result.get(key) for key in first.scores} | {result["metric"]: result["score"]}
    kind = "test" if result["split"] == "test" else "validated"
    hashes = [store.hashes(kind) for store in (stores[:1] if kind == "test" else stores)]
    return replace(
        first,
        histories=[store.progress().rows for store in stores],
        scores={key: [value] for key, value in found.items() if value is not None},
        intervals=result.get("intervals", {}),
        is_skewed=result.get("measure") == "balanced_accuracy",
        images=result["examples"],
        scored_on=xxh3_64_hexdigest(np.sort(np.concatenate(hashes)).tobytes()),
        settings=first.settings | {"fold": None},
    )
