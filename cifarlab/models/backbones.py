"""timm's networks, with a new head and at any image size, and the depth and order of any network's layers."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.models.catalogue import cached_file, hub_file, timm_entry
from cifarlab.models.importing import REMOTE_PREFIXES

SAFE_WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"


def is_backbone(model: nn.Module) -> bool:
    return hasattr(model, "pretrained_cfg") and hasattr(model, "forward_head")


def create_backbone(
    name: str, pretrained: bool, num_classes: int, input_shape: Sequence[int], arguments: dict[str, Any]
) -> nn.Module:
    import timm

    _, configuration = timm_entry(name)
    if configuration.fixed_input_size:
        arguments = {"img_size": tuple(input_shape[1:])} | arguments
    has_own_source = name.startswith(REMOTE_PREFIXES) or "pretrained_cfg_overlay" in arguments
    fetches = pretrained and not has_own_source
    if fetches and not configuration.has_weights:
        raise CifarlabError(f"timm has no weights for {name!r}. Set pretrained to false to train it anew.")
    try:
        if fetches and configuration.hf_hub_id and not configuration.hf_hub_filename:
            arguments = arguments | {"pretrained_cfg_overlay": _hub_weights(configuration.hf_hub_id)}
        model: Any = timm.create_model(name, pretrained=pretrained, num_classes=num_classes, **arguments)
        model.pretrained_cfg.pop("state_dict", None)  # Or every copy of the model would hold them twice.
    except ConnectionError as error:
        raise CifarlabError(
            f"The pretrained weights {configuration.hf_hub_id or name} are not on this machine and could not be "
            f"downloaded from huggingface.co: {error}. Connect to the internet once, or copy ~/.cache/huggingface "
            "from a machine that has them. To train without pretrained weights, use the recipe 'cnn' (--recipe cnn)."
        ) from error
    except OSError as error:
        raise CifarlabError(f"The weights of {name!r} could not be loaded: {error}") from error
    except TypeError as error:
        raise CifarlabError(f"model_args do not suit {name}: {error}.") from error
    if not hasattr(model, "get_classifier"):
        raise CifarlabError(
            f"{name} is an encoder, with no head to give classes. Choose a model that has one."
        )
    head = model.get_classifier()
    if pretrained and isinstance(head, nn.Linear):
        # timm keeps the old head when the class count happens to match; zeros also start with no bias.
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
    return model


def _hub_weights(repository: str) -> dict[str, Any]:
    """Where timm is to find the weights. Those on this machine are taken without asking the network."""
    from cifarlab.data.hub import NoSuchFile

    if cached_file(repository, SAFE_WEIGHTS) or not cached_file(repository, PICKLED_WEIGHTS):
        with suppress(NoSuchFile):
            return {"file": str(hub_file(repository, SAFE_WEIGHTS)), "custom_load": False}
    file = hub_file(repository, PICKLED_WEIGHTS)
    try:  # Given the file, older versions of timm would run whatever code it holds.
        return {"state_dict": torch.load(file, "cpu", weights_only=True), "custom_load": False}
    except Exception as error:  # A damaged pickle fails in many ways.
        raise OSError(f"{file} is damaged, or holds more than weights.") from error


def check_patches(model: nn.Module) -> None:
    """Refuse a ViT of timm or torchvision whose attention has a single patch to look at."""
    cutter: Any = next((part for part in model.modules() if hasattr(part, "patch_size")), None)
    # torchvision counts tokens, one of which is the class token.
    patches = getattr(cutter, "num_patches", getattr(cutter, "seq_length", 0) - 1)
    if patches == 1:
        raise CifarlabError(
            f"{type(model).__name__} cuts images into patches of {cutter.patch_size} pixels, which leaves a single "
            "patch at this image_size. Raise image_size or leave it unset, or choose a model with smaller patches."
        )


def _owner(key: str) -> tuple[str, str]:
    """The layer that a parameter belongs to, and its name there, even under weight_norm and its like."""
    layer, _, name = re.sub(r"parametrizations\.(\w+)\..*", r"\1", key).rpartition(".")
    return layer, name


def mixing_layers(model: nn.Module) -> dict[str, int]:
    """The name and output width of each layer that owns a weight matrix or kernel, as they were defined."""
    shapes = {
        _owner(key): (0, 0) if nn.parameter.is_lazy(p) else p.shape for key, p in model.named_parameters()
    }
    return {layer: shape[0] for (layer, name), shape in shapes.items() if "weight" in name and len(shape) > 1}


def layer_numbers(model: Any) -> dict[str, int]:
    """Each parameter's depth: 0 for the stem, and the largest number for the head."""
    if hasattr(model, "group_matcher"):
        from timm.models import group_parameters

        return group_parameters(model, model.group_matcher(coarse=False), reverse=True)
    depths = {layer: depth for depth, layer in enumerate(mixing_layers(model))}
    numbers, depth = {}, 0
    for key, _ in model.named_parameters():
        numbers[key] = depth = depths.get(_owner(key)[0], depth)  # A norm goes with the layer before it.
    return numbers


def layers_as_run(model: nn.Module, example: torch.Tensor) -> list[tuple[str, Any]]:
    """Each layer's name and the shape of its output, if it has one, in the order that they finish."""
    ran = []

    def note(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) and output else output
        ran.append((name, getattr(first, "shape", None)))

    with ExitStack() as afterwards, torch.no_grad():
        for name, layer in model.named_modules():
            afterwards.callback(setattr, layer, "training", layer.training)
            if not isinstance(layer, torch.jit.ScriptModule):  # It takes no hooks.
                afterwards.callback(layer.register_forward_hook(partial(note, name)).remove)
        model.eval()(example)
    return ran
