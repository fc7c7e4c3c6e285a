"""Every shortcut against plain torch. Nothing here is saved by the check, except in the tests of the check."""

import copy
import dataclasses
import random
from contextlib import nullcontext

import generated_models as generated
import pytest
import timm
import torch
from torch import nn

from cifarlab.accelerate import guard as guarding
from cifarlab.accelerate import onednn, pool_first, spectral, winograd
from cifarlab.accelerate.guard import Guard
from cifarlab.models.zoo.fast_cnn import FastCnn

pytestmark = pytest.mark.filterwarnings("ignore")
LAYOUT, POOL, SPECTRAL = "channels-last", "pool-first", "spectral-convolution"
TAKEN = {
    generated.pooled: [LAYOUT, POOL],
    generated.wide: [LAYOUT, POOL, SPECTRAL],
    generated.tiled: [LAYOUT, winograd.NAME],
    generated.fast_cnn: [LAYOUT, POOL],
    generated.patches: [LAYOUT, "patch-embedding"],
    generated.vit: [LAYOUT, "patch-embedding", "vit-pass"],
}


@pytest.fixture(autouse=True)
def small_batches_count(monkeypatch):
    monkeypatch.setattr(pool_first, "FEWEST_PIXELS", 1)
    monkeypatch.setattr(spectral, "FILTER_COST_IN_IMAGES", 0)
    monkeypatch.setattr(winograd, "FILTER_COST_IN_IMAGES", 0)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)


def guarded(model, precision="float64", **options):
    return Guard(model, torch.device("cpu"), precision, native_precision=True, **options)


def build(family, seed=0):
    torch.manual_seed(seed)
    model, shape = family(random.Random(seed))
    for weight in model.parameters():
        if weight.ndim == 1:
            nn.init.normal_(weight)  # Some of the norms' gains are then negative.
    return model.double(), torch.randn(3, *shape, dtype=torch.float64)


def outcome(model, images, use, edit=None, at=0, quick=False):
    """Outputs, gradients and running statistics, then the outputs in evaluation; and the shortcuts taken."""
    model, images = copy.deepcopy(model), images.clone().requires_grad_()
    guard = guarded(model)
    with guard.applied() if quick else nullcontext():
        # The edit comes after the matching, so only the look that is taken at each call can see it.
        handle = edit and edit(model, list(model.modules())[at])
        try:
            torch.manual_seed(0)
            outputs = use(model, guard.laid_out(images) if quick else images)
            outputs.sin().sum().backward()
            with torch.no_grad():
                scores = model.eval()(guard.laid_out(images) if quick else images)
        finally:
            if handle:
                handle.remove()
    gradients = [weight.grad for weight in model.parameters()]
    assert all(each.is_contiguous() for each in (*model.parameters(), *gradients) if each is not None)
    assert not any("_compiled_call_impl" in vars(layer) for layer in model.modules())
    return [outputs, images.grad, *gradients, *model.buffers(), scores], guard.used


@pytest.mark.parametrize("change", [None, *generated.EDITS, *generated.USES])
@pytest.mark.parametrize("family", TAKEN)
def test_shortcuts_give_what_plain_torch_gives(family, change):
    if family in (generated.wide, generated.tiled) and change is generated.tied:
        pytest.skip("a transformed convolution's rounding decides between equal values")
    if change in generated.EDITS:
        seed = generated.EDITS.index(change)
        built = build(family, seed)
        # Every layer is edited in turn. Of a ViT's many, each edit takes every third.
        places = range(len(list(built[0].modules())))
        places = places[seed % 3 :: 3] if family is generated.vit else places
        cases = [(*built, generated.called, change, at) for at in places]
    else:
        cases = [(*build(family, seed), change or generated.called) for seed in range(2 if change else 12)]
    for model, images, *case in cases:
        expected, _ = outcome(model, images, *case)
        got, used = outcome(model, images, *case, quick=True)
        torch.testing.assert_close(got, expected, msg=lambda text, at=case: f"{at}: {text}")
        assert change or set(used) >= set(TAKEN[family])


@pytest.mark.parametrize("size", [(6, 8), (9, 16), (31, 17), (32, 25)])
def test_winograd_keeps_four_digits_in_float32_at_any_size(size, monkeypatch):
    monkeypatch.setattr(winograd, "CACHED_VALUES", 1)  # So that the batch goes in parts.
    torch.manual_seed(0)
    maps, weight = torch.randn(7, 3, *size).relu().requires_grad_(), torch.randn(2, 3, 3, 3).requires_grad_()
    results = winograd.winograd_conv(maps, weight), nn.functional.conv2d(maps, weight, padding=1)
    assert results[0].is_contiguous(memory_format=torch.channels_last)
    slopes = torch.randn(results[1].shape)
    got, expected = ([each, *torch.autograd.grad(each, (maps, weight), slopes)] for each in results)
    assert all((a - b).norm() < 1e-4 * b.norm() for a, b in zip(got, expected, strict=True))


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_draws_the_same_in_either_layout(inplace):
    model, images = build(generated.patches)
    model.append(nn.Dropout(0.5, inplace))
    expected, got = (outcome(model, images, generated.called, quick=quick)[0] for quick in (False, True))
    torch.testing.assert_close(got, expected)


def test_a_vit_draws_the_same_when_only_its_dropout_layers_are_evaluated():
    model, images = build(generated.vit)
    model.blocks[-1].attn.attn_drop = nn.Dropout(0.5).eval()
    expected, got = (outcome(model, images, generated.called, quick=quick)[0] for quick in (False, True))
    torch.testing.assert_close(got, expected)


def test_the_contract_covers_every_shortcut():
    covered = {name for names in TAKEN.values() for name in names} | {onednn.NAME}
    assert covered == {shortcut.name for shortcut in guarding.SHORTCUTS} - {"int8"}  # It is not exact.


@pytest.fixture
def packing(monkeypatch):
    """Where oneDNN has no bfloat16, torch's own product takes its place."""
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        monkeypatch.setattr(onednn, "packed_for_onednn", torch.clone)
        monkeypatch.setattr(onednn, "onednn_linear", nn.functional.linear)


@pytest.mark.parametrize("edit", [None, generated.forward_hook, generated.subclass, generated.pruned])
def test_packed_weights_score_with_the_latest_weights(packing, edit):
    model, images = (each.float() for each in build(generated.vit, 1))
    guard = guarded(model.eval(), "bfloat16")
    if edit:
        edit(model, model.head)
    with torch.autocast("cpu", cache_enabled=False):
        with guard.applied(fixed_weights=True):
            assert model(images).requires_grad
        with guard.applied(), torch.no_grad():
            model(images)
        assert onednn.NAME not in guard.used
        for _ in range(2):
            for weight in model.head.parameters():
                weight.data.normal_()
            with torch.no_grad():
                expected = [model(images), generated.other_weights(model, images)]
                with guard.applied(fixed_weights=True):
                    got = [model(images), generated.other_weights(model, images)]
            torch.testing.assert_close(got, expected, atol=0.3, rtol=0.03)
    assert onednn.NAME in guard.used


@pytest.mark.parametrize("edit", [None, generated.override, generated.other_options])
def test_features_are_what_the_classifier_is_given(edit):
    model, images = build(generated.vit)
    guard = guarded(model.eval())
    if edit:
        edit(model, model)
    expected = model.forward_head(model.forward_features(images), pre_logits=True)
    with guard.applied():
        torch.testing.assert_close(guard.features(guard.laid_out(images)), expected)
    assert ("vit-pass" in guard.used) == (edit is None)


def checked(model, images, use=generated.called, precision="float64", **options):
    """A guard after its check, and how many passes that took."""
    guard, calls = guarded(model, precision, **options), []

    def compute():
        calls.append(torch.manual_seed(0))
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            outputs = use(model, guard.laid_out(images))
            loss = outputs.sin().mean()
            return [
                outputs,
                loss,
                *torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad]),
            ]

    guard.check(compute)
    return guard, len(calls)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", TAKEN)
def test_the_check_keeps_sound_shortcuts(family, precision):
    guard, calls = checked(*(each.float() for each in build(family)), precision=precision)
    exact_only = {winograd.NAME} if precision == "bfloat16" else set()
    assert set(guard.used) >= set(TAKEN[family]) - exact_only and not guard.refused
    assert exact_only.isdisjoint(guard.used)
    assert calls == 2 or (calls, precision) == (3, "bfloat16")


def test_the_check_allows_for_rounding_in_a_deep_network():
    torch.manual_seed(0)
    model = timm.create_model("resnet34", num_classes=4, channels=(8, 8, 16, 16), zero_init_last=False)
    for _ in range(4):
        assert checked(model, torch.randn(8, 3, 64, 64), precision="float32")[0].used == [LAYOUT]


def test_the_check_allows_for_gradients_that_are_all_rounding():
    """A flat background leaves some of a new network's channels with next to no variance."""
    for seed in range(6):
        torch.manual_seed(seed)
        images = nn.functional.pad(torch.rand(8, 1, 8, 8), (6, 6, 6, 6)).repeat(1, 3, 1, 1)
        assert not checked(FastCnn([32, 64, 64], input_shape=(3, 20, 20)), images, precision="float32")[
            0
        ].refused


def wrong_values(result):
    return result * 1.02


def wrong_gradients(result):
    return result + 0.3 * (result - result.detach())


def not_a_number(result):
    return result * torch.nan


def raising(result):
    raise RuntimeError("no such kernel")


@pytest.mark.parametrize("spoil", [wrong_values, wrong_gradients, not_a_number, raising])
def test_the_check_drops_the_culprit_alone(monkeypatch, spoil):
    bad = dataclasses.replace(pool_first.SHORTCUT, run=lambda *given: spoil(pool_first.SHORTCUT.run(*given)))
    monkeypatch.setattr(guarding, "SHORTCUTS", [bad if s.name == POOL else s for s in guarding.SHORTCUTS])
    model, images = (each.float() for each in build(generated.wide))
    guard, _ = checked(model, images, precision="float32")
    assert (guard.used, guard.refused) == ([LAYOUT, SPECTRAL], [POOL])
    expected = model(images)
    with guard.applied():
        torch.testing.assert_close(model(guard.laid_out(images)), expected, atol=1e-4, rtol=0)


def test_the_check_forces_shortcuts_that_a_small_batch_would_not_take(monkeypatch):
    monkeypatch.setattr(pool_first, "FEWEST_PIXELS", 2**16)
    monkeypatch.setattr(spectral, "FILTER_COST_IN_IMAGES", 1000)
    model, images = build(generated.wide)
    assert outcome(model[:5], images, generated.called, quick=True)[1] == [LAYOUT]
    assert checked(model[:5], images)[0].used == [LAYOUT, POOL, SPECTRAL]


def viewed(model, images):
    return model(images).view(len(images), -1)


def test_a_view_of_a_feature_map_costs_the_layout():
    """No look at the layers can foresee it, but it always raises, in the check or in a later step."""
    model, images = build(generated.patches)
    guard, _ = checked(model, images, viewed)
    assert (guard.used, guard.refused) == ([], [LAYOUT])
    guard = guarded(model)
    with guard.applied(), pytest.raises(RuntimeError, match="view"):
        viewed(model, guard.laid_out(images))
    assert guard.give_way() and not guard.give_way() and not guard.used
    with guard.applied():
        assert torch.equal(viewed(model, guard.laid_out(images)), viewed(model, images))
    assert guarded(model, refused=guard.refused).laid_out(images).is_contiguous()


def test_an_error_of_plain_torch_is_the_users_to_see():
    with pytest.raises(RuntimeError, match="no such kernel"):
        checked(*build(generated.pooled), lambda model, images: raising(images))


def test_nothing_is_computed_where_nothing_applies():
    model, images = build(generated.pooled)
    assert checked(model, images, enabled=False)[1] == 0
    assert checked(torch.jit.script(model), images)[1] == 0
    assert checked(nn.Sequential(nn.Flatten(), nn.Linear(4, 2)), images)[1] == 0


@pytest.mark.parametrize("compiled", [False, True])
def test_a_compiled_model_gets_the_layout_alone(compiled):
    model, images = build(generated.pooled)
    guard = checked(model, images, compiled=True)[0] if compiled else guarded(model)
    expected = model.eval()(images)
    with guard.applied():
        got = torch.compile(model, backend="eager", fullgraph=True)(guard.laid_out(images))
    torch.testing.assert_close(got, expected)
    assert guard.used == [LAYOUT]
