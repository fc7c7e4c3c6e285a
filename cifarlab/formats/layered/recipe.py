"""A problem file as the data and the recipe of a run."""

from pathlib import Path
from typing import Any

from safetensors.torch import save as serialized
from xxhash import xxh3_64

from cifarlab.data.dataset import Data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root, replacing
from cifarlab.formats.layered.dense import dense_network, tie_in_place
from cifarlab.formats.layered.problem import MODEL, Problem, check_sizes, read_problem
from cifarlab.formats.layered.weights import load_weights
from cifarlab.resolving import resolve
from cifarlab.training import setup

# At a constant rate the weights never settle, so long runs validate and keep their recent average.
AVERAGED_FROM_STEPS, AVERAGE_DECAY = 1000, 0.99


def as_recipe(
    path: Path, data: Any, load: Any, root: Root, keywords: dict[str, Any]
) -> tuple[Data, dict[str, Any]]:
    problem = read_problem(path)
    recipe = problem.settings()
    experiment = resolve(keywords, lambda *_: (None, recipe)).experiment
    if experiment.model != MODEL:
        raise CifarlabError(
            f"{path} defines its own layers, so model cannot be {experiment.model!r}. Leave it out."
        )
    data = _own_data(problem, path.expanduser(), root) if data is None else load_data(data, root=root)
    data = data.at_size(experiment.image_size)
    check_sizes(problem, path, data.name, setup.input_shape(data, experiment), setup.output_count(data))
    examples = min(len(data.train), experiment.limit or len(data.train)) * (experiment.epochs or 0)
    if (
        experiment.val_fraction
        and (experiment.steps or examples / experiment.batch_size) >= AVERAGED_FROM_STEPS
    ):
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
    load_weights(network, weights)
    tie_in_place(list(network.parameters()), problem.weight_tying)
    content = serialized(network.state_dict())
    path = project_root(root) / "checkpoint" / ".loaded" / f"{xxh3_64(content).hexdigest()}.safetensors"
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path
