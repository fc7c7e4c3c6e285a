"""The quicker ways through a model on a CPU, against torch's own layers."""

import copy
import io
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import cifarlab as cl
from cifarlab.models import pooled_conv, spectral_conv
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.training import cpu_paths
from cifarlab.training.hardware import Hardware

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def outcome(model, images):
    """Outputs, gradients and running statistics, then the outputs in evaluation."""
    images = images.clone().requires_grad_()
    outputs = model(images)
    outputs.sin().sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.requires_grad]
    with torch.no_grad():
        return [outputs, images.grad, *gradients, *model.buffers(), model.eval()(images)]


def assert_same_with_paths(model, images):
    model = model.double().to(memory_format=torch.channels_last)
    images = images.double().contiguous(memory_format=torch.channels_last)
    expected = outcome(copy.deepcopy(model), images)
    with cpu_paths.taking(cpu_paths.find_paths(model, spectra=True)):
        torch.testing.assert_close(outcome(model, images), expected)


@pytest.fixture(scope="module", autouse=True)
def small_blocks_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_paths, "FEWEST_POOLED_PIXELS", 1)
        yield


@pytest.fixture
def calls(monkeypatch):
    """The names of the quick functions, as they are called."""
    names = []

    def noting(function, *arguments):
        names.append(function.__name__)
        return function(*arguments)

    quick = {spectral_conv: "spectral_conv", pooled_conv: "pooled_conv", cpu_paths: "onednn_linear"}
    for home, name in quick.items():
        monkeypatch.setattr(home, name, partial(noting, getattr(home, name)))
    return names


@quick
@given(size=pairs(1, 9), kernel=pairs(1, 5), padding=pairs(0, 3))
def test_spectral_convolution_equals_the_direct_one(size, kernel, padding):
    torch.manual_seed(0)
    size = tuple(max(side, reach - 2 * pad) for side, reach, pad in zip(size, kernel, padding, strict=True))
    maps, weight = (
        torch.randn(shape).double().requires_grad_() for shape in ((2, 3, *size), (4, 3, *kernel))
    )
    expected = functional.conv2d(maps, weight, padding=padding)
    result = spectral_conv.spectral_conv(maps, weight, padding, expected.shape[2:])
    torch.testing.assert_close(result, expected)
    slope = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, (maps, weight), slope) for each in (result, expected))
    )


def test_spectral_convolution_loses_little_in_bfloat16():
    torch.manual_seed(0)
    maps, weight = torch.randn(4, 64, 7, 7).relu(), torch.randn(64, 64, 3, 3)
    exact = functional.conv2d(maps, weight, padding=1)
    rough = spectral_conv.spectral_conv(maps.bfloat16(), weight, (1, 1), (7, 7))
    assert (rough - exact).norm() / exact.norm() < 0.007


@quick
@given(
    size=pairs(6, 9),
    kernel=pairs(1, 3),
    conv=st.sampled_from(
        [{}, {"padding": 1}, {"bias": False}, {"stride": 2}, {"groups": 2}, {"dilation": 2}]
        + [{"padding": 1, "padding_mode": "reflect"}, {"padding": "valid"}]
    ),
    norm=st.sampled_from([{}, {}, {}, {"affine": False}, {"momentum": None}, {"track_running_stats": False}]),
    pool=st.sampled_from([{}, {}, {"ceil_mode": True}, {"stride": 1}, {"padding": 1}]),
    order=st.sampled_from([1, -1]),
)
def test_a_sequence_computes_the_same_whatever_its_options(size, kernel, conv, norm, pool, order):
    torch.manual_seed(0)
    ending = [nn.ReLU(inplace=True), nn.MaxPool2d(2, **pool)][::order]
    in_place = [nn.Hardtanh(inplace=True)] if order == 1 else []
    model = nn.Sequential(
        nn.Conv2d(2, 4, kernel, **conv), nn.BatchNorm2d(4, **norm), *ending, *in_place, nn.Flatten()
    )
    for weight in model.parameters():
        nn.init.normal_(weight)  # Some of the norm's gains are then negative.
    assert_same_with_paths(model, torch.randn(3, 2, *size))


def test_fast_cnn_computes_the_same_on_odd_and_uneven_sides(calls):
    torch.manual_seed(0)
    assert_same_with_paths(FastCnn([8, 64, 96], input_shape=(3, 26, 29)), torch.randn(48, 3, 26, 29))
    assert "spectral_conv" in calls


@pytest.mark.parametrize("size", [(32, 40), (47, 59)])
def test_patches_are_embedded_as_the_convolution_would(size):
    torch.manual_seed(0)
    model = nn.Conv2d(3, 5, (16, 20), (16, 20))
    assert cpu_paths.find_paths(model, spectra=False)
    assert_same_with_paths(model, torch.randn(2, 3, *size))


@pytest.mark.skipif(not Hardware.choose("cpu").likes_packed_weights, reason="needs a CPU with bfloat16")
def test_a_vit_is_scored_with_its_latest_weights(digits, calls):
    tiny = {"depth": 2, "embed_dim": 48}
    same = {
        "pretrained": False,
        "image_size": 48,
        "device": "cpu",
        "lr": 2e-3,
        "epochs": 4,
        "layer_decay": 1,
        "progress": False,
    }
    run = cl.train(digits, model="vit_tiny_patch16_224", model_args=tiny, **same)
    assert run.history.val_loss.is_monotonic_decreasing and run.history.val_loss.is_unique
    assert run.validate().accuracy == pytest.approx(run.val_accuracy, abs=0.02)
    assert "onednn_linear" in calls
    with torch.no_grad():
        plain = run.model(run.predictor.preprocess(torch.tensor(digits.test.images))).softmax(1)
    torch.testing.assert_close(torch.tensor(run.test().probabilities), plain, atol=0.03, rtol=0)


def block(inputs, width):
    return nn.Sequential(
        nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)
    )


class SharedBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = block(2, 4)

    def forward(self, images):
        return self.block(images[:, :, 1:]).mean((2, 3)) + self.block(images).mean((2, 3))


class InnerGradient(SharedBlock):
    def forward(self, images):
        outputs = self.block(images)
        if not self.training:
            return outputs
        return torch.autograd.grad(outputs.cos().sum(), images, create_graph=True)[0]


class EditedOnTheWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.conv = block(2, 64), nn.Conv2d(64, 64, 3, padding=1)

    def forward(self, images):
        self.conv.stride, self.conv.padding, self.block[1].forward = (2, 2), 1, torch.tanh
        return self.conv(self.block(images)) + self.block[1].weight.sum() + self.block[1].bias.sum()


@pytest.mark.parametrize("kind", [SharedBlock, InnerGradient, EditedOnTheWay])
def test_unusual_models_compute_the_same(kind):
    torch.manual_seed(0)
    assert_same_with_paths(kind(), torch.randn(64, 2, 8, 8))


def test_a_pruned_layer_is_not_packed():
    assert not cpu_paths.packed_paths(prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5))


def wide_network():
    block = [nn.Conv2d(1, 64, 3, padding="same"), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*block, nn.Conv2d(64, 64, 3, padding=1), nn.Flatten(), nn.Linear(1024, 10))


class Recomputed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = wide_network()

    def forward(self, images):
        return checkpoint(self.layers, images, use_reentrant=False)


@pytest.mark.parametrize("model", [wide_network, Recomputed])
def test_a_users_model_takes_the_paths_and_stays_plain(digits, calls, monkeypatch, model):
    monkeypatch.setattr(Hardware, "likes_spectra", True)
    run = cl.Run(digits, model=model, epochs=2, ema=0.5, device="cpu")
    for _ in run.steps():
        torch.save(list(run.model.children()), saved := io.BytesIO())
        assert b"cifarlab" not in saved.getvalue()
    assert {*calls} == {"spectral_conv", "pooled_conv"}
    assert run.val_accuracy > 0.85
    assert run.validate().accuracy == pytest.approx(run.val_accuracy)


def test_a_hook_still_sees_its_layer(digits):
    run, shapes = cl.Run(digits, model=wide_network, steps=3, batch_size=50, val_fraction=0), []
    for step in run.steps():
        if step.step == 1:
            run.model[1].register_forward_hook(lambda layer, inputs, output: shapes.append(output.shape))
    assert shapes[:2] == [(50, 64, 8, 8)] * 2


def test_compiled_training_follows_eager_training(digits):
    model = nn.Sequential(block(1, 4), nn.Flatten(), nn.Linear(64, 10))
    same = {"model": model, "optimizer": "sgd", "steps": 5, "precision": "float32", "progress": False}
    eager, compiled = (cl.train(digits, compile=choice, **same) for choice in (False, True))
    torch.testing.assert_close(compiled.model.state_dict(), eager.model.state_dict(), atol=1e-4, rtol=0)
