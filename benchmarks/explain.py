"""Heat maps beside pytorch-grad-cam's (pip install grad-cam), and the time that maps of features take.

The other library is given the layer, the ViT's reshaping, batches, prepared inputs, and frozen weights outside
the layer. Our first call, which builds the model and finds the layer, is timed apart. Times are CPU seconds.
"""

import argparse
import tempfile
import time

import numpy as np
import torch
from pytorch_grad_cam import GradCAM

import cifarlab as cl

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
BATCH = 16


def patches(tokens):
    return tokens[:, 1:].unflatten(1, (14, 14)).permute(0, 3, 1, 2)


# The settings, and the layer and reshaping that pytorch-grad-cam's documentation gives for such a network.
CASES = {
    "resnet20": ({"recipe": "resnet20", "epochs": 2, "limit": 1000}, "layer3.2", None),
    "resnet18": ({"recipe": "probe", "model": "resnet18.a1_in1k", "limit": 100}, "layer4.1", None),
    "vit-tiny": ({"recipe": "probe", "model": VIT, "limit": 100}, "blocks.11.norm1", patches),
}


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def side_by_side(run, images, layer, reshape):
    model, inputs = run.predictor.make_model().requires_grad_(False), run.preprocess(images)
    target = model.get_submodule(layer).requires_grad_()
    other = GradCAM(model, [target], reshape)
    other(inputs[:1], None)
    _, set_up = timed(lambda: run.explain(images[:1]))
    theirs, their_time = timed(lambda: np.concatenate([other(batch, None) for batch in inputs.split(BATCH)]))
    ours, our_time = timed(lambda: run.explain(images).resized(*inputs.shape[2:]))
    pairs = [(a.ravel(), b.ravel()) for a, b in zip(ours, theirs, strict=True) if a.any() or b.any()]
    lowest = np.min([np.corrcoef(*pair)[0, 1] for pair in pairs])
    times = f"{our_time:.2f} s against {their_time:.2f} s; first call {set_up:.2f} s"
    return f"lowest correlation {lowest:.5f} of {len(pairs)}; {times}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="CIFAR-10, in any form")
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--embed", type=int, default=50_000, help="how many images resnet20 maps")
    options = parser.parse_args()
    data = cl.load_data(options.data)
    images = data.train.take(slice(-options.images, None))
    with tempfile.TemporaryDirectory() as root:
        runs = {}
        for name, (settings, layer, reshape) in CASES.items():
            runs[name] = cl.train(data, **settings, precision="float32", root=root, progress=False)
            print(f"{name}: {side_by_side(runs[name], images, layer, reshape)}", flush=True)
        mapped, features = timed(lambda: runs["resnet20"].embed(data.train.subset(slice(options.embed))))
        _, drawing = timed(mapped._repr_html_)
    print(
        f"{len(mapped):,} images: features {features:.1f} s, map {drawing:.1f} s, {torch.get_num_threads()} threads"
    )


if __name__ == "__main__":
    main()
