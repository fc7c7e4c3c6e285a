"""State that the user's code keeps in globals, closures and the like."""

import pytest
from own_code import Mlp, without_seconds

import cifarlab as cl

SETTINGS = {"model": Mlp, "epochs": 2, "limit": 200, "batch_size": 32, "device": "cpu"}
# Each defines tick(), which gives another number every time.
KEPT = {
    "global": "n = 0\ndef tick():\n global n\n n += 1\n return n",
    "closure": "def make():\n n = 0\n def tick():\n  nonlocal n\n  n += 1\n  return n\n return tick\ntick = make()",
    "shared list": "log = []\ndef make(own): return lambda: own.append(1) or len(log)\ntick = make(log)",
    "dice": "dice = np.random.default_rng(0)\ndef tick(): return dice.random()",
    "tensor": "total = torch.zeros(1)\ndef tick(): return total.add_(1).item()",
    "default": "def tick(kept={'n': 0}):\n kept['n'] += 1\n return kept['n']",
    "function": "def tick():\n tick.n += 1\n return tick.n\ntick.n = 0",
    "class": "class Count:\n n = 0\ndef tick():\n Count.n += 1\n return Count.n",
}
USERS = {
    "step": "def mine(model, batch): return batch.loss(model(batch.images) * (1 + tick() / 50))",
    "callbacks": "class mine:\n def before_step(self, training): training.lr *= 1 + tick() / 50",
    "augment": "def mine(images): return images * (1 - tick() / 5)",
    "loss": "class Loss:\n n = 0\n def __call__(self, outputs, labels):\n  self.n += 1\n"
    "  return torch.nn.functional.cross_entropy(outputs * (1 + (self.n + tick()) / 50), labels)\nmine = Loss()",
}


def new_process(kept, user):
    namespace = {"__name__": "__main__"}
    exec(f"import itertools, numpy as np, torch\n{kept}\n{USERS[user]}", namespace)
    return namespace


def stopped(digits, stop, **code):
    for step in cl.Run(digits, name="broken", **code, **SETTINGS).steps():
        if step.step == stop:
            break


@pytest.mark.parametrize(
    ("kept", "user"),
    [*((kept, "step") for kept in KEPT), ("global", "callbacks"), ("dice", "augment"), ("closure", "loss")],
)
def test_a_resumed_run_equals_an_unbroken_one(digits, kept, user):
    def code():
        return {user: new_process(KEPT[kept], user)["mine"]}

    for stop in (2, 8):
        stopped(digits, stop, **code())
    broken, whole = (
        cl.train(digits, name=name, progress=False, **code(), **SETTINGS) for name in ("broken", "whole")
    )
    assert without_seconds(broken) == without_seconds(whole)


def test_a_list_that_the_user_has_added_to_is_not_overwritten(digits):
    own = new_process(KEPT["shared list"], "step")
    run = cl.train(digits, step=own["mine"], progress=False, **SETTINGS)
    own["log"].append("mine")
    assert run.extend(1, progress=False).status == "finished" and "mine" in own["log"]


def test_state_that_cannot_be_saved_is_refused_on_resuming(digits):
    kept = "numbers = iter(range(99))\ndef tick(): return next(numbers)"
    stopped(digits, 2, step=new_process(kept, "step")["mine"])
    with pytest.raises(cl.CifarlabError, match="training changed numbers, which cannot be saved"):
        stopped(digits, 4, step=new_process(kept, "step")["mine"])


def test_a_global_that_set_up_makes_again_need_not_be_saved(digits):
    source = (
        "held = None\nclass mine:\n def set_up(self, training):\n  global held\n  held = training.model\n"
    )
    source += " def after_step(self, training): held.zero_grad()"
    for stop in (2, 4):
        exec(source, own := {"__name__": "__main__"})
        stopped(digits, stop, callbacks=own["mine"])
    assert cl.open_run("broken").loop.progress.step == 4
