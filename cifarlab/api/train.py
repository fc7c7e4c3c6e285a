"""Training an experiment, and opening one that was trained."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cifarlab.analysis.observers import choose_observers
from cifarlab.api.compare import RunGroup
from cifarlab.api.run import Run
from cifarlab.checking import checked
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import CODE_SETTINGS, Experiment, is_problem, read_config, separate_code
from cifarlab.files import Root
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.reopening import matching_data
from cifarlab.stored.store import RunStore


def train(
    data: Any = None,
    recipe: str | None = None,
    *,
    config: str | Path | None = None,
    name: str | None = None,
    seeds: int | Iterable[int] | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Train an experiment to its end and return its Run, or with `seeds` a RunGroup.

    The same experiment again resumes or returns its run.

    Args:
        data: Anything that `load_data` takes. By default the four npy files, else CIFAR-10.
        recipe: Named settings: 'vit' (the default), 'cnn', 'probe' and others.
        config: A YAML file of settings, which override the recipe's, or a problem file.
        name: The run's name; one is made up if none is given.
        seeds: Repeat the experiment with this many seeds, or with these.
        options: `root`, `device`, `overwrite`, `log_to`, and any setting of `Experiment`. `model`, `loss`,
            `optimizer`, `augment`, `step`, `callbacks` and `metric` also take your own objects.
    """
    if seeds is not None:
        return _train_seeds(data, name, seeds, recipe=recipe, config=config, progress=progress, **options)
    if config is None or not is_problem(config):
        return Run(data, recipe, config=config, name=name, **options).fit(progress)
    if recipe is not None:
        raise CifarlabError(f"{config} is a problem file, which takes no recipe. Leave the recipe out.")
    from cifarlab.api.problem import train_problem

    return train_problem(config, data=data, name=name, progress=progress, **options)


def _train_seeds(data: Any, name: str | None, seeds: Any, seed: Any = None, **options: Any) -> RunGroup:
    if isinstance(seeds, int):
        seed = read_config(options["config"]).get("seed", 0) if seed is None else seed
        first = checked(Experiment, {"seed": seed}).seed
        seeds = range(first, first + seeds)
    chosen = list(seeds) if isinstance(seeds, Iterable) else []
    if not chosen or len(set(chosen)) < len(chosen):
        raise CifarlabError("seeds should be a count of at least 1, or a list of different seeds.")
    if data is not None:
        data = load_data(data, root=options.get("root"))
    runs: list[Run] = []
    for seed in chosen:
        runs.append(train(data, name=name and f"{name}-seed{seed}", seed=seed, **options))
        runs[-1].loop.join_group(name or f"{runs[0].name}-seeds")
    return RunGroup(runs)


def open_run(
    name: str | None = None,
    root: Root = None,
    *,
    data: Any = None,
    device: str | None = None,
    log_to: Any = None,
    **code: Any,
) -> Run:
    """A stored run, by default the latest.

    Give `data` if the run's own was in memory or has moved, and your own `model`, `step` and so on
    if they cannot be imported. Its history needs none of them.
    """
    if unknown := ", ".join(sorted(code.keys() - CODE_SETTINGS)):
        raise CifarlabError(f"open_run takes no {unknown}: a stored run's settings are fixed.")
    store = RunStore.latest(root) if name is None else RunStore.named(name, root)
    if data is not None:
        data = matching_data(store, store.record(), load_data(data, root=root))
    return Run.of(RunLoop(store, data, separate_code(code)[1], device), choose_observers(log_to))
