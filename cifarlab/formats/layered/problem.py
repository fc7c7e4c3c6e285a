"""Problem files, the YAML format of Danijar Hafner's `layered`, read as cifarlab settings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from cifarlab.checking import checked, one_of
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config, setting_key
from cifarlab.formats.layered.tying import parse_ties
from cifarlab.models.design.layers import Size
from cifarlab.models.design.plan import LayerError, plan

ACTIVATIONS = {
    "Identity": "none",
    "Relu": "relu",
    "Max": "relu",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
    "SparseField": "sparse_field",
    "SparseRange": "sparse_range",
}
MODEL = "cifarlab.formats.layered.dense:dense_network"
Share = Annotated[float, Field(ge=0, lt=1)]


class ProblemLayer(BaseModel, extra="forbid"):
    size: Size
    activation: Annotated[str, one_of(ACTIVATIONS)]


class Problem(BaseModel, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True):
    dataset: str = "Modulo"
    cost: Annotated[str, one_of(["SquaredError", "CrossEntropy"])] = "SquaredError"
    layers: list[ProblemLayer]
    epochs: Size = 1
    batch_size: Size = 1
    learning_rate: Annotated[float, Field(gt=0)] = 0.1
    momentum: Share = 0.0
    weight_scale: Annotated[float, Field(ge=0)] = 0.1
    weight_mean: float = 0.0
    weight_decay: Share = 0.0
    weight_tying: list[list[str]] = []
    evaluate_every: Size = 1000

    @property
    def matrix_shapes(self) -> list[tuple[int, int]]:
        return [(a.size + 1, b.size) for a, b in zip(self.layers, self.layers[1:], strict=False)]

    def model_args(self) -> dict[str, Any]:
        first, *rest = self.layers
        layers: list[dict[str, Any]] = [{"kind": "activation", "activation": ACTIVATIONS[first.activation]}]
        for layer in rest:
            activation = ACTIVATIONS[layer.activation]
            layers.append({"kind": "fc_block", "nout": layer.size, "bnpar": None, "activation": activation})
        weights = self.model_dump(include={"weight_scale", "weight_mean", "weight_tying"})
        return {"layers": layers, "shape": [first.size], **weights}

    def settings(self) -> dict[str, Any]:
        """The same experiment as keywords of `cl.train`."""
        return {
            "model": MODEL,
            "model_args": self.model_args(),
            "loss": f"cifarlab.training.costs:{self.cost}",
            "optimizer": "cifarlab.formats.layered.problem_sgd:ProblemSGD",
            "step": "cifarlab.formats.layered.direct_step:DirectStep",
            "optimizer_args": {"weight_tying": self.weight_tying} if self.weight_tying else {},
            "lr": self.learning_rate,
            "schedule": "constant",
            "warmup": 0.0,
            "normalize": "none",
            "flip": False,
            "precision": "float32",
            **self.model_dump(include={"epochs", "batch_size", "momentum", "weight_decay", "evaluate_every"}),
        }


def is_problem(document: Mapping[str, Any]) -> bool:
    return any(setting_key(key) in ("layers", "cost", "weight_scale", "weight_tying") for key in document)


def read_problem(path: str | Path) -> Problem:
    document = read_config(path)
    document["weight_tying"] = document.get("weight_tying") or []  # its items may be commented out
    problem = checked(Problem, document, f"{path}: ")
    if len(problem.layers) < 2:
        raise CifarlabError(
            f"{path}: layers has {len(problem.layers)}. Give the input and at least one more."
        )
    try:
        list(plan(problem.model_args()["layers"], (problem.layers[0].size,)))
        parse_ties(problem.weight_tying, problem.matrix_shapes)
    except LayerError as error:
        size = problem.layers[error.index].size
        raise CifarlabError(f"{path}: layers[{error.index}].size is {size}: {error.reason}") from None
    except CifarlabError as error:
        raise CifarlabError(f"{path}: {error}") from None
    return problem


def check_sizes(problem: Problem, path: str | Path, name: str, shape: tuple[int, ...], outputs: int) -> None:
    """Refuse a first or last layer that does not fit the data set `name`."""
    ends = {0: (math.prod(shape), "values in an example"), len(problem.layers) - 1: (outputs, "outputs")}
    mistakes = [
        f"{path}: layers[{index}].size is {problem.layers[index].size}, but {name} has {size} {what}. "
        f"Use size: {size}."
        for index, (size, what) in ends.items()
        if problem.layers[index].size != size
    ]
    if mistakes:
        raise CifarlabError("\n".join(mistakes))
