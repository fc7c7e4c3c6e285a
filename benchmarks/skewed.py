"""Whether the defaults find a class that is 15 times rarer than the other, beside a loss balanced by hand.

Two CIFAR-10 classes train. Each run is scored on training images that no run trained or validated on.
"""

import argparse
import tempfile

import numpy as np

import cifarlab as cl
from cifarlab.training.measures import calibration_error

RATIO = 15
RECIPES = {"cnn": {}, "simple-cnn": {}, "probe": {"model": "resnet18.a1_in1k", "image_size": 64}}
WAYS = {
    "default": {},
    # With label smoothing, weights make the rare class win everywhere.
    "class weights": {
        "loss_args": {"weight": [1, RATIO]},
        "label_smoothing": 0,
        "metric": "balanced_accuracy",
    },
    "balance=False": {"balance": False},
}


def skewed_pair(cifar, classes, rare_images):
    """The data, with more of the rare class held out, and a mask of held-out images in the training ratio."""
    common, rare = (np.flatnonzero(cifar.train.labels == label) for label in classes)
    train, held = [*common[: RATIO * rare_images], *rare[:rare_images]], [*common[-750:], *rare[-250:]]
    pairs = [(cifar.train.take(rows), (cifar.train.labels[rows] == classes[1]) * 1) for rows in (train, held)]
    return cl.load_data(pairs[0], test=pairs[1]), np.arange(len(held)) < 750 + 750 // RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="CIFAR-10 as four npy files")
    parser.add_argument("--classes", type=int, nargs=2, default=[1, 0], help="the common and the rare one")
    parser.add_argument("--rare-images", type=int, default=100)
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES), choices=list(RECIPES))
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--root", help="keep the runs in this folder")
    args = parser.parse_args()
    data, as_trained = skewed_pair(cl.load_data(args.data), args.classes, args.rare_images)
    print(f"{'recipe':12}{'way':15}{'rare recall':>12}{'calibration error':>19}  balanced accuracy by seed")
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in args.recipes:
            for way in args.ways:
                settings = RECIPES[recipe] | WAYS[way] | {"root": args.root or scratch, "progress": False}
                reports = [run.test() for run in cl.train(data, recipe, seeds=args.seeds, **settings)]
                answers = [(each.probabilities.max(1), each.predicted == each.labels) for each in reports]
                errors = [calibration_error(sure[as_trained], right[as_trained]) for sure, right in answers]
                recall = np.mean([each.per_class["accuracy"][1] for each in reports])
                scores = [each.balanced_accuracy for each in reports]
                by_seed = f"{np.mean(scores):.1%} ({', '.join(f'{score:.1%}' for score in scores)})"
                print(f"{recipe:12}{way:15}{recall:12.1%}{np.mean(errors):19.3f}  {by_seed}", flush=True)


if __name__ == "__main__":
    main()
