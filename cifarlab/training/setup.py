"""What a run starts from: its images, its network's input, and its first weights."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.data.dataset import Data, Split
from cifarlab.data.preprocess import channel_statistics
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Code, Experiment
from cifarlab.files import Root
from cifarlab.models import build, catalogue, importing
from cifarlab.models.weights import load_start, read_weights
from cifarlab.runs import checkpoint
from cifarlab.runs.fingerprint import holds_weights_of
from cifarlab.runs.records import Record
from cifarlab.runs.store import RunStore, find_run
from cifarlab.training.hardware import Hardware

SMALLEST_FITTED_BATCH = 16
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".rar", ".ckpt", ".bin")
_RESULTS: WeakKeyDictionary[Data, dict[str, tuple[np.ndarray, Any]]] = WeakKeyDictionary()
NO_IMAGES = np.empty(0, np.uint64)


def complete_code(experiment: Experiment, code: Code) -> Code:
    """Add the objects that the experiment names by import path."""
    paths = {key: getattr(experiment, key) for key in CODE_SETTINGS if key not in code}
    if paths.get("augment") and not importing.is_import_path(paths["augment"]):
        raise CifarlabError(f"augment is {paths['augment']!r}. Give a function, or its path as module:name.")
    return code | {
        key: importing.import_object(key, path)
        for key, path in paths.items()
        if importing.is_import_path(path)
    }


def fresh_model(
    experiment: Experiment,
    source: Any,
    outputs: int,
    shape: Sequence[int],
    pretrained: bool,
    hardware: Hardware,
) -> nn.Module:
    """A seeded model that shares no weights with anything the user holds."""
    with hardware.seeded(experiment.seed):
        model = build.build_model(experiment.model, source, experiment.model_args, outputs, shape, pretrained)
    is_factory = source is not None and not isinstance(source, nn.Module)
    return copy.deepcopy(model) if is_factory and holds_weights_of(source, model) else model


def input_side(experiment: Experiment) -> int | None:
    return experiment.image_size or catalogue.native_size(experiment.model, experiment.pretrained)


def fitted_batch_size(experiment: Experiment, images: int) -> int:
    if not experiment.min_batches:
        return experiment.batch_size
    return min(experiment.batch_size, max(SMALLEST_FITTED_BATCH, images // experiment.min_batches))


def output_count(data: Data) -> int:
    return len(data.classes) or np.asarray(data.train.labels).shape[1]


def input_shape(data: Data, experiment: Experiment) -> tuple[int, int, int]:
    channels, height, width = data.shape
    side = input_side(experiment)
    return 3 if catalogue.wants_colour(experiment.model) else channels, side or height, side or width


def normalization(
    experiment: Experiment, model: nn.Module, data: Data, train: Split
) -> tuple[list[float], list[float]]:
    """Images that the user has transformed or standardised are taken as they are."""
    prepared = train.live or train.dtype != np.uint8
    if experiment.normalize == "none" or (experiment.normalize == "auto" and prepared):
        return [0.0], [1.0]
    published = getattr(model, "pretrained_cfg", None) or {}
    if experiment.normalize == "auto" and experiment.pretrained and "mean" in published:
        return list(published["mean"]), list(published["std"])
    return _remembered(data, "statistics", train, lambda: channel_statistics(train))


def resident_images(data: Data, split: Split, hardware: Hardware) -> Tensor | None:
    """The split's images on the GPU, if they fit."""
    if split.live or not hardware.has_room_for(len(split) * math.prod(split.shape) * split.dtype.itemsize):
        return None
    place = str(hardware.device)
    return _remembered(data, place, split, lambda: hardware.upload(torch.from_numpy(split.take(slice(None)))))


def _remembered(data: Data, kind: str, split: Split, make: Callable[[], Any]) -> Any:
    """Searches and repeated seeds use the same images again and again. The latest result lives as long as `data`."""
    results = _RESULTS.setdefault(data, {})
    if kind not in results or not np.array_equal(results[kind][0], split.hashes):
        results[kind] = split.hashes, make()
    return results[kind][1]


@dataclass
class Origin:
    """The weights that `init_from` names, with what is known of how they were trained."""

    name: str
    weights: dict[str, Tensor]
    record: Record | None = None
    trained: np.ndarray | None = None

    @staticmethod
    def run_named(init_from: str, root: Root) -> RunStore | None:
        """None if `init_from` names a file."""
        path = Path(init_from).expanduser()
        is_file = path.is_file() or (path.suffix in WEIGHTS_SUFFIXES and path.name != init_from)
        if is_file and not (path.name == checkpoint.BEST and (path.parent / "run.json").exists()):
            return None
        return (
            RunStore(path.resolve().parents[2], path.resolve().parent.name)
            if is_file
            else find_run(init_from, root)
        )

    @classmethod
    def find(cls, init_from: str | None, root: Root) -> "Origin | None":
        if init_from is None:
            return None
        store = cls.run_named(init_from, root)
        if store is None:
            path = Path(init_from).expanduser()
            if not path.is_file():
                raise CifarlabError(f"init_from is {init_from!r}, but there is no such file.")
            return cls(init_from, read_weights(path))
        trained = np.union1d(store.hashes("trained"), store.hashes("inherited"))
        return cls(f"run '{store.name}'", checkpoint.best_weights(store)[0], store.record(), trained)

    def load_into(self, model: nn.Module, classes: list[Any]) -> bool:
        """Load the weights, but not a head that was trained for other classes. True if the head was loaded."""
        return load_start(
            model, self.weights, self.name, self.record.data["classes"] == classes if self.record else None
        )


def fit_head(head: nn.Linear, features: Tensor, labels: Tensor, label_smoothing: float) -> None:
    """Set a head by logistic regression, so that a random one does not wreck the features in the first steps."""
    features = features.float().cpu()
    centre = features.mean(0) if head.bias is not None else torch.zeros(features.shape[1])
    spread = (features - centre).square().mean().sqrt().clamp_min(1e-6)
    standard = (features - centre) / spread
    weight = torch.zeros(head.weight.shape, requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")
    penalty = 0.05 * features.shape[1] / len(features)

    def objective() -> Tensor:
        solver.zero_grad()
        loss = functional.cross_entropy(standard @ weight.T + bias, labels, label_smoothing=label_smoothing)
        loss = loss + penalty * (weight.square().sum() + 0.01 * bias.square().sum())
        loss.backward()
        return loss

    solver.step(objective)
    with torch.no_grad():
        head.weight.copy_(weight / spread)
        if head.bias is not None:
            head.bias.copy_(bias - weight @ centre / spread)
