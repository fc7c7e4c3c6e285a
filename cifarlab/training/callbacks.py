"""The Callback seam: code that acts at fixed moments of training, with state that is saved."""

from collections.abc import Callable
from typing import Any

from cifarlab.errors import CifarlabError, did_you_mean


class Callback:
    """Override any of these. Each gets the `TrainingState`. Attributes that hold data are saved with the run."""

    def check_run(self, training: Any) -> None:
        """Before the run is made: raise `CifarlabError` if this callback cannot serve it."""

    def set_up(self, training: Any) -> None:
        """Before the first step, and again on resuming, when `training.resumed` is true."""

    def before_step(self, training: Any) -> None:
        """`training.lr` and `training.size` may still be changed."""

    def after_backward(self, training: Any) -> None:
        """The whole batch's gradients are there, not yet clipped or applied."""

    def after_step(self, training: Any) -> None:
        """The weights have moved, and `training.step` counts this step."""

    def before_validation(self, training: Any) -> None:
        """`training.scored` is about to be validated."""

    def after_validation(self, training: Any) -> None:
        """The new row is `training.rows[-1]`."""


HOOKS = tuple(name for name in vars(Callback) if not name.startswith("_"))


def hooks_of(thing: Any) -> dict[str, Callable[[Any], None]]:
    """Those that it defines itself. It need not derive from `Callback`."""
    found = {name: getattr(thing, name) for name in HOOKS if hasattr(thing, name)}
    return {k: hook for k, hook in found.items() if getattr(hook, "__func__", 0) is not vars(Callback)[k]}


def check_hooks(thing: Any, hooks: tuple[str, ...] = HOOKS) -> None:
    """A misspelt hook would never be called."""
    kind, known = type(thing).__name__, f"Its hooks can be {', '.join(hooks)}."
    for name in vars(type(thing)).keys() - {*hooks}:
        if name.startswith(("before_", "after_", "on_")) or name in ("setup", "set_up"):
            raise CifarlabError(f"{kind}.{name} would never be called.{did_you_mean(name, hooks)} {known}")
    if not any(hasattr(thing, name) for name in hooks):
        raise CifarlabError(f"{getattr(thing, '__name__', kind)} has no hook, so it does nothing. {known}")
