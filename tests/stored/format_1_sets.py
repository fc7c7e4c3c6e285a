"""Data whose defaults have changed since format 1, and the calls that made format_1_own_data.zip from it."""

from pathlib import Path

import numpy as np
from PIL import Image

SMALL = {"conv_layer_0": {"filters": 4}, "conv_layer_1": {"filters": 4}, "conv_layer_2": {"filters": 4}}
RUN = {"model": "simple-cnn", "model_args": {"desc": SMALL}, "epochs": 2, "batch_size": 16, "image_size": 16}
RUN |= {"device": "cpu", "precision": "float32"}
SEARCH = RUN | {"lr": [0.001, 0.003, 0.01], "algorithm": "random"}
LABELS = (np.arange(120) // 2 % 5 == 0).astype(int)  # One class is four times rarer.


def pictures(height, width):
    """Each is followed by its mirror image."""
    blobs = np.random.default_rng(0).integers(0, 200, (60, 6, 6, 3), np.uint8) + np.uint8(
        50 * LABELS[::2, None, None, None]
    )
    whole = [np.asarray(Image.fromarray(blob).resize((width, height))) for blob in blobs]
    return np.stack([side for image in whole for side in (image, image[:, ::-1])])


def write_sets():
    deep = pictures(16, 16)[..., 0].astype(np.uint16) * 16
    for folder, images in (("photos", pictures(60, 150)), ("deep", deep)):
        for row, image in enumerate(images):
            Path(folder, "ab"[LABELS[row]]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"{folder}/{'ab'[LABELS[row]]}/{row}.png")


def arguments():
    """Those of `load_data`, for each run."""
    return {
        "photos": ("photos",),
        "deep": ("deep",),
        "arrays": (pictures(16, 16), LABELS),
        "pictures": (list(map(Image.fromarray, pictures(60, 150))), LABELS),
    }
