"""The shortcuts' arithmetic over many shapes and options, and the parts beside the guard."""

import copy
import ctypes
import platform
import random

import generated_models as generated
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from cifarlab.accelerate import allocator, onednn, pool_first
from cifarlab.accelerate.graphs import can_replay
from cifarlab.accelerate.guard import Guard
from cifarlab.accelerate.spectral import spectral_conv
from cifarlab.models.zoo.simple_cnn import SimpleCnn

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def results(model, images, enabled, half=False):
    model, images = copy.deepcopy(model), images.clone().requires_grad_()
    guard = Guard(model, torch.device("cpu"), "float32", native_precision=True, enabled=enabled)
    with pytest.MonkeyPatch.context() as patch, guard.applied(), torch.autocast("cpu", enabled=half):
        patch.setattr(pool_first, "FEWEST_PIXELS", 1)
        outputs = model(guard.laid_out(images))
        outputs.double().sin().sum().backward()
    return [outputs, images.grad, *model.buffers()], [weight.grad for weight in model.parameters()]


@quick
@given(size=pairs(1, 9), kernel=pairs(1, 5), padding=pairs(0, 3))
def test_spectral_convolution_equals_the_direct_one(size, kernel, padding):
    torch.manual_seed(0)
    size = tuple(max(side, reach - 2 * pad) for side, reach, pad in zip(size, kernel, padding, strict=True))
    maps, weight = (
        torch.randn(shape).double().requires_grad_() for shape in ((2, 3, *size), (4, 3, *kernel))
    )
    expected = functional.conv2d(maps, weight, padding=padding)
    result = spectral_conv(maps, weight, padding, expected.shape[2:])
    torch.testing.assert_close(result, expected)
    slope = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, (maps, weight), slope) for each in (result, expected))
    )


def test_spectral_convolution_loses_little_in_bfloat16():
    torch.manual_seed(0)
    maps, weight = torch.randn(4, 64, 7, 7).relu(), torch.randn(64, 64, 3, 3)
    exact = functional.conv2d(maps, weight, padding=1)
    rough = spectral_conv(maps.bfloat16(), weight, (1, 1), (7, 7))
    assert (rough - exact).norm() / exact.norm() < 0.007


@quick
@given(
    size=pairs(6, 9),
    kernel=pairs(1, 3),
    conv=st.sampled_from(
        [{}, {"padding": 1}, {"bias": False}, {"stride": 2}, {"groups": 2}, {"dilation": 2}]
        + [{"padding": 1, "padding_mode": "reflect"}, {"padding": "valid"}]
    ),
    norm=st.sampled_from(
        [{}, {}, None, {"affine": False}, {"momentum": None}, {"track_running_stats": False}]
    ),
    pool=st.sampled_from([{}, {}, {"ceil_mode": True}, {"stride": 1}, {"padding": 1}]),
    order=st.sampled_from([1, -1]),
)
def test_a_sequence_computes_the_same_whatever_its_options(size, kernel, conv, norm, pool, order):
    torch.manual_seed(0)
    norms = [] if norm is None else [nn.BatchNorm2d(4, **norm)]
    ending = [nn.ReLU(inplace=True), nn.MaxPool2d(2, **pool)][::order]
    in_place = [nn.Hardtanh(inplace=True)] if order == 1 else []
    model = nn.Sequential(nn.Conv2d(2, 4, kernel, **conv), *norms, *ending, *in_place, nn.Flatten()).double()
    for weight in model.parameters():
        nn.init.normal_(weight)
    images = torch.randn(3, 2, *size).double()
    torch.testing.assert_close(results(model, images, True), results(model, images, False))


def test_pooling_first_in_bfloat16_is_as_close_to_the_truth_as_torch():
    torch.manual_seed(0)
    blocks = ([nn.Conv2d(inputs, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)] for inputs in (3, 8))
    model, images = nn.Sequential(*sum(blocks, [])), torch.randn(16, 3, 22, 22) + 1
    truth, mine, plain = (
        nn.utils.parameters_to_vector(results(model, images, enabled, half)[1])
        for enabled, half in ((False, False), (True, True), (False, True))
    )
    assert (mine - truth).norm() < 1.25 * (plain - truth).norm()


@pytest.mark.parametrize("edit", [generated.forward_hook, generated.subclass, generated.override])
def test_only_known_code_is_replayed(edit):
    chooser = random.Random(0)
    for model in (SimpleCnn(), generated.fast_cnn(chooser)[0], generated.vit(chooser)[0]):
        assert can_replay(model)
        edit(model, list(model.modules())[-1])
        assert not can_replay(model)
    assert not can_replay(generated.Wrapped(SimpleCnn()))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_the_allocator_is_left_alone_unless_it_was_set(monkeypatch):
    options = {}
    libc = type("Libc", (), {"mallopt": options.__setitem__, "malloc_trim": int})
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libc)
    monkeypatch.setattr(allocator, "_is_on", False)
    for on, expected in ((False, {}), (True, allocator.REUSING), (False, allocator.USUAL)):
        allocator.reuse_freed_memory(on)
        assert options == expected


def test_onednn_multiplies_as_torch_does():
    inputs, weight, bias = torch.randn(5, 7), torch.randn(3, 7), torch.randn(3)
    if not onednn.has_onednn_linear(inputs):
        pytest.skip("needs oneDNN")
    for each in (weight, onednn.packed_for_onednn(weight)):
        torch.testing.assert_close(onednn.onednn_linear(inputs, each, bias), inputs @ weight.T + bias)
