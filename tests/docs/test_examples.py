"""Each page's examples run in order, in one project folder and one namespace.

A block is tagged `python`, `sh` with a command on each line, `yaml` that starts with its file's name as a comment,
or `text`, which is no example.
"""

import ast
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import stand_ins
from manual import PAGES, blocks

import cifarlab as cl
from cifarlab import cli
from cifarlab.ui.desk import DESKS
from cifarlab.ui.shelf import SHELVES

# By their start.
NOT_RUN = {
    "python -m pip install": "installs from the network",
    "conda ": "installs from the network",
    "python -m pytest": "is this suite",
    "jupyter lab": "serves until it is stopped; tests/browser starts it",
    "dask ": "needs a cluster's address; tests/tuning starts a local one",
    "cifarlab --mode search --space cells --cluster tcp://HOST": "needs a cluster's address",
}
WITH_EXAMPLES = [page for page in PAGES if any(block.language != "text" for block in blocks(page))]


@pytest.fixture(scope="session")
def readers_files(tmp_path_factory):
    stand_ins.make_files(home := tmp_path_factory.mktemp("reader"))
    return home


@pytest.fixture(autouse=True)
def no_panel_left_open():
    yield
    DESKS.clear()
    SHELVES.clear()


def commands(page):
    return [line for block in blocks(page) if block.language == "sh" for line in block.text.splitlines()]


def run_cell(page, block, namespace):
    """As a notebook would, which shows the last value. A traceback has the page's own line numbers."""
    cell = ast.parse("\n" * block.line + block.text)
    last = cell.body.pop().value if isinstance(cell.body[-1], ast.Expr) else None
    exec(compile(cell, page, "exec"), namespace)
    value = last and eval(compile(ast.Expression(last), page, "eval"), namespace)
    getattr(value, "_repr_html_", value.__repr__)()
    if isinstance(value, cl.ui.Lab):
        assert value.wait(120)


def run_command(line):
    program, *arguments = shlex.split(line.removeprefix("python -m "))
    if program == "cifarlab":
        assert cli.main(arguments) == 0, line
        return
    assert program == "torchrun", f"Run this, or give its reason in NOT_RUN: {line}"
    if sys.platform != "linux":  # Keeping the ranks on the loopback interface takes its name.
        run_command(line[line.index("cifarlab") :])
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        local = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free.getsockname()[1])}
    environment = os.environ | local | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    launcher = [sys.executable, "-m", "torch.distributed.run"]
    subprocess.run([*launcher, *arguments], env=environment, check=True, timeout=300)


def save_file(page, block):
    name = re.match(r"# (\S+\.ya?ml)\n", block.text)
    assert name, f"The YAML at line {block.line} does not start with its file's name."
    later = (each.text for each in blocks(page) if each.line > block.line)
    assert any(name[1] in text for text in later), f"No later example uses {name[1]}."
    Path(name[1]).write_text(block.text, encoding="utf-8")


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_run(page, project, readers_files, steady_pace, monkeypatch):
    shutil.copytree(readers_files, project, dirs_exist_ok=True)
    stand_ins.use_random_weights(monkeypatch)
    stand_ins.shorten(monkeypatch)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = stand_ins.variables()
    for block in blocks(page):
        if block.language == "python":
            run_cell(page, block, namespace)
        elif block.language == "yaml":
            save_file(page, block)
        elif block.language != "text":
            assert block.language == "sh", (
                f"Name the language at line {block.line}: python, sh, yaml or text."
            )
            for line in block.text.splitlines():
                if not line.startswith(tuple(NOT_RUN)):
                    run_command(line)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_bash_and_powershell_5_read_each_command_alike(page):
    for line in commands(page):
        outside_quotes = re.sub(r'"[^"$`\\]*"', "", line)
        assert re.fullmatch(r"[\w ./:=+-]+", outside_quotes), line


@pytest.mark.parametrize("mistake", [{"epochs": 2.5}, {"epoch": 9}, {"trials": 10**9}, {"budget": "5 moons"}])
def test_shortening_hides_no_mistake(mistake, monkeypatch):
    stand_ins.shorten(monkeypatch)
    with pytest.raises(cl.CifarlabError, match=next(iter(mistake))):
        cl.search("digits", **mistake)


def test_every_excuse_is_needed():
    lines = [line for page in PAGES for line in commands(page)]
    assert [start for start in NOT_RUN if not any(line.startswith(start) for line in lines)] == []
