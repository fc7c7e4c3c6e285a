import shutil
from pathlib import Path

import pytest

import cifarlab as cl
from cifarlab.stored.store import RunStore


@pytest.fixture
def read(monkeypatch):
    names, record = set(), RunStore.record
    monkeypatch.setattr(RunStore, "record", lambda store: names.add(store.name) or record(store))
    return names


@pytest.fixture
def make(digits, quick, said):
    return lambda **settings: cl.Run(digits, **quick | settings).name


def test_an_unnamed_run_reads_only_the_runs_that_may_be_it(make, read):
    names = [make(weight_decay=number / 100) for number in range(10)]
    make(weight_decay=0.09)
    read.clear()
    assert make(weight_decay=0) == names[0]
    assert read == {names[0]}
    assert (new := make(seed=5)) not in names and read == {names[0], new}


def test_runs_that_are_moved_or_replaced_by_hand_are_found(make):
    names = [make(seed=seed) for seed in range(10)]
    make(seed=50, name="theirs", root="other")
    shutil.copytree("other/checkpoint/theirs", f"checkpoint/{names[0]}", dirs_exist_ok=True)
    Path("checkpoint", names[1]).rename("checkpoint/renamed")
    Path("checkpoint/notes.txt").touch()
    assert (make(seed=50), make(seed=1)) == (names[0], "renamed")
    for damage in ("", "[]", '{"schema": 1}'):
        Path("checkpoint/.index.json").write_text(damage, encoding="utf-8")
        assert make(seed=2) == names[2]
    assert len(cl.runs()) == 10
