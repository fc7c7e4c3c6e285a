"""Seeded models for the shortcuts' contract, and the things that users do to them."""

import copy
import pickle
import types

import timm
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from cifarlab.models.zoo.fast_cnn import FastCnn

# Each family takes a random.Random, and gives a model and the shape of its images.


class Named(nn.Sequential):
    """A subclass that keeps the forward pass."""


def pooled(rng):
    channels, ending = rng.choice([1, 3]), [nn.ReLU(rng.random() < 0.5), nn.MaxPool2d(2)]
    first = [nn.Conv2d(channels, 4, 3, padding=rng.choice([0, 1, "same"])), nn.BatchNorm2d(4)]
    second = [nn.Conv2d(4, 4, 3, padding=1, bias=False), *[nn.BatchNorm2d(4)] * rng.randrange(2)]
    third = [nn.Conv2d(4, 4, 1), *[nn.ReLU()] * rng.randrange(2), nn.MaxPool2d(2)]
    layers = [*first, *ending[:: rng.choice([1, -1])]]
    layers += [Named(*second, nn.MaxPool2d(2)), nn.Hardtanh(-9.0, 9.0, inplace=True), *third]
    return nn.Sequential(*layers), (channels, rng.randint(10, 15), rng.randint(10, 15))


def wide(rng):
    layers = [nn.Conv2d(2, 64, 1), nn.Conv2d(64, 64, 3, padding=1), *[nn.BatchNorm2d(64)] * rng.randrange(2)]
    layers += [
        nn.MaxPool2d(2),
        nn.Conv2d(64, 64, 3, padding=1, bias=rng.random() < 0.5),
        nn.AdaptiveAvgPool2d(1),
    ]
    return nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1)), (2, rng.randint(4, 5), rng.randint(4, 5))


def tiled(rng):
    layers = [nn.Conv2d(2, 48, 1), nn.Conv2d(48, 56, 3, padding=1, bias=rng.random() < 0.5)]
    layers += [nn.BatchNorm2d(56), nn.MaxPool2d(2)] if rng.random() < 0.5 else [nn.Hardtanh(inplace=True)]
    return nn.Sequential(*layers), (2, rng.randint(6, 8), rng.randint(6, 11))


def fast_cnn(rng):
    return FastCnn([4, 8], input_shape=(3, 14, 16)), (3, 14, rng.choice([16, 17]))


def patches(rng):
    return nn.Sequential(nn.Conv2d(3, 5, (16, 20), (16, 20))), (3, rng.randint(32, 47), rng.randint(40, 59))


def vit(rng):
    extras = rng.choice(
        [{}, {"qkv_bias": False, "init_values": 0.5, "qk_norm": True, "reg_tokens": 2}]
        + [{"drop_path_rate": 0.3, "patch_drop_rate": 0.3}, {"reg_tokens": 130}]
    )
    sizes = {"img_size": 32, "embed_dim": 8, "depth": 2, "num_heads": 2, "num_classes": 3}
    return timm.models.VisionTransformer(**sizes, **extras), (3, 32, 32)


# Each edit changes the model, at the layer that it is given, in a way that plain torch honours.


def bend(values):
    """Mixes pixels or tokens, so that any which were left out or reordered are missed."""
    return values.sin() + 0.1 * values.mean()


def replace(model, old, new):
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child is old and parent is not new:
                parent._modules[name] = new


def forward_hook(model, layer):
    layer.register_forward_hook(lambda layer, inputs, output: bend(output))


def pre_hook(model, layer):
    layer.register_forward_pre_hook(lambda layer, inputs: bend(inputs[0]))


def backward_hook(model, layer):
    for each in model.modules():
        each.inplace = False  # Torch refuses these hooks beside changes in place.
    layer.register_full_backward_pre_hook(lambda layer, slopes: (bend(slopes[0]),))


def global_hook(model, layer):
    return nn.modules.module.register_module_forward_hook(
        lambda each, inputs, output: bend(output) if each is layer else None
    )


def subclass(model, layer):
    kind = type(layer)
    layer.__class__ = type(kind.__name__, (kind,), {"forward": lambda *a, **k: bend(kind.forward(*a, **k))})


def override(model, layer):
    inner = [name for name in ("_conv_forward", "forward_features", "forward") if hasattr(layer, name)][0]
    method = getattr(type(layer), inner)
    setattr(layer, inner, types.MethodType(lambda *a, **k: bend(method(*a, **k)), layer))


def patched_class(model, layer):
    kind, method = type(layer), type(layer).forward
    kind.forward = lambda *a, **k: bend(method(*a, **k))
    return types.SimpleNamespace(remove=lambda: setattr(kind, "forward", method))


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.gain = layer, nn.Parameter(torch.tensor(0.7))
        # Their parents read these.
        self.p, self.in_features = getattr(layer, "p", None), getattr(layer, "in_features", None)

    def forward(self, values, **options):
        return self.gain * bend(self.layer(values, **options))


def wrapped(model, layer):
    replace(model, layer, Wrapped(layer))


def reparametrized(model, layer):
    if isinstance(layer, nn.Conv2d | nn.Linear):
        parametrizations.weight_norm(layer)


def weight_normed(model, layer):
    if isinstance(layer, nn.Conv2d | nn.Linear):
        nn.utils.weight_norm(layer)


def pruned(model, layer):
    if getattr(layer, "weight", None) is not None:
        prune.l1_unstructured(layer, "weight", 0.5)


def scripted(model, layer):
    if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
        replace(model, layer, torch.jit.script(layer))


def zero_weight(model, layer):
    if getattr(layer, "weight", None) is not None:
        layer.weight.data[0] = 0


def evaluated(model, layer):
    layer.eval()


def other_options(model, layer):
    options = {
        nn.BatchNorm2d: {"momentum": None},
        nn.MaxPool2d: {"ceil_mode": True},
        nn.Conv2d: {"padding_mode": "circular"},
        nn.Dropout: {"p": 0.3},
        timm.layers.Attention: {"fused_attn": False, "scale": 2.0},
        timm.models.VisionTransformer: {"global_pool": "avg"},
    }
    vars(layer).update(options.get(type(layer), {}))


def shared(model, layer):
    if isinstance(layer, nn.Conv2d) and layer.in_channels == layer.out_channels:
        replace(model, layer, nn.Sequential(layer, layer))
    if isinstance(layer, nn.Sequential) and type(layer[0]).__name__ == "Block":
        layer[1] = layer[0]


EDITS = [forward_hook, pre_hook, backward_hook, global_hook, subclass, override, patched_class, wrapped]
EDITS += [reparametrized, weight_normed, pruned, scripted, zero_weight, evaluated, other_options, shared]

# Each use is what a step does with the model and the images.


def called(model, images):
    return model(images)


def twice(model, images):
    return model(images) * model(images.flip(0))


def tied(model, images):
    return model(images - images.detach() + (images > 1))


def in_parts(model, images):
    if hasattr(model, "forward_features"):
        return model.forward_features(images)
    return model[0](images) if isinstance(model, nn.Sequential) else model.whiten(images)


def contiguous(model, images):
    return model(images.clone(memory_format=torch.contiguous_format)).view(len(images), -1)


def recomputed(model, images):
    return checkpoint(model, images, use_reentrant=False)


def recomputed_reentrantly(model, images):
    return checkpoint(model, images, use_reentrant=True)


def other_weights(model, images):
    return torch.func.functional_call(model, {name: -2 * p for name, p in model.named_parameters()}, images)


def second_derivative(model, images):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return torch.autograd.grad(model(images).cos().sum(), images, create_graph=True)[0]


def forward_derivative(model, images):
    with forward_ad.dual_level(), nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(images, images.cos()))).tangent
    return tangent.detach() * model(images)


def mapped(model, images):
    return torch.func.vmap(model.eval())(torch.stack([images, -images]))


def copied(model, images):
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    assert all(layer._compiled_call_impl is None for layer in twin.modules())
    nn.init.normal_(list(twin.parameters())[-1])
    return model(images) * twin(images)


def traced(model, images):
    return torch.jit.trace(model.eval(), images[:1], check_trace=False)(images)


def scripted_whole(model, images):
    return torch.jit.script(model.eval())(images) if isinstance(model, nn.Sequential) else model(images)


USES = [twice, tied, in_parts, contiguous, recomputed, recomputed_reentrantly, other_weights]
USES += [second_derivative, forward_derivative, mapped, copied, traced, scripted_whole]
