import pytest

import cifarlab as cl


@pytest.fixture
def quick():
    """The settings of a run that takes a few hundredths of a second."""
    model = {"recipe": "cnn", "model_args": {"widths": [8]}}
    return model | {"epochs": 2, "limit": 64, "batch_size": 32, "device": "cpu"}


@pytest.fixture
def train(digits, quick, said):
    return lambda **settings: cl.train(digits, **quick | settings)
