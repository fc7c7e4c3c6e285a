"""Every lesson survives Run All twice from a blank project, with a setting changed in between."""

import copy
import shutil
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import cifarlab as cl

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
TINY_VIT = {"model": "test_vit", "pretrained": False, "image_size": 32}
# By number: what makes the notebook quick, and what changes for the second pass.
SETTINGS = {
    "00": ({}, {"DATA": "cifar10"}),
    "01": ({"LIMIT": 200, "EPOCHS": 1}, {"LIMIT": 150}),
    "02": ({"LIMIT": 100, "EPOCHS": 1, "BACKBONE": TINY_VIT}, {"EPOCHS": 2}),
    "03": ({"EPOCHS": 1, "IMAGE_SIZE": 8}, {"IMAGE_SIZE": 12}),
    "04": ({"LIMIT": 200, "EPOCHS": 1, "SEEDS": 2}, {"SEEDS": 3}),
    "05": ({"TRIALS": 3, "EPOCHS": 2}, {"EPOCHS": 3}),
    "06": ({"EPOCHS": 1, "TRIALS": 2}, {"WIDTH": 8}),
    "07": ({}, {"HIDDEN": 16}),
    "08": ({"LIMIT": 100, "EPOCHS": 1}, {"LIMIT": 80}),
    "09": ({"LIMIT": 60, "EPOCHS": 1}, {"LIMIT": 50}),
}


@pytest.fixture(scope="module")
def client():
    """One kernel for all, emptied between notebooks: importing torch takes longer than most of them."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=300, kernel_name="python3")
    with client.setup_kernel():
        yield client


@pytest.fixture
def run_all(client, project, digits):
    """Runs a lesson once for each set of settings, and returns the outputs. A few digits stand in for CIFAR-10."""
    (folder := project / "data" / "cifar10").mkdir(parents=True)
    for name, split, count in (("train", digits.train, 20), ("test", digits.test, 5)):
        rows = np.concatenate([np.flatnonzero(split.labels == label)[:count] for label in range(10)])
        np.save(folder / f"x_{name}.npy", split.images[rows].repeat(2, 1).repeat(2, 2).repeat(3, 3))
        np.save(folder / f"y_{name}.npy", split.labels[rows])

    def run(number, *passes):
        (path,) = (path for path in NOTEBOOKS if path.name.startswith(number))
        cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
        fresh = nbformat.v4.new_code_cell(f"%reset -f\n__import__('os').chdir({str(project)!r})")
        client.reset_execution_trackers()
        client.nb.cells = [fresh, *(cell for each in passes for cell in with_settings(cells, each))]
        for index, cell in enumerate(client.nb.cells):
            client.execute_cell(cell, index)
        outputs = [output for cell in client.nb.cells for output in cell.outputs]
        assert not [output.text for output in outputs if output.get("name") == "stderr"]
        return outputs

    return run


def with_settings(cells, settings):
    cells = copy.deepcopy(cells)
    (top,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    for name, value in settings.items():
        assert f"{name} = " in top.source
        top.source += f"\n{name} = {value!r}"
    return cells


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_run_all_twice(path, run_all):
    quick, changed = SETTINGS[number := path.name[:2]]
    outputs = run_all(number, quick, quick | changed)
    assert any("text/html" in output.get("data", {}) for output in outputs)


def test_the_quick_start_has_mistakes_to_look_at(run_all):
    run_all("01", {})
    (name,) = cl.runs().name
    assert len(cl.open_run(name).validate().mistakes()) >= 5


def test_the_assignment_tests_only_the_best_by_validation_and_reports_on_it(run_all):
    run_all("08", SETTINGS["08"][0])
    runs = cl.runs()
    (tested,) = runs.dropna(subset="test_accuracy").itertuples()
    assert len(runs) == 3 and tested.val_accuracy == runs.val_accuracy.max()
    report = Path("report.html").read_text(encoding="utf-8")
    assert f"{tested.name}: test accuracy {tested.test_accuracy:.2%}" in report and "Grad-CAM" in report


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_table_of_the_ablation_compiles_and_fits_the_page(run_all):
    run_all("09", SETTINGS["09"][0])
    assert cl.runs().seed.value_counts().to_dict() == {0: 4, 1: 4, 2: 4}
    table = Path("table.tex").read_text(encoding="utf-8")
    assert all(name in table for name in (r"no\_augment", r"10\%", r"flip \& crop"))
    paper = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(paper, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
