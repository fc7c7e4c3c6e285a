"""A module instance described as JSON, so that its run can be opened later without pickle."""

import pkgutil
from typing import Any

import torch
from torch import nn

_INHERITED = frozenset(vars(nn.Module()))


def describe(module: nn.Module) -> dict[str, Any] | None:
    """The tree of classes, attributes and tensor shapes, or None if that would not capture the module."""
    parts = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    if len({id(tensor) for _, tensor in parts}) < len(parts):
        return None
    try:
        return _describe(module)
    except TypeError:
        return None


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _describe(module: nn.Module) -> dict[str, Any]:
    if module._forward_hooks or module._forward_pre_hooks or module._non_persistent_buffers_set:
        raise TypeError("hooks and unsaved buffers cannot be described")
    own = {name: value for name, value in vars(module).items() if name not in _INHERITED}
    return {
        "class": _path(type(module)),
        "attributes": {name: _encode(value) for name, value in own.items()},
        "parameters": {name: _form(tensor) for name, tensor in module._parameters.items()},
        "buffers": {name: _form(tensor) for name, tensor in module._buffers.items()},
        "children": {name: None if sub is None else _describe(sub) for name, sub in module._modules.items()},
    }


def _form(tensor: torch.Tensor | None) -> list[Any] | None:
    return None if tensor is None else [list(tensor.shape), str(tensor.dtype)[6:], tensor.requires_grad]


def _encode(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if type(value) in (tuple, torch.Size):
        return {"tuple": [_encode(item) for item in value]}
    if type(value) is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, type) and issubclass(value, nn.Module):
        return {"layer": _path(value)}
    if getattr(nn.functional, name := getattr(value, "__name__", ""), None) is value:
        return {"function": name}
    raise TypeError(f"{type(value)} cannot be described")


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items))
        case {"dict": pairs}:
            return dict(_decode(pairs))
        case {"layer": path}:
            return _module_class(path)
        case {"function": name}:
            return getattr(nn.functional, name)
    return value


def _module_class(path: str) -> type[nn.Module]:
    found = pkgutil.resolve_name(path)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ImportError(f"{path} is not a torch module class")
    return found


def rebuild(description: dict[str, Any], root_class: type[nn.Module] | None = None) -> nn.Module:
    """The described module with blank tensors, ready for its weights. No constructor of it is run."""
    kind = root_class or _module_class(description["class"])
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update({name: _decode(value) for name, value in description["attributes"].items()})
    for name, form in description["parameters"].items():
        blank = form and nn.Parameter(torch.zeros(form[0], dtype=getattr(torch, form[1])), form[2])
        module._parameters[name] = blank
    for name, form in description["buffers"].items():
        module._buffers[name] = form and torch.zeros(form[0], dtype=getattr(torch, form[1]))
    for name, child in description["children"].items():
        module._modules[name] = child and rebuild(child)
    return module
