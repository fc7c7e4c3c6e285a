"""From a name, a factory or an instance to a fresh network."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models import backbones, catalogue
from cifarlab.models.importing import import_object


def accepted(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the `offered` keywords that `function` names and has not bound already."""
    parameters = inspect.signature(function).parameters
    bound = getattr(function, "keywords", {})
    return {key: value for key, value in offered.items() if key in parameters and key not in bound}


def torch_class(setting: str, name: str, home: Any, base: type, own: tuple[str, ...]) -> Any:
    """The subclass of `base` in the torch module `home` with this name, in any letter case."""
    members = inspect.getmembers(home, inspect.isclass)
    classes = {key: found for key, found in members if base in found.__mro__[1:] and key[0] != "_"}
    for key, found in classes.items():
        if key.lower() == name.lower():
            return found
    raise CifarlabError(
        f"{setting} is {name!r}.{did_you_mean(name, [*own, *classes])} "
        f"Use {', '.join(own)}, or a class name from {home.__name__}."
    )


def call(setting: str, function: Callable[..., Any], *positional: Any, **keywords: Any) -> Any:
    """Call a factory, turning arguments that it does not take into a message."""
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError as error:
        name = getattr(function, "__name__", setting)
        raise CifarlabError(f"{setting}_args do not suit {name}: {error}.") from None
    return function(*positional, **keywords)


def copied(module: nn.Module) -> nn.Module:
    """A deep copy that trains as the original does."""
    # weight_norm, spectral_norm and pruning keep a computed weight, which deepcopy refuses.
    held = (value for layer in module.modules() for value in vars(layer).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    with torch.no_grad():  # TorchScript clones its parameters, and they must stay leaves.
        twin = copy.deepcopy(module, computed)
    trains = {name: old.requires_grad for name, old in module.named_parameters(remove_duplicate=False)}
    for name, new in twin.named_parameters():
        new.requires_grad = trains[name]
    return twin


def input_channels(model: nn.Module) -> int | None:
    """The channels that the model takes, if it states them as timm does, or starts with a convolution."""
    first = next(iter(backbones.mixing_layers(model)), None)
    layer: Any = dict(model.named_modules()).get(first)
    return getattr(model, "in_chans", None) or getattr(layer, "in_channels", None) or None


def _hides_num_classes(source: Any, arguments: dict[str, Any]) -> bool:
    """Whether this is a builder of torchvision or timm, which take num_classes through **kwargs."""
    home = getattr(getattr(source, "func", source), "__module__", None) or ""
    given = getattr(source, "keywords", {}) | arguments
    if home.startswith("torchvision.models.") and (given.get("weights") or given.get("pretrained")):
        return False  # Its published weights fix the classes.
    is_builder = home.startswith(("torchvision.models.", "timm.models."))
    return is_builder and "kwargs" in inspect.signature(source).parameters and "num_classes" not in given


def build_model(
    name: str, source: Any, arguments: dict[str, Any], outputs: int, shape: Sequence[int], pretrained: bool
) -> nn.Module:
    """`source` is the user's factory or instance, or None when `name` says which model is meant."""
    arguments = copy.deepcopy(arguments)
    offered: dict[str, Any] = {"num_classes": outputs, "input_shape": tuple(shape)}
    if source is None:
        if catalogue.is_timm_name(name):
            return backbones.create_backbone(name, pretrained, outputs, shape, arguments)
        source = import_object("model", catalogue.profile(name).builder)
        offered |= catalogue.profile(name).arguments
        if name != "cells":
            offered["genome"] = name
    if isinstance(source, nn.Module):
        if arguments:
            raise CifarlabError("model_args cannot change a module that is already built. Pass its class.")
        return copied(source)
    if not callable(source):
        raise CifarlabError(f"model is {source!r}. Give a name, a torch module or a function that makes one.")
    if catalogue.wants_colour(name):
        offered |= {"pretrained": pretrained, "image_size": shape[-1]}
    if _hides_num_classes(source, arguments):
        arguments["num_classes"] = outputs
    try:
        model = call("model", source, **accepted(source, offered) | arguments)
    except (TypeError, ValueError) as error:
        if name not in catalogue.BUILT_IN:
            raise  # The traceback leads into the user's own code.
        raise CifarlabError(f"model_args {arguments} do not suit {name}: {error}.") from error
    if not isinstance(model, nn.Module):
        raise CifarlabError(f"model {name} returned {type(model).__name__}, not a torch.nn.Module.")
    return model
