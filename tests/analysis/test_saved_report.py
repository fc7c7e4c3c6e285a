import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from looked_into import Plain
from torch import nn

import cifarlab as cl
from cifarlab import cli, errors
from cifarlab.analysis.as_code import command_line, python_code
from cifarlab.analysis.quoting import python_string, shell_word

CLASSES = ["<script>a", r"$\frac{$ & b", "кошка 猫"]
SHELLS = {"bash": ["bash", "-c"], "pwsh": ["pwsh", "-NoProfile", "-Command"]}
QUICK = {"steps": 6, "batch_size": 16, "progress": False}


@pytest.fixture(scope="module")
def few(digits):
    split = digits.train.subset(digits.train.labels < 3).sample(150)
    return split.images, split.labels


@pytest.fixture(scope="module")
def run(few, tmp_path_factory):
    data = cl.load_data(*few, classes=CLASSES, name="<b>data")
    return cl.train(data, model=Plain, lr=1e-5, name="$x$ & co", root=tmp_path_factory.mktemp("run"), **QUICK)


def words(path):
    return html.unescape(re.sub("<[^>]*>", "", Path(path).read_text(encoding="utf-8").partition("<body>")[2]))


def blocks(path):
    found = re.findall("<pre>(.*?)</pre>", Path(path).read_text(encoding="utf-8"), re.DOTALL)
    return [html.unescape(re.sub("<[^>]*>", "", block)) for block in found]


def in_shell(shell, command, folder=None):
    if not shutil.which(shell):
        pytest.skip(f"Needs {shell}.")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(Path(cl.__file__).parents[1])}
    return subprocess.run(
        [*SHELLS[shell], command], cwd=folder, env=env, capture_output=True, check=True
    ).stdout


def test_a_report_holds_its_parts_as_text_and_links_to_nothing(run):
    page = run.save_report("out/report.html").read_text(encoding="utf-8")
    expected = [
        "Data",
        "Curves",
        "Mistakes",
        "Settings",
        "Versions",
        "Grad-CAM",
        run.validate().headline,
        *CLASSES,
    ]
    assert [each for each in (*expected, "<b>data", "1e-05") if each not in words("out/report.html")] == []
    assert "<script" not in page and all(
        url.startswith("data:") for url in re.findall('(?:src|href)="(.*?)"', page)
    )
    assert blocks("out/report.html")[0].startswith("# Only Python")


@pytest.mark.parametrize("call", ["explain", "embed", "save_report"])
def test_a_run_that_trains_on_every_image_shows_its_test_images(few, call):
    run = cl.train(few, model=Plain, val_fraction=0, **QUICK)
    with errors.listening((said := []).append):
        shown = getattr(run, call)()
    assert any("shows its test images" in notice for notice in said)
    if call == "save_report":
        assert run.test().headline in words(shown) and "Grad-CAM" in words(shown)
    else:
        assert len(shown) and np.isin(shown.examples.hashes, run.data.test.hashes).all()


def test_beside_validation_the_test_split_is_shown_only_once_it_was_asked_for(few):
    run = cl.train(few, model=Plain, augment=lambda images: images, **QUICK)
    assert "on the validation split" in words(run.save_report()) and not run.store.note("test")
    assert "augment=augment" in blocks("report.html")[1]
    headline, kept = run.test(precision="float64").headline, run.store.note("test")
    assert headline in words(run.save_report()) and run.store.note("test") == kept
    assert "on the validation split" in words(run.save_report(split="validation"))
    assert "on the validation split" in words(run.extend(30, progress=False).save_report())
    assert "on the test split" in words(run.save_report(split="test"))


def test_a_report_replaces_only_a_report(run, project):
    (project / "index.html").write_text("<!doctype html>mine")
    for arguments, message in (
        (["index.html"], "left as it is"),
        (["report.pdf"], "print the page"),
        (["report.html", "tset"], "Did you mean 'test'"),
    ):
        with pytest.raises(cl.CifarlabError, match=message):
            run.save_report(*arguments)
    assert [path.name for path in project.iterdir()] == ["index.html"]


def test_regression_without_pictures_has_a_report(few):
    data = cl.load_data(few[0], few[1] / 2, regression=True)
    run = cl.train(data, model=nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.Linear(5, 1)), **QUICK)
    assert "mean squared error" in words(run.save_report()) and "Grad-CAM" not in words("report.html")
    assert "value" in run.embed().table and run.embed().save("map.png").exists()


@pytest.mark.parametrize("is_changed", [False, True])
def test_the_command_repeats_the_run_in_another_project(few, project, monkeypatch, is_changed):
    name = "it's $my data.npz" if is_changed else "$my data.npz"
    np.savez(name, x=few[0], y=few[1])
    run = cl.train(name, "simple-cnn", epochs=2, batch_size=32, lr=0.02, flip=False, seed=3, progress=False)
    if is_changed:
        run.extend(1, lr=0.001, progress=False)
    command, code = blocks(run.save_report())
    (other := project / "copy").mkdir()
    shutil.move(name, other)
    for folder in ("checkpoint", "history_csv"):
        (other / folder).mkdir()
    monkeypatch.chdir(other)
    if is_changed:
        in_shell("bash", command, other)
    else:
        assert cli.main(shlex.split(command)[3:]) == 0
    exec(code, made := {})
    assert len(cl.runs(other)) == 1 and made["run"].store.root == other
    assert made["run"].history.drop(columns="seconds").equals(run.history.drop(columns="seconds"))


@pytest.mark.parametrize("shell", SHELLS)
def test_both_shells_pass_words_on_unchanged(shell):
    plain = [
        "a b",
        "$HOME",
        "`id`;&|",
        "a,b",
        "007",
        "1e-05",
        "--x=-1.5",
        "@a",
        "#1",
        "C:\\d e\\f",
        "{a}",
        "~",
        "é猫",
    ]
    texts = [*plain, "it's!!", '"a"', "‘b’ “c”", "a\\", "a\nb", ""]
    assert [text for text in texts if shell_word(text)] == plain
    program = f"import json, sys; print(json.dumps([sys.argv[1:], [{', '.join(map(python_string, texts))}]]))"
    printed = in_shell(shell, f'python -c "{program}" {" ".join(map(shell_word, plain))}')
    assert json.loads(printed) == [plain, texts]


def test_searches_and_grids_are_written_out(monkeypatch):
    space = {"lr": cl.Range(0.001, 0.1, log=True), "model_args.widths": [[8], [16]], "loss_args.a": [1]}
    for function in ("search", "grid"):
        calls = []
        monkeypatch.setitem(
            vars(cl), function, lambda data, calls=calls, **given: calls.append((data.name, given))
        )
        exec(python_code({"data": "digits"} | space, function), {})
        exec(shlex.split(command_line({"data": "digits"} | space, function))[2], {})
        assert calls == [("digits", space)] * 2
    assert "model=model" in python_code({"data": "digits", "model": partial(Plain, 5)}, "grid")


def test_figures_keep_names_as_text(run):
    report = run.validate()
    savers = [
        report.save_confusion,
        report.save_mistakes,
        run.explain(report.examples).save,
        run.embed().save,
    ]
    for number, save in enumerate([*savers, run.save_curves]):
        text = "".join(ElementTree.parse(save(f"{number}.svg")).getroot().itertext())
        assert run.name in text and (save not in savers or CLASSES[2] in text)
    with errors.listening(lambda notice: None):
        drawn = report.save_mistakes("mistakes.pdf", most=2).read_bytes()
    assert drawn.startswith(b"%PDF") and b"/Type3" not in drawn
