"""From a name, a factory or an instance to a fresh network."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.models import backbones

BUILT_IN = {
    "fast-cnn": "cifarlab.models.zoo.fast_cnn:FastCnn",
    "simple-cnn": "cifarlab.models.zoo.simple_cnn:SimpleCnn",
    "vit-classic": "cifarlab.models.zoo.classic_vit:VIT",
    "design": "cifarlab.models.design.network:build_network",
    "cells": "cifarlab.models.zoo.cells:CellNetwork",
    "transformer": "cifarlab.models.zoo.cells:CellNetwork",
    "evolved-transformer": "cifarlab.models.zoo.cells:CellNetwork",
}


def is_import_path(name: str | None) -> bool:
    return name is not None and ":" in name and not name.startswith(backbones.REMOTE_PREFIXES)


def is_own(path: str) -> bool:
    """Whether an import path names cifarlab's code rather than the user's."""
    return path.startswith("cifarlab.")


def is_timm_name(name: str) -> bool:
    return name not in BUILT_IN and not is_import_path(name)


def import_object(setting: str, path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise CifarlabError(f"{setting} is {path!r}, which cannot be imported: {error}.") from error


def native_size(name: str, pretrained: bool) -> int | None:
    """The image side that a model expects when the experiment states none."""
    if is_timm_name(name):
        return backbones.native_size(name, pretrained, list(BUILT_IN))
    return backbones.USUAL_SIZE if name in ("vit-classic", BUILT_IN["vit-classic"]) else None


def wants_colour(name: str) -> bool:
    return is_timm_name(name) or name in ("vit-classic", BUILT_IN["vit-classic"])


def accepted(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the `offered` keywords that `function` names and has not bound already."""
    parameters = inspect.signature(function).parameters
    bound = getattr(function, "keywords", {})
    return {key: value for key, value in offered.items() if key in parameters and key not in bound}


def call(setting: str, function: Callable[..., Any], *positional: Any, **keywords: Any) -> Any:
    """Call a factory, turning arguments that it does not take into a message."""
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError as error:
        name = getattr(function, "__name__", setting)
        raise CifarlabError(f"{setting}_args do not suit {name}: {error}.") from None
    return function(*positional, **keywords)


def build_model(
    name: str,
    source: Any,
    arguments: dict[str, Any],
    num_classes: int,
    input_shape: Sequence[int],
    pretrained: bool,
) -> nn.Module:
    """`source` is the user's factory or instance, or None when `name` says which model is meant."""
    if isinstance(source, nn.Module):
        if arguments:
            raise CifarlabError("model_args cannot change a module that is already built. Pass its class.")
        return copy.deepcopy(source)
    arguments = copy.deepcopy(arguments)
    offered: dict[str, Any] = {"num_classes": num_classes, "input_shape": tuple(input_shape)}
    if source is None:
        if is_timm_name(name):
            try:
                return backbones.create_backbone(name, pretrained, num_classes, input_shape, arguments)
            except TypeError as error:
                raise CifarlabError(f"model_args do not suit {name}: {error}.") from error
        source = import_object("model", BUILT_IN.get(name, name))
        offered["genome"] = name
        if name == "cells":
            del offered["genome"]
    if not callable(source):
        raise CifarlabError(
            f"model is {source!r}. Give a name, a torch module, or a function that makes one."
        )
    if wants_colour(name):
        offered |= {"pretrained": pretrained, "image_size": input_shape[-1]}
    try:
        model = call("model", source, **accepted(source, offered) | arguments)
    except (TypeError, ValueError) as error:
        if name not in BUILT_IN:
            raise  # The traceback leads into the user's own code.
        raise CifarlabError(f"model_args {arguments} do not suit {name}: {error}.") from error
    if not isinstance(model, nn.Module):
        raise CifarlabError(f"model {name} returned {type(model).__name__}, not a torch.nn.Module.")
    return model
