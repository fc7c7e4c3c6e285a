"""Every notebook survives Run All twice in one kernel, with a setting changed in between."""

import copy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
TINY_VIT = {"model": "test_vit", "pretrained": False, "image_size": 32}
# By number: what makes the notebook quick, and what changes for the second pass.
SETTINGS = {
    "01": ({"LIMIT": 200, "EPOCHS": 1}, {"LIMIT": 150}),
    "02": ({"LIMIT": 100, "EPOCHS": 1, "BACKBONE": TINY_VIT}, {"EPOCHS": 2}),
    "03": ({"EPOCHS": 1, "IMAGE_SIZE": 8}, {"IMAGE_SIZE": 12}),
    "04": ({"LIMIT": 200, "EPOCHS": 1, "SEEDS": 2}, {"SEEDS": 3}),
    "05": ({"TRIALS": 3, "EPOCHS": 2}, {"EPOCHS": 3}),
    "06": ({"EPOCHS": 1, "TRIALS": 2}, {"WIDTH": 8}),
    "07": ({}, {"HIDDEN": 16}),
}


def with_settings(cells, settings):
    cells = copy.deepcopy(cells)
    (top,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    for name, value in settings.items():
        assert f"{name} = " in top.source
        top.source += f"\n{name} = {value!r}"
    return cells


@pytest.fixture(scope="module")
def client():
    """One kernel for all, emptied between notebooks: importing torch takes longer than most of them."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=300, kernel_name="python3")
    with client.setup_kernel():
        yield client


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_run_all_twice(path, client, project):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "notebooks are committed without outputs"
    quick, changed = SETTINGS[path.name[:2]]
    fresh = nbformat.v4.new_code_cell(f"%reset -f\n__import__('os').chdir({str(project)!r})")
    client.reset_execution_trackers()
    client.nb.cells = [fresh, *with_settings(cells, quick), *with_settings(cells, quick | changed)]
    for index, cell in enumerate(client.nb.cells):
        client.execute_cell(cell, index)
    outputs = [output for cell in client.nb.cells for output in cell.outputs]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert any("text/html" in output.get("data", {}) for output in outputs)
