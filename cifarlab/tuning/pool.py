"""Choosing the workers of a search or a grid, and keeping several tasks going on them."""

from collections.abc import Collection, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any

from cifarlab.errors import CifarlabError
from cifarlab.tuning.task import Workshop
from cifarlab.tuning.workers import Processes, gpu_count

if TYPE_CHECKING:
    from cifarlab.tuning.cluster import Cluster

    Workers = Workshop | Processes | Cluster  # Each can `train(task)` in as many `slots` at once.

POLL_SECONDS = 0.1
Life = Generator[Future[Any] | None, None, None]  # The stages of one run, one after another.


def check_workers(count: int | None, cluster: Any) -> None:
    if cluster is not None and count is not None:
        raise CifarlabError("workers is given, but a cluster has its own workers. Keep one.")


def open_workers(
    workshop: Workshop, count: int | None, cluster: Any, key: str, sides: Collection[int | None] = ()
) -> AbstractContextManager["Workers"]:
    """`key` tells this work from any other on a cluster, and `sides` are the image sizes that it will need."""
    count = count or gpu_count(workshop.device)
    if cluster is None and count < 2:
        return nullcontext(workshop)
    workshop = workshop.portable(sides)
    if cluster is None:
        return closing(Processes(workshop, count))
    try:
        from cifarlab.tuning.cluster import Cluster
    except ImportError as error:
        raise CifarlabError("A cluster needs Dask: pip install 'cifarlab[cluster]'.") from error
    return closing(Cluster(workshop, cluster, key))


def advance(lives: Iterable[Life]) -> None:
    """Move each on by a step or, if all are in other processes, wait a moment for one of them."""
    awaited = [next(life, None) for life in list(lives)]
    if None not in awaited:
        wait(filter(None, awaited), POLL_SECONDS, FIRST_COMPLETED)
