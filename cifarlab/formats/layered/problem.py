"""Problem files, the YAML format of Danijar Hafner's `layered`, read as the data and the recipe of a run."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, Field
from safetensors.torch import save as serialized
from xxhash import xxh3_64

from cifarlab.checking import checked, one_of
from cifarlab.data.dataset import Data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.files import Root, project_root, replacing
from cifarlab.formats.layered.dense import Tying, dense_network, load_weights
from cifarlab.models.design.layers import LayerError, Size, plan
from cifarlab.resolving import resolve
from cifarlab.training import setup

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
# At a constant rate the weights never settle, so long runs validate and keep their recent average.
AVERAGED_FROM_STEPS, AVERAGE_DECAY = 1000, 0.99


class ProblemLayer(BaseModel, extra="forbid"):
    size: Size
    activation: Annotated[str, one_of(ACTIVATIONS)]


class Problem(BaseModel, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True):
    dataset: str = "Modulo"
    cost: Annotated[str, one_of(["SquaredError", "CrossEntropy"])] = "SquaredError"
    layers: list[ProblemLayer]
    epochs: Size = 1
    batch_size: Size = 1
    learning_rate: float = Field(0.1, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    weight_scale: float = Field(0.1, ge=0)
    weight_mean: float = 0.0
    weight_decay: float = Field(0.0, ge=0, lt=1)
    weight_tying: list[list[str]] = []
    evaluate_every: Size = 1000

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


def read_problem(path: str | Path) -> Problem:
    document = read_config(path)
    document["weight_tying"] = document.get("weight_tying") or []  # its items may be commented out
    problem = checked(Problem, document, f"{path}: ")
    sizes = [layer.size for layer in problem.layers]
    if len(sizes) < 2:
        raise CifarlabError(f"{path}: layers has {len(sizes)}. Give the input and at least one more.")
    try:
        plan(problem.model_args()["layers"], (sizes[0],))
        Tying([torch.empty(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)], problem.weight_tying)
    except LayerError as error:
        place = f"{path}: layers[{error.index}].size"
        raise CifarlabError(f"{place} is {sizes[error.index]}: {error.reason}") from None
    except CifarlabError as error:
        raise CifarlabError(f"{path}: {error}") from None
    return problem


def as_recipe(
    path: Path, data: Any, load: Any, root: Root, keywords: dict[str, Any]
) -> tuple[Data, dict[str, Any]]:
    """`data` and `keywords` override the file, and `load` names a weights file to start from."""
    problem = read_problem(path)
    recipe = problem.settings()
    experiment = resolve(keywords, lambda *_: (None, recipe)).experiment
    if experiment.model != MODEL:
        raise CifarlabError(f"model is {experiment.model!r}, but {path} has its own layers. Leave it out.")
    data = _own_data(problem, path.expanduser(), root) if data is None else load_data(data, root=root)
    data = data.at_size(experiment.image_size)
    ends = {
        0: (math.prod(setup.input_shape(data, experiment)), "values in an example"),
        len(problem.layers) - 1: (setup.output_count(data), "outputs"),
    }
    mistakes = [
        f"{path}: layers[{index}].size is {stated}, but {data.name} has {size} {what}. Use size: {size}."
        for index, (size, what) in ends.items()
        if (stated := problem.layers[index].size) != size
    ]
    if mistakes:
        raise CifarlabError("\n".join(mistakes))
    examples = min(len(data.train), experiment.limit or len(data.train)) * (experiment.epochs or 0)
    steps = experiment.steps or examples / experiment.batch_size
    if experiment.val_fraction and steps >= AVERAGED_FROM_STEPS:
        recipe["ema"] = AVERAGE_DECAY
    return data, recipe | ({} if load is None else {"init_from": str(_as_state_dict(problem, load, root))})


def _own_data(problem: Problem, path: Path, root: Root) -> Any:
    beside = path.parent / problem.dataset
    try:
        return load_data(beside if beside.exists() else problem.dataset, root=root)
    except CifarlabError as error:
        raise CifarlabError(f"{path}: dataset is {problem.dataset!r}. {error}") from None


def _as_state_dict(problem: Problem, weights: str | Path, root: Root) -> Path:
    """A copy that `init_from` reads. It is named by its content, so the same weights give the same run."""
    network = dense_network(**problem.model_args()).double()
    load_weights(network, weights, problem.weight_tying)
    content = serialized(network.state_dict())
    path = project_root(root) / "checkpoint" / ".loaded" / f"{xxh3_64(content).hexdigest()}.safetensors"
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path
