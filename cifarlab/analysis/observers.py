"""The Observer seam: code that reads a run as it trains, and is no part of its identity."""

from importlib.util import find_spec
from typing import Any

from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.models.importing import import_object, is_import_path
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.training.callbacks import check_hooks


class Observer:
    """Override any of these. `run` has the `name`, the `record`, the `progress` with its `rows`, and the `store`."""

    def start(self, run: RunLoop) -> None:
        """Each time that the run starts or goes on, and when it is asked for again after its end."""

    def after_step(self, run: RunLoop, step: Step) -> None:
        """`step` is what `run.steps()` yields."""

    def close(self, run: RunLoop) -> None:
        """When training ends, pauses or fails."""


def choose_observers(log_to: Any) -> list[Observer]:
    """From a name, a module:Name, an observer or its class, or a list of these."""
    if isinstance(log_to, list | tuple | None):
        return [observer for each in log_to or () for observer in choose_observers(each)]
    if log_to == "tensorboard":
        if not find_spec("tensorboard"):
            raise CifarlabError("log_to is 'tensorboard', which needs pip install 'cifarlab[tensorboard]'.")
        log_to = "cifarlab.analysis.tensorboard:TensorBoardLog"
    if isinstance(log_to, str):
        if not is_import_path(log_to):
            hint = did_you_mean(log_to, ["tensorboard"])
            raise CifarlabError(f"log_to is {log_to!r}.{hint} Use tensorboard, or your own observer.")
        log_to = import_object("log_to", log_to)
    observer = log_to() if isinstance(log_to, type) else log_to
    check_hooks(observer, ("start", "after_step", "close"))
    return [observer]
