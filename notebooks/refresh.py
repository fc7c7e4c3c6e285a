"""Run lessons again, each in a blank project, and store outputs that read on GitHub.

    python notebooks/refresh.py                                   # all of them
    python notebooks/refresh.py notebooks/01-quick-start.ipynb    # or some

It needs the `test` extra and Chromium. GitHub strips styles from HTML and cannot draw widgets, so the lessons
run in a real JupyterLab, and such outputs are stored as pictures of what it drew, with their words as plain text.

The scores may differ on your machine, so afterwards check each "What to notice" against its outputs.
"""

import base64
import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from PIL import Image, ImageChops
from playwright.sync_api import Locator, Page, sync_playwright

OPEN_NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
WINDOW = {"width": 1180, "height": 2400}  # An output that is taller would be cut off.
PATIENCE_SECONDS = 300
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def jupyterlab(home: Path) -> Iterator[str]:
    """A server of `home` with none of your own settings. Yields an address with a `{}` for a notebook's path."""
    for plugin, values in SETTINGS.items():
        file = home / "settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values), encoding="utf-8")
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_SETTINGS_DIR", "IPYTHONDIR")
    token = secrets.token_hex(16)
    env = os.environ | dict.fromkeys(private, str(home / "settings")) | {"JUPYTER_TOKEN": token}
    env["JUPYTERLAB_WORKSPACES_DIR"] = str(home / "workspaces")
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--log-level=ERROR"]
    command += ["--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    server = subprocess.Popen(command, cwd=home, env=env, stdout=subprocess.DEVNULL)
    try:
        while not (found := [file for file in home.glob("settings/jpserver-*.json") if file.stat().st_size]):
            if server.poll() is not None:
                sys.exit("JupyterLab did not start.")
            time.sleep(0.2)
        yield json.loads(found[0].read_bytes())["url"] + f"doc/tree/{{}}?reset&token={token}"
    finally:
        server.terminate()
        server.wait()


def run_all(page: Page, address: str) -> NotebookNode:
    page.goto(address)
    page.wait_for_function(f"{OPEN_NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
    page.evaluate("window.jupyterapp.shell.collapseLeft()")
    page.evaluate("async () => { await window.jupyterapp.commands.execute('notebook:run-all-cells') }")
    page.wait_for_timeout(5000)  # Widgets are drawn after their cells have ended.
    return nbformat.reads(page.evaluate(f"{OPEN_NOTEBOOK}.content.model.toString()"), as_version=4)


def picture(drawn: Locator) -> str:
    """A PNG in base64, kept small by a palette and by cutting off the white margin."""
    image = Image.open(io.BytesIO(drawn.screenshot())).convert("RGB")
    _, _, right, bottom = ImageChops.invert(image).getbbox() or (0, 0, 1, 1)
    image = image.crop((0, 0, min(right + 6, image.width), min(bottom + 6, image.height)))
    file = io.BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def static(output: NotebookNode, drawn: Locator) -> NotebookNode:
    """The output in a form that needs no kernel, script or style."""
    data = output.get("data", {})
    is_plain_table = 'class="dataframe"' in (html := data.get("text/html", "")) and "<img" not in html
    if not is_plain_table and (html or "application/vnd.jupyter.widget-view+json" in data):
        output.data = {"image/png": picture(drawn), "text/plain": drawn.inner_text()}
    return output


def refresh(path: Path, page: Page, address: str, home: Path) -> None:
    notebook, project = nbformat.read(path, as_version=4), home / path.stem
    project.mkdir()
    shutil.copy(path, project)
    executed = run_all(page, address.format(f"{path.stem}/{path.name}"))
    for index, (cell, ran) in enumerate(zip(notebook.cells, executed.cells, strict=True)):
        if cell.cell_type != "code":
            continue
        for error in (output for output in ran.outputs if output.output_type == "error"):
            sys.exit("\n".join([f"{path} failed, and is left as it was.", *error.traceback]))
        drawn = page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea-output").all()
        # Under a live panel lies a hidden stand-in, for saved notebooks.
        shown = [pair for pair in zip(ran.outputs, drawn, strict=True) if is_shown(*pair)]
        cell.outputs, cell.execution_count = [static(*pair) for pair in shown], ran.execution_count
    page.evaluate("async () => { await window.jupyterapp.serviceManager.sessions.shutdownAll() }")
    text = nbformat.writes(notebook).replace(json.dumps(f"{project}{os.sep}")[1:-1], "")
    path.write_text(f"{text}\n", encoding="utf-8", newline="\n")
    print(f"{path.name}: {len(text) / 1000:.0f} kB", flush=True)


def is_shown(output: NotebookNode, drawn: Locator) -> bool:
    return "image/png" in output.get("data", {}) or bool(drawn.inner_text().strip())


def main(paths: list[Path]) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        jupyterlab(home := Path(folder).resolve()) as address,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in paths:
            with browser.new_page(viewport=WINDOW) as page:
                page.set_default_timeout(PATIENCE_SECONDS * 1000)
                refresh(path, page, address, home)


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])] or sorted(Path(__file__).parent.glob("*.ipynb")))
