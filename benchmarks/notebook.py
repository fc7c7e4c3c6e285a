"""What live curves cost a training run in a real kernel, and how long cl.runs() takes on 1,000 runs."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

MODES = ("no display", "live curves", "TrainPanel")
LIST_RUNS = """
import time, cifarlab as cl
times = []
for _ in range(4):
    began = time.perf_counter()
    count = len(cl.runs())
    times.append(time.perf_counter() - began)
print(count, times[0], sorted(times[1:])[1])
"""


def time_training(source: str, limit: int, epochs: int, rounds: int) -> None:
    """Runs inside the kernel. The modes take turns, so that a drifting machine slows all alike."""
    from IPython.display import display

    import cifarlab as cl

    data = cl.load_data(source)
    settings = {"recipe": "simple-cnn", "limit": limit, "name": "timed", "overwrite": True}
    cl.train(data, epochs=1, **settings)
    seconds: dict[str, list[float]] = {mode: [] for mode in MODES}
    for turn in range(rounds):
        for mode in MODES[turn % 3 :] + MODES[: turn % 3]:
            if mode == "TrainPanel":
                display(panel := cl.ui.TrainPanel(data, epochs=epochs, **settings))
            began = time.perf_counter()
            if mode == "TrainPanel":
                panel.start()
                panel.wait()
            elif mode == "live curves":
                cl.train(data, epochs=epochs, **settings)
            else:  # The other two also leave a picture file, which is no part of being live.
                cl.train(data, epochs=epochs, progress=False, **settings).save_curves()
            seconds[mode].append(time.perf_counter() - began)
    Path("seconds.json").write_text(json.dumps(seconds))


def main() -> None:
    import nbformat
    from nbclient import NotebookClient

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10", help="a named set, or a folder of the four npy files")
    parser.add_argument("--limit", type=int, default=15_000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--quick", action="store_true", help="one short round on digits, to see that it runs")
    options = parser.parse_args()
    source = str(Path(options.data).resolve()) if Path(options.data).exists() else options.data
    arguments = (
        ("digits", 500, 3, 1) if options.quick else (source, options.limit, options.epochs, options.rounds)
    )

    with tempfile.TemporaryDirectory() as folder:
        cell = (
            f"import runpy; runpy.run_path({str(Path(__file__).resolve())!r})['time_training'](*{arguments})"
        )
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
        NotebookClient(notebook, timeout=None, kernel_name="python3").execute(cwd=folder)
        seconds = json.loads(Path(folder, "seconds.json").read_text())
        print(f"{'simple-cnn':<14}{'median s':>9}   slowdown, round by round: median (least to most)")
        for mode, times in seconds.items():
            ratios = [mine / plain - 1 for mine, plain in zip(times, seconds[MODES[0]], strict=True)]
            print(
                f"{mode:<14}{median(times):>9.2f}   {median(ratios):+.1%} ({min(ratios):+.1%} to {max(ratios):+.1%})"
            )

        for number in range(999):
            shutil.copytree(
                Path(folder, "checkpoint/timed"), Path(folder, f"checkpoint/{number}"), copy_function=os.link
            )
        count, first, later = subprocess.check_output([sys.executable, "-c", LIST_RUNS], cwd=folder).split()
    print(f"cl.runs() on {int(count):,} runs: {float(later):.2f} s; {float(first):.2f} s with its imports")


if __name__ == "__main__":
    main()
