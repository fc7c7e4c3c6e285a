"""The `layered` package (pip install --no-deps layered) set up for a problem file, for tests and benchmarks.

Its release on PyPI has no sparse activations. They are written here for one example at a time, from their
definitions, and run inside its own network and gradient classes.
"""

import math

import numpy as np
import yaml
from layered import activation, cost, optimization
from layered.example import Example
from layered.gradient import BatchBackprop
from layered.network import Layer, Matrices, Network


class SparseField:
    def __call__(self, incoming):
        side, radius = math.isqrt(len(incoming)), int(math.sqrt(0.05 * len(incoming))) // 2
        grid, fired = incoming.reshape(side, side).copy(), np.zeros(len(incoming))
        while grid.flat[winner := grid.argmax()] > 0:
            fired[winner] = 1
            row, column = divmod(winner, side)
            grid[max(0, row - radius) : row + radius + 1, max(0, column - radius) : column + radius + 1] = 0
        return fired

    def delta(self, incoming, outgoing, above):
        return outgoing * above


class SparseRange:
    def __call__(self, incoming):
        squashed = activation.Sigmoid()(incoming)
        return 1.0 * (squashed >= squashed.min() + 0.7 * np.ptp(squashed))

    def delta(self, incoming, outgoing, above):
        squashed = activation.Sigmoid()(incoming)
        return outgoing * squashed * (1 - squashed) * above


ACTIVATIONS = vars(activation) | {
    "Max": activation.Relu,
    "SparseField": SparseField,
    "SparseRange": SparseRange,
}


def _part(text):
    matrix, *spans = text.split(",")
    return int(matrix), *(slice(*(int(end) if end else None for end in span.split(":"))) for span in spans)


class Original:
    """What the package's trainer does with a batch. Its own reader needs a PyYAML older than 6."""

    def __init__(self, path, weights=None):
        self.problem = problem = yaml.safe_load(path.read_text())
        self.network = Network([Layer(x["size"], ACTIVATIONS[x["activation"]]) for x in problem["layers"]])
        self.cost = getattr(cost, problem.get("cost", "SquaredError"))()
        self.backprop, self.momentum = BatchBackprop(self.network, self.cost), optimization.Momentum()
        groups = [[_part(text) for text in group] for group in problem.get("weight_tying", [])]
        self.tying = optimization.WeightTying(*groups)
        self.weights = Matrices(self.network.shapes, weights)
        if weights is None:
            spread = problem.get("weight_mean", 0), problem.get("weight_scale", 0.1)
            self.weights.flat = np.random.default_rng(0).normal(*spread, len(self.weights.flat))
        self.weights = self.tying(self.weights)

    def outputs(self, inputs):
        return np.array([self.network.feed(self.weights, row) for row in inputs])

    def examples(self, inputs, targets):
        return [Example(row, target) for row, target in zip(inputs, targets, strict=True)]

    def update(self, batch):
        setting = self.problem.get
        move = self.tying(self.momentum(self.backprop(self.weights, batch), setting("momentum", 0)))
        moved = optimization.GradientDecent()(self.weights, move, setting("learning_rate", 0.1))
        self.weights = optimization.WeightDecay()(moved, setting("weight_decay", 0))
