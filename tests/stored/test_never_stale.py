"""A stored run, or its score, is given back only while it is right."""

import functools
import json
import os
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import cifarlab as cl

QUICK = {"epochs": 2, "limit": 200, "batch_size": 64, "device": "cpu"}
# Each way for a number to reach the code: what the cell holds, and the expression.
ROUTES = {
    "environment": ("", "float(os.environ['AMOUNT'])"),
    "getenv": ("", "float(os.getenv('AMOUNT', 0))"),
    "file": ("", "json.loads(Path('amount.json').read_text())"),
    "table": ("import pandas as pd", "pd.read_csv('amount.json', header=None)[0].to_numpy().item()"),
    "beside a log": (
        "FILE = 'amount.json'\ndef amount():\n open('log.txt', 'a').close()\n"
        " return json.loads(Path(FILE).read_text())",
        "amount()",
    ),
    "pydantic": (
        "import pydantic\nclass Config(pydantic.BaseModel):\n amount: float = VALUE",
        "Config().amount",
    ),
    "partial": ("amount = functools.partial(min, VALUE)", "amount(1)"),
    "cached": ("@functools.cache\ndef amount(): return VALUE", "amount()"),
    "module": ("def amount(config): return config.AMOUNT", "amount(settings)"),
    "getattr": ("", "getattr(settings, 'AMOUNT')"),
    "namespace": ("options = types.SimpleNamespace(amount=VALUE)", "options.amount"),
    "attribute": ("def holder(): pass\nholder.amount = VALUE", "holder.amount"),
}
PLACES = {
    "model": "class mine(nn.Linear):\n def __init__(self): super().__init__(64, 10)\n"
    " def forward(self, x): return super().forward(x.flatten(1)) * (1 + AMOUNT)",
    "loss": "def mine(outputs, labels): return functional.cross_entropy(outputs, labels) + AMOUNT * outputs.std()",
    "augment": "def mine(images): return images * (1 - AMOUNT)",
    "optimizer": "def mine(params, lr): return torch.optim.SGD(params, lr, momentum=AMOUNT)",
    "step": "def mine(model, batch): return batch.loss(model(batch.images) * (1 + AMOUNT))",
    "callbacks": "class mine:\n def after_step(self, training): training.model[1].bias.data *= 1 - AMOUNT",
    "late": "def mine(model, batch): return batch.loss(model(batch.images)) * (1 + AMOUNT if batch.step > 2 else 1)",
    "metric": "def mine(outputs, labels): return (outputs.softmax(1).amax(1) > AMOUNT).float().mean()",
}


def linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes), nn.Dropout(0.1))


def train(data, **settings):
    return cl.train(data, progress=False, **{"model": linear} | QUICK | settings)


def cell(place, route, value, monkeypatch):
    monkeypatch.setenv("AMOUNT", str(value))
    Path("amount.json").write_text(str(value))
    settings = types.ModuleType("settings")
    settings.AMOUNT = value
    libraries = {"os": os, "json": json, "functools": functools, "types": types, "torch": torch, "nn": nn}
    namespace = {
        "__name__": "__main__",
        "Path": Path,
        "functional": functional,
        "settings": settings,
        **libraries,
    }
    before, expression = ROUTES[route]
    exec(before.replace("VALUE", str(value)) + "\n" + PLACES[place].replace("AMOUNT", expression), namespace)
    return {"step" if place == "late" else place: namespace["mine"]}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("place", PLACES)
def test_an_edit_by_any_route_makes_another_run(digits, monkeypatch, place, route):
    names = [train(digits, **cell(place, route, value, monkeypatch)).name for value in (0.1, 0.1, 0.11)]
    assert names[0] == names[1] != names[2]


def test_a_stored_run_does_not_go_on_with_code_that_now_acts_otherwise(digits, monkeypatch):
    code = cell("step", "file", 0.1, monkeypatch)
    run = train(digits, name="a", **code)
    Path("amount.json").write_text("0.2")
    with pytest.raises(cl.CifarlabError, match="another loss or other gradients"):
        cl.open_run("a", **code).extend(1, progress=False)
    run.extend(1, progress=False)
    Path("amount.json").write_text("0.1")
    assert train(digits, **code).name != "a"


def test_code_with_a_generator_of_its_own_is_never_the_same_but_can_go_on_by_name(digits):
    def noisy(images):
        return images + np.random.default_rng().random() / 10

    first = train(digits, augment=noisy)
    assert train(digits, augment=noisy).name != first.name
    assert len(cl.open_run(first.name, augment=noisy).extend(1, progress=False).history) == 3


def test_a_rehearsal_leaves_no_trace_in_the_users_objects(digits):
    seen, targets, dice, teacher = [], torch.zeros(2000, 10), np.random.default_rng(0), nn.BatchNorm2d(1)
    count = 0

    def step(model, batch):
        nonlocal count
        count += 1
        seen.append(dice.random())
        outputs = model(teacher(batch.images))
        targets[batch.index] = outputs.detach()
        return batch.loss(outputs)

    cl.Run(digits, model=linear, step=step, **QUICK)
    assert (seen, count, targets.any(), teacher.num_batches_tracked) == ([], 0, False, 0)
    assert dice.random() == np.random.default_rng(0).random()


def test_a_rehearsal_does_not_replace_what_a_callback_saved(digits):
    class Saving:
        def after_step(self, training):
            torch.save(training.model[1].bias, f"bias{training.step}.pt")

    first, saved = train(digits, callbacks=[Saving]), torch.load("bias1.pt")
    assert train(digits, callbacks=[Saving]).name == first.name and torch.equal(saved, torch.load("bias1.pt"))


def test_an_edit_to_a_live_callback_is_an_edit_but_looking_is_not(digits):
    class Scaling:
        factor = 1

        def before_step(self, training):
            self.training, training.lr = training, training.lr * self.factor

    for name in ("read", "edited"):
        run = cl.Run(digits, model=linear, callbacks=[Scaling], name=name, **QUICK)
        for _ in run.steps():
            run.log(factor=run.callbacks[0].factor)
            if name == "edited":
                run.callbacks[0].factor = 0
    assert train(digits, callbacks=[Scaling]).name == "read"


def test_a_step_may_refer_to_another_run(digits):
    teacher = train(digits)

    def step(model, batch):
        return functional.mse_loss(model(batch.images), teacher.model(batch.images).detach())

    assert train(digits, step=step).name == train(digits, step=step).name


EDITS = {
    "weights": lambda model: model[1].weight.data.mul_(-1),
    "one bias": lambda model: model[1].bias.data[0].add_(1e-6),
    "freezing": lambda model: model[1].bias.requires_grad_(False),
    "dropout": lambda model: setattr(model[2], "p", 0.5),
    "mode": lambda model: model[2].eval(),
    "hook": lambda model: model[1].register_forward_hook(lambda _, __, outputs: 2 * outputs),
    "layer": lambda model: model.__setitem__(2, nn.Tanh()),
}


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_inside_a_loop_is_not_the_plain_experiment(digits, edit, leaves):
    run = cl.Run(digits, model=linear, name="edited", **QUICK)
    for step in run.steps():
        if step.step == 2:
            EDITS[edit](run.model)
            if leaves:
                break
    assert train(digits).name != "edited"
    with pytest.raises(cl.CifarlabError, match="edited while it was open"):
        train(digits, name="edited")


def test_a_variable_that_is_changed_for_a_while_is_an_edit_but_looking_is_not(digits):
    weights = {"loss": 1.0}

    def loss(outputs, labels):
        return weights["loss"] * functional.cross_entropy(outputs, labels)

    for step in cl.Run(digits, model=linear, loss=loss, name="edited", **QUICK).steps():
        weights["loss"] = 0.0 if step.step == 2 else 1.0
    run = cl.Run(digits, model=linear, loss=loss, **QUICK)
    for _ in run.steps():
        run.model.eval()(torch.zeros(2, 1, 8, 8)).sum().backward()
        assert not run.model[2].training
        run.log(norm=nn.utils.parameters_to_vector(run.model.parameters()).norm())
    assert train(digits, loss=loss).name == run.name != "edited"


def test_a_helper_that_is_redefined_in_mid_step_is_an_edit(digits):
    namespace = {"__name__": "__main__"}
    exec("def helper(x): return x\ndef augment(images): return helper(images)", namespace)
    original = namespace["helper"]

    class OtherCell:
        def after_step(self, run, step):
            namespace["helper"] = torch.tanh if step.step == 2 else original

    edited = train(digits, augment=namespace["augment"], log_to=OtherCell)
    assert train(digits, augment=namespace["augment"]).name != edited.name


def save_files(digits, shift):
    Path("set").mkdir(exist_ok=True)
    np.savez(
        "set/all.npz",
        x_train=digits.train.images,
        y_train=digits.train.labels,
        x_test=digits.test.images,
        y_test=np.roll(digits.test.labels, shift),
    )


@pytest.mark.parametrize("way", ["files alone", "trained again", "in memory"])
def test_a_test_score_goes_when_the_labels_are_mended(digits, way):
    def data(shift):
        save_files(digits, shift)
        return cl.load_data(dict(np.load("set/all.npz"))) if way == "in memory" else "set/all.npz"

    wrong = train(data(1), name="a", lr=0.05).test().accuracy
    os.utime("set/all.npz", (1, 1))
    assert cl.runs().test_accuracy[0] == wrong < 0.3
    mended = data(0)
    run = "a" if way == "files alone" else train(mended, name="a", lr=0.05)
    assert np.isnan(cl.runs().test_accuracy[0])
    assert cl.compare([run], split="test").table.accuracy["a"] == cl.runs().test_accuracy[0] > 0.6


def test_a_score_on_data_that_was_loaded_before_the_mending_is_not_listed(digits):
    save_files(digits, 1)
    run = train("set/all.npz")
    save_files(digits, 0)
    run.test()
    assert np.isnan(cl.runs().test_accuracy[0])


def test_a_stored_score_says_how_it_was_taken(digits):
    run = train(digits, name="a", flip=True)
    usual, unusual = run.test().accuracy, run.test(tta=True, precision="float64").accuracy
    assert cl.runs().loc[0, ["test_accuracy", "test_tta", "test_precision"]].tolist() == [
        unusual,
        True,
        "float64",
    ]
    assert "float64, with test-time" in run._repr_html_()
    run.test(digits.test.subset(slice(50)))
    assert cl.runs().test_accuracy[0] == unusual != usual == cl.compare("a", split="test").table.accuracy["a"]


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("file", ["run.json", "state.safetensors", "best.safetensors", "images.npz"])
def test_a_run_that_has_lost_a_file_is_replaced_only_when_asked(digits, file, cut):
    folder = train(digits, name="a").store.folder
    (folder / file).write_bytes((folder / file).read_bytes()[:200]) if cut else (folder / file).unlink()
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    for attempt in (lambda: train(digits, name="a", lr=0.5), lambda: train(digits, name="a").test()):
        with pytest.raises(cl.CifarlabError, match="overwrite=True"):
            attempt()
    assert all(path.read_bytes() == content for path, content in before.items())
    assert train(digits, name="a", overwrite=True).test().accuracy > 0


def test_seeds_of_ones_own_model_are_one_group(digits):
    assert cl.compare(train(digits, seeds=3, name="own")).table.runs.to_dict() == {"own": 3}


def test_a_read_only_project_is_read_and_refuses_the_rest_clearly(digits, project, monkeypatch):
    run = train(digits, name="a")
    next(cl.Run(digits, model=linear, name="half", **QUICK).steps())
    accuracy = run.test().accuracy
    real = {name: getattr(os, name) for name in ("open", "mkdir", "rename", "unlink")}

    def refusing(name, path, *arguments, **options):
        writes = name != "open" or arguments[0] & (os.O_WRONLY | os.O_RDWR)
        if writes and str(project) in str(path) and not (name == "mkdir" and Path(path).is_dir()):
            raise PermissionError(13, "Permission denied", str(path))
        return real[name](path, *arguments, **options)

    for name in real:
        monkeypatch.setattr(os, name, functools.partial(refusing, name))
    assert train(digits, name="a").test().accuracy == accuracy and len(cl.runs()) == 2
    for attempt in (
        lambda: train(digits, name="half"),
        lambda: train(digits, lr=0.1),
        run.extend,
        run.delete,
    ):
        with pytest.raises(cl.CifarlabError, match="Permission denied"):
            attempt()


def test_a_searchs_winner_is_returned_only_while_its_code_acts_as_it_did(digits, monkeypatch):
    code = cell("model", "environment", 0.1, monkeypatch)
    best = cl.search(digits, lr=[0.01, 0.02], trials=2, progress=False, **QUICK | code).best
    assert train(digits, lr=best.settings["lr"], **code).name == best.name
    monkeypatch.setenv("AMOUNT", "0.2")
    assert train(digits, lr=best.settings["lr"], **code).name != best.name
