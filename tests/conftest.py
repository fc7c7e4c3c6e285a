import ctypes
import itertools
import os
import signal
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from cifarlab.errors import listening

IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")

# Set before huggingface_hub is imported, which reads it once.
os.environ["HF_HUB_OFFLINE"] = "1"
# A shell starts background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers that each spin up a thread per core slow one another many times over.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def photo_cache(tmp_path_factory):
    os.environ["CIFARLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=IS_WINE)
def kernels_under_wine():
    """Jupyter looks the user up to restrict a kernel's connection file, by a call that fails under Wine."""
    with mock.patch("jupyter_core.paths.win32_restrict_file_to_user"):
        yield


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test works in an empty project folder of its own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def digits():
    import cifarlab as cl

    return cl.load_data("digits")


@pytest.fixture
def steady_pace(monkeypatch):
    """A budget is fitted by a clock that ticks once at each reading, so a busy machine changes nothing."""
    from cifarlab.training import pace

    steps_within = pace.steps_within

    def within_ticks(training, budget, started):
        ticks = itertools.count(0, min(budget / 100, 1))
        monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=ticks.__next__))
        return steps_within(training, budget, 0)

    monkeypatch.setattr(pace, "steps_within", within_ticks)


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("wine_lacks")) and IS_WINE:
        pytest.skip(f"Wine lacks {mark.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """The newest torch cannot make TorchScript. A test that tries is skipped; cifarlab's own code would fail."""
    try:
        return (yield)
    except AttributeError as error:
        place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if str(error).startswith("module 'torch.jit' has no") and place.is_relative_to(Path(__file__).parent):
            pytest.skip("this torch cannot make TorchScript")
        raise


@pytest.fixture
def said():
    messages = []
    with listening(messages.append):
        yield messages
