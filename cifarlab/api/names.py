"""What a name in the project stands for."""

from pathlib import Path

from cifarlab.analysis.fold_table import are_folds
from cifarlab.api.compare import by_group
from cifarlab.files import Root
from cifarlab.stored.grid_store import GridStore
from cifarlab.stored.store import RunStore
from cifarlab.tuning.folder import SearchStore


def kind_of(name: str, root: Root) -> str:
    """'run', 'grid', 'search', 'folds' or else 'group', tried in that order. grids/NAME says which is meant."""
    for store in (kind(root, Path(name).name) for kind in (RunStore, GridStore, SearchStore)):
        if store.exists() and Path(name) in (Path(store.name), Path(store.parent, store.name)):
            return store.kind
    return "folds" if are_folds(by_group(root).get(name, [])) else "group"
