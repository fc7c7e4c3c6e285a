"""Trains what a problem file describes, as an ordinary run."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from safetensors.torch import save as serialized
from xxhash import xxh3_64

from cifarlab.analysis.terminal import TerminalProgress
from cifarlab.api.run import Run
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError, in_notebook, say
from cifarlab.experiment import resolve
from cifarlab.files import Root, project_root, replacing
from cifarlab.formats.layered import problem as layered
from cifarlab.formats.layered.dense import dense_network, tie_in_place
from cifarlab.formats.layered.weights import load_weights, npy_path, save_weights
from cifarlab.training import setup

# At a constant rate the weights never settle, so long runs validate and keep their recent average.
AVERAGED_FROM_STEPS, AVERAGE_DECAY = 1000, 0.99


def train_problem(
    path: str | Path,
    *,
    save: str | Path | None = None,
    visual: bool = False,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Train to the end. `save` names a weights file in the original's format; the rest is `prepare_problem`'s.

    The weights saved are the run's best, which are also the ones that it tests and predicts with.
    """
    if save is not None and not os.access(npy_path(save).parent, os.W_OK):
        raise CifarlabError(
            f"Cannot write {npy_path(save)}: its folder is missing or read-only. Choose another."
        )
    run = prepare_problem(path, **options)
    try:
        if visual and not in_notebook():
            _fit_with_plots(run, progress)
        else:
            run.fit(progress=progress or visual)
    finally:
        if save is not None and run.trainer.best is not None:
            say(f"Saved the weights to {save_weights(run.predictor.model, save)}.")
    return run


def prepare_problem(
    path: str | Path, *, data: Any = None, load: str | Path | None = None, root: Root = None, **options: Any
) -> Run:
    """The run, not yet trained. `data` and the keywords of `cl.train` override the file."""
    problem = layered.read_problem(path)
    placing = {key: options.pop(key) for key in ("name", "device", "overwrite") if key in options}
    settings = problem.settings()
    if options.get("budget") or options.get("steps"):
        settings["epochs"] = None
    experiment, _ = resolve(**settings | options)
    if experiment.model != layered.MODEL:
        raise CifarlabError(
            f"{path} defines its own layers, so model cannot be {experiment.model!r}. Leave it out."
        )
    data = _own_data(problem, Path(path).expanduser(), root) if data is None else load_data(data, root=root)
    data = data.at_size(experiment.image_size)
    layered.check_sizes(
        problem, path, data.name, setup.input_shape(data, experiment), setup.output_count(data)
    )
    examples = min(len(data.train), experiment.limit or len(data.train)) * (experiment.epochs or 0)
    if (
        experiment.val_fraction
        and (experiment.steps or examples / experiment.batch_size) >= AVERAGED_FROM_STEPS
    ):
        settings["ema"] = AVERAGE_DECAY
    if load is not None:
        settings["init_from"] = _as_state_dict(problem, load, root)
    return Run(data, root=root, **placing, **settings | options)


def _own_data(problem: layered.Problem, path: Path, root: Root) -> Any:
    beside = path.parent / problem.dataset
    try:
        return load_data(beside if beside.exists() else problem.dataset, root=root)
    except CifarlabError as error:
        raise CifarlabError(f"{path}: dataset is {problem.dataset!r}. {error}") from None


def _as_state_dict(problem: layered.Problem, weights: str | Path, root: Root) -> Path:
    """A copy that `init_from` reads. It is named by its content, so the same weights give the same run."""
    network = dense_network(**problem.model_args()).double()
    load_weights(network, weights)
    tie_in_place(list(network.parameters()), problem.weight_tying)
    content = serialized(network.state_dict())
    path = project_root(root) / "checkpoint" / ".loaded" / f"{xxh3_64(content).hexdigest()}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)
    return path


def _fit_with_plots(run: Run, progress: bool) -> None:
    from cifarlab.api.problem_plots import ProblemPlots

    plots = ProblemPlots(run.name, run.store.folder / "live.png", bool(run.data.classes))
    bar = TerminalProgress(run.trainer) if progress and run.status == "unfinished" else None
    try:
        with closing(run.steps()) as steps:
            for step in steps:
                plots.update(run.trainer.rows)
                if bar:
                    bar.update(step)
    finally:
        if bar:
            bar.close()
        plots.close(run.trainer.rows)
