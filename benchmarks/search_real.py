"""Real searches: a Vega file in full, the same with hurdles, evolution in the same time, and the cell space.

Winners are judged by training each again with fresh seeds and scoring those runs on the test split.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cifarlab as cl
from cifarlab.analysis import intervals
from cifarlab.errors import listening

PARTS = ("full", "hurdles", "evolution", "cells")
EXAMPLE = Path(__file__).parents[1] / "examples" / "vega" / "search.yml"


class Bench:
    def __init__(self, options):
        self.options = options
        self.place = {"root": options.root, "device": options.device, "progress": False}
        self.data = cl.load_data(options.data, root=options.root)
        self.seeds = range(101, 103 if options.quick else 104)

    def search(self, name, **arguments):
        return cl.search(self.data, name=name, workers=self.options.workers, **self.place, **arguments)

    def vega(self, name, **arguments):
        quick = {"epochs": 3} | ({} if "budget" in arguments else {"trials": 6})
        return self.search(
            name, config=self.options.vega, **(quick if self.options.quick else {}) | arguments
        )

    def report(self, label, study):
        summary, best = study.summary(), study.results.winner
        print(
            f"{label}: {summary['trials']} networks ({summary['failed']} failed), {summary['epochs']} epochs, "
            f"{summary['seconds']:.1f} s; winner is trial {best.number}, {best.parameters:,} parameters, "
            f"validation {100 * best.val_accuracy:.2f}",
            flush=True,
        )

    def retrained(self, settings, seeds=None):
        """Test accuracies in percent. A winner that two searches share is trained only once."""
        runs = [
            cl.train(self.data, **settings | {"seed": seed}, **self.place) for seed in seeds or self.seeds
        ]
        return [100 * run.test().accuracy for run in runs]

    def judge(self, study, baseline=None):
        scores = self.retrained(study.settings())
        text = f"  retrained, test {shown(intervals.mean(scores))} from {[round(s, 2) for s in scores]}"
        if baseline:
            text += f"; against the full search {shown(intervals.mean(scores, baseline))}"
        print(text, flush=True)
        return scores

    def cells(self):
        quick = {"epochs": 2, "trials": 3, "limit": 200}
        length = quick if self.options.quick else {"epochs": 5, "budget": self.options.cells_seconds}
        training = {"batch_size": 256, "lr": 3e-3, "crop": 2, "epochs": length.pop("epochs")}
        training["limit"] = length.pop("limit", None)
        print(f"cells: {training}; test accuracy is of one fresh seed", flush=True)
        for name, start in {"cells-seeded": "transformer", "cells-unseeded": None}.items():
            evolution = {"algorithm_args": {"population": 4}, "hurdles": {"phase": 3, "finalists": 2}}
            study = self.search(name, space="cells", start=start, **evolution, **length, **training)
            self.report(name, study)
            print(f"  retrained, test {self.retrained(study.settings(), [101])[0]:.2f}", flush=True)
        for model in ("transformer", "evolved-transformer"):
            print(f"{model}: test {self.retrained(training | {'model': model}, [101])[0]:.2f}", flush=True)


def shown(interval):
    return "{:.2f} (95% interval {:.2f} to {:.2f})".format(*interval)


def run(bench, parts):
    # Importing the optimisers and waking the device are not part of any search's time.
    cl.train(bench.data, "simple-cnn", limit=600, epochs=2, **bench.place)
    if set(parts) - {"cells"}:
        full = bench.vega("full")
        bench.report("full", full)
        summary, trials = full.summary(), full.trials
        images = summary["epochs"] * full.best.loop.record.data["train_images"]
        print(
            f"  {len(trials[list(summary['best_params'])].drop_duplicates())} different networks, validation "
            f"{100 * trials.val_accuracy.min():.2f} to {100 * trials.val_accuracy.max():.2f}; "
            f"{images / summary['seconds']:,.0f} images a second, set-up and validation included",
            flush=True,
        )
        baseline = bench.judge(full)
    if "hurdles" in parts:
        study = bench.vega("hurdles", hurdles=True)
        bench.report("hurdles", study)
        same = [d.point for d in study.results.designs] == [d.point for d in full.results.designs]
        share = study.summary()["epochs"] / summary["epochs"]
        print(f"  {'the same' if same else 'other'} networks, in {share:.1%} of the steps", flush=True)
        bench.judge(study, baseline)
    if "evolution" in parts:
        study = bench.vega("evolution", algorithm="evolution", hurdles=True, budget=summary["seconds"])
        bench.report("evolution", study)
        bench.judge(study, baseline)
    if "cells" in parts:
        bench.cells()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="digits", help="a folder of npy files, or a data set's name")
    parser.add_argument("--vega", type=Path, default=EXAMPLE, help="a Vega file with one search step")
    parser.add_argument("--device")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cells-seconds", type=float, default=40, help="the budget of each cell search")
    parser.add_argument("--root", help="keep the searches here, so that a later call goes on from them")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, listening(lambda text: None):
        options.root = options.root or scratch
        run(Bench(options), options.parts)
    print(f"{time.monotonic() - started:.0f} s in all, with {options.workers} worker(s)")


if __name__ == "__main__":
    main()
