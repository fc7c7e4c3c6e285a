"""Colab's mode in a real kernel: clicks arrive as a front end sends them, and the interrupt is a signal."""

import re
from functools import partial

import pytest
from jupyter_client.manager import start_new_kernel

CELL = """
import sys, types, cifarlab as cl
sys.modules["google.colab"] = types.ModuleType("colab")
panel = cl.ui.{}
display(panel)
print(panel.buttons["Start"].model_id, panel.buttons["Resume"].model_id)
"""
SHARED = '"digits", recipe="simple-cnn", limit=120'
TRAIN = f"TrainPanel({SHARED}, epochs=100_000)"
SEARCH = f"SearchPanel({SHARED}, epochs=1, lr=cl.Range(0.001, 0.1), trials=5000)"


@pytest.fixture
def kernel(project, monkeypatch):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(project / name))
    manager, client = start_new_kernel(cwd=project)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def printed(client, code):
    texts = []
    reply = client.execute_interactive(code, timeout=120, output_hook=lambda m: texts.append(m["content"]))
    assert reply["content"]["status"] == "ok", reply["content"]
    return "".join(each.get("text", "") for each in texts).splitlines()[-1].split()


def has_stepped(sent, before):
    return "images/s" in sent


def has_new_trial(sent, before):
    """A resumed search still shows the line of its last trial."""
    return any(int(number) >= before for number in re.findall(r"(\d+) complete: ", sent))


def click_and_interrupt(manager, client, button, sign_of_work):
    """All that the kernel sends in answer to the click."""
    content = {"comm_id": button, "data": {"method": "custom", "content": {"event": "click"}}}
    client.shell_channel.send(click := client.session.msg("comm_msg", content))
    sent, is_interrupted = "", False
    while (message := client.get_iopub_msg(timeout=120))["content"] != {
        "execution_state": "idle"
    } or not sent:
        if message["parent_header"].get("msg_id") == click["header"]["msg_id"]:
            sent += str(message["content"])
        if not is_interrupted and sign_of_work(sent):
            is_interrupted = True
            manager.interrupt_kernel()
    return sent


def test_a_click_trains_in_the_foreground_and_an_interrupt_pauses(kernel):
    manager, client = kernel
    for panel, sign_of_work, count, kept in (
        (TRAIN, has_stepped, "panel.run.store.progress().step", "cl.runs()"),
        (SEARCH, has_new_trial, "len(panel.study.trials)", "cl.searches()"),
    ):
        reached = 0
        for button in printed(client, CELL.format(panel)):
            sent = click_and_interrupt(manager, client, button, partial(sign_of_work, before=reached))
            assert "To pause, interrupt it" in sent and "Traceback" not in sent
            assert 'alt="chart"' in sent, "the saved output has the result so far"
            state, now, stored = printed(client, f"print(panel.state, {count}, len({kept}))")
            assert (state, stored) == ("paused", "1") and int(now) > reached
            reached = int(now)
