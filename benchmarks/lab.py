"""How long cl.ui.Lab() takes to open in a new process, on a project of many runs, at each of its steps."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import cifarlab as cl

# A kernel has IPython loaded before any cell runs. Nothing else is.
OPEN = """
import sys, time, IPython
began, used = time.perf_counter(), time.thread_time()
import cifarlab as cl
lab = cl.ui.Lab(sys.argv[1], root=sys.argv[2])
opened, used = time.perf_counter() - began, time.thread_time() - used
lab.wait()
assert not any(errand.error for step in lab.steps.values() for errand in step.errands)
print(opened, used, time.perf_counter() - began)
"""


def fill_project(data: str, root: Path, runs: int) -> None:
    run = cl.train(data, "simple-cnn", epochs=1, limit=500, root=root, name="run-0", progress=False)
    for number in range(1, runs):
        shutil.copytree(run.store.folder, run.store.folder.with_name(f"run-{number}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="digits")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        fill_project(asked.data, Path(root), asked.runs)
        lab = cl.ui.Lab(asked.data, root=root)
        print(f"Seconds, imports included, with {asked.runs:,} runs\nleft at   open  its CPU  filled in")
        for step in lab.steps:
            lab.go(step)
            lab.wait()
            command = [sys.executable, "-c", OPEN, asked.data, root]
            times = [subprocess.check_output(command).split()[-3:] for _ in range(asked.rounds)]
            opened, used, filled = (median(map(float, column)) for column in zip(*times, strict=True))
            print(f"{step:8}{opened:6.2f}{used:9.2f}{filled:11.2f}")


if __name__ == "__main__":
    main()
