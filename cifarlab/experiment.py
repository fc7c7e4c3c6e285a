"""The schema of an experiment, its recipes, and how one layer of settings overrides another."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.policy_names import policy_text
from cifarlab.values import Arguments, Normalization, Paths, Seconds, plain_arguments
from cifarlab.yaml_file import read_yaml

RECIPE_FOLDER = Path(__file__).parent / "recipes"
COMMON_SETTINGS = ("epochs", "lr", "batch_size", "weight_decay", "seed", "limit")
CODE_SETTINGS = ("model", "loss", "optimizer", "augment", "step", "callbacks", "metric")
AUGMENTATIONS = ("flip", "crop", "cutout", "jitter", "mixup", "cutmix", "augment", "patch_drop")
Code = dict[str, Any]  # The user's own objects, keyed by the setting that each stands for.


class Change(BaseModel):
    """Something altered while a run was paused or after it ended."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    step: int = Field(ge=0)  # Steps done when the change was made.
    lr: float | None = Field(None, gt=0)  # The new peak learning rate.
    epochs: int = Field(0, ge=0)  # Epochs added.
    from_here: bool = False  # Add them to this step, as after an early stop, not to the end.


class Experiment(BaseModel):
    """Every setting that decides a result. The defaults suit a network trained from scratch."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())
    noun: ClassVar[str] = "setting"
    aliases: ClassVar[dict[str, str]] = {"learning_rate": "lr", "optimiser": "optimizer"}

    model: str = Field("simple-cnn", description="A built-in model, a timm name, or module:Name.")
    model_args: Arguments = Field({}, description="Keyword arguments for the model.")
    pretrained: bool = Field(True, description="Start a timm backbone from its published weights.")
    init_from: str | None = Field(None, description="Start from this run's weights, or from a weights file.")
    image_size: int | None = Field(None, ge=2, le=2048, description="Side in pixels that the network sees.")
    normalize: Normalization = Field(
        "auto",
        description="auto (a backbone's own, else the data's), data, none, or [[means], [deviations]].",
    )
    freeze: Annotated[int, Field(ge=0)] | Literal["backbone"] = Field(
        0, description="Lowest layers of a backbone that do not train; 'backbone' trains the head alone."
    )
    head_first: int = Field(0, ge=0, description="Images on which a backbone's head is fitted first.")

    epochs: int | None = Field(10, ge=0, description="Passes over the images; 0 only takes in init_from.")
    min_batches: int = Field(0, ge=0, description="Shrink the batch to get this many an epoch.")
    steps: int | None = Field(None, ge=1, description="Length of the schedule in steps, in place of epochs.")
    budget: Seconds | None = Field(None, description="Fit the whole schedule into this time: 90s, 5min, 1h.")
    batch_size: int = Field(128, ge=1, description="Images per forward pass.")
    accumulate: int = Field(1, ge=1, description="Batches whose gradients add up to one step.")
    patience: int | None = Field(None, ge=1, description="Stop after so many validations with no new best.")
    evaluate_every: int | None = Field(None, ge=1, description="Also validate after this many examples.")

    optimizer: str = Field("adamw", description="adamw, sgd, muon, a torch.optim class name, or module:Name.")
    optimizer_args: Arguments = Field({}, description="Keyword arguments for the optimiser.")
    lr: float = Field(3e-3, gt=0, description="Peak learning rate.")
    weight_decay: float = Field(0.01, ge=0, description="Weight decay.")
    momentum: float = Field(0.9, ge=0, lt=1, description="Momentum of sgd and muon; first beta of adamw.")
    layer_decay: float = Field(1.0, gt=0, le=1, description="The rate shrinks by this per layer down.")
    grad_clip: float | None = Field(None, gt=0, description="Largest gradient norm.")
    schedule: str = Field(
        "cosine", description="cosine, linear, constant, step, one-cycle, or a class in torch's lr_scheduler."
    )
    schedule_args: Arguments = Field({}, description="Keyword arguments for step or a torch scheduler.")
    warmup: float = Field(0.05, ge=0, lt=1, description="Share of the steps over which the rate first rises.")
    ema: float = Field(0.0, ge=0, lt=1, description="Decay of a moving average of the weights; 0 is off.")

    loss: str = Field("cross-entropy", description="cross-entropy, a torch.nn class name, or module:Name.")
    loss_args: Arguments = Field({}, description="Keyword arguments for the loss.")
    label_smoothing: float = Field(0.0, ge=0, lt=1, description="Label smoothing of cross-entropy.")
    balance: bool | None = Field(
        None, description="Treat rare classes as equal to common ones; unset does so from a ratio of 3."
    )
    step: str | None = Field(None, description="Your own function from a batch to its loss, as module:name.")
    callbacks: Paths = Field((), description="Your own callbacks, as module:Name with commas between them.")
    metric: str | None = Field(
        None, description="Ranks epochs: accuracy, balanced_accuracy, f1, auc, top5, loss or module:name."
    )

    flip: bool | None = Field(None, description="Mirror images at random; unset follows the data set.")
    crop: int = Field(0, ge=0, description="Largest random shift in pixels, at most an eighth of the side.")
    crop_fill: Literal["reflect", "zeros"] = Field("reflect", description="What a shift uncovers.")
    cutout: int = Field(0, ge=0, description="Side in pixels of a random square filled with the mean colour.")
    jitter: float = Field(0.0, ge=0, le=1, description="Vary brightness, contrast and saturation by this.")
    mixup: float = Field(0.0, ge=0, description="Mixup's alpha; 0 is off.")
    cutmix: float = Field(0.0, ge=0, description="CutMix's alpha; 0 is off.")
    augment: Annotated[str | None, BeforeValidator(policy_text)] = Field(
        None, description="Policies by name, as in randaugment(m=14)+erasing, or your own as module:name."
    )
    start_scale: float = Field(1.0, gt=0, le=1, description="Images grow from this share of their size.")
    patch_drop: float = Field(0.0, ge=0, lt=1, description="Share of a ViT's patches left out in training.")
    backprop_share: float = Field(
        1.0, gt=0, le=1, description="Learn from this share of a batch, the doubted."
    )
    freeze_late: float = Field(
        0.0, ge=0, lt=1, description="Last share of the steps, in which the lowest third of the layers rests."
    )
    tta: bool = Field(False, description="Test and predict on mirrored and shifted copies too.")
    tta_margin: float = Field(
        1.0, gt=0, le=1, description="Do so only where the two likeliest classes are closer than this."
    )

    seed: int = Field(0, ge=0, lt=2**63, description="Seeds weights, order, augmentation and dropout.")
    val_fraction: float = Field(0.1, ge=0, lt=1, description="Share held out to pick the best epoch.")
    folds: int | None = Field(None, ge=2, le=100, description="Cross-validate with so many runs.")
    fold: int | None = Field(None, ge=0, description="The fold that this run validates on, from 0.")
    limit: int | None = Field(None, ge=2, description="Use a stratified sample of this many training images.")
    precision: Literal["auto", "float32", "bfloat16", "float16", "float64"] = Field(
        "auto", description="Arithmetic; auto follows the hardware."
    )
    int8: bool = Field(False, description="On a CPU, train with 8-bit products where no gradient is needed.")
    compile: bool = Field(False, description="Fuse the training pass with torch.compile; slow to start.")
    fast_paths: bool = Field(True, description="Take the shortcuts that give plain torch's results sooner.")
    changes: tuple[Change, ...] = Field((), description="Changes made along the way, to be replayed.")

    @property
    def validates(self) -> bool:
        return bool(self.val_fraction or self.folds)

    @model_validator(mode="after")
    def _check_combinations(self) -> "Experiment":
        if self.epochs is None and self.steps is None and self.budget is None:
            raise ValueError("the run has no length; give epochs, steps or budget")
        if self.epochs == 0 and (not self.init_from or self.steps or self.budget):
            raise ValueError(
                "epochs is 0, which is for scoring weights; give init_from, and no steps or budget"
            )
        if not self.validates and (used := [key for key in ("patience", "metric") if getattr(self, key)]):
            raise ValueError(f"{used[0]} needs validation images, but val_fraction is 0")
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError(
                f"fold is {self.fold}, which counts from 0, so folds must be given and be greater"
            )
        if self.folds and self.patience:
            raise ValueError(
                "patience would let each of the folds pick its own epoch, which flatters its score"
            )
        if self.freeze == "backbone" and (used := [k for k in (*AUGMENTATIONS, "step") if getattr(self, k)]):
            raise ValueError(f"a frozen backbone sees each image once, as it is, so {used[0]} cannot be used")
        return self


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPE_FOLDER.glob("*.yaml"))


@cache
def read_recipe(name: str) -> dict[str, Any]:
    if name not in (names := recipe_names()):
        raise CifarlabError(f"recipe is {name!r}.{did_you_mean(name, names)} Recipes: {', '.join(names)}.")
    settings = read_yaml(RECIPE_FOLDER / f"{name}.yaml")
    return (read_recipe(settings.pop("recipe")) if "recipe" in settings else {}) | settings


def own_keys(chosen: dict[str, Any]) -> frozenset[str]:
    """The settings that the user chose. A run's whole `settings` hold its recipe's values too."""
    recipes = recipe_names() if chosen.keys() >= Experiment.model_fields.keys() - CODE_SETTINGS else []
    usual = {key for name in recipes for key, value in read_recipe(name).items() if chosen.get(key) == value}
    return frozenset(chosen) - usual


def read_config(config: str | Path | None) -> dict[str, Any]:
    """The settings in a YAML file, under their schema names: 'Batch-Size' and 'batch size' are batch_size."""
    settings: dict[str, Any] = {}
    for key, value in (read_yaml(config) if config else {}).items():
        if (name := re.sub(r"[\s-]+", "_", key.strip().lower())) in settings:
            raise CifarlabError(f"{config}: '{name}' is given twice. Keep one.")
        settings[name] = value
    return settings


def is_problem(config: str | Path | None) -> bool:
    return not read_config(config).keys().isdisjoint(("layers", "cost", "weight_scale", "weight_tying"))


def overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Override settings, dropping those from below that only made sense beside what was replaced."""
    below = dict(below)
    for key in ("model", "optimizer", "loss", "schedule"):
        if key in above and above[key] != below.get(key):
            below.pop(f"{key}_args", None)
        elif f"{key}_args" in above.keys() & below.keys():
            with suppress(ValueError, TypeError):  # The schema reports what is not a mapping.
                above = above | {f"{key}_args": below[f"{key}_args"] | plain_arguments(above[f"{key}_args"])}
    if above.get("budget") is not None or above.get("steps") is not None:
        below["epochs"] = None
    if above.get("budget") is not None or above.get("epochs") is not None:
        below.pop("steps", None)
    if above.get("epochs") in (0, "0"):
        below.setdefault("precision", "float32")  # The score should be that of the weights' own script.
    if above.get("freeze") == "backbone":
        below = {key: value for key, value in below.items() if key not in AUGMENTATIONS}
    if "batch_size" in above:
        below.pop("min_batches", None)
    if "loss" in above:
        below.pop("label_smoothing", None)
    return below | above


def import_path(code: Any) -> str:
    """module:Name of a class or function, or of what an object or a partial was made from."""
    if isinstance(code, str):
        return code
    named = getattr(code, "func", code)
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{named.__module__}:{named.__qualname__}"


def separate_code(settings: dict[str, Any]) -> tuple[dict[str, Any], Code]:
    """The settings as plain data, with import paths standing for the user's objects; and those objects."""
    plain = {key: value for key, value in settings.items() if value is not None or key not in CODE_SETTINGS}
    if hasattr(plain.get("model"), "as_settings"):
        plain |= plain["model"].as_settings()
    code = {key: plain[key] for key in CODE_SETTINGS if not isinstance(plain.get(key, ""), str)}
    if not callable(code.get("augment")):  # A list or mapping of policies is plain data.
        code.pop("augment", None)
    plain |= {key: import_path(value) for key, value in code.items()}
    if "callbacks" in code:
        given = code.pop("callbacks")
        callbacks = list(given) if isinstance(given, list | tuple) else [given]
        plain["callbacks"] = list(map(import_path, callbacks))
        if not all(isinstance(callback, str) for callback in callbacks):
            code["callbacks"] = callbacks
    start = plain.get("init_from")
    if isinstance(start, os.PathLike):
        plain["init_from"] = os.fspath(start)
    elif hasattr(start, "store"):  # A name alone could mean another run in another project.
        plain["init_from"] = str(plain["init_from"].store.folder / "best.safetensors")
    return plain, code
