"""Trained weights with all that it takes to use them: preprocessing, classes and how the data was read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cifarlab.accelerate import int8
from cifarlab.accelerate.layout import laid_out
from cifarlab.data.dataset import Split
from cifarlab.data.preprocess import Preprocess, to_float
from cifarlab.data.storage import chunks
from cifarlab.errors import CifarlabError
from cifarlab.models.weights import load_weights
from cifarlab.stored import checkpoint, witness
from cifarlab.stored.reopening import recorded_object
from cifarlab.stored.store import RunStore
from cifarlab.training.calibration import to_probabilities
from cifarlab.training.hardware import Hardware
from cifarlab.training.scorer import Scorer, averaged
from cifarlab.training.setup import fresh_model

INT8_MARGIN = 0.4  # In int8, an image whose two likeliest classes are closer than this is scored again.


def is_unsure(probabilities: Tensor, margin: float) -> Tensor:
    likeliest = probabilities.topk(2).values
    return likeliest[:, 0] - likeliest[:, 1] < margin


class Pipeline(nn.Module):
    """Stored NHWC images in, probabilities out: a predictor as one float32 module, for export."""

    def __init__(self, predictor: "Predictor", tta: bool) -> None:
        super().__init__()
        self.model, self.preprocess = predictor.make_model().float(), predictor.preprocess
        self.tta, self.flip, self.finish = tta, predictor.flip, predictor.finish(self.model)
        self.margin = predictor.tta_margin

    def forward(self, images: Tensor) -> Tensor:
        def score(view: Tensor) -> Tensor:
            return self.model(laid_out(self.preprocess.finish(view), False))

        floats = to_float(images)
        if not self.tta:
            return self.finish(score(floats))
        careful = self.finish(averaged(score, floats, self.flip))
        if self.margin is None:
            return careful
        quick = self.finish(score(floats))
        return torch.where(is_unsure(quick, self.margin)[:, None], careful, quick)


@dataclass(kw_only=True, eq=False)
class Predictor:
    """`shape` and `reading` describe the stored images; `tta` and `precision` are the defaults."""

    name: str
    make_model: Callable[[], nn.Module]
    preprocessing: dict[str, Any]
    classes: Sequence[Any]
    outputs: int
    shape: Sequence[int]
    reading: dict[str, Any] | None = None
    own_test: np.ndarray | None = None  # The hashes of the run's test images.
    flip: bool = False
    tta: bool = False
    tta_margin: float | None = None  # If given, only images that are unsure by it are scored with copies.
    precision: str = "auto"
    device: str | None = None
    step: int | None = None
    gives_probabilities: bool = False
    temperature: float = 1.0
    class_counts: Sequence[int] = ()  # In the training split.
    fast_paths: bool = True
    refused: Sequence[str] = ()
    _scorer: Scorer | None = field(default=None, repr=False)
    _rough: Scorer | None = field(default=None, repr=False)

    @classmethod
    def of_run(cls, store: RunStore, model: Any = None, device: str | None = None) -> "Predictor":
        """A run's best weights. `model` is the user's own class or instance, if it cannot be imported."""
        record = store.record()
        experiment, data = record.experiment, record.data
        weights, step = checkpoint.best_weights(store)
        while ((progress := store.progress()).best_step or 0) > step:  # Another process is training it.
            weights, step = checkpoint.best_weights(store)
        source = recorded_object(store, record, "model", model) if "model" in record.code else None

        def make_model() -> nn.Module:
            hardware = Hardware.choose("cpu", experiment.precision)
            shape = record.preprocessing["shape"]
            try:
                built = fresh_model(experiment, source, data["outputs"], shape, False, hardware)
                built.to("cpu", hardware.weight_type).eval()
                if any(map(nn.parameter.is_lazy, built.parameters())):
                    witness.outputs(built, shape, hardware)
                load_weights(built, weights, f"run '{store.name}'")
                if progress.best_step != step or witness.agrees(built, shape, hardware, progress.witness):
                    return built
                reason = "it gives other outputs with the same weights"
            except (TypeError, NameError, AttributeError, RuntimeError) as error:
                if source is None:
                    raise
                reason = f"{type(error).__name__}: {error}"
            raise CifarlabError(
                f"The model {experiment.model} has changed since run '{store.name}' trained: {reason}. Put the "
                f"code back and call cl.open_run({store.name!r}, model=...), or train the new code."
            )

        return cls(
            name=store.name,
            make_model=make_model,
            preprocessing=record.preprocessing,
            **{key: data[key] for key in ("classes", "outputs", "shape", "reading")},
            own_test=store.hashes("test"),
            flip=data["flip"] if experiment.flip is None else experiment.flip,
            tta=experiment.tta,
            tta_margin=experiment.tta_margin if data["classes"] and experiment.tta_margin < 1 else None,
            precision=experiment.precision,
            device=device,
            step=step,
            gives_probabilities=record.gives_probabilities,
            temperature=progress.temperature,
            class_counts=record.class_counts,
            fast_paths=experiment.fast_paths,
            refused=progress.refused_shortcuts,
        )

    @cached_property
    def model(self) -> nn.Module:
        """A plain module on the CPU, in evaluation mode. Changing it changes no prediction."""
        return self.make_model()

    @property
    def preprocess(self) -> Preprocess:
        return Preprocess(**self.preprocessing)

    def pipeline(self, tta: bool | None = None) -> Pipeline:
        return Pipeline(self, self.tta if tta is None else tta).eval()

    def finish(self, model: nn.Module) -> Callable[[Tensor], Tensor]:
        """From the model's outputs to probabilities. Predicted values are left as they are."""
        has_softmax = self.gives_probabilities or getattr(model, "gives_probabilities", False)
        scale = partial(to_probabilities, temperature=self.temperature, has_softmax=has_softmax)
        return scale if self.classes else nn.Identity()

    def scorer(self, precision: str | None = None) -> Scorer:
        in_int8 = precision == "int8"
        hardware = Hardware.choose(self.device, "float32" if in_int8 else precision or self.precision)
        if self._scorer is None or self._scorer.hardware != hardware:
            model = self.make_model().to(hardware.device, hardware.weight_type)
            self._scorer = Scorer(model, self.preprocess, hardware, self.fast_paths, self.refused)
        return self._in_int8(self._scorer) if in_int8 else self._scorer

    def _in_int8(self, exact: Scorer) -> Scorer:
        self.check_int8(exact.model)
        if not int8.is_available(exact.hardware.device):
            raise CifarlabError("precision is 'int8', which needs an x86 CPU as the device. Leave it out.")
        if self._rough is None or self._rough.model is not exact.model:
            self._rough = replace(exact, int8=True, fast_paths=True)
            exact.model.requires_grad_(False)  # So that its weights are converted once.
        return self._rough

    def check_int8(self, model: nn.Module) -> None:
        if not any(map(int8.is_wide, model.modules())):
            raise CifarlabError(
                f"precision is 'int8', which is for wide linear layers, and run '{self.name}' has none. Leave it out."
            )

    def scores(self, split: Split, tta: bool | None = None, precision: str | None = None) -> Tensor:
        """The model's outputs, on the CPU. After a cheap pass, the unsure images get a careful one."""
        scorer, tta = self.scorer(precision), self.tta if tta is None else tta
        if not len(split):
            return torch.empty(0, self.outputs)
        tta_margin = self.tta_margin if tta else None
        outputs = scorer.outputs(split, tta and not tta_margin, self.flip).cpu()
        if self.classes and (margin := max(tta_margin or 0, INT8_MARGIN * scorer.int8)):
            finish, exact = self.finish(scorer.model), self.scorer("float32") if scorer.int8 else scorer
            unsure = torch.cat([is_unsure(finish(outputs[rows]), margin) for rows in chunks(outputs.shape)])
            if unsure.any():
                outputs[unsure] = exact.outputs(split.subset(unsure.numpy()), tta, self.flip).cpu()
        return outputs

    def into_probabilities(self, outputs: Tensor, precision: str | None = None) -> np.ndarray:
        """Float32 probabilities, or predicted values. They overwrite `outputs`, which may be huge."""
        finish = self.finish(self.scorer(precision).model)
        for rows in chunks(outputs.shape):
            outputs[rows] = finish(outputs[rows])
        return outputs.float().numpy()

    def probabilities(
        self, split: Split, tta: bool | None = None, precision: str | None = None
    ) -> np.ndarray:
        return self.into_probabilities(self.scores(split, tta, precision), precision)
