"""Finding labels that are likely to be wrong."""

from contextlib import ExitStack, nullcontext
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cifarlab.analysis.suspects import LabelIssues, out_of_fold, ranked
from cifarlab.api.folds import FoldGroup
from cifarlab.api.preparing import load_once
from cifarlab.api.train import train
from cifarlab.checking import checked
from cifarlab.data.dataset import Data, Split
from cifarlab.data.folds import assign_folds
from cifarlab.data.load import load_data
from cifarlab.data.relatives import keys_across
from cifarlab.errors import CifarlabError, listening, say
from cifarlab.experiment import Experiment, read_config
from cifarlab.files import Root
from cifarlab.models.catalogue import is_timm_name
from cifarlab.training.embedding import embed, flat_pixels
from cifarlab.training.setup import input_side

BACKBONE = {"model": "vit_small_patch14_dinov2.lvd142m", "image_size": 168}
OF_A_BACKBONE = {*BACKBONE, "model_args", "pretrained", "precision", "device", "folds", "progress"}
SIDE_FOR_SMALL_IMAGES = 112  # It takes less than half the time, and they have no more detail to show.
SMALLEST_FOR_A_BACKBONE = 16  # Tinier images say more by their pixels.
TRAINED_FOLDS, HEAD_FOLDS = 5, 10


def label_issues(
    data: Any = None, recipe: str | None = None, *, root: Root = None, **options: Any
) -> LabelIssues:
    """Every training and validation image, the likeliest to be wrongly labelled first. Nothing is dropped.

    The columns are id, label, suggested, score and split. The score is 1 less the label's probability.

    Args:
        data: Anything that `load_data` takes, or a group of folds that is trained already.
        recipe: Train folds of this recipe, in place of linear heads on a frozen backbone.
        options: `folds`, and the backbone's `model`, `model_args`, `pretrained`, `image_size`, `precision` and
            `device`. With a recipe or your own model, those of `cl.train`: the folds are kept if they get a `name`.
    """
    if isinstance(data, FoldGroup):
        if recipe or root or options:
            raise CifarlabError(f"The folds '{data.name}' are trained already, so they take no options.")
        return _from_folds(data)
    stated = read_config(options.get("config")) | options
    for key in ("fold", "seeds", "limit", "init_from"):
        if stated.get(key) is not None:
            raise CifarlabError(f"label_issues judges every image out of fold, so it takes no {key}.")
    options["root"] = root
    data = load_data(load_once(data, options), root=options.pop("root"))
    model = options.get("model", BACKBONE["model"])
    if not recipe and "config" not in options and isinstance(model, str) and is_timm_name(model):
        for key in sorted(options.keys() - OF_A_BACKBONE):
            raise CifarlabError(f"{key} is for folds that are trained. Give a recipe too, such as 'cnn'.")
        with nullcontext() if options.pop("progress", True) else listening(lambda notice: None):
            return _from_features(data, **options)
    _splits(data)  # Regression is refused before anything trains.
    if stated.get("folds") is None:
        options["folds"] = TRAINED_FOLDS
    with ExitStack() as stack:
        place = root if options.get("name") else stack.enter_context(TemporaryDirectory())
        return _from_folds(train({"what": data}, recipe, root=place, **options))


def _splits(data: Data) -> dict[str, Split]:
    if not data.classes:
        raise CifarlabError(f"'{data.name}' has numbers as targets, and label_issues needs classes.")
    return {name: split for name, split in (("train", data.train), ("val", data.val)) if split}


def _from_features(
    data: Data, folds: int = HEAD_FOLDS, device: str | None = None, **options: Any
) -> LabelIssues:
    usual = BACKBONE if options.get("model") in (None, BACKBONE["model"]) else {}
    experiment = checked(Experiment, usual | options | {"folds": folds})
    data = data.at_size(input_side(experiment))
    if usual and "image_size" not in options and max(data.shape[1:]) <= SIDE_FOR_SMALL_IMAGES:
        experiment = experiment.model_copy(update={"image_size": SIDE_FOR_SMALL_IMAGES})
    data.require_groups()
    splits = _splits(data)
    groups = keys_across(*splits.values())
    labels = np.concatenate([np.asarray(split.labels) for split in splits.values()])
    assigned = assign_folds(groups, labels, experiment.folds or HEAD_FOLDS)
    if not options and min(data.shape[1:]) < SMALLEST_FOR_A_BACKBONE:
        features = flat_pixels([*splits.values()])
    else:
        features = embed(data, [*splits.values()], experiment, device)
    return ranked(splits, data.classes, out_of_fold(features, labels, assigned, len(data.classes)))


def _from_folds(group: FoldGroup) -> LabelIssues:
    data = group[0].data
    splits, report = _splits(data), group.validate()
    splits["train"], probabilities = report.examples, [report.probabilities]
    if unjudged := len(data.train) - len(report.examples):
        say(f"{unjudged:,} training images are in no fold, through limit or init_from, and are not ranked.")
    if val := splits.get("val"):
        # An image with relatives among the training images is judged by the run that held those out.
        theirs, own = np.split(keys_across(data.train, val), [len(data.train)])
        folds = [np.isin(data.train.hashes, store.hashes("validated")) for store in group.stores]
        held = np.array([np.isin(own, theirs[fold]) for fold in folds])
        voices = np.where(held.any(0), held, 1)
        with group.features.in_use():
            answers = np.array([run.predictor.probabilities(val, tta=False) for run in group])
        probabilities.append((answers * (voices / voices.sum(0))[..., None]).sum(0))
    return ranked(splits, data.classes, np.concatenate(probabilities))
