"""A model with its data and optimiser: takes steps and scores itself, and knows nothing of files."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.data.augment import Augmentation
from cifarlab.data.batches import Batches
from cifarlab.data.dataset import Data, Split
from cifarlab.data.preprocess import Preprocess
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Code, Experiment
from cifarlab.files import Root
from cifarlab.models import backbones
from cifarlab.models.importing import is_own
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.runs import witness
from cifarlab.runs.fingerprint import fingerprint
from cifarlab.training import checks, setup
from cifarlab.training.descent import Descent
from cifarlab.training.hardware import Hardware
from cifarlab.training.network import Network

WHITENING_PIXELS = 2**21
SMALLEST_SHRUNK = 16
FULL_SIZE_FROM = 0.7  # The share of a run after which images are whole: full size, with every patch.


class Learner:
    """Builds everything that a step needs, and checks it, before anything is trained or written.

    A run that goes on passes its stored `preprocessing` and `inherited` hashes, and then calls `load`.
    """

    def __init__(
        self,
        data: Data,
        experiment: Experiment,
        code: Code,
        device: str | None = None,
        root: Root = None,
        preprocessing: dict[str, Any] | None = None,
        inherited: np.ndarray | None = None,
    ) -> None:
        self.experiment, self.code = experiment, setup.complete_code(experiment, code)
        self.hardware = Hardware.choose(device, experiment.precision)
        self.data = data = data.at_size(setup.input_side(experiment))
        resuming = preprocessing is not None
        origin = None if resuming else setup.Origin.find(experiment.init_from, root)
        self.inherited = origin.trained if origin else inherited
        self.train, self.val = data.partition(experiment.val_fraction, experiment.limit, self.inherited)
        self.batch_size = setup.fitted_batch_size(experiment, len(self.train))
        self.outputs = setup.output_count(data)

        shape = tuple(preprocessing["shape"]) if preprocessing else setup.input_shape(data, experiment)
        pretrained = experiment.pretrained and not resuming and origin is None
        model = setup.fresh_model(
            experiment, self.code.get("model"), self.outputs, shape, pretrained, self.hardware
        )
        self.first_weights = (
            fingerprint(tuple(model.state_dict(keep_vars=True).values())) if "model" in self.code else None
        )
        if preprocessing is None:
            mean, std = setup.normalization(experiment, model, data, self.train)
            if origin and origin.record and origin.record.settings["normalize"] == experiment.normalize:
                mean, std = (origin.record.preprocessing[key] for key in ("mean", "std"))
            preprocessing = {"shape": list(shape), "mean": mean, "std": std}
        self.preprocessing = preprocessing
        self.network = Network(model, Preprocess(**self.preprocessing), self.hardware)
        self.network.try_out(self.outputs, experiment.seed)
        self._head_is_new = not origin.load_into(model, data.classes) if origin else pretrained
        self._freeze()
        checks.check_shortcuts(self.network, experiment, self._shortcuts(0.0)[0], self.outputs)
        checks.check_batches(model, experiment, self.batch_size, len(self.train))

        self.descent = Descent(self.network, experiment, self.code, self.batch_size, not data.classes)
        checks.check_descent(self.descent, self.train, self.outputs)
        self._averaged: Network | None = None
        self._batches: Batches | None = None
        self._val_features: Tensor | None = None
        self._started = False

    @property
    def model(self) -> Any:
        return self.network.model

    @property
    def peak_lr(self) -> float:
        return self.descent.peak_lr

    @property
    def scored(self) -> Network:
        """The network that is validated and kept: the moving average if there is one."""
        return self._averaged or self.network

    def _freeze(self) -> None:
        freeze = self.experiment.freeze
        if not freeze:
            return
        if not backbones.is_backbone(self.model) or not isinstance(self.model.get_classifier(), nn.Linear):
            raise CifarlabError(
                f"freeze is {freeze!r}, but {self.experiment.model} is not a timm backbone with a linear head. "
                "Choose such a model, or set requires_grad in your own."
            )
        depths = backbones.layer_numbers(self.model)
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad = freeze != "backbone" and depths[name] >= freeze
        self.model.get_classifier().requires_grad_(True)

    def _shortcuts(self, done: float) -> tuple[tuple[int, int], float]:
        """The image size and the share of dropped patches, once this share of the run is done."""
        (height, width), start = self.network.preprocess.size, self.experiment.start_scale
        if done >= FULL_SIZE_FROM:
            return (height, width), 0.0
        if start < 1:
            scale = start + (1 - start) * done / FULL_SIZE_FROM
            height, width = (
                min(side, max(SMALLEST_SHRUNK, int(side * scale) // 4 * 4)) for side in (height, width)
            )
        return (height, width), self.experiment.patch_drop

    @property
    def slow_start_images(self) -> int:
        """How many images must pass through the network before the first step."""
        if self._batches is not None:
            return 0
        if self.experiment.freeze == "backbone":
            return len(self.train) + len(self.val or ())
        fits_head = self._head_is_new and self.data.classes and backbones.is_backbone(self.model)
        return min(self.experiment.head_first, len(self.train)) if fits_head and not self._started else 0

    def prepare(self) -> Batches:
        """Do the work that comes before the first step and depends on the data."""
        if self._batches is not None:
            return self._batches
        experiment, hardware = self.experiment, self.hardware
        split, augmentation = self.train, Augmentation.of(experiment, self.data)
        if experiment.freeze == "backbone":
            features = self.network.features(split).cpu().numpy()
            split, augmentation = Split(features[:, None, :, None], split.labels), Augmentation()
            self._val_features = self.network.features(self.val) if self.val else None
        elif self.slow_start_images and isinstance(self.model.get_classifier(), nn.Linear):
            sample = self._sample(experiment.head_first)
            head, labels = self.model.get_classifier(), torch.tensor(sample.labels)
            setup.fit_head(head, self.network.features(sample), labels, experiment.label_smoothing)
        if isinstance(self.model, FastCnn) and not self.model.whitens:
            sample = self._sample(math.ceil(WHITENING_PIXELS / math.prod(self.network.preprocess.size)))
            stored = hardware.upload(torch.from_numpy(sample.take(slice(None))))
            self.model.fit_whitening(self.network.preprocess(stored))
        self.descent.share_among_ranks()
        self._start()
        resident = setup.resident_images(self.data, split, hardware)
        size = self.batch_size * experiment.accumulate
        self._batches = Batches(
            split, size, augmentation, experiment.seed, hardware.upload, resident, hardware.chunk_values
        )
        return self._batches

    def _sample(self, count: int) -> Split:
        return self.train.subset(
            np.random.default_rng(self.experiment.seed).permutation(len(self.train))[:count]
        )

    def _start(self) -> None:
        self._started = True
        self.model.train()
        if self.experiment.ema and self._averaged is None:
            self._averaged = copy.deepcopy(self.network)
            pairs = zip(
                self._averaged.model.state_dict().values(), self.model.state_dict().values(), strict=True
            )
            self._followers, self._leaders = zip(
                *(pair for pair in pairs if pair[0].is_floating_point()), strict=True
            )

    def update(self, step: int, lr: float, done: float = 1.0) -> Tensor:
        """Take the step that follows `step` finished ones, and give its loss without waiting for the device."""
        batches = self._batches or self.prepare()
        if not self.network.model.training:  # The user's own loop may have looked at it in evaluation mode.
            self.network.model.train()
        loss = self.descent.step(step, lr, *batches[step], batches.augmentation, self._shortcuts(done))
        if self._averaged is not None:
            # A short memory at first, so that the average is not held back by the starting weights.
            decay = min(self.experiment.ema, (1 + step) / (10 + step))
            torch._foreach_lerp_(list(self._followers), list(self._leaders), 1 - decay)
        return loss

    def validate(self) -> tuple[float | None, float | None]:
        """Loss and accuracy on the validation images; None where there is none."""
        if self.val is None:
            return None, None
        if self._val_features is None:
            outputs = self.scored.outputs(self.val)
        else:
            with torch.no_grad():
                outputs = self.scored.model.get_classifier()(self._val_features)  # type: ignore[operator]
        labels = self.hardware.upload(torch.tensor(self.val.labels))
        with torch.no_grad():
            loss = self.descent.loss_of(outputs, labels).item()
        return loss, (outputs.argmax(1) == labels).sum().item() / len(labels) if self.data.classes else None

    def witness(self) -> list[float] | None:
        """What will show later whether the user's model still computes the same."""
        if "model" not in self.code or is_own(self.experiment.model):
            return None
        with self.scored.evaluating():
            return witness.take(self.scored.model, self.preprocessing["shape"], self.hardware)

    def state(self) -> dict[str, Any]:
        average = {"average": self._averaged.model.state_dict()} if self._averaged else {}
        return {"model": self.model.state_dict(), **average, **self.descent.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._start()
        if self._averaged:
            self._averaged.model.load_state_dict(state["average"])
        self.descent.load(state)
