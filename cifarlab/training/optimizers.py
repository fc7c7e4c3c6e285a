"""Makes the optimiser that an experiment names, and sets its rates."""

import inspect
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment
from cifarlab.models import backbones
from cifarlab.models.build import accepted, call, torch_class
from cifarlab.models.zoo.fast_cnn import FastCnn
from cifarlab.training.hardware import Hardware
from cifarlab.training.muon import FilterMuon

Unused = dict[str, str]  # Settings that can have no effect, each with the reason.
OF_THIS_DEVICE = ("lr", "fused", "foreach", "capturable")
OWN_OPTIMIZERS = ("adamw", "sgd", "muon")


@cache
def _quick_to_start(kind: Any) -> Any:
    """The optimiser without torch's guards for compiled steps, whose imports take over a second. Ours never are."""
    guarded = ("add_param_group", "state_dict", "load_state_dict", "step")
    methods = {name: torch.no_grad()(inspect.unwrap(getattr(kind, name))) for name in guarded}
    return type(kind.__name__, (kind,), methods)


class Rates:
    """Sets the rate of each of an optimiser's groups, in the proportions that they were made with."""

    def __init__(self, optimizer: torch.optim.Optimizer, peak: float) -> None:
        self.optimizer, self.peak = optimizer, peak
        self._shares = [float(group["lr"]) / peak for group in optimizer.param_groups]
        self._on_device: tuple[Tensor, Tensor] | None = None

    def move_to(self, device: torch.device) -> None:
        """As tensors, rates can still change once a CUDA graph holds the step."""
        shares = torch.tensor(self._shares, device=device)
        self._on_device = shares, shares * self.peak
        for group, rate in zip(self.optimizer.param_groups, self._on_device[1].unbind(), strict=True):
            group.update({"lr": rate} | ({"capturable": True} if "capturable" in group else {}))

    def current(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def set(self, lr: float) -> None:
        if self._on_device:
            torch.mul(self._on_device[0], lr, out=self._on_device[1])
        else:
            for group, share in zip(self.optimizer.param_groups, self._shares, strict=True):
                group["lr"] = lr * share


def make_optimizer(
    model: nn.Module, thaws: bool, experiment: Experiment, factory: Any, hardware: Hardware, unused: Unused
) -> tuple[torch.optim.Optimizer, float]:
    """The optimiser, and its peak rate: the experiment's, unless the user's own factory fixes another."""
    name = experiment.optimizer
    settings = {key: getattr(experiment, key) for key in ("lr", "weight_decay", "momentum")}
    offered: dict[str, Any] = dict(settings)
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad or thaws}
    trained: Any = list(weights.values())
    if not any(weight.requires_grad for weight in trained):
        raise CifarlabError(f"model {experiment.model} has no weights to train. Unfreeze some.")
    if factory is not None and not callable(factory):
        raise CifarlabError(
            "optimizer is already bound to weights, but a run trains its own copy of the model. Pass the "
            "class, as in optimizer=torch.optim.SGD, or a function of (params, lr)."
        )
    shares, is_own = _rate_shares(model, experiment.layer_decay), factory is not None
    if not is_own and (name in OWN_OPTIMIZERS or shares):
        trained = _groups(model, weights, shares)
    if name == "muon" and isinstance(model, FastCnn):
        factory, trained = _quick_to_start(FilterMuon), model
        offered["batch_size"] = experiment.batch_size * experiment.accumulate
        offered["half_type"] = torch.bfloat16 if hardware.precision == "bfloat16" else None
        unused["layer_decay"] = "muon gives all the filters of fast-cnn one rate"
    elif name == "muon":
        from timm.optim import Muon

        factory = Muon
    elif factory is None:
        factory = torch_class("optimizer", name, torch.optim, torch.optim.Optimizer, OWN_OPTIMIZERS)
        if name.lower() in ("adam", "adamw", "sgd"):
            factory = _quick_to_start(factory)
            offered["fused"] = experiment.fast_paths and hardware.fuses_optimizers or None
        if name in OWN_OPTIMIZERS:
            offered |= {"betas": (experiment.momentum, 0.999), "nesterov": experiment.momentum > 0}
    passed = accepted(factory, offered) | experiment.optimizer_args
    taken = {"momentum": passed.get("betas", [None])[0]} | passed
    for key in (key for key, value in settings.items() if taken.get(key) != value):
        unused[key] = f"optimizer {name} takes no {key}, or has its own"
    try:
        optimizer = call("optimizer", factory, trained, **passed)
    except ValueError as error:
        raise CifarlabError(f"optimizer {name} refuses its settings: {error}.") from error
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise CifarlabError(f"optimizer {name} needs a closure, which is not supported. Use another.")
    peak = float(passed.get("lr", optimizer.defaults.get("lr") or optimizer.param_groups[0]["lr"]))
    if shares and not isinstance(optimizer, FilterMuon):
        optimizer.param_groups[:] = [
            group
            | {"params": [w for w in group["params"] if shares.get(w, 1) == share], "lr": group["lr"] * share}
            for group in optimizer.param_groups
            for share in dict.fromkeys(shares.get(weight, 1) for weight in group["params"])
        ]
    return optimizer, peak


def _rate_shares(model: nn.Module, layer_decay: float) -> dict[Tensor, float]:
    """Lower layers learn more slowly."""
    if layer_decay == 1:
        return {}
    depths = backbones.layer_numbers(model)
    top = max(depths.values(), default=0)
    return {w: layer_decay ** (top - depths.get(name, top)) for name, w in model.named_parameters()}


def _groups(model: nn.Module, weights: dict[str, nn.Parameter], shares: dict[Tensor, float]) -> list[Any]:
    """Biases, norms and embeddings are not decayed. Stored states rely on the groups' order."""
    exempt: set[str] = getattr(model, "no_weight_decay", set)()
    members: dict[tuple[Any, bool], list[Tensor]] = {}
    for name, weight in weights.items():
        members.setdefault((shares.get(weight), weight.ndim > 1 and name not in exempt), []).append(weight)
    return [{"params": each} | ({} if key[1] else {"weight_decay": 0.0}) for key, each in members.items()]


def admit_latecomers(optimizer: torch.optim.Optimizer, weights: list[Tensor]) -> None:
    """torch's fused SGD fails on a weight whose first gradient comes later than the others'."""
    is_fused_sgd = isinstance(optimizer, torch.optim.SGD) and optimizer.defaults.get("fused")
    if is_fused_sgd and 0 < len(optimizer.state) < len(weights):
        for weight in weights:
            if weight.grad is not None and weight not in optimizer.state:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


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
