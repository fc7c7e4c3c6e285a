"""A grid's statistics against scipy, and its text in each format."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from cifarlab.analysis.comparison import Entry
from cifarlab.analysis.grid_rows import Repeats, grid_rows
from cifarlab.analysis.grid_table import GridTable
from cifarlab.errors import CifarlabError

SCORES = [[0.81, 0.83, 0.80, 0.84], [0.82, 0.842, 0.811, 0.849], [0.70, 0.74, 0.69, 0.71]]
NAMES = ["a_b 5% & #1 $x$ {y} ~ ^ \\ <b> |", "[first]", "*star* `q` --x", "=1+1", "\\input{x}\n\né α Δ ≤ ±"]


def cells(scores, names=range(99)):
    def entry(seed, value):
        return Entry("run", [[]], {"accuracy": [value]}, 1000, settings={"seed": seed})

    return [
        Repeats({"my_axis": name}, ["finished"] * len(values), [*map(entry, range(99), values)], "same")
        for name, values in zip(names, scores, strict=False)
    ]


def table_of(made, split="validation", validated=None):
    return GridTable("grid", made, validated or made, split, 0, False, [])


@pytest.mark.parametrize("paired", [False, True])
def test_intervals_are_scipys(paired):
    rows = grid_rows(cells(SCORES), "accuracy", 0, paired)
    for row, values in zip(rows, SCORES, strict=True):
        assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
        assert (row["mean"], row["std"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    for row, values in zip(rows[1:], SCORES[1:], strict=True):
        test = (
            stats.ttest_rel(values, SCORES[0])
            if paired
            else stats.ttest_ind(values, SCORES[0], equal_var=False)
        )
        assert (row["difference_low"], row["difference_high"]) == pytest.approx(
            test.confidence_interval(0.975)
        )
        assert row["exceeds_noise"] == (test.pvalue < 0.025)
    assert [row["exceeds_noise"] for row in rows] == [None, paired, True]


@pytest.mark.parametrize("paired", [False, True])
def test_equal_settings_are_rarely_told_apart(paired):
    """Eight combinations whose seeds share part of their luck. Without the widening, a fifth of grids would err."""
    random = np.random.default_rng(0)
    grids = 0.8 + random.normal(0, 0.01, (250, 8, 3)) + random.normal(0, 0.004, (250, 1, 3))
    wrong = [
        any(row["exceeds_noise"] for row in grid_rows(cells(g.tolist()), "accuracy", 0, paired))
        for g in grids
    ]
    assert np.mean(wrong) < 0.07


def test_seeds_that_agree_do_not_make_one_image_a_finding():
    for paired in (False, True):
        assert grid_rows(cells([[0.9] * 3, [0.901] * 3]), "accuracy", 0, paired)[1]["exceeds_noise"] is False


def test_a_surviving_seed_is_not_a_mean():
    base, lucky = cells(SCORES[:2])
    lucky = Repeats(lucky.labels, ["finished"] * 3 + ["diverged"], lucky.entries[:3], "same")
    row = table_of([base, lucky]).rows[1]
    assert (row["status"], row["mean"], row["difference"], row["rank"]) == (
        "1 of 4 diverged",
        None,
        None,
        None,
    )


def test_test_scores_do_not_rank():
    tested = table_of(cells(SCORES[::-1]), "test", cells(SCORES))
    assert tested.table["rank"].tolist() == [2, 1, 3] and tested.table["mean"][0] == pytest.approx(0.71)


def test_names_stay_text_in_markdown_csv_and_html():
    table = table_of(cells([SCORES[0]] * 5, NAMES))
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(table.to_markdown("t.md"))
    firsts = [tokens[at + 2] for at, token in enumerate(tokens) if token.type == "tr_open"]
    assert [[(each.type, each.content) for each in cell.children] for cell in firsts] == [
        [("text", name.replace("\n", " "))] for name in ("my_axis", *NAMES)
    ]
    rows = list(csv.DictReader(io.StringIO(table.to_csv("t.csv"))))
    assert [row["my_axis"] for row in rows] == [f"'{name}" if name == "=1+1" else name for name in NAMES]
    assert float(rows[0]["mean"]) == table.table["mean"][0]
    assert Path("t.csv").read_text(encoding="utf-8-sig") == table.to_csv()
    assert "&lt;b&gt; |" in table._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("booktabs", [False, True])
def test_the_latex_compiles(booktabs):
    table = table_of(cells([*SCORES, *SCORES[:2]], NAMES))
    usual = [replace(each, labels=each.labels | {"lr": 0.001}) for each in cells(SCORES, ["ResNet-20"] * 3)]
    table_of(usual).to_latex("usual.tex", caption="It fits the page", booktabs=booktabs)
    table.to_latex("table.tex", caption="An earlier one", booktabs=booktabs)
    table.to_latex("table.tex", caption=NAMES[0], label="tab:my_grid", booktabs=booktabs)
    packages = r"\usepackage{booktabs}" * booktabs
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}\input{{usual}}\input{{table}}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert result.returncode == 0, result.stdout
    assert "Overfull" not in result.stdout.partition("table.tex")[0]
    assert "Missing character" not in Path("paper.log").read_text(encoding="utf-8", errors="replace")


@pytest.mark.parametrize("writer", ["to_latex", "to_markdown", "to_csv"])
def test_only_an_earlier_table_is_written_over(writer):
    for scores in (SCORES, [[0.5], [0.6]], SCORES):
        text = getattr(table_of(cells(scores, NAMES)), writer)("table")
    Path("paper").write_text(paper := f"Results\n\n{text}\nThe end", encoding="utf-8")
    with pytest.raises(CifarlabError, match="left as it is"):
        getattr(table_of(cells(SCORES)), writer)("paper")
    assert Path("paper").read_text(encoding="utf-8") == paper


def test_latex_gives_half_widths_even_of_intervals_that_are_cut_off():
    scores = [[0.3, 0.7], [0.5, 0.6]]
    text = table_of(cells(scores)).to_latex()
    assert rf"50.00 $\pm$ {100 * stats.t.ppf(0.975, 1) * stats.sem(scores[0]):.2f}" in text
    low, high = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    assert rf"+5.00 $\pm$ {50 * (high - low):.2f}" in text


def test_latex_escapes():
    table = table_of(cells(SCORES, NAMES))
    escaped = r"a\_b 5\% \& \#1 \$x\$ \{y\} \textasciitilde{} \textasciicircum{} \textbackslash{} "
    assert escaped + r"\textless{}b\textgreater{} \textbar{} &" in table.to_latex()
    with pytest.raises(CifarlabError, match="label is"):
        table.to_latex(caption="a", label="}\\x")
