"""A search as it was asked for, checked before anything is trained or written."""

import json
import secrets
import time
from functools import cached_property
from typing import Annotated, Any

import torch
from optuna.samplers import BaseSampler
from pydantic import BaseModel, BeforeValidator, Field

import cifarlab
from cifarlab.checking import checked
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, did_you_mean
from cifarlab.experiment import Code, Experiment, Seconds, resolve
from cifarlab.files import Root
from cifarlab.models import build, importing
from cifarlab.models.design.plan import plan
from cifarlab.models.zoo.simple_cnn import simple_cnn_layers
from cifarlab.stored import checkpoint
from cifarlab.stored.fingerprint import fingerprint
from cifarlab.training import setup
from cifarlab.tuning.evolution import EvolutionSampler
from cifarlab.tuning.folder import Plan, StudyRecord
from cifarlab.tuning.genes import Point, draw_point, seeded
from cifarlab.tuning.hurdles import FINALISTS, SHORTEST_PHASE, HurdlePruner
from cifarlab.tuning.samplers import NoRepeats, NovelSampler, RandomSearch
from cifarlab.tuning.space import Space

ALGORITHMS = {"evolution": EvolutionSampler, "random": RandomSearch, "tpe": NoRepeats}
DEFAULT_TRIALS, TRIALS_ASSUMED_FOR_A_BUDGET, MAX_TRIALS = 20, 60, 100_000
DRAWS_FOR_A_START = 300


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
    def __init__(self, data: Data, options: Options, settings: dict[str, Any], root: Root) -> None:
        self.data, self.options, self.root = data, options, root
        self.space = Space(options.space, settings, options.start, options.max_parameters)
        self.examples = [self._anchored(*example) for example in self.space.examples()]
        self.sides = {setup.input_side(experiment) for experiment, _ in self.examples}
        self._sized = self.data_for(self.examples[0][0])
        self._counts: dict[tuple[Any, ...], int] = {}
        if not self.space.genes:
            raise CifarlabError(
                "Nothing varies. Give a list or a range for a setting, as in lr=[0.001, 0.01]."
            )
        if not self._sized.classes:
            raise CifarlabError(
                f"A search ranks by accuracy, but '{data.name}' has no classes. Use cl.train."
            )
        if not self.examples[0][0].val_fraction:
            raise CifarlabError("val_fraction is 0, but a search ranks by validation accuracy. Use 0.1.")
        for example, _ in self.examples:
            if example.model == "simple-cnn":
                simple_cnn_layers(example.model_args.get("desc"), 2, self._sized.shape)
        self.start = self._starting_point(self.space.start) if self.space.start else None

    def experiment(self, point: Point) -> tuple[Experiment, Code]:
        return self._anchored(*resolve(**self.space.settings(point)))

    def data_for(self, experiment: Experiment) -> Data:
        return self.data.at_size(setup.input_side(experiment))

    def allow(self, point: Point) -> bool:
        cap = self.options.max_parameters
        return self.space.allow(point) and (cap is None or self._count_parameters(point) <= cap)

    @property
    def smallest_seen(self) -> int | None:
        return min(self._counts.values(), default=None)

    def new_record(self) -> StudyRecord:
        options, seeds = self.options, {experiment.seed for experiment, _ in self.examples}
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
        has_objects = any(map(_holds_object, (self.space.described(), options.algorithm, options.start)))
        return StudyRecord(
            cifarlab=cifarlab.__version__,
            created=time.time(),
            plan=self.plan,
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
        for experiment, given in self.examples:
            origin = setup.Origin.find(experiment.init_from, self.root)
            found = setup.complete_code(experiment, given) | ({"init_from": origin.weights} if origin else {})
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
            # Code that cannot be inspected is never taken for the same.
            code={key: fingerprint(things) or secrets.token_hex(8) for key, things in code.items()},
        )

    @cached_property
    def _own_sampler(self) -> BaseSampler | None:
        algorithm = self.options.algorithm
        if isinstance(algorithm, str) and algorithm in ALGORITHMS:
            return None
        if isinstance(algorithm, str) and ":" in algorithm:
            algorithm = importing.import_object("algorithm", algorithm)
        if callable(algorithm):
            seed = build.accepted(algorithm, {"seed": self.examples[0][0].seed})
            algorithm = build.call("algorithm", algorithm, **seed | self.options.algorithm_args)
        if not isinstance(algorithm, BaseSampler):
            raise CifarlabError(
                f"algorithm is {self.options.algorithm!r}.{did_you_mean(algorithm, ALGORITHMS)} "
                f"Use {', '.join(ALGORITHMS)}, or an Optuna sampler."
            )
        return algorithm

    def _pruner(self, hurdles: HurdleOptions, trials: int) -> HurdlePruner:
        if any(not example.epochs or example.steps or example.budget for example, _ in self.examples):
            raise CifarlabError(
                "Hurdles count epochs, but the trials' length is in steps or time. Give epochs."
            )
        epochs, *others = {example.epochs or 0 for example, _ in self.examples}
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
        random, genes = seeded("start", self.examples[0][0].seed), self.space.genes
        tries = DRAWS_FOR_A_START if genes.keys() - given.keys() else 1
        if point := next(filter(self.allow, (draw_point(genes, random) | given for _ in range(tries))), None):
            return point
        raise CifarlabError(
            f"start is {self.options.start!r}, which is over max_parameters or which this space rules out. "
            "Raise the cap, or start from another design."
        )

    def _anchored(self, experiment: Experiment, code: Code) -> tuple[Experiment, Code]:
        """Trials have a root of their own, so the project's run that they start from is named by its path."""
        origin = experiment.init_from and setup.Origin.run_named(experiment.init_from, self.root)
        update = {"init_from": str(origin.folder / checkpoint.BEST)} if origin else {}
        return experiment.model_copy(update=update), code

    def _count_parameters(self, point: Point) -> int:
        """Built on the meta device, which allocates nothing. Zero if that fails: the trial then finds out."""
        try:
            experiment, code = resolve(**self.space.settings(point))
            name, arguments, source = experiment.model, experiment.model_args, code.get("model")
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
        named = thing if hasattr(thing, "__qualname__") else type(thing)
        return f"{named.__module__}:{named.__qualname__}"

    return json.loads(json.dumps(value, default=stand_in))


def _holds_object(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return True
    return False
