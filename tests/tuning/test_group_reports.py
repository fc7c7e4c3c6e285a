"""Reports on several runs, and the command line that writes them."""

import html
import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from search_models import perceptron

import cifarlab as cl
from cifarlab.cli import main

QUICK = {
    "model": "search_models:perceptron",
    "limit": 100,
    "val_fraction": 0.3,
    "epochs": 1,
    "progress": False,
}


def read(path):
    page = Path(path).read_text(encoding="utf-8")
    titles = [html.unescape(title).partition(":")[0] for title in re.findall("<h2>(.*?)</h2>", page)]
    return titles, [
        html.unescape(re.sub("<.*?>", "", text)) for text in re.findall("(?s)<pre>(.*?)</pre>", page)
    ]


MAKERS = {
    "seeds": lambda: cl.train("digits", name="a", seeds=[3, 5], **QUICK),
    "folds": lambda: cl.train("digits", name="a", folds=2, **QUICK | {"val_fraction": 0}),
    "search": lambda: cl.search("digits", name="a", lr=cl.Range(1e-3, 0.1), trials=2, hurdles=True, **QUICK),
    "grid": lambda: cl.grid(
        "digits", name="a", cutout=range(0, 3, 2), optimizer_args={"betas": (0.8, 0.9)}, seeds=2, **QUICK
    ),
    "data": lambda: cl.grid("digits", name="a", harder=[None, "with_noise(0.2)"], seeds=2, **QUICK),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_report_is_whole_and_its_code_finds_the_same_runs(kind, said):
    titles, texts = read(MAKERS[kind]().save_report("own.html"))
    assert titles == [
        "Results",
        "Metrics on the validation split",
        "Mistakes",
        "Data",
        "Settings",
        "Versions",
        "To repeat it",
    ]
    assert main(["--mode", "report", "a"]) == 0 and read("report.html") == (titles, texts)
    before = cl.runs().name.tolist(), cl.searches().name.tolist()
    assert (programs := [text for text in texts if text.startswith("import")])
    for program in programs:
        exec(program, {})
    assert (cl.runs().name.tolist(), cl.searches().name.tolist()) == before
    assert cl.runs().test_accuracy.isna().all()


@pytest.mark.parametrize("kind", ["seeds", "grid", "grid with ranks"])
def test_results_on_the_test_split_come_with_its_mistakes(kind, said):
    settings = QUICK | {"name": "a", "seeds": 2} | ({} if "ranks" in kind else {"val_fraction": 0})
    if kind == "seeds":
        assert "split='test'" in str(made := cl.train("digits", **settings))
    else:
        made = cl.grid("digits", lr=[0.01, 0.1], split="test", **settings)
    assert main(["--mode", "report", "a"]) == 0
    assert read("report.html")[0][:3] == ["Results", "Metrics on the test split", "Mistakes"]
    assert read(made.save_report("own.html")) == read("report.html")


@pytest.mark.parametrize("function", ["grid", "search"])
def test_a_command_holds_in_a_copy_of_the_project(digits, said, function):
    np.savez("mine.npz", x=digits.train.images[:200], y=digits.train.labels[:200])
    made = getattr(cl, function)(
        "mine.npz", lr=[0.01, 0.1], **QUICK, **{"seeds" if function == "grid" else "trials": 1}
    )
    texts = read(made.save_report())[1]
    assert texts and all("'./mine.npz'" in text for text in texts)


def test_a_comparison_is_reported_even_without_its_model(digits, said):
    for name in "ab":
        cl.train(digits, name=name, **QUICK | {"model": lambda: perceptron(), "seed": ord(name)})
    assert main(["--mode", "report", "a", "b", "--out", "both.html"]) == 0
    assert {"Results", "Metrics and mistakes", "Settings", "To repeat it"} <= set(read("both.html")[0])


def test_the_command_line_prints_any_letter_on_a_windows_console(monkeypatch, said):
    cl.grid("digits", name="a", lr={"猫 ≥": 0.01}, seeds=1, **QUICK)
    monkeypatch.setattr(
        sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    )
    assert main(["--mode", "grid", "--name", "a"]) == 0
    assert rb"\u732b \u2265" in console.buffer.getvalue()
