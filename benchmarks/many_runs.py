"""CPU time to list a project of many runs, and to find or make an unnamed run in it.

python benchmarks/many_runs.py --runs 1000
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import cifarlab as cl
from cifarlab.errors import listening

SETTINGS = {"recipe": "cnn", "model_args": {"widths": [8]}, "epochs": 10, "limit": 64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    count, data = parser.parse_args().runs, cl.load_data("digits")
    with tempfile.TemporaryDirectory() as root, listening(lambda notice: None):
        (run := cl.train(data, root=root, **SETTINGS)).test()
        record = json.loads((run.store.folder / "run.json").read_bytes())
        for seed in range(1, count):
            copy = Path(shutil.copytree(run.store.folder, run.store.folder.with_name(f"copy-{seed}")))
            record["settings"]["seed"] = seed
            (copy / "run.json").write_text(json.dumps(record), encoding="utf-8")
        cl.runs(Path(root, "empty"))  # Imports are not counted.
        for label, work in {
            "list": lambda: cl.runs(root),
            "find, building the index": lambda: cl.Run(data, root=root, **SETTINGS),
            "find": lambda: cl.Run(data, root=root, **SETTINGS),
            "make": lambda: cl.Run(data, root=root, seed=count, **SETTINGS),
        }.items():
            started = time.process_time()
            work()
            print(f"{label}: {time.process_time() - started:.3f} s")


if __name__ == "__main__":
    main()
