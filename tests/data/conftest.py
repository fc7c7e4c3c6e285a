import numpy as np
import pytest
from saved_forms import pictures


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CIFARLAB_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def splits():
    """Sorted by class, which is the one order that class folders can keep."""
    result = {}
    for seed, (split, count) in enumerate({"train": 60, "test": 18}.items()):
        images, labels = pictures(count, seed=seed)
        order = np.argsort(labels, kind="stable")
        result[split] = images[order], labels[order]
    return result
