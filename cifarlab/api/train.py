"""Training an experiment, and opening one that was trained."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cifarlab.analysis.fold_table import are_folds
from cifarlab.analysis.observers import choose_observers
from cifarlab.api.compare import RunGroup, by_group
from cifarlab.api.folds import FoldGroup
from cifarlab.api.preparing import load_once
from cifarlab.api.run import Run
from cifarlab.checking import checked
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import CODE_SETTINGS, Experiment, is_problem, read_config, separate_code
from cifarlab.files import Root
from cifarlab.stored.folder import check_name
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.reopening import matching_data
from cifarlab.stored.store import RunStore
from cifarlab.training.shared_features import SharedFeatures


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
    """Train an experiment to its end and return its Run, or with `seeds` a RunGroup, or with `folds` a FoldGroup.

    The same experiment again resumes or returns its run.

    Args:
        data: Anything that `load_data` takes. By default the four npy files, else CIFAR-10.
        recipe: Named settings: 'vit' (the default), 'cnn', 'probe' and others.
        config: A YAML file of settings, which override the recipe's, or a problem file.
        name: The run's name; one is made up if none is given.
        seeds: Repeat the experiment with this many seeds, or with these.
        options: `root`, `device`, `overwrite`, `log_to`, the options of `load_data`, and any setting of
            `Experiment`. `model`, `loss`, `optimizer`, `augment`, `step`, `callbacks` and `metric` also
            take your own objects.
    """
    stated = read_config(config) | options
    if stated.get("folds") is not None and stated.get("fold") is None:
        if seeds is not None:
            raise CifarlabError("seeds and folds each make a group of runs. Give one, or choose a fold too.")
        folds = checked(Experiment, {"folds": stated["folds"]}).folds or 0
        return _train_folds(data, name, folds, recipe=recipe, config=config, progress=progress, **options)
    if seeds is not None:
        return _train_seeds(data, name, seeds, recipe=recipe, config=config, progress=progress, **options)
    if config is None or not is_problem(config):
        return Run(data, recipe, config=config, name=name, **options).fit(progress)
    if recipe is not None:
        raise CifarlabError(f"{config} is a problem file, which takes no recipe. Leave the recipe out.")
    from cifarlab.api.problem import train_problem

    return train_problem(config, data=data, name=name, progress=progress, **options)


def seeds_of(seeds: Any, first: Any) -> list[int]:
    """`seeds` is a list, or how many to take from `first` on."""
    if isinstance(seeds, int):
        first = checked(Experiment, {"seed": first}).seed
        seeds = range(first, first + seeds)
    is_list = isinstance(seeds, Iterable) and not isinstance(seeds, str)
    chosen = [checked(Experiment, {"seed": seed}).seed for seed in seeds] if is_list else []
    if not chosen or len(set(chosen)) < len(chosen):
        raise CifarlabError("seeds should be a count of at least 1, or a list of different seeds.")
    return chosen


def _train_seeds(data: Any, name: str | None, seeds: Any, seed: Any = None, **options: Any) -> RunGroup:
    chosen = seeds_of(seeds, read_config(options["config"]).get("seed", 0) if seed is None else seed)
    data = load_once(data, options)
    runs: list[Run] = []
    for seed in chosen:
        runs.append(train(data, name=name and f"{name}-seed{seed}", seed=seed, **options))
        runs[-1].loop.join_group(name or f"{runs[0].name}-seeds")
    return RunGroup(runs)


def _train_folds(data: Any, name: str | None, count: int, **options: Any) -> FoldGroup:
    root, features, runs = options.get("root"), SharedFeatures(), list[Run]()
    earlier = _folds_to_replace(name, root) if name else []
    data, group = load_once(data, options), name
    for fold in range(count):
        options["fold"] = fold
        with features.in_use():
            runs.append(run := train(data, name=name and f"{name}-fold{fold}", **options))
        data, group = {"what": run.data}, group or _group_of(run)
        if not fold and options.get("overwrite"):  # Only now is it known that the new experiment works.
            for store in earlier:
                if store.name != run.name:
                    store.delete()
        run.loop.join_group(group)
    if val := runs[0].data.val:
        say(f"The folds were cut from the training split. No run has seen the {len(val):,} of data.val.")
    folds = FoldGroup.of(str(group), runs, features)
    folds.result()  # Now, while the data and the user's code are at hand.
    return folds


def _folds_to_replace(name: str, root: Root) -> list[RunStore]:
    """The group that has this name already. Anything else of that name would hide the new one."""
    stores = by_group(root).get(check_name(name), [])
    if RunStore(root, name).exists() or (stores and not are_folds(stores)):
        raise CifarlabError(f"'{name}' names a run or a group of seeds. Give the folds another name.")
    return stores


def _group_of(first: Run) -> str:
    """Folds that are found again keep the name that they were given."""
    group = first.loop.record.group
    return group if group and first.name == f"{group}-fold0" else f"{first.name}-folds"


def open_run(
    name: str | None = None,
    root: Root = None,
    *,
    data: Any = None,
    device: str | None = None,
    log_to: Any = None,
    **code: Any,
) -> Any:
    """A stored run, by default the latest, or the FoldGroup of this name.

    Give `data` if the run's own was in memory or has moved, and your own `model`, `step` and so on
    if they cannot be imported. Its history needs none of them.
    """
    if unknown := ", ".join(sorted(code.keys() - CODE_SETTINGS)):
        raise CifarlabError(f"open_run takes no {unknown}: a stored run's settings are fixed.")
    members = [] if name is None or RunStore(root, name).exists() else by_group(root).get(name, [])
    is_group = are_folds(members)
    stores = members if is_group else [RunStore.latest(root) if name is None else RunStore.named(name, root)]
    if data is not None:
        data = matching_data(stores[0], stores[0].record(), load_data(data, root=root))
    loops = [RunLoop(store, data, separate_code(code)[1], device) for store in stores]
    runs = [Run.of(loop, choose_observers(log_to)) for loop in loops]
    return FoldGroup.of(str(name), runs) if is_group else runs[0]
