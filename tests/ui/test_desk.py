"""The state model, driven at random by three panels. The oracles are the project's files and the library itself."""

import json
import random
import threading
import types
from collections import Counter
from pathlib import Path

import pytest
from panel_driving import restart, until

import cifarlab as cl
from cifarlab.api.run import Run
from cifarlab.api.search import split_options
from cifarlab.resolving import resolve
from cifarlab.stored import loop
from cifarlab.stored.store import RunStore
from cifarlab.tuning.folder import SearchStore
from cifarlab.tuning.lookup import search_differences
from cifarlab.tuning.request import Request
from cifarlab.ui.desk import Desk
from cifarlab.ui.drafts import plain
from cifarlab.ui.shelf import STARTED

LINEAR = cl.ModelDesigner(1, (8, 8)).add_view().add_fc(10)
TINY = {"model": LINEAR, "limit": 40, "batch_size": 12, "epochs": 1}
EDITS = {"seed": ["1", "2"], "weight_decay": ["0", "1e-3", "much"]}
KINDS = {
    "run": (TINY, EDITS | {"lr": ["0.01", "2e-2"]}),
    "search": (
        TINY | {"lr": [0.1, 0.2, 0.3], "trials": 1},
        EDITS | {"lr": [[0.1, 0.4]], "trials": ["2", "3"]},
    ),
}
ACTIONS = {"edit": 7, "start": 6, "pause": 2, "stop": 1, "resume": 2, "open": 3, "discard": 1, "finish": 3}
ACTIONS |= {"name": 3, "run again": 2, "restart": 1}


def stored():
    """How far each run and search has come, by what it is."""
    runs = {("run", s.name, s.record().created): s.progress().step for s in RunStore.all()}
    return runs | {
        ("search", s.name, s.record().created): len(s.results().designs) for s in SearchStore.all()
    }


def drafts():
    return {path.stem: json.loads(path.read_bytes())["typed"] for path in Path().glob("drafts/draft-*.json")}


def call_in(code):
    """The keywords that this Python passes to cl.train or cl.search."""
    recorder = types.SimpleNamespace(load_data=str, ModelDesigner=cl.ModelDesigner)
    recorder.train = recorder.search = lambda data, **keywords: keywords | {"data": data}
    exec(code.removeprefix("import cifarlab as cl"), names := {"cl": recorder})
    call = names.get("run") or names["study"]
    assert call.pop("data") == "digits"
    return call


def repeats(call, kind, name, digits):
    call = {key: value for key, value in call.items() if key != "name"}
    if kind == "run":
        then, asked = cl.open_run(name).settings, resolve(call).experiment.model_dump(mode="json")
        return then == asked | {"balance": False, "changes": asked["changes"] or then["changes"]}
    request = Request(digits, *split_options(None, call), None)
    return not search_differences(SearchStore(None, name).record(), request.new_record())


class Session:
    """Training steps wait at a gate, so that the walk decides what happens while a job is going."""

    def __init__(self, kind, digits, monkeypatch):
        self.kind, self.digits, self.gate, self.waiting = kind, digits, threading.Event(), set()
        take_step = loop.take_step

        def gated(*arguments):
            self.waiting.add(threading.current_thread())
            assert self.gate.wait(60)
            return take_step(*arguments)

        monkeypatch.setattr(loop, "take_step", gated)
        monkeypatch.setattr(Run, "save_curves", lambda run: None)
        self.desks = [self.desk(cell) for cell in range(3)]

    def desk(self, cell):
        """Two cells are alike, and the third has overwrite=True."""
        keywords = KINDS[self.kind][0] | ({"name": "a", "overwrite": True} if cell == 2 else {})
        return Desk(self.digits, keywords, (self.kind,), cell=str(cell))

    def settle(self):
        def is_still():
            working = {thread for thread in threading.enumerate() if thread.name == "cifarlab"}
            return working <= self.waiting

        until(is_still)

    def finish(self):
        self.gate.set()
        assert all(job.wait(60) for job in list(STARTED))
        self.gate.clear()
        self.waiting.clear()

    def act(self, action, cell, draw):
        desk = self.desks[cell]
        if action == "edit":
            key, values = draw.choice(list(KINDS[self.kind][1].items()))
            desk.edit(desk.typed | {key: draw.choice(values)})
        elif action == "name":
            desk.edit(desk.typed | {"name": draw.choice("ab")})
        elif action == "open":  # Drafts' names and the list's order are not seeded.
            listed = sorted(desk.shelf.listing(self.kind), key=lambda each: str(drafts().get(each[1], each)))
            desk.open(*draw.choice([("draft", None), *listed]))
        elif action == "resume":
            desk.resume(**draw.choice([{}, {"lr": "0.5"}, {"epochs": "1"}]))
        elif action in ("yes", "no"):
            desk.answer(action == "yes")
        elif action == "run again":
            self.desks[cell] = self.desk(cell)
        elif action == "restart":
            for job in list(STARTED):
                job.halt("stopped")
            self.finish()
            restart()
            self.desks = [self.desk(cell) for cell in range(3)]
        elif action != "finish":
            getattr(desk, action)()
        if action in ("pause", "stop", "finish"):
            self.finish()
        self.settle()


@pytest.mark.parametrize(("kind", "seed"), [("run", 0), ("run", 1), ("search", 0)])
def test_nothing_is_lost_unasked_and_the_code_repeats_the_subject(digits, monkeypatch, kind, seed):
    draw, session, seen = random.Random(seed), Session(kind, digits, monkeypatch), Counter()
    cell = 0
    plan = draw.sample(list(ACTIONS), counts=[4 * n for n in ACTIONS.values()], k=4 * sum(ACTIONS.values()))
    opening = [(1, "edit"), (2, "start"), (2, "finish"), (2, "run again"), (2, "start"), (2, "yes")]
    while plan:
        if opening:  # So that every walk starts a draft and replaces what is stored, whatever it draws.
            cell, action = opening.pop(0)
        elif session.desks[cell].question:
            action = draw.choice(["yes", "yes", "no", "edit"])
        else:
            cell, action = draw.randrange(3), plan.pop()
        desk, work, filed = session.desks[cell], stored(), drafts()
        subject, typed, agreed = desk.subject.address, desk.typed, action == "yes" and desk.question.verb
        is_kept = desk.stored or filed.get(desk.subject.draft) == plain(typed)
        shown = None if typed.get("weight_decay") == "much" else call_in(desk.code()[0])

        session.act(action, cell, draw)
        desk, now = session.desks[cell], stored()
        seen[agreed or action] += 1
        for key, reached in work.items():
            assert now.get(key, -1) >= reached or (agreed == "Replace" and key[1] == typed["name"])
        has_started = (
            subject[0] == "draft" and action in ("start", "yes") and desk.stored and agreed != "Discard"
        )
        for name in (name for name, content in filed.items() if drafts().get(name) != content):
            assert name == subject[1] and filed[name] == plain(typed), "only the draft on screen may change"
            assert action in ("edit", "name") or agreed == "Discard" or has_started
        if action in ("edit", "name") and desk.typed != typed and not desk.stored:
            assert drafts()[desk.subject.draft] == plain(desk.typed)
        if action in ("run again", "restart") and is_kept:
            assert desk.subject.address == subject and (desk.stored or plain(desk.typed) == plain(typed))
        if has_started:
            assert repeats(shown, kind, desk.stored, digits)
            seen["started"] += 1
        for each in (each for each in session.desks if each.stored):
            assert repeats(call := call_in(each.code()[0]), kind, each.stored, digits)
            assert kind == "search" or call.get("changes", []) == each.job.run.settings["changes"]
    session.finish()
    assert seen["started"] and seen["Replace"], seen


def test_a_run_whose_name_is_used_again_is_not_taken_for_the_panels(digits):
    desk = Desk(digits, TINY)
    desk.start()
    desk.job.wait(60)
    desk.job.run.delete()
    assert cl.train(digits, lr=0.5, progress=False, **TINY).name == desk.stored
    assert Desk(digits, TINY).stored is None
    desk.resume(epochs=1)
    assert desk.stored is None and "lr" not in desk.typed and cl.open_run().settings["changes"] == []


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"shows": 3}', b"\xff", b'"recipe": "gone", "lr"'])
def test_a_damaged_draft_leaves_the_panels_own_arguments(digits, damage):
    desk = Desk(digits, TINY)
    desk.edit(desk.typed | {"lr": "0.5"})
    for path in Path("drafts").iterdir():
        path.write_bytes(path.read_bytes().replace(b'"lr"', damage) if b"lr" in damage else damage)
    again = Desk(digits, TINY)
    assert "lr" not in again.typed and again.shelf.listing("run") == {}


def test_a_draft_that_cannot_be_written_is_said_so_and_still_trains(digits):
    Path("drafts").touch()
    desk = Desk(digits, TINY)
    desk.edit(desk.typed | {"lr": "0.5"})
    assert "Cannot write" in desk.hint
    desk.start()
    assert desk.job.wait(60) and desk.job.run.settings["lr"] == 0.5
