"""Which way of fitting photos to one shape validates best. No test image is read.

Each fit is tried on a square, and on about as many pixels in the set's usual proportions.
"""

import argparse
import io
import tempfile
import time
import zipfile

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cifarlab as cl
from cifarlab.data.ingest.fitting import fitted

WAYS = [("crop", False), ("stretch", False), ("pad", False), ("stretch", True), ("pad", True)]


def real_photos(path):
    with zipfile.ZipFile(path) as archive:
        names = sorted(n for n in archive.namelist() if n.endswith(".jpg") and not n.startswith("test/"))
        photos = [ImageOps.exif_transpose(Image.open(io.BytesIO(archive.read(n)))) for n in names]
    return photos, np.array([name.split("/")[1] for name in names])


def long_photos(count=900):
    """Grainy strips of about 4:1. Every other one has a dark spot near an end."""
    rng, photos = np.random.default_rng(0), []
    for number in range(count):
        width = int(rng.integers(360, 440))
        grain = Image.fromarray(rng.integers(110, 200, (12, 48), np.uint8)).resize((width, 100))
        if number % 2:
            left, top = int(rng.choice([5, width - 45]) + rng.integers(28)), int(rng.integers(5, 83))
            grain.paste(60, (left, top, left + 12, top + 12))
        photos.append(grain.convert("RGB"))
    return photos, np.arange(count) % 2


def as_array(photos, side, fit, keeps_proportions, multiple):
    ratio = np.median([photo.height / photo.width for photo in photos]) if keeps_proportions else 1
    height, width = (multiple * round(side * ratio**power / multiple) for power in (0.5, -0.5))
    return np.stack([fitted(photo, (3, height, width), fit) for photo in photos])


def probe(images, labels, name):
    """Logistic regression on frozen features, over three rounds of five folds."""
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=images.shape[1:3]).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.inference_mode():
        batches = (((batch / 255 - mean) / std) for batch in torch.from_numpy(images).split(64))
        features = torch.cat([model(batch.permute(0, 3, 1, 2)) for batch in batches]).numpy()
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=300))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    return cross_val_score(head, features, labels, cv=folds).mean()


def from_scratch(images, labels, seeds):
    """The `cnn` recipe, validated on a third of the photos that is the same for every fit."""
    held = np.random.default_rng(0).random(len(images)) < 1 / 3
    val = images[held], labels[held]
    data = cl.load_data(images[~held], labels[~held], val=val, test=val, flip=True)
    with tempfile.TemporaryDirectory() as root:
        runs = (cl.train(data, recipe="cnn", seed=seed, root=root, progress=False) for seed in range(seeds))
        return np.mean([run.validate().accuracy for run in runs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a zip of SPLIT/CLASS/NAME.jpg")
    parser.add_argument("--model", default="vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    (photos, labels), (strips, flaws) = real_photos(args.data), long_photos()
    print(f"{len(photos):,} photos\n{'fit':9}{'shape':8}{'probe':>8}{'cnn':>8}{'strips':>8}{'CPU s':>7}")
    for fit, keeps in WAYS:
        scores = (
            probe(as_array(photos, 112, fit, keeps, 16), labels, args.model),
            from_scratch(as_array(photos, 32, fit, keeps, 4), labels, args.seeds),
            from_scratch(as_array(strips, 32, fit, keeps, 4), flaws, args.seeds),
        )
        shown = "".join(f"{score:8.1%}" for score in scores)
        print(f"{fit:9}{'usual' if keeps else 'square':8}{shown}{time.process_time():7.0f}", flush=True)


if __name__ == "__main__":
    main()
