"""Trains what a problem file describes, as an ordinary run."""

import os
from pathlib import Path
from typing import Any

from cifarlab.api.preparing import load_once, prepare_run
from cifarlab.api.run import Run
from cifarlab.data.ingest.options import DATA_KEYS
from cifarlab.errors import CifarlabError, in_notebook, say
from cifarlab.files import Root
from cifarlab.formats.layered.dense import npy_path, save_weights
from cifarlab.formats.layered.problem import as_recipe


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
    target = None if save is None else npy_path(save)
    if target and not os.access(target.parent, os.W_OK):
        raise CifarlabError(f"Cannot write {target}: its folder is missing or read-only. Choose another.")
    if visual and not in_notebook():
        options["log_to"] = [options.get("log_to"), "cifarlab.analysis.window:CurveWindow"]
    run = prepare_problem(path, **options)
    try:
        return run.fit(progress=progress or (visual and in_notebook()))
    finally:
        if target and run.loop.progress.best is not None:
            say(f"Saved the weights to {save_weights(run.predictor.model, target)}.")


def prepare_problem(
    path: str | Path, *, data: Any = None, load: str | Path | None = None, root: Root = None, **options: Any
) -> Run:
    """The run, not yet trained. `data` and the keywords of `cl.train` override the file."""
    if data is None and (given := options.keys() & DATA_KEYS):
        raise CifarlabError(
            f"{path} names its own data. To read it with {min(given)}, give --data (data=) too."
        )
    data = load_once(data, options)
    settings = {key: value for key, value in options.items() if key not in ("name", "device", "overwrite")}
    data, recipe = as_recipe(Path(path), data, load, root, settings)
    return Run.of(*prepare_run(lambda *_: (None, recipe), data=data, root=root, **options))
