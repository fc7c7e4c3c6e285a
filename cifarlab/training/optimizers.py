"""Makes the optimiser and the loss that an experiment names."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Code, Experiment
from cifarlab.models import backbones
from cifarlab.models.build import accepted, call
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.training.hardware import Hardware
from cifarlab.training.muon import FilterMuon

Loss = Callable[[Tensor, Tensor], Tensor]
OF_THIS_DEVICE = ("lr", "fused", "foreach", "capturable")
OWN_OPTIMIZERS = ("adamw", "sgd", "muon")


def torch_class(setting: str, name: str, home: Any, base: type, own: tuple[str, ...]) -> Any:
    """The subclass of `base` in the torch module `home` with this name, in any letter case."""
    classes = {
        key: found
        for key, found in vars(home).items()
        if isinstance(found, type) and issubclass(found, base) and found is not base and key[0] != "_"
    }
    for key, found in classes.items():
        if key.lower() == name.lower():
            return found
    raise CifarlabError(
        f"{setting} is {name!r}.{did_you_mean(name, [*own, *classes])} "
        f"Use {', '.join(own)}, or a class name from {home.__name__}."
    )


def make_loss(experiment: Experiment, code: Code, regression: bool) -> Loss:
    loss = code.get("loss")
    if loss is None and experiment.loss == "cross-entropy":
        if regression:
            return functional.mse_loss
        if not experiment.loss_args:
            return partial(functional.cross_entropy, label_smoothing=experiment.label_smoothing)
        loss = nn.CrossEntropyLoss
    if loss is None:
        loss = torch_class("loss", experiment.loss, nn, nn.modules.loss._Loss, ("cross-entropy",))
    arguments = dict(experiment.loss_args)
    if not isinstance(loss, type):
        return partial(loss, **arguments) if arguments else loss
    if isinstance(arguments.get("weight"), list):
        arguments["weight"] = torch.tensor(arguments["weight"], dtype=torch.float32)
    return call("loss", loss, **accepted(loss, {"label_smoothing": experiment.label_smoothing}) | arguments)


@cache
def _quick_to_start(kind: Any) -> Any:
    """The optimiser without torch's guards for compiled steps, whose imports take over a second. Ours never are."""
    guarded = ("add_param_group", "state_dict", "load_state_dict", "step")
    methods = {name: torch.no_grad()(inspect.unwrap(getattr(kind, name))) for name in guarded}
    return type(kind.__name__, (kind,), methods)


def make_optimizer(
    model: nn.Module, experiment: Experiment, code: Code, hardware: Hardware, batch_size: int
) -> tuple[torch.optim.Optimizer, float]:
    """The optimiser, and its peak rate: the experiment's, unless the user's own factory fixes another."""
    name, factory = experiment.optimizer, code.get("optimizer")
    offered: dict[str, Any] = {key: getattr(experiment, key) for key in ("lr", "weight_decay", "momentum")}
    trained: Any = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise CifarlabError(
            f"model {experiment.model} has no weights to train. Lower freeze, or unfreeze some."
        )
    if factory is not None and not callable(factory):
        raise CifarlabError(
            "optimizer is already bound to weights, but a run trains its own copy of the model. Pass the "
            "class, as in optimizer=torch.optim.SGD, or a function of (params, lr)."
        )
    if name == "muon" and isinstance(model, FastCnn):
        factory, trained = _quick_to_start(FilterMuon), model
        offered |= {
            "batch_size": batch_size,
            "half_type": torch.bfloat16 if hardware.precision == "bfloat16" else None,
        }
    elif name == "muon":
        from timm.optim import Muon

        factory, trained = Muon, _groups(model, experiment)
    elif factory is None:
        factory = torch_class("optimizer", name, torch.optim, torch.optim.Optimizer, OWN_OPTIMIZERS)
        offered["fused"] = hardware.fuses_optimizers and name.lower() in ("adam", "adamw", "sgd") or None
        if name in OWN_OPTIMIZERS or experiment.layer_decay < 1:
            trained = _groups(model, experiment)
        if name in OWN_OPTIMIZERS:
            factory = _quick_to_start(factory)
            offered |= {"betas": (experiment.momentum, 0.999), "nesterov": experiment.momentum > 0}
    passed = accepted(factory, offered) | experiment.optimizer_args
    try:
        optimizer = call("optimizer", factory, trained, **passed)
    except ValueError as error:
        raise CifarlabError(f"optimizer {name} refuses its settings: {error}.") from error
    return optimizer, float(passed.get("lr", optimizer.param_groups[0]["lr"]))


def _groups(model: nn.Module, experiment: Experiment) -> list[dict[str, Any]]:
    """Biases, norms and embeddings are not decayed, and a backbone's lower layers learn more slowly."""
    depths = (
        backbones.layer_numbers(model) if experiment.layer_decay < 1 and backbones.is_backbone(model) else {}
    )
    deepest = max(depths.values(), default=0)
    exempt: set[str] = getattr(model, "no_weight_decay", set)()
    members: dict[tuple[int, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            decayed = parameter.ndim > 1 and name not in exempt
            members.setdefault((deepest - depths.get(name, deepest), decayed), []).append(parameter)
    lr = experiment.optimizer_args.get("lr", experiment.lr)
    return [
        {"params": parameters, "lr": lr * experiment.layer_decay**below}
        | ({} if decayed else {"weight_decay": 0.0})
        for (below, decayed), parameters in members.items()
    ]


def restore(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Load a state that may come from another device."""
    for stored, group in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        stored |= {key: value for key, value in group.items() if key in OF_THIS_DEVICE or key not in stored}
    rates = [group["lr"] for group in optimizer.param_groups]
    optimizer.load_state_dict(saved)
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
    for parameter, state in optimizer.state.items():
        for key, value in state.items():
            # Fused steps walk the memory of a weight and its state side by side, whatever their strides.
            if isinstance(value, Tensor) and value.ndim > 1 and value.shape == parameter.shape:
                state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
