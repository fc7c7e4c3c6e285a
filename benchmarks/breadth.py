"""Seconds for each feature through the command line, Python and the panels, on data of many shapes and sizes.

A command is a new process. Python and the panels share a real kernel that has done each thing once, on digits.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cifarlab as cl

TRAIN = {"recipe": "cnn", "steps": 20, "batch_size": 100}
SEARCH = {"trials": 3, "steps": 20, "batch_size": 100}
HELD_OUT = 2000


def data_sets(cifar, mnist):
    """Functions that give training images and labels, then test ones."""

    def part(data, count):
        return [
            np.asarray(values[:size])
            for split, size in ((data.train, count), (data.test, HELD_OUT))
            for values in (split.images, split.labels)
        ]

    def enlarged(factor):
        return [
            each.repeat(factor, 1).repeat(factor, 2) if each.ndim > 1 else each for each in part(cifar, 5000)
        ]

    def many_classes():
        x, y, test_x, test_y = part(cifar, 50_000)
        return x, y * 10 + x[:, 0, 0, 0] % 10, test_x, test_y * 10 + test_x[:, 0, 0, 0] % 10

    def tenfold():
        x, y, *test = part(cifar, 50_000)
        return np.concatenate([np.roll(x, shift, 2) for shift in range(10)]), np.tile(y, 10), *test

    return {
        "MNIST": lambda: part(mnist, 60_000),
        "64 px": lambda: enlarged(2),
        "96 px": lambda: enlarged(3),
        "100 classes": many_classes,
        "500 images": lambda: part(cifar, 500),
        "10x CIFAR": tenfold,
    }


def timed(seconds, name, work):
    started = time.perf_counter()
    result = work()
    seconds[name] = time.perf_counter() - started
    return result


def through_commands(folder):
    def flags(settings):
        return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]

    commands = {
        "train": ["--data=.", "--name=command", *flags(TRAIN)],
        "test": ["--name=command"],
        "predict": ["--name=command", "--data=x_test.npy", "--out=command.csv"],
        "export": ["--name=command"],
        "search": ["--data=.", "--name=command-search", *flags(SEARCH)],
        "compare": ["command", "python"],
    }
    seconds = {}
    for mode, arguments in commands.items():
        call = [sys.executable, "-m", "cifarlab", "--mode", mode, *arguments]
        timed(
            seconds,
            f"{mode}, command",
            lambda c=call: subprocess.run(c, cwd=folder, check=True, capture_output=True),
        )
    return seconds


def through_kernel(folder, source=None):
    """Runs inside the kernel."""
    from IPython.display import display

    def drive(panel):
        display(panel)
        panel.start()
        assert panel.wait() is not None

    seconds, here = {}, {"root": folder}
    data = timed(seconds, "load, Python", lambda: cl.load_data(source or folder))
    timed(seconds, "show data, Python", lambda: display(data))
    run = timed(seconds, "train, Python", lambda: cl.train(data, name="python", **TRAIN, **here))
    seconds["train, steps and validation alone"] = run.summary()["seconds"]
    timed(seconds, "train, panel", lambda: drive(cl.ui.TrainPanel(data, name="panel", **TRAIN, **here)))
    timed(seconds, "test, Python", lambda: display(run.test()))
    timed(seconds, "test, panel", lambda: display(cl.ui.ReportPanel(cl.open_run("panel", folder).test())))
    timed(seconds, "predict, Python", lambda: run.predict(data.test.images))
    timed(seconds, "export, Python", lambda: run.export(Path(folder, "python.onnx")))
    timed(seconds, "search, Python", lambda: display(cl.search(data, name="python-search", **SEARCH, **here)))
    timed(
        seconds,
        "search, panel",
        lambda: drive(cl.ui.SearchPanel(data, name="panel-search", **SEARCH, **here)),
    )
    timed(seconds, "compare, Python", lambda: display(cl.compare(["python", "panel"], **here)))
    timed(seconds, "find_lr, Python", lambda: display(cl.find_lr(data, recipe="simple-cnn", points=30)))
    timed(seconds, "designer, panel", lambda: display(cl.ui.DesignerPanel(data)))
    Path(folder, "seconds.json").write_text(json.dumps(seconds))


def main():
    import nbformat
    from nbclient import NotebookClient

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder with CIFAR-10's four npy files")
    parser.add_argument("--mnist", required=True, help="the same for MNIST")
    parser.add_argument("--only", nargs="+", help="the data sets to use, by their column's name")
    options = parser.parse_args()
    makers = data_sets(cl.load_data(options.data), cl.load_data(options.mnist))
    with tempfile.TemporaryDirectory() as top:
        folders = {name: Path(top, name) for name in options.only or makers}
        cells = [
            f"import runpy; go = runpy.run_path({str(Path(__file__).resolve())!r})['through_kernel']",
            "go('.', 'digits')",
        ]
        for name, folder in folders.items():
            folder.mkdir()
            for file, array in zip(("x_train", "y_train", "x_test", "y_test"), makers[name](), strict=True):
                np.save(folder / file, array)
            cells.append(f"go({str(folder)!r})")
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        NotebookClient(notebook, timeout=None, kernel_name="python3").execute(cwd=top)
        columns = [
            json.loads((folder / "seconds.json").read_text()) | through_commands(folder)
            for folder in folders.values()
        ]
    print(f"{'':34}" + "".join(f"{name:>13}" for name in folders))
    for row in sorted(columns[0]):
        print(f"{row:34}" + "".join(f"{column[row]:13.2f}" for column in columns))
    helps = [{} for _ in range(9)]
    for seconds in helps:
        timed(seconds, "help", lambda: subprocess.check_output([sys.executable, "-m", "cifarlab", "--help"]))
    print(f"--help, the median of 9: {np.median([seconds['help'] for seconds in helps]):.2f}")


if __name__ == "__main__":
    main()
