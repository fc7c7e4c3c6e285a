import pytest
from panel_driving import restart


@pytest.fixture(autouse=True)
def no_training_left_behind():
    yield
    restart()
