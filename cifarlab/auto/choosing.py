"""The plan of an `auto` run: made once, and found again by the same call."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from cifarlab.auto.planning import Plan, Planner, with_fit
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError, say
from cifarlab.experiment import read_recipe
from cifarlab.models.catalogue import recipe_for
from cifarlab.resolving import Resolved
from cifarlab.stored.reopening import as_recorded
from cifarlab.stored.store import RunStore
from cifarlab.training import ranks
from cifarlab.training.hardware import choose_device
from cifarlab.training.memory import borrowing
from cifarlab.training.setup import input_side

SHARED_BY_A_GROUP = {"seed", "fold"}


def choose(
    data: Data,
    asked: Resolved,
    under: Callable[[dict[str, Any]], Resolved],
    stores: list[RunStore],
    device: str | None,
) -> tuple[Data, Resolved]:
    """`under` resolves the user's keywords over a plan's settings. The plan of one of `stores` is kept."""
    experiment, ends = asked.experiment, time.perf_counter() + (asked.experiment.budget or 0)
    if data.train.are_features:
        raise CifarlabError(
            f"'{data.name}' holds features, and the recipe 'auto' is for images. Give a model."
        )
    request = experiment.model_dump(mode="json", include={*asked.given, "budget"} - SHARED_BY_A_GROUP)
    request["fit"] = (data.source or {}).get("fit")

    def plan() -> Plan:
        if "model" in asked.given:
            recipe = recipe_for(experiment.model)
            return Plan(
                (read_recipe(recipe) if recipe else {}) | {"budget": experiment.budget, "epochs": None}
            )
        with ranks.alone(), borrowing(choose_device(device), experiment.fast_paths):
            return _stored_plan(data, request, stores) or Planner(data, asked, device, ends).plan()

    chosen = ranks.from_leader(plan)
    if chosen.reasons:
        say(" ".join(["auto:", *chosen.reasons]))
    resolved = replace(under(chosen.settings), plan=asdict(chosen) | {"for": request})
    return with_fit(data, chosen.fit, input_side(resolved.experiment)), resolved


def _stored_plan(data: Data, request: dict[str, Any], stores: list[RunStore]) -> Plan | None:
    for store in stores:
        with suppress(CifarlabError):
            record = store.record()
            if record.plan and record.plan["for"] == request and record.data["classes"] == data.classes:
                plan = Plan(record.plan["settings"], record.plan["fit"], record.plan["reasons"])
                fitted = with_fit(data, plan.fit, input_side(record.experiment))
                if as_recorded(record, fitted).fingerprint == record.data["fingerprint"]:
                    return plan
    return None
