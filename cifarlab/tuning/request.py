"""A search as it was asked for, checked before anything is trained or written."""

import json
import time
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import torch
from optuna.samplers import BaseSampler
from pydantic import BaseModel, BeforeValidator, Field

import cifarlab
from cifarlab.checking import checked
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, did_you_mean, say
from cifarlab.experiment import Experiment, Seconds, import_path, read_recipe
from cifarlab.files import Root
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.models import build, importing
from cifarlab.models.design.plan import plan
from cifarlab.models.zoo.simple_cnn import simple_cnn_layers
from cifarlab.resolving import Resolved, packaged, resolve
from cifarlab.stored import identity
from cifarlab.stored.origin import find_start, run_named
from cifarlab.stored.rehearsal import Evidence, rehearse, replays_agree
from cifarlab.stored.store import BEST
from cifarlab.training import setup
from cifarlab.training.metrics import choose_metric
from cifarlab.tuning.choices import leaves
from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.folder import Plan, SearchRecord, SearchStore
from cifarlab.tuning.genes import Point, draw_point, seeded
from cifarlab.tuning.hurdles import FINALISTS, SHORTEST_PHASE, HurdlePruner
from cifarlab.tuning.samplers import NoRepeats, NovelSampler, RandomSearch
from cifarlab.tuning.space import Space

ALGORITHMS = {"evolution": EvolutionSampler, "random": RandomSearch, "tpe": NoRepeats}
DEFAULT_TRIALS, TRIALS_ASSUMED_FOR_A_BUDGET, MAX_TRIALS = 20, 60, 100_000
DRAWS_FOR_A_START = 300
DECIDE_WHAT_IS_USED = [
    (key,) for key in ("recipe", "model", "optimizer", "loss", "schedule", "step", "freeze")
]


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
    """A search that is `stored` goes on with the recipes that it was made with."""

    def __init__(
        self,
        data: Data,
        options: Options,
        settings: dict[str, Any],
        root: Root,
        stored: SearchRecord | None = None,
    ) -> None:
        self.data, self.options, self.root = data, options, root
        self.recipes, self.suited = (dict(stored.recipes), dict(stored.suited)) if stored else ({}, {})
        self.space = Space(options.space, settings, options.start, options.max_parameters)
        self._examples = [self.resolved(point) for point in self.space.examples()]
        self.examples = [each.experiment for each in self._examples]
        self.sides = {setup.input_side(experiment) for experiment in self.examples}
        self._sized = self.data_for(self.examples[0])
        self._counts: dict[tuple[Any, ...], int] = {}
        if not self.space.genes:
            raise CifarlabError(
                "Nothing varies. Give a list or a range for a setting, as in lr=[0.001, 0.01]."
            )
        if not self._sized.classes:
            raise CifarlabError(
                f"A search ranks by accuracy, but '{data.name}' has no classes. Use cl.train."
            )
        if not self.examples[0].val_fraction:
            raise CifarlabError("val_fraction is 0, but a search ranks by validation accuracy. Use 0.1.")
        for example in self.examples:
            if example.model == "simple-cnn":
                simple_cnn_layers(example.model_args.get("desc"), 2, self._sized.shape)
        self.start = self._starting_point(self.space.start) if self.space.start else None

    def resolved(self, point: Point) -> Resolved:
        resolved = resolve(self.space.settings(point), self._recipe)
        # Trials have a root of their own, so the project's run that they start from is named by its path.
        origin = run_named(resolved.experiment.init_from, self.root)
        experiment = resolved.experiment.model_copy(
            update={"init_from": str(origin.folder / BEST)} if origin else {}
        )
        # A setting may rightly serve only some of the optimisers, losses and so on that are tried.
        varies = any(place in self.space.choices for place in DECIDE_WHAT_IS_USED)
        return replace(resolved, experiment=experiment, given=frozenset() if varies else resolved.given)

    def _recipe(self, recipe: str | None, model: str | None) -> tuple[str | None, dict[str, Any]]:
        if recipe is None:
            recipe = self.suited[str(model)] = (
                self.suited[str(model)] if str(model) in self.suited else packaged(None, model)[0]
            )
        if (recipe or "") not in self.recipes:
            self.recipes[recipe or ""] = Experiment.model_construct().model_dump(mode="json") | (
                read_recipe(recipe) if recipe else {}
            )
        return recipe, self.recipes[recipe or ""]

    def find_or_make(self, name: str | None, overwrite: bool) -> SearchStore:
        record = self._new_record()
        same = identity.find_same(SearchStore, self.root, name, self.differences)
        store = same[-1] if same else None
        overwrite = overwrite or bool(store and store.exists() and not store.holds_work())
        advice = "Only trials, budget, workers, cluster and device may change."
        if store and identity.may_reuse(store, overwrite, self.differences, advice):
            say(f"{store} is this same search; going on from its {len(store.results().designs)} trials.")
            return store
        return identity.create(SearchStore, self.root, store, f"{self.data.name[:12]}-search", record)

    def differences(self, store: SearchStore) -> list[str]:
        record, plan = store.record(), self.plan
        stored, wanted = (
            {
                ".".join(place).removeprefix("settings."): value
                for place, value in leaves(each.model_dump(exclude={"data", "code"}))
            }
            for each in (record.plan, plan)
        )
        lines = identity.setting_differences(stored, wanted) + identity.data_differences(
            record.plan.data, plan.data
        )
        lines += identity.code_differences(record.plan.code, plan.code)
        lines += identity.setting_differences(
            record.suited, self.suited, record.suited.keys() ^ self.suited.keys()
        )
        for name in self.recipes.keys() & record.recipes.keys():
            then, now = (Experiment(**each[name]).model_dump() for each in (record.recipes, self.recipes))
            lines += [f"the recipe's {line}" for line in identity.setting_differences(then, now)]
        pairs = zip(record.evidence, self.evidence if record.evidence and not lines else (), strict=False)
        return lines + [line for pair in pairs for line in identity.evidence_differences(*pair)]

    def is_still(self, record: SearchRecord) -> bool:
        """Whether the code acts as it did. Evidence serves once, since the user may edit it between two sittings."""
        pairs = zip(record.evidence, self.evidence if record.evidence else (), strict=False)
        vars(self).pop("evidence", None)
        return all(replays_agree(*pair) for pair in pairs)

    @cached_property
    def evidence(self) -> list[Evidence]:
        by_code: dict[tuple[int, ...], Any] = {}
        for each in self._examples:
            code = setup.complete_code(each.experiment, each.code)
            if setup.has_own_code(each.experiment, code):
                key = tuple(
                    id(part)
                    for value in code.values()
                    for part in (value if isinstance(value, list) else [value])
                )
                by_code.setdefault(key, (each.experiment, code))
        return [
            rehearse(self.data_for(experiment), experiment, code, None)
            for experiment, code in by_code.values()
        ]

    def data_for(self, experiment: Experiment) -> Data:
        return self.data.at_size(setup.input_side(experiment))

    def allow(self, point: Point) -> bool:
        cap = self.options.max_parameters
        return self.space.allow(point) and (cap is None or self._count_parameters(point) <= cap)

    @property
    def smallest_seen(self) -> int | None:
        return min(self._counts.values(), default=None)

    def _new_record(self) -> SearchRecord:
        options, seeds = self.options, {experiment.seed for experiment in self.examples}
        trials = options.trials or (None if options.budget else DEFAULT_TRIALS)
        expected = trials or TRIALS_ASSUMED_FOR_A_BUDGET
        sampler: dict[str, Any] = {"seed": min(seeds)}
        if self.plan.algorithm == "evolution":
            given = checked(EvolutionOptions, options.algorithm_args, "algorithm_args.").model_dump()
            scaled = EvolutionSampler(trials=expected, **given)
            sampler |= given | {"population": scaled.size, "tournament": scaled.tournament}
        hurdles = checked(HurdleOptions, options.hurdles or {}, "hurdles.")
        # Under a time budget nobody knows how many trials will fit, so the clock spaces the hurdles.
        paced = trials is None and hurdles.phase is None
        hurdles.phase = SHORTEST_PHASE if paced else hurdles.phase
        pruner = None if options.hurdles is None else self._pruner(hurdles, expected)
        first = self._examples[0]
        metric = choose_metric(
            first.experiment.metric, setup.complete_code(first.experiment, first.code).get("metric"), False
        )
        has_objects = any(map(_holds_object, (self.space.described(), options.algorithm, options.start)))
        return SearchRecord(
            cifarlab=cifarlab.__version__,
            created=time.time(),
            plan=self.plan,
            recipes=self.recipes,
            suited=self.suited,
            evidence=self.evidence,
            metric={"name": metric.name, "higher_is_better": metric.higher_is_better},
            sampler=sampler,
            pruner={"stages": pruner.stages, "phase": pruner.phase} if pruner else None,
            paced_by_time=paced,
            finalists=hurdles.finalists,
            trials=trials,
            budget=options.budget,
            data_source=self.data.source,
            needs_objects=has_objects,
        )

    def sampler(self, stored: dict[str, Any]) -> NovelSampler:
        space = self.space
        shared = {"genes": space.genes, "identify": space.identify, "allow": self.allow, "start": self.start}
        if self._own_sampler is not None:
            return NoRepeats(self._own_sampler, **stored, **shared)
        return ALGORITHMS[self.options.algorithm](**stored, **shared)

    @cached_property
    def plan(self) -> Plan:
        options, own = self.options, self._own_sampler
        if options.algorithm_args and options.algorithm in ("random", "tpe", own):
            raise CifarlabError(
                f"algorithm is {options.algorithm!r}, which takes no algorithm_args. Remove them."
            )
        code: dict[str, list[Any]] = {"algorithm": [type(own)]} if own else {}
        for each in self._examples:
            weights = find_start(each.experiment, self.root).weights
            found = setup.complete_code(each.experiment, each.code) | (
                {"init_from": weights} if weights else {}
            )
            for key, thing in found.items():
                code.setdefault(key, []).append(thing)
        return Plan(
            space=options.space if options.space == "cells" else None,  # The other is all in the settings.
            settings=_stored(self.space.described()),
            start=_stored(options.start),
            max_parameters=options.max_parameters,
            algorithm=options.algorithm if isinstance(options.algorithm, str) else _stored(own),
            algorithm_args=_stored(options.algorithm_args),
            hurdles=options.hurdles,
            data={"fingerprint": self._sized.fingerprint, "flip": self._sized.flip},
            code={key: fingerprint(things) for key, things in code.items()},
        )

    @cached_property
    def _own_sampler(self) -> BaseSampler | None:
        algorithm = self.options.algorithm
        if isinstance(algorithm, str) and algorithm in ALGORITHMS:
            return None
        if isinstance(algorithm, str) and ":" in algorithm:
            algorithm = importing.import_object("algorithm", algorithm)
        if callable(algorithm):
            seed = build.accepted(algorithm, {"seed": self.examples[0].seed})
            algorithm = build.call("algorithm", algorithm, **seed | self.options.algorithm_args)
        if not isinstance(algorithm, BaseSampler):
            raise CifarlabError(
                f"algorithm is {self.options.algorithm!r}.{did_you_mean(algorithm, ALGORITHMS)} "
                f"Use {', '.join(ALGORITHMS)}, or an Optuna sampler."
            )
        return algorithm

    def _pruner(self, hurdles: HurdleOptions, trials: int) -> HurdlePruner:
        if any(not example.epochs or example.steps or example.budget for example in self.examples):
            raise CifarlabError(
                "Hurdles count epochs, but the trials' length is in steps or time. Give epochs."
            )
        epochs, *others = {example.epochs or 0 for example in self.examples}
        if others:
            raise CifarlabError(
                "epochs is searched, but hurdles would favour short schedules. Give one value."
            )
        if hurdles.stages and max(hurdles.stages) > epochs:
            raise CifarlabError(
                f"hurdles are at {hurdles.stages}, but epochs is {epochs}. Lower them, or raise it."
            )
        stages = [*(end for end in hurdles.stages if end != epochs), epochs] if hurdles.stages else epochs
        return HurdlePruner(stages, trials=trials, phase=hurdles.phase)

    def _starting_point(self, given: Point) -> Point:
        """Genes that `start` leaves out are drawn at random."""
        random, genes = seeded("start", self.examples[0].seed), self.space.genes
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
            if key not in self._counts and name == "simple-cnn":
                layers = simple_cnn_layers(arguments.get("desc"), len(self._sized.classes), shape)
                self._counts[key] = sum(layer.parameters for layer in plan(layers, shape))
            elif key not in self._counts:
                with torch.device("meta"):
                    model = build.build_model(name, source, arguments, len(self._sized.classes), shape, False)
                self._counts[key] = sum(weight.numel() for weight in model.parameters())
            return self._counts[key]
        except Exception:
            return 0


def _stored(value: Any) -> Any:
    def stand_in(thing: Any) -> Any:
        for method in ("to_dict", "tolist", "__fspath__"):
            if hasattr(type(thing), method):
                return getattr(thing, method)()
        return import_path(thing)

    return json.loads(json.dumps(value, default=stand_in))


def _holds_object(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return True
    return False
