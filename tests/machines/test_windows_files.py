"""Windows does not replace, move or delete a file that is open or mapped. Elsewhere the rule is imposed."""

import errno
import io
import os
import pickle
import platform
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import cifarlab as cl
from cifarlab import files
from cifarlab.accelerate import allocator
from cifarlab.data import storage
from cifarlab.tuning import workers


def in_use():
    maps = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines() if sys.platform == "linux" else []
    return [*(line.split(maxsplit=5)[-1] for line in maps), *(f.path for f in psutil.Process().open_files())]


@pytest.fixture(autouse=True)
def windows_rules(monkeypatch):
    def guarded(action):
        def act(*paths, **options):
            places, held = [os.path.realpath(path) for path in paths], in_use()
            if any(f"{file}/".startswith(f"{place}/") for file in held for place in places):
                raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
            return action(*paths, **options)

        return act

    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.1)
    if sys.platform != "win32":
        for name in ("replace", "rename", "unlink"):
            monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_a_run_that_was_used_can_be_extended_overwritten_and_deleted(train, digits):
    run = train(name="a", log_to="tensorboard")
    kept = run.test(), run.model, run.predict(digits.test.images[:3]), train(name="b", init_from="a")
    assert run.extend(epochs=3, progress=False).best["epoch"] > 2
    again = train(name="a", epochs=1, overwrite=True)
    assert again.test().accuracy != kept[0].accuracy
    again.delete()
    assert [path.name for path in Path("checkpoint").iterdir()] == ["b"]
    assert [path.name for path in Path("history_csv").iterdir()] == ["b.csv"]


def test_a_history_that_is_open_in_excel_stops_nothing(train, said):
    run = train(name="a")
    with run.store.history_file.open("rb"):
        run.extend(epochs=2, progress=False)
    assert len(run.history) == 4 and len(pd.read_csv("history_csv/a.csv")) == 2
    assert sum("open in another program" in message for message in said) == 1
    train(name="a")
    assert len(pd.read_csv("history_csv/a.csv")) == 4
    assert [path.name for path in Path("history_csv").iterdir()] == ["a.csv"]


def test_a_log_that_tensorboard_has_open_stops_nothing(train):
    run = train(name="a", log_to="tensorboard")
    with run.store.log_files[0].open("rb"):
        assert len(run.extend(progress=False).history) == 3


def test_the_files_that_data_and_weights_came_from_can_be_replaced(train, digits, quick):
    np.save("x.npy", digits.train.images[:200]), np.save("y.npy", digits.train.labels[:200])
    start = train(name="a")
    data = cl.load_data("x.npy", "y.npy")
    run = cl.Run(data, init_from=start.store.folder / "best.safetensors", **quick)
    Path("x.npy").unlink(), Path("y.npy").unlink(), start.delete()
    assert run.fit(progress=False).status == "finished"


def test_a_run_with_an_open_file_is_not_half_deleted(train):
    run = train(name="a", log_to="tensorboard")
    before = sorted(Path().rglob("*"))
    with run.store.history_file.open("rb"):
        for remove in (run.delete, lambda: train(name="a", lr=0.5, overwrite=True)):
            with pytest.raises(
                cl.CifarlabError, match=r"a\.csv.*open in another program.*Nothing was removed"
            ):
                remove()
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("name", ["state.safetensors", "best.safetensors"])
def test_a_save_outlasts_a_passing_reader_and_names_one_that_stays(train, name, monkeypatch):
    run = train(name="a", val_fraction=0)
    reader = (run.store.folder / name).open("rb")
    with pytest.raises(cl.CifarlabError, match=f"{name}.*open in another program"):
        run.extend(epochs=1, progress=False)
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 30)
    threading.Timer(0.3, reader.close).start()
    assert cl.open_run("a").extend(epochs=1, progress=False).status == "finished"


def test_a_temporary_map_goes_to_workers_by_value(monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", storage.tempfile.NamedTemporaryFile)  # As on Windows.
    array = storage.copy_of(np.arange(100))
    workers._SharingPickler(sent := io.BytesIO()).dump(array[10:])
    assert pickle.loads(sent.getvalue()).tolist() == list(range(10, 100))


def test_pythons_executable_is_not_searched_for_glibc(monkeypatch):
    monkeypatch.setattr(allocator, "_is_on", False)
    monkeypatch.setattr(platform, "libc_ver", lambda: pytest.fail("The Microsoft Store's cannot be opened."))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        allocator.reuse_freed_memory(True)
    assert not allocator._is_on


def test_progress_and_notices_survive_a_western_code_page(digits, quick, monkeypatch):
    for name, errors in {"stdout": "strict", "stderr": "backslashreplace"}.items():  # As Python opens them.
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", errors, write_through=True))
    cl.train(digits, name="猫", **quick)
    run = cl.train(digits, name="plain", **quick)
    print(digits, run, run.test(), cl.compare(run))
    assert b"\\u732b" in sys.stderr.buffer.getvalue() and b"plain" in sys.stdout.buffer.getvalue()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has device names")
@pytest.mark.parametrize("name", ["aux", "NUL.1", "com1"])
def test_a_device_is_no_name_for_a_run(train, name):
    with pytest.raises(cl.CifarlabError, match="keeps for a device"):
        train(name=name)
