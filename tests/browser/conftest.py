"""A real JupyterLab on this machine's loopback address, driven in Chromium.

Set CIFARLAB_SCREENSHOTS to a folder to keep the pictures that the tests take, and CIFARLAB_FRONT_END to
'notebook' to use Notebook 7, if that is installed.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000
FRONT_END = os.environ.get("CIFARLAB_FRONT_END", "jupyterlab")
WINDOW = {"width": 1280, "height": 1400}
OPEN_NOTEBOOK = "window.jupyterapp.shell.currentWidget"
QUIET_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    """One notebook in one page. `folder` is the kernel's working folder."""

    def __init__(self, page, url, token, folder):
        self.page, self.url, self.token, self.folder = page, url, token, folder

    def open(self, *sources):
        """Open a new notebook of these code cells, none of them run yet."""
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / "test.ipynb")
        place = "notebooks" if FRONT_END == "notebook" else "doc/tree"
        self.page.goto(f"{self.url}{place}/{self.folder.name}/test.ipynb?token={self.token}")
        self._wait_for_kernel()

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea").first

    def run(self, index, wait=True):
        """Run a cell and return the locator of its output."""
        self.page.evaluate(f"{OPEN_NOTEBOOK}.content.activeCellIndex = {index}")
        self.command("notebook:run-cell", wait=wait)
        if wait:
            prompt = self.cell(index).locator(".jp-InputPrompt")
            expect(prompt).to_have_text(re.compile(r"\d"))
            assert "Traceback" not in (shown := self.output(index).inner_text()), shown
        return self.output(index)

    def command(self, name, wait=True, **args):
        call = f"window.jupyterapp.commands.execute({json.dumps(name)}, {json.dumps(args)})"
        self.page.evaluate(f"async () => {{ {'await' if wait else ''} {call} }}")

    def save(self):
        """Save the notebook and return what is on disk."""
        self.page.evaluate(f"async () => {{ await {OPEN_NOTEBOOK}.context.save() }}")
        return nbformat.read(self.folder / "test.ipynb", as_version=4)

    def reload(self):
        self.save()
        self.page.reload()
        self._wait_for_kernel()

    def restart(self):
        """Restart the kernel, and leave the page as it is."""
        self.page.evaluate(f"async () => {{ await {OPEN_NOTEBOOK}.sessionContext.restartKernel() }}")
        self._wait_for_kernel()

    def screenshot(self, name, locator):
        """Keep a dark picture in a wide window and a light one in a narrow, if pictures are asked for."""
        if folder := os.environ.get("CIFARLAB_SCREENSHOTS"):
            for theme, width in (("Dark", 1920), ("Light", WINDOW["width"])):
                self.page.set_viewport_size(WINDOW | {"width": width})
                self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
                self.page.wait_for_selector(
                    f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached"
                )
                self.page.wait_for_selector("#jupyterlab-splash", state="detached")
                locator.screenshot(path=Path(folder) / f"{name}-{theme.lower()}.png")

    def _wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === 'idle'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.evaluate("window.jupyterapp.shell.collapseLeft()")


@pytest.fixture(scope="session")
def lab_server(tmp_path_factory):
    home, root = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("notebooks")
    for plugin, values in QUIET_SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    env = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    env |= {"JUPYTER_TOKEN": secrets.token_hex(16), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", FRONT_END, "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    command += ["--LabApp.extension_manager=readonly"]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=root, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (found := [p for p in home.glob("runtime/jpserver-*.json") if p.stat().st_size]):
            alive = server.poll() is None and time.monotonic() < deadline
            assert alive, (home / "server.log").read_text()
            time.sleep(0.1)
        yield json.loads(found[0].read_text())["url"], env["JUPYTER_TOKEN"], root
    finally:
        server.terminate()
        server.wait(30)


@pytest.fixture(scope="package")
def chromium():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        if not path and not Path(playwright.chromium.executable_path).exists():
            if os.environ.get("CI"):
                pytest.fail("CI needs Chromium for the browser tests.")
            pytest.skip("Needs Chromium: install it, or run `playwright install chromium`.")
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def lab(chromium, lab_server):
    url, token, root = lab_server
    folder = root / f"project-{secrets.token_hex(4)}"
    folder.mkdir()
    page = chromium.new_page(viewport=WINDOW)
    page.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    yield Lab(page, url, token, folder)
    page.evaluate("async () => { await window.jupyterapp?.serviceManager.sessions.shutdownAll() }")
    page.close()
