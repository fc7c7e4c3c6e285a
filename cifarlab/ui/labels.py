"""What a form calls each setting, and where it puts it. A new setting needs no entry here."""

from cifarlab.experiment import Experiment

FIRST = ("epochs", "budget", "lr", "batch_size", "limit", "seed")
# A group runs from the setting that opens it to the next such, in the schema's order.
GROUP_OPENED_BY = {
    "model": "Network",
    "epochs": "Length",
    "optimizer": "Optimiser",
    "loss": "Loss",
    "flip": "Augmentation",
    "seed": "Validation",
    "precision": "Speed and replay",
}
LABELS = {
    "model_args": "Model's arguments",
    "pretrained": "Published weights",
    "init_from": "Start from run or file",
    "image_size": "Image size, pixels",
    "normalize": "Normalisation",
    "freeze": "Frozen layers",
    "head_first": "Images to fit the head on",
    "min_batches": "Fewest batches an epoch",
    "steps": "Steps, in place of epochs",
    "budget": "Time limit",
    "accumulate": "Batches to a step",
    "patience": "Patience, in validations",
    "evaluate_every": "Images between validations",
    "optimizer": "Optimiser",
    "optimizer_args": "Optimiser's arguments",
    "lr": "Learning rate",
    "layer_decay": "Rate decay per layer",
    "grad_clip": "Largest gradient norm",
    "schedule": "Learning-rate schedule",
    "schedule_args": "Schedule's arguments",
    "warmup": "Warm-up share",
    "ema": "Weight average's decay",
    "loss_args": "Loss's arguments",
    "balance": "Balance the classes",
    "step": "Your own step",
    "callbacks": "Your own callbacks",
    "metric": "Metric that ranks epochs",
    "flip": "Mirror at random",
    "crop": "Random shift, pixels",
    "crop_fill": "Fill after a shift",
    "cutout": "Cutout, pixels",
    "jitter": "Colour jitter",
    "cutmix": "CutMix",
    "augment": "Policy, or your own",
    "start_scale": "First image scale",
    "patch_drop": "Share of patches dropped",
    "backprop_share": "Share of a batch learnt from",
    "tta": "Augment when testing",
    "tta_margin": "Augment below this margin",
    "seed": "Random seed",
    "val_fraction": "Share held out",
    "folds": "Cross-validation folds",
    "fold": "Fold to validate on",
    "limit": "Most images to use",
    "int8": "8-bit products",
    "compile": "torch.compile",
    "fast_paths": "Shortcuts",
    "changes": "Changes to replay",
}


def label_of(key: str) -> str:
    return LABELS.get(key) or key.replace("_", " ").capitalize()


def groups() -> dict[str, list[str]]:
    """The settings under each title, but for the model and the FIRST, which stand above the groups."""
    found: dict[str, list[str]] = {title: [] for title in GROUP_OPENED_BY.values()}
    title = next(iter(found))
    for key in Experiment.model_fields:
        title = GROUP_OPENED_BY.get(key, title)
        if key not in ("model", *FIRST):
            found[title].append(key)
    return found
