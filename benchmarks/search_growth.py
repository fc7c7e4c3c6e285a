"""CPU time for each trial over a long search of tiny runs, in which the search's own cost shows."""

import argparse
import tempfile
import time

from torch import nn

import cifarlab as cl
from cifarlab.api.search import prepare_search
from cifarlab.errors import listening


def perceptron(width, dropout, num_classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, width), nn.Dropout(dropout), nn.Linear(width, num_classes)
    )


def milliseconds_a_trial(root, algorithm, trials):
    """For each fifth of the search."""
    space = {
        "model_args": {"width": range(4, 64), "dropout": cl.Range(0.0, 0.5)},
        "lr": cl.Range(1e-4, 1, log=True),
    }
    tiny = {"model": perceptron, "epochs": 1, "limit": 200, "root": root}
    study = prepare_search("digits", space=space, algorithm=algorithm, trials=trials, **tiny)
    cl.train("digits", model_args={"width": 4, "dropout": 0}, progress=False, **tiny)  # Imports come first.
    ends = [time.process_time()]
    study.driver.on_design = lambda design, run: ends.append(time.process_time())
    study.run()
    fifth = trials // 5
    return [1000 * (ends[start + fifth] - ends[start]) / fifth for start in range(0, trials, fifth)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["random", "evolution", "tpe"])
    parser.add_argument("--quick", action="store_true", help="50 trials in place of 500")
    options = parser.parse_args()
    trials = 50 if options.quick else 500
    print(f"CPU ms a trial, training included, in each fifth of {trials} trials")
    for algorithm in options.algorithms:
        with tempfile.TemporaryDirectory() as root, listening(lambda text: None):
            times = milliseconds_a_trial(root, algorithm, trials)
        print(f"{algorithm:10}" + "".join(f"{ms:7.1f}" for ms in times), flush=True)


if __name__ == "__main__":
    main()
