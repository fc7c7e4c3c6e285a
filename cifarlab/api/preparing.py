"""From what a user types to a run that is ready to train."""

from dataclasses import replace
from typing import Any

from cifarlab.analysis.observers import Observer, choose_observers
from cifarlab.data.augment import fit_notices
from cifarlab.data.dataset import Data
from cifarlab.data.harder.steps import Corruption
from cifarlab.data.ingest.options import take_data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import read_config, separate_code
from cifarlab.files import Root
from cifarlab.resolving import Recipes, Resolved, packaged, resolve
from cifarlab.stored import index
from cifarlab.stored.folder import check_name
from cifarlab.stored.lookup import find_or_make
from cifarlab.stored.loop import RunLoop
from cifarlab.stored.origin import find_start, run_named
from cifarlab.stored.reopening import recorded_object
from cifarlab.training.assembly import assemble
from cifarlab.training.setup import complete_code
from cifarlab.training.state import TrainingState

OF_THE_NETWORK = ("model", "model_args", "pretrained", "normalize", "image_size")


def prepare_run(
    recipes: Recipes = packaged,
    /,
    *,
    name: str | None = None,
    root: Root = None,
    device: str | None = None,
    overwrite: bool = False,
    **keywords: Any,
) -> tuple[RunLoop, list[Observer]]:
    if name is not None:
        check_name(name)
    resolved = _resolve(keywords, root, recipes)
    observers = choose_observers(resolved.log_to)
    data = data_of(resolved, root)
    # A run's own settings give its steps in place of a budget.
    if resolved.recipe == "auto" and resolved.experiment.budget:
        from cifarlab.auto.choosing import choose

        def under(plan: dict[str, Any]) -> Resolved:
            planned = _resolve(keywords | {"budget": plan["budget"]}, root, lambda *_: ("auto", plan))
            # They end it sooner, if there is time to spare.
            epochs = planned.experiment.epochs or plan["epochs"]
            return replace(planned, experiment=planned.experiment.model_copy(update={"epochs": epochs}))

        stores = [] if overwrite else index.planned(root)
        data, resolved = choose(data, resolved, under, stores, device)
    loop = find_or_make(data, resolved, name, root, device, overwrite)
    for notice in fit_notices(loop.experiment, loop.record.data["shape"], resolved.given):
        say(notice)
    return loop, observers


def unstored(root: Root = None, device: str | None = None, **keywords: Any) -> TrainingState:
    """The training state of these keywords, with no run behind it."""
    resolved = _resolve(keywords, root, packaged)
    experiment = resolved.experiment
    code = complete_code(experiment, resolved.code)
    return assemble(data_of(resolved, root), experiment, code, device, find_start(experiment, root))


def data_of(resolved: Resolved, root: Root) -> Data:
    data = load_data(resolved.data, root=root)
    if any(isinstance(step, Corruption) for step in data.harder):
        say(
            f"Only the test images of {data.name} are corrupted. Any run is tested on them by run.test(data)."
        )
    return data


def load_once(data: Any, keywords: dict[str, Any]) -> Any:
    """`data` for several runs to share. The options that it is loaded with are removed from `keywords`."""
    keywords["data"] = data
    request = take_data(read_config(keywords.get("config")), keywords)
    return None if request is None else {"what": load_data(request, root=keywords.get("root"))}


def _resolve(keywords: dict[str, Any], root: Root, recipes: Recipes) -> Resolved:
    in_file = read_config(config := keywords.get("config"))
    if "pipeline" in in_file:
        raise CifarlabError(f"{config} describes a search. Use --mode search, or cl.search(config=...).")
    given = in_file | {key: value for key, value in keywords.items() if value is not None}
    start = separate_code({"init_from": given.get("init_from")})[0]["init_from"]
    inherits = isinstance(start, str) and "model" not in given and recipes is packaged
    if not inherits or (earlier := run_named(start, root)) is None:
        return resolve(keywords, recipes)
    # Weights only fit the network that they came from, so that is the default.
    record, held = earlier.record(), getattr(given["init_from"], "loop", None)
    same = {key: record.settings[key] for key in OF_THE_NETWORK if given.get(key) is None}
    if "model" in record.code:
        same["model"] = recorded_object(earlier, record, "model", held.code.get("model") if held else None)

    def without_arguments(recipe: str | None, model: str | None) -> tuple[str | None, dict[str, Any]]:
        """Merged with the run's, the recipe's might describe another network."""
        name, values = packaged(recipe or record.recipe, model)
        return name, values | ({"model_args": {}} if "model_args" in same else {})

    return resolve({**keywords, **same}, without_arguments)
