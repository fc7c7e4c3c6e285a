"""A group of folds as one entry of a comparison, from what its runs have stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_hexdigest

from cifarlab.analysis.comparison import Entry
from cifarlab.analysis.run_table import stored_entries
from cifarlab.errors import CifarlabError
from cifarlab.stored.store import RunStore


def are_folds(stores: Sequence[RunStore]) -> bool:
    """Whether a group's runs are folds. Several seeds of one fold are not."""
    folds = [store.record().settings["fold"] for store in stores]
    return bool(folds) and None not in folds and len(set(folds)) == len(folds)


def missing_folds(stores: Sequence[RunStore]) -> list[int]:
    settings = [store.record().settings for store in stores]
    return sorted(set(range(settings[0]["folds"])) - {each["fold"] for each in settings})


def check_whole(name: str, stores: Sequence[RunStore]) -> None:
    if missing := missing_folds(stores):
        raise CifarlabError(
            f"The group '{name}' lacks fold {missing[0]}. The same call of cl.train again completes it."
        )


def folds_entry(name: str, stores: Sequence[RunStore], notes: list[str]) -> Entry:
    """Each image counts once, so the folds' scores make one score, and are not repeats of it."""
    entries = [stored_entries(store.name, [store], "validation", notes)[0] for store in stores]
    if missing := missing_folds(stores):
        notes.append(f"{name} lacks {len(missing)} of its folds: its score is that of the others.")
    sizes = [entry.images or 0 for entry in entries]
    scores = {
        measure: [float(np.average([entry.scores[measure][0] for entry in entries], weights=sizes))]
        for measure in entries[0].scores
        if all(measure in entry.scores for entry in entries)
    }
    hashes = np.sort(np.concatenate([store.hashes("validated") for store in stores]))
    return replace(
        entries[0],
        name=name,
        histories=[entry.histories[0] for entry in entries],
        scores=scores,
        images=sum(sizes),
        scored_on=xxh3_64_hexdigest(hashes.tobytes()),
        settings=entries[0].settings | {"fold": None},
    )
