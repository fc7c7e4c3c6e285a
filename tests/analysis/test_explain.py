import pickle
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
from looked_into import Cosine, Detached, HandCut, Plain, RowByRow, WithoutGrad
from PIL import Image
from scipy.ndimage import binary_dilation
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import cifarlab as cl
from cifarlab.analysis import projection
from cifarlab.analysis.features import BeforeHead
from cifarlab.analysis.grad_cam import GradCam
from cifarlab.models.build import build_model

CLASSES, SIDE = ["red", "green", "plain"], 4
COLOUR, GREY = (3, 16, 24), (1, 32, 32)


def planted(count, seed):
    """Noise with a square whose colour or absence is the class, the labels, and the squares' masks."""
    random = np.random.default_rng(seed)
    images = random.integers(60, 140, (count, 16, 24, 3), np.uint8)
    labels, masks = np.arange(count) % 3, np.zeros((count, 16, 24), bool)
    for image, label, mask in zip(images, labels, masks, strict=True):
        top, left = random.integers(0, (16 - SIDE, 24 - SIDE))
        mask[top : top + SIDE, left : left + SIDE] = label < 2
        image[mask] = 255 * np.eye(3)[label]
    return images, labels, masks


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    images, labels, _ = planted(300, 0)
    labels[::25] = (labels[::25] + 1) % 3  # So that there are mistakes.
    data = cl.load_data(
        images[60:], labels[60:], *planted(30, 1)[:2], val=(images[:60], labels[:60]), classes=CLASSES
    )
    root = tmp_path_factory.mktemp("explain")
    return cl.train(
        data, model=Plain, epochs=6, batch_size=16, precision="float32", root=root, progress=False
    )


def by_the_paper(model, layer, images, as_planes, target=None, scores=None):
    """Equations 1 and 2 of Selvaraju et al., on the layer's last call. `scores` names the layer before a softmax."""
    kept, logits = [], []
    hooks = [model.get_submodule(layer).register_forward_hook(lambda _, __, output: kept.append(output))]
    hooks.append(
        model.get_submodule(scores or "").register_forward_hook(lambda _, __, out: logits.append(out))
    )
    model(images.clone().requires_grad_())
    chosen = logits[0].amax(1) if target is None else logits[0][:, target]
    (slopes,) = torch.autograd.grad(chosen.sum(), kept[-1])
    for hook in hooks:
        hook.remove()
    weights = as_planes(slopes).mean((2, 3))
    return torch.einsum("nc,nchw->nhw", weights, as_planes(kept[-1])).relu().detach()


def planes(tensor):
    return tensor


def channels_last(tensor):
    return tensor.permute(0, 3, 1, 2)


def tokens(skipped, height, width):
    return lambda tensor: tensor[:, skipped:].transpose(1, 2).unflatten(2, (height, width))


def vit(**arguments):
    sizes = {"img_size": (16, 24), "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 2}
    return partial(timm.models.VisionTransformer, num_classes=3, **sizes | arguments)


def built_in(name):
    return partial(build_model, name, None, {}, 3, GREY, False)


NETWORKS = {
    "own": (Plain, COLOUR, "relu", planes),
    "fast-cnn": (built_in("fast-cnn"), GREY, "stages.1", planes),
    "ends in a pooling": (built_in("simple-cnn"), GREY, "layers.4.1", planes),
    "resnet20": (built_in("resnet20"), GREY, "layer3", planes),
    "cells": (built_in("evolved-transformer"), GREY, "norm", channels_last),
    "timm resnet": (partial(timm.create_model, "test_resnet", num_classes=3), (3, 64, 96), "layer4", planes),
    "class token": (vit(), COLOUR, "blocks.1.norm1", tokens(1, 2, 3)),
    # With 4 patches, the 9 tokens would make a square too.
    "registers": (
        vit(img_size=16, reg_tokens=4, qk_norm=True),
        (3, 16, 16),
        "blocks.1.norm1",
        tokens(5, 2, 2),
    ),
    "mean of patches": (vit(global_pool="avg"), COLOUR, "blocks", tokens(1, 2, 3)),
    "torchvision vit": (
        partial(torchvision.models.VisionTransformer, 16, 4, 2, 2, 8, 16, num_classes=3),
        (3, 16, 16),
        "encoder.layers.encoder_layer_1.ln_1",
        tokens(1, 4, 4),
    ),
    # Its last output is 8 x 8 x 8, which does not show where the channels are.
    "swin": (
        partial(timm.models.SwinTransformer, 64, embed_dim=4, depths=(1, 1), num_heads=(1, 2), window_size=4),
        (3, 64, 64),
        "norm",
        channels_last,
    ),
    "cut by hand": (
        HandCut,
        COLOUR,
        "block.norm1",
        lambda tensor: tensor[:-1].permute(1, 2, 0).unflatten(2, (4, 6)),
    ),
}


def random_model(make):
    torch.manual_seed(0)
    model = make().eval()
    for weights in model.parameters():
        if not weights.any():  # Heads and the ends of blocks may start at zero.
            nn.init.normal_(weights, std=0.1)
    return model


@pytest.mark.parametrize("name", NETWORKS)
def test_the_layer_is_found_and_the_maps_are_the_papers(name):
    make, shape, layer, as_planes = NETWORKS[name]
    model, images = random_model(make), torch.randn(4, *shape)
    expected = by_the_paper(model, layer, images, as_planes, scores="head" if name == "own" else None)
    method = GradCam(model, shape, images)
    found = method(images, call := method.choose(None), None)[1] / (30 if name == "own" else 1)
    assert call[0] == layer and expected.any()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.max())


@pytest.mark.parametrize("frozen", [WithoutGrad, Detached])
def test_a_backbone_that_is_cut_off_from_gradients_has_the_same_maps(frozen):
    images = torch.randn(4, *COLOUR)
    expected = by_the_paper(random_model(Plain), "relu", images, planes, scores="head")
    method = GradCam(random_model(frozen), COLOUR, images)
    torch.testing.assert_close(method(images, method.choose(None), None)[1], expected)
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("make", [RowByRow, lambda: nn.Sequential(nn.Flatten(), nn.Linear(768, 3))])
def test_a_model_without_pictures_is_refused(make):
    with pytest.raises(cl.CifarlabError, match="no layer whose output has a picture's shape"):
        GradCam(random_model(make), (3, 16, 16), torch.empty(0)).choose(None)


def test_maps_light_up_the_patch_that_decides_the_class(run):
    images, labels, masks = planted(30, 2)
    shown = run.explain(images)
    assert shown.maps.shape == (30, 16, 24) and (shown.maps.min(), shown.maps.max()) == (0, 1)
    assert list(shown.table["predicted"]) == [CLASSES[label] for label in labels]
    np.testing.assert_allclose(shown.table["confidence"], run.predict(images)["confidence"], atol=1e-5)
    for heat, mask in zip(shown.maps[labels < 2], masks[labels < 2], strict=True):
        near = binary_dilation(mask, np.ones((3, 3)))  # The layer's places are two pixels apart.
        assert near.flat[heat.argmax()] and heat[mask].mean() > 3 * heat.mean()


def test_a_target_and_a_layer_take_effect(run):
    images, first = planted(6, 3)[0], run.model.first
    with torch.inference_mode():
        shown = run.explain(images, target="plain", layer=first)
    model = run.predictor.make_model()
    model.relu.inplace = False
    expected = 30 * by_the_paper(model, "first", run.preprocess(images), planes, 2, "head")
    np.testing.assert_allclose(shown.coarse, expected, atol=1e-6)
    assert list(run.explain(images[:2], target=["green", 0]).table["target"]) == ["green", "red"]
    for options, message in (
        ({"target": "plian"}, "Did you mean 'plain'"),
        ({"target": ["red"]}, "1 classes for 6 images"),
        ({"layer": "secnd"}, "Did you mean 'second'"),
        ({"layer": "head"}, "no picture .* Try 'relu'"),
    ):
        with pytest.raises(cl.CifarlabError, match=message):
            run.explain(images, **options)


def test_mistakes_lead_back_to_their_images(run):
    mistakes = run.validate().mistakes()
    worst = run.explain()
    assert len(mistakes) > 1 and worst.table[["id", "true", "predicted"]].equals(
        mistakes.reset_index().iloc[:, 1:4]
    )
    again = run.explain(mistakes.iloc[::-1].reset_index(drop=True))
    np.testing.assert_allclose(again.maps[::-1], worst.maps, atol=1e-4)
    np.testing.assert_allclose(run.explain(run.data.val.take(mistakes.index)).maps, worst.maps, atol=1e-4)
    none = run.explain(mistakes.head(0), target=[])
    assert none.maps.shape == (0, 16, 24) and none.table.empty and "no images" in none.html()
    mistakes.to_parquet("mistakes.parquet")
    assert len(pickle.dumps(mistakes)) < 5000


def test_files_are_explained_and_nothing_is_changed(run, project):
    (project / "new" / "green").mkdir(parents=True)
    (project / "new" / "plain").mkdir()
    for image, name in zip(planted(3, 4)[0][1:], ("green", "plain"), strict=True):
        Image.fromarray(image).save(project / "new" / name / "a.png")

    def state():
        files = {path: path.read_bytes() for path in run.store.folder.iterdir()}
        layers = [(layer.training, len(layer._forward_hooks)) for layer in run.model.modules()]
        return (
            files,
            layers,
            [(p.requires_grad, p.grad) for p in run.model.parameters()],
            torch.get_rng_state().tolist(),
        )

    before, table = state(), run.explain("new").table
    assert list(table["true"]) == list(table["predicted"]) == ["green", "plain"]
    assert len(run.explain("new/plain/a.png")) == 1 and run.embed("new").points.shape == (2, 2)
    assert state() == before


def test_features_are_what_the_head_is_given(run):
    images = planted(40, 5)[0]
    mapped = run.embed(images)
    np.testing.assert_allclose(
        mapped.features, run.model.maps(run.preprocess(images)).mean((2, 3)).detach(), atol=1e-5
    )
    assert list(mapped.table["predicted"]) == list(run.predict(images)["label"])
    assert list(run.embed().examples.ids) == list(run.validate().examples.ids)


@pytest.mark.parametrize(
    ("make", "oracle"),
    [
        (vit(), lambda model, images: model.forward_head(model.forward_features(images), pre_logits=True)),
        (Cosine, lambda model, images: model.maps(images).mean((2, 3))),
        (
            lambda: nn.Sequential(
                nn.Conv2d(3, 5, 3), nn.Conv2d(5, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
            ),
            lambda model, images: model[0](images).mean((2, 3)),
        ),
    ],
)
def test_the_head_is_found(make, oracle):
    model, images = random_model(make), torch.randn(4, *COLOUR)
    torch.testing.assert_close(
        BeforeHead(model, images)(images), torch.cat([oracle(model, images), model(images)], 1)
    )


@pytest.mark.parametrize("count", [1, 2, 3, 10, 2000])
def test_the_map_keeps_clusters_together(count, monkeypatch):
    monkeypatch.setattr(projection, "LANDMARKS", 100)
    labels = np.arange(count) % 2
    features = np.random.default_rng(0).normal(size=(count, 20)) + 5 * labels[:, None]
    points = projection.to_plane(features.astype(np.float32))
    assert points.shape == (count, 2) and np.isfinite(points).all()
    assert not projection.to_plane(np.ones((count, 20))).any()
    if count >= 10:
        half = count // 2
        assert (
            KNeighborsClassifier(1).fit(points[:half], labels[:half]).score(points[half:], labels[half:]) == 1
        )
