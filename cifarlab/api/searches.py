"""Listing the project's searches, which needs no torch, no data and none of the user's code."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from cifarlab.errors import CifarlabError, say
from cifarlab.files import Root
from cifarlab.tuning.folder import SearchStore

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *("name", "status", "metric", "score", "val_accuracy", "winner", "trials", "trials_wanted", "failed"),
    *("seconds", "data", "algorithm", "hurdles", "searched", "created"),
)


def searches(root: Root = None) -> "pd.DataFrame":
    """Every search in the project, oldest first. `cl.open_study(name)` opens one."""
    import pandas as pd

    rows = []
    for store in SearchStore.all(root):
        try:
            rows.append(_row(store))
        except CifarlabError as error:
            say(str(error))
            rows.append({"name": store.name, "status": "unreadable"})
    kinds = dict.fromkeys(("winner", "trials", "trials_wanted", "failed"), "Int64")
    table = pd.DataFrame(rows, columns=COLUMNS).astype(kinds | {"score": "float", "val_accuracy": "float"})
    return table.sort_values("created", kind="stable", ignore_index=True)


def _row(store: SearchStore) -> dict[str, Any]:
    record, results = store.record(), store.results()
    winner, designs = results.winner, results.designs
    return {
        "name": store.name,
        "status": store.status(results),
        "metric": results.measure,
        "score": winner and winner.score,
        "val_accuracy": winner and winner.val_accuracy,
        "winner": winner and winner.number,
        "trials": len(designs),
        "trials_wanted": record.trials,
        "failed": sum(design.error is not None for design in designs),
        "seconds": results.seconds,
        "data": record.data_name or (record.data_source or {}).get("name"),
        "algorithm": record.plan["algorithm"],
        "hurdles": record.pruner is not None,
        "searched": ", ".join(designs[0].point if designs else ()),
        "created": datetime.fromtimestamp(int(record.created)),
    }
