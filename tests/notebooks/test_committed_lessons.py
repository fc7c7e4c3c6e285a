"""The lessons as they are committed: they read on GitHub, and start on Colab. notebooks/refresh.py makes them so."""

import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
OF_ONE_MACHINE = r"(?<![\w.])/(tmp|home|root|Users|private|var|opt|work)/|\b[A-Z]:\\|127\.0\.0\.1"
each_lesson = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def words_of(output):
    return output.get("text") or output.data["text/plain"]


@each_lesson
def test_outputs_are_of_one_whole_run_and_need_no_kernel_or_style(path):
    cells = cells_of(path, "code")
    assert [cell.execution_count for cell in cells] == [*range(1, len(cells) + 1)]
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert words_of(output).strip()
        assert not re.search(f"{OF_ONE_MACHINE}|model not found|Loading widget", words_of(output))
        assert {*output.get("data", ())} <= {"text/plain", "image/png", "text/html"}
        if html := output.get("data", {}).get("text/html"):
            assert 'class="dataframe"' in html and not re.search(f"<img|<script|{OF_ONE_MACHINE}", html)
    assert path.stat().st_size < 500_000


@each_lesson
def test_it_says_what_to_notice_and_its_scores_are_those_shown(path):
    shown = " ".join(words_of(output) for cell in cells_of(path, "code") for output in cell.outputs)
    notes = [cell.source for cell in cells_of(path, "markdown") if "**What to notice.**" in cell.source]
    assert notes
    assert [score for score in re.findall(r"\d+\.\d+", " ".join(notes)) if score not in shown] == []


@each_lesson
def test_its_links_lead_to_files(path):
    links = re.findall(r"\]\(([^)#]+)", " ".join(cell.source for cell in cells_of(path, "markdown")))
    assert [link for link in links if not (path.parent / link).is_file()] == []


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if path.name[:2] in ("08", "09")])
def test_the_assignment_and_the_ablation_take_at_most_25_lines(path):
    assert sum(bool(line) for cell in cells_of(path, "code") for line in cell.source.splitlines()) <= 25


def test_every_lesson_starts_with_a_cell_that_installs_only_what_is_missing(monkeypatch, project):
    (source,) = {cells_of(path, "code")[0].source for path in NOTEBOOKS}

    def magics_run(address):
        code, shell = TransformerManager().transform_cell(source), Mock()
        exec(code.replace('REPOSITORY = ""', f"REPOSITORY = {address!r}"), {"get_ipython": lambda: shell})
        return [call.args for call in shell.run_line_magic.call_args_list]

    assert magics_run("") == magics_run("file:///clone") == []
    # A clone beside the notebook is found as an empty package.
    (project / "cifarlab").mkdir()
    monkeypatch.delitem(sys.modules, "cifarlab", raising=False)
    monkeypatch.setattr(sys, "path", [str(project)])
    monkeypatch.setattr(sys, "meta_path", [PathFinder])
    assert magics_run("file:///clone") == [("pip", 'install --quiet "git+{REPOSITORY}"')]
    with pytest.raises(AssertionError, match="Set REPOSITORY"):
        magics_run("")
