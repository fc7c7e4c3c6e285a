import pytest

import cifarlab as cl


@pytest.fixture
def search(digits, said):
    """A search whose trials take a few hundredths of a second."""

    def search(data=digits, start_it=True, **arguments):
        from cifarlab.api.search import prepare_search

        quick = {"limit": 200, "val_fraction": 0.3, "epochs": 1, "batch_size": 48, "precision": "float32"}
        return (cl.search if start_it else prepare_search)(data, **quick | arguments)

    return search
