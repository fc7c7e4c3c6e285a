"""A search as it was asked for, checked before anything is trained or written."""

import json
import time
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import torch
from optuna.samplers import BaseSampler
from pydantic import BaseModel, BeforeValidator, Field

import cifarlab
from cifarlab.checking import checked
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Code, Experiment, Seconds, import_path, read_recipe
from cifarlab.files import Root
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.models import build, importing
from cifarlab.models.design.layers import plan
from cifarlab.models.zoo.simple_cnn import simple_cnn_layers
from cifarlab.resolving import Resolved, packaged, resolve
from cifarlab.stored.origin import find_start, run_named
from cifarlab.stored.rehearsal import Evidence, rehearse
from cifarlab.stored.store import BEST
from cifarlab.training import setup
from cifarlab.training.balance import balancing, settled
from cifarlab.training.metrics import choose_metric
from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.folder import PLANNED, SearchRecord
from cifarlab.tuning.genes import Point, draw_point, seeded
from cifarlab.tuning.hurdles import FINALISTS, SHORTEST_PHASE, HurdlePruner
from cifarlab.tuning.samplers import NoRepeats, RandomSearch
from cifarlab.tuning.space import Space

ALGORITHMS = {"evolution": EvolutionSampler, "random": RandomSearch, "tpe": NoRepeats}
DEFAULT_TRIALS, TRIALS_ASSUMED_FOR_A_BUDGET, MAX_TRIALS = 20, 60, 100_000
DRAWS_FOR_A_START = 300
USUAL_VAL_FRACTION = Experiment.model_fields["val_fraction"].default
DECIDE_WHAT_IS_USED = {"recipe", "model", "optimizer", "loss", "schedule", "step", "freeze"}
Settings = dict[str, Any]


class EvolutionOptions(BaseModel, extra="forbid"):
    population: int | None = Field(None, ge=1)
    tournament: int | None = Field(None, ge=1)
    mutation: float | None = Field(None, ge=0, le=1)
    candidates: int = Field(16, ge=1, le=1000)


class HurdleOptions(BaseModel, extra="forbid"):
    stages: list[int] | None = None
    phase: int | None = Field(None, ge=1)
    finalists: int = Field(FINALISTS, ge=1)


def _hurdle_options(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return {"stages": list(value)}
    return ({} if value else None) if isinstance(value, bool) else value


class Options(BaseModel, extra="forbid", allow_inf_nan=False):
    """The arguments of a search that are not settings of its runs."""

    space: str | None = None
    algorithm: Any = "evolution"
    algorithm_args: dict[str, Any] = {}
    hurdles: Annotated[dict[str, Any] | None, BeforeValidator(_hurdle_options)] = None
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    budget: Seconds | None = None
    max_parameters: int | None = Field(None, ge=1)
    start: Any = None
    workers: int | None = Field(None, ge=1, le=256)


class Request:
    """A search that is `stored` goes on with the recipes that it was made with. `order` is for the Space."""

    def __init__(
        self,
        data: Data,
        options: Options,
        settings: Settings,
        root: Root,
        stored: SearchRecord | None = None,
        order: list[str] | None = None,
    ) -> None:
        self.data, self.options, self.settings, self.root = data, options, settings, root
        self._recipes, self._suited = (dict(stored.recipes), dict(stored.suited)) if stored else ({}, {})
        self.space = Space(options.space, settings, options.start, options.max_parameters, order)
        self.balancing: dict[str, Any] = {}  # The examples decide it, for all trials alike.
        self._examples = [self.resolved(point) for point in self.space.examples()]
        self._experiments = [each.experiment for each in self._examples]
        self._first = self._experiments[0]
        self.sides = set(map(setup.input_side, self._experiments))
        self._sized = self.data_for(self._first)
        self.balancing = balancing(self._sized, self._experiments)
        self._counts: dict[tuple[Any, ...], int] = {}
        if not self.space.genes:
            raise CifarlabError("Nothing varies. Give a setting a list or a range, as in lr=[0.001, 0.01].")
        if not self._sized.classes:
            raise CifarlabError(f"'{data.name}' has no classes, which a search needs. Use cl.train.")
        if any(example.recipe == "auto" for example in self._examples):
            raise CifarlabError(
                "The recipe 'auto' does its own choosing. Search around another, such as 'vit-tiny'."
            )
        if any(example.folds for example in self._experiments):
            raise CifarlabError(
                "folds is given, but a search ranks its trials on one validation split. Leave it out, "
                "and cross-validate the winner with cl.train(data, **study.settings(), folds=5)."
            )
        if not self._first.val_fraction:
            raise CifarlabError("val_fraction is 0, but a search ranks by validation accuracy. Use 0.1.")
        for example in self._experiments:
            if example.model == "simple-cnn":
                simple_cnn_layers(example.model_args.get("desc"), 2, self._sized.shape)
        self._start = self._starting_point(self.space.start) if self.space.start else None
        self._own_sampler = self._import_sampler()

    def resolved(self, point: Point) -> Resolved:
        resolved = resolve(self.space.settings(point), self._recipe)
        resolved = replace(resolved, experiment=settled(resolved.experiment, self.balancing))
        # Trials have a root of their own, so the project's run that they start from is named by its path.
        if origin := run_named(resolved.experiment.init_from, self.root):
            update = {"init_from": str(origin.folder / BEST)}
            resolved = replace(resolved, experiment=resolved.experiment.model_copy(update=update))
        # A setting may rightly serve only some of the optimisers, losses and so on that are tried.
        is_lenient = self.space.genes.keys() & DECIDE_WHAT_IS_USED
        return replace(resolved, given=frozenset()) if is_lenient else resolved

    def data_for(self, experiment: Experiment) -> Data:
        return self.data.at_size(setup.input_side(experiment))

    def allow(self, point: Point) -> bool:
        cap = self.options.max_parameters
        return self.space.allow(point) and (cap is None or self._count_parameters(point) <= cap)

    def why_nothing_fits(self) -> str:
        if not self._counts:
            return "No design in this space can be built. Widen it."
        cap, smallest = self.options.max_parameters, min(self._counts.values())
        return f"max_parameters is {cap:,}, but the smallest design found has {smallest:,}. Raise it."

    def sampler(self, stored: dict[str, Any]) -> RandomSearch:
        space, own = self.space, self._own_sampler
        kind = partial(NoRepeats, own) if own else ALGORITHMS[self.options.algorithm]
        return kind(**stored, genes=space.genes, identify=space.identify, allow=self.allow, start=self._start)

    def new_record(self) -> SearchRecord:
        options = self.options
        trials = options.trials or (None if options.budget else DEFAULT_TRIALS)
        expected = trials or TRIALS_ASSUMED_FOR_A_BUDGET
        sampler: dict[str, Any] = {"seed": min(example.seed for example in self._experiments)}
        if options.algorithm == "evolution":
            given = checked(EvolutionOptions, options.algorithm_args, "algorithm_args.").model_dump()
            scaled = EvolutionSampler(trials=expected, **given)
            sampler |= given | {"population": scaled.size, "tournament": scaled.tournament}
        hurdles = checked(HurdleOptions, options.hurdles or {}, "hurdles.")
        # Under a time budget nobody knows how many trials will fit, so the clock spaces the hurdles.
        paced = trials is None and hurdles.phase is None
        hurdles.phase = SHORTEST_PHASE if paced else hurdles.phase
        name = self._first.metric or self.balancing["metric"]
        metric = choose_metric(name, _code(self._examples[0]).get("metric"), False)
        planned, has_objects = _as_json(self._plan())
        return SearchRecord(
            cifarlab=cifarlab.__version__,
            created=time.time(),
            plan=planned,
            recipes=self._recipes,
            suited=self._suited,
            metric=metric.described,
            balancing=self.balancing,
            sampler=sampler,
            pruner=None if options.hurdles is None else self._pruner(hurdles, expected),
            paced_by_time=paced,
            finalists=hurdles.finalists,
            trials=trials,
            budget=options.budget,
            data_source=self.data.source,
            data_name=self.data.name,
            needs_objects=has_objects,
            evidence=self.rehearse(),
        )

    def _plan(self) -> dict[str, Any]:
        options, own = self.options, self._own_sampler
        code: dict[str, list[Any]] = {"algorithm": [type(own)]} if own else {}
        for each in self._examples:
            weights = find_start(each.experiment, self.root).weights
            for key, thing in (_code(each) | ({"init_from": weights} if weights else {})).items():
                code.setdefault(key, []).append(thing)
        return {key: getattr(options, key) for key in PLANNED} | {
            "space": options.space if options.space == "cells" else None,  # The other is all in the settings.
            "settings": self.space.described(),
            "algorithm": options.algorithm if isinstance(options.algorithm, str) else own,
            "data": {"fingerprint": self._sized.fingerprint, "flip": self._sized.flip},
            "code": {key: fingerprint(things) for key, things in code.items()},
        }

    def rehearse(self) -> list[Evidence]:
        """Once for each combination of the user's code."""
        found: dict[tuple[int, ...], Evidence] = {}
        for experiment, code in zip(self._experiments, list(map(_code, self._examples)), strict=True):
            parts = [*code.get("callbacks", ()), *(code[key] for key in code if key != "callbacks")]
            if (key := tuple(map(id, parts))) not in found and setup.has_own_code(experiment, code):
                found[key] = rehearse(self.data_for(experiment), experiment, code, None)
        return list(found.values())

    def _recipe(self, recipe: str | None, model: str | None) -> tuple[str | None, Settings]:
        if recipe is None and str(model) not in self._suited:
            self._suited[str(model)] = packaged(None, model)[0]
        recipe = recipe or self._suited[str(model)]
        if (recipe or "") not in self._recipes:
            defaults = Experiment.model_construct().model_dump(mode="json")
            self._recipes[recipe or ""] = defaults | (read_recipe(recipe) if recipe else {})
        values = self._recipes[recipe or ""]  # A paper's recipe trains on every image, which a search cannot.
        return recipe, values | {"val_fraction": values["val_fraction"] or USUAL_VAL_FRACTION}

    def _import_sampler(self) -> BaseSampler | None:
        """The user's own, if the algorithm is not one of ours."""
        given = algorithm = self.options.algorithm
        if self.options.algorithm_args and (given in ("random", "tpe") or isinstance(given, BaseSampler)):
            raise CifarlabError(f"algorithm is {given!r}, which takes no algorithm_args. Remove them.")
        if isinstance(given, str) and given in ALGORITHMS:
            return None
        if isinstance(given, str) and ":" in given:
            algorithm = importing.import_object("algorithm", given)
        if callable(algorithm):
            seed = build.accepted(algorithm, {"seed": self._first.seed})
            algorithm = build.call("algorithm", algorithm, **seed | self.options.algorithm_args)
        if not isinstance(algorithm, BaseSampler):
            remedy = f"Use {', '.join(ALGORITHMS)}, or an Optuna sampler."
            raise CifarlabError(f"algorithm is {given!r}.{did_you_mean(algorithm, ALGORITHMS)} {remedy}")
        return algorithm

    def _pruner(self, hurdles: HurdleOptions, trials: int) -> dict[str, Any]:
        if any(not example.epochs or example.steps or example.budget for example in self._experiments):
            raise CifarlabError("Hurdles count epochs, but trials are in steps or time. Give epochs.")
        epochs, *others = {example.epochs or 0 for example in self._experiments}
        if others:
            raise CifarlabError("epochs varies, but hurdles favour short schedules. Give one value.")
        if hurdles.stages and max(hurdles.stages) > epochs:
            raise CifarlabError(f"hurdles are {hurdles.stages}, but epochs is {epochs}. Lower them.")
        stages = [*(end for end in hurdles.stages if end != epochs), epochs] if hurdles.stages else epochs
        scaled = HurdlePruner(stages, trials=trials, phase=hurdles.phase)
        return {"stages": scaled.stages, "phase": scaled.phase}

    def _starting_point(self, given: Point) -> Point:
        """Genes that `start` leaves out are drawn at random."""
        random, genes = seeded("start", self._first.seed), self.space.genes
        tries = DRAWS_FOR_A_START if genes.keys() - given.keys() else 1
        if point := next(filter(self.allow, (draw_point(genes, random) | given for _ in range(tries))), None):
            return point
        raise CifarlabError(
            f"start is {self.options.start!r}, which is over max_parameters or which this space rules out. "
            "Raise the cap, or start from another design."
        )

    def _count_parameters(self, point: Point) -> int:
        """Built on the meta device, which allocates nothing. Zero if that fails: the trial then finds out."""
        try:
            resolved = resolve(self.space.settings(point), self._recipe)
            experiment, source = resolved.experiment, resolved.code.get("model")
            name, arguments = experiment.model, experiment.model_args
            shape = setup.input_shape(self._sized, experiment)
            key = name, json.dumps(arguments), id(source), shape
            if key not in self._counts and name == "simple-cnn":  # Four times quicker than building it.
                layers = simple_cnn_layers(arguments.get("desc"), len(self._sized.classes), shape)
                self._counts[key] = sum(layer.parameters for layer in plan(layers, shape))
            elif key not in self._counts:
                with torch.device("meta"):
                    model = build.build_model(name, source, arguments, len(self._sized.classes), shape, False)
                self._counts[key] = sum(weight.numel() for weight in model.parameters())
            return self._counts[key]
        except Exception:
            return 0


def _code(resolved: Resolved) -> Code:
    return setup.complete_code(resolved.experiment, resolved.code)


def _as_json(value: Any) -> tuple[Any, bool]:
    """As JSON holds it, and whether anything in it is an object that needed a stand-in."""
    objects = []

    def stand_in(thing: Any) -> Any:
        objects.append(thing)
        for method in ("to_dict", "tolist", "__fspath__"):
            if hasattr(type(thing), method):
                return getattr(thing, method)()
        return import_path(thing)

    return json.loads(json.dumps(value, default=stand_in)), bool(objects)
