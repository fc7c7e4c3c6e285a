"""From the data, the machine's pace and the auditions to a recipe that fits the time."""

import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cifarlab.accelerate import int8
from cifarlab.auto import audition
from cifarlab.auto.ladder import BASE, LADDER, Rung, climb
from cifarlab.data.dataset import Data, Split
from cifarlab.data.load import reopen
from cifarlab.errors import listening
from cifarlab.experiment import AUGMENTATIONS, Experiment, read_recipe
from cifarlab.resolving import Resolved
from cifarlab.training.embedding import frozen_scorer
from cifarlab.training.hardware import Hardware
from cifarlab.training.scorer import Scorer
from cifarlab.training.techniques.growing import WHOLE_FROM

# Shares of the budget.
FOR_AN_AUDITION, FOR_VALIDATION, FOR_STEPS, FOR_FEATURES = 0.03, 0.04, 0.75, 0.85
MOST_AUDITIONED, FEWEST_AUDITIONED, AUDITION_SIZE = 400, 60, 112
FEW_IMAGES = 1000  # For fewer, a CPU's time is better spent on the frozen features of a larger backbone.
LEAST_WORK = 1500  # The same holds with time for fewer GFLOP.
MANY_PHOTOS = 10_000  # From here on, fine-tuning has fresh photos for as long as a CPU is given.
PHOTO_SIDE = 128
PHOTO_EPOCHS = 2  # With time for fewer, DINOv2 stays frozen.
PHOTO_TUNING = {"lr": 4e-5, "head_first": 600}  # At so low a rate the head must start out good.
NEED_A_BACKWARD_PASS = {*AUGMENTATIONS, "step", "backprop_share", "head_first", "layer_decay", "start_scale"}
DOUBTED_BATCH, DOUBTED_SHARE = 64, 0.25
PATCH_DROP = 0.45  # Larger images with fewer of their patches beat smaller ones with all.
INT8_COST = 0.7  # Of a forward pass in float32.
CNN_GFLOP = 0.13  # Of a step of the recipe 'cnn', for each image of 32 pixels.


@dataclass
class Plan:
    settings: dict[str, Any]
    fit: str | None = None  # In place of the data's.
    reasons: list[str] = field(default_factory=list)


def with_fit(data: Data, fit: str | None, size: int | None) -> Data:
    if not (fit and data.source):
        return data.at_size(size)
    with listening(lambda notice: None):  # It would say all that the first load said.
        return reopen(data.source | {"fit": fit}).at_size(size)


class Planner:
    """What the user has set stays as it is. `ends` is when the run should have ended, by `time.perf_counter`."""

    def __init__(self, data: Data, asked: Resolved, device: str | None, ends: float) -> None:
        self.data, self.asked, self.device, self.ends = data, asked.experiment, device, ends
        self.given = {key: getattr(asked.experiment, key) for key in asked.given - {"budget"}}
        self.hardware = Hardware.choose(device, self.asked.precision)
        self.reasons: list[str] = []
        self.decoding = 0.0  # What it costs to read the files at another size, in GFLOP.
        self.images = min(len(data.train), self.asked.limit or len(data.train))
        self.pace = audition.gflop_a_second(self.hardware)
        is_plain = self.hardware.precision == "float32" and self.asked.fast_paths and not self.asked.compile
        self.has_int8 = is_plain and int8.is_available(self.hardware.device)
        is_small = (self.images < FEW_IMAGES and self.hardware.is_cpu) or self.work(1) < LEAST_WORK
        is_free = not any(map(self.given.get, NEED_A_BACKWARD_PASS))
        self.may_freeze = self.given.get("freeze", "backbone" if is_free else 0) == "backbone"
        self.must_freeze = self.may_freeze and (is_small or "freeze" in self.given)

    @cached_property
    def has_photos(self) -> bool:
        """Whether these are large colour pictures, and not so many that fine-tuning would never repeat one."""
        if self.images >= MANY_PHOTOS or not self.hardware.is_cpu:
            return False
        channels, *sides = self._at_size(self.asked.image_size or LADDER[-1].size).shape
        return channels == 3 and min(sides) >= PHOTO_SIDE

    def _at_size(self, size: int) -> Data:
        started, data = time.perf_counter(), self.data.at_size(size)
        self.decoding = max(self.decoding, (time.perf_counter() - started) * self.pace)
        return data

    def freezes(self, rung: Rung) -> bool:
        is_short = self._seen_in_tuning(rung) < PHOTO_EPOCHS * self.images
        return self.must_freeze or (self.may_freeze and rung.is_for_photos and is_short)

    def work(self, share: float) -> float:
        """The GFLOP that fit into this share of the time that is left."""
        return share * max(0, self.ends - time.perf_counter()) * self.pace

    def plan(self) -> Plan:
        self.reasons.append(f"{self.hardware} does about {self.pace:,.0f} GFLOP a second.")
        if not self.asked.pretrained:
            return self._finish(self._scratch(), None)
        rungs = [rung.at(self.asked.image_size or rung.size) for rung in LADDER]
        rung, waited = climb(rungs, self._is_worth_it)
        self.ends += waited
        data, fit = self._at_size(rung.size), None
        judge = rung.at(min(rung.size, AUDITION_SIZE))
        if sample := self._sample(data, judge):
            known: Any = {"model": judge.model, "image_size": judge.size, "int8": self.has_int8}
            backbone = frozen_scorer(data, Experiment(**known), self.hardware)
            frozen = audition.of_frozen(backbone, sample, len(data.classes))
            if self._may_crop() and self.decoding < self.work(FOR_AN_AUDITION):
                fit, frozen = self._choose_fit(backbone, sample, frozen, rung)
            if self._scratch_wins(data, sample, frozen):
                return self._finish(self._scratch(), None)
        settings = self._pretrained(rung)
        self.reasons.append(self._explained(rung, settings))
        return self._finish(settings, fit)

    def _finish(self, settings: dict[str, Any], fit: str | None) -> Plan:
        # The last decoding counts against the budget too.
        with_fit(self.data, fit, (settings | self.given).get("image_size"))
        left = max(0.1, round(self.ends - time.perf_counter(), 1))
        return Plan(settings | {"budget": left}, fit, self.reasons)

    def _look(self, rung: Rung) -> float:
        """The cost of a pass without gradients."""
        return INT8_COST if self.has_int8 and rung.is_vit else 1

    def _tuning(self, rung: Rung) -> tuple[dict[str, Any], float]:
        """How to spend a step, and its cost for each image in forward passes."""
        if not rung.is_vit or not self.hardware.is_cpu or "step" in self.given:
            return {}, 3
        doubted = {"backprop_share": DOUBTED_SHARE, "batch_size": DOUBTED_BATCH, "int8": self.has_int8}
        dropped = PATCH_DROP * (rung.size >= 160 and not rung.is_for_photos)
        cost = self._look(rung) + 3 * DOUBTED_SHARE
        return doubted | {"patch_drop": dropped}, cost * (1 - WHOLE_FROM * dropped)

    def _seen_in_tuning(self, rung: Rung) -> float:
        return self.work(FOR_STEPS) / (rung.gflop * self._tuning(rung)[1])

    def _seen(self, rung: Rung) -> float:
        """How many images there is time for."""
        if not self.freezes(rung):
            return self._seen_in_tuning(rung)
        validated = len(self.data.val or ()) / len(self.data.train)
        return self.work(FOR_FEATURES) / (rung.gflop * (self._look(rung) + validated))

    def _is_worth_it(self, rung: Rung) -> bool:
        # Its frozen features validate no better than ViT-S's.
        if rung.model == BASE and self.hardware.is_cpu:
            return False
        seen, images = self._seen(rung), self.images
        if self.freezes(rung):
            needed: float = min(images, max(rung.enough, 30 * len(self.data.classes)))
        elif rung.is_for_photos:
            needed = PHOTO_EPOCHS * images
        else:
            needed = min(rung.enough, max(1.5 * images, min(1000, 5 * images)))
        return seen >= needed and (not rung.is_for_photos or self.has_photos)

    def _pretrained(self, rung: Rung) -> dict[str, Any]:
        settings: dict[str, Any] = {"model": rung.model, "image_size": rung.size}
        seen, classes = self._seen(rung), len(self.data.classes)
        if self.freezes(rung):
            limit = {"limit": max(2 * classes, 20, int(seen))}
            settings["int8"] = self.has_int8
            return read_recipe("probe") | settings | (limit if limit["limit"] < self.images else {})
        head = min(max(300, 10 * classes), int(self.work(0.1) / rung.gflop))
        epochs = min(10, max(3, round(4000 / self.images)))
        settings |= {"epochs": epochs, "head_first": head, "min_batches": 10} | self._tuning(rung)[0]
        settings |= PHOTO_TUNING if rung.is_for_photos else {}
        settings |= self._validation(rung.gflop * min(epochs, math.ceil(seen / self.images)), seen)
        return read_recipe("auto" if rung.is_vit else "finetune") | settings

    def _validation(self, gflop: float, seen: float) -> dict[str, Any]:
        """As many validation images as their share of the time allows."""
        count = max(100, self.work(FOR_VALIDATION) / max(gflop, 1e-3))
        if self.asked.folds:
            return {}
        if not self.data.val:
            return {"val_fraction": min(0.1, float(f"{count / self.images:.2g}"))}
        kept = max(count / len(self.data.val), seen / self.images)
        return {"limit": round(kept * (self.images + len(self.data.val)))} if kept < 1 else {}

    def _scratch(self) -> dict[str, Any]:
        _, height, width = self.data.shape
        epochs = self.work(FOR_STEPS) / (self.images * CNN_GFLOP * height * width / 32**2)
        shrinks = epochs < 10 and max(height, width) > 32
        name = "cnn-94" if epochs > 20 and self.images >= 10_000 else "cnn"
        self.reasons.append(f"It trains the network of the recipe '{name}' from scratch.")
        settings = read_recipe(name) | {"epochs": 30, "val_fraction": 0.1, "pretrained": False}
        return settings | ({"image_size": 32} if shrinks else {})

    def _sample(self, data: Data, rung: Rung) -> Split | None:
        """The images of the auditions, if there is time for enough."""
        count = min(MOST_AUDITIONED, int(self.work(FOR_AN_AUDITION) / (rung.gflop * INT8_COST)))
        sample = data.train.sample(max(1, min(count, self.images // 2)))
        is_telling = len(set(sample.groups.tolist())) >= max(FEWEST_AUDITIONED, 3 * len(data.classes))
        return sample if data.classes and is_telling else None

    def _may_crop(self) -> bool:
        source = self.data.source
        return source is not None and "fit" not in source and "fit" in self.data.read_as

    def _choose_fit(
        self, backbone: Scorer, sample: Split, whole: audition.Score, rung: Rung
    ) -> tuple[str | None, audition.Score]:
        """A crop hides the edges, so it has to be clearly better."""
        rows = sample.rows_in(self.data.at_size(rung.size).train)
        centres = with_fit(self.data, "crop", rung.size).train.subset(rows)
        cropped = audition.of_frozen(backbone, centres, len(self.data.classes))
        crops = cropped.clearly_beats(whole)
        verdict = "Their loss is clearly lower, so it crops" if crops else "The pictures stay whole"
        self.reasons.append(
            f"On {len(rows)} images, centre crops score {cropped} and whole pictures {whole}. {verdict}."
        )
        return ("crop", cropped) if crops else (None, whole)

    def _scratch_wins(self, data: Data, sample: Split, frozen: audition.Score) -> bool:
        if self.given.keys() & {"freeze", "head_first", "layer_decay", "patch_drop", "pretrained", "int8"}:
            return False
        # In its first few seconds a network has learnt too little to be judged.
        seconds = max(self.work(FOR_AN_AUDITION), min(4 * self.pace, self.work(0.12))) / self.pace
        scratch = audition.from_scratch(data, sample, seconds, self.device)
        self.reasons.append(
            f"On {len(sample)} images, frozen pretrained features score {frozen}, "
            f"and a small network {scratch} after {seconds:.0f} s from scratch."
        )
        return scratch.accuracy > frozen.accuracy

    def _explained(self, rung: Rung, settings: dict[str, Any]) -> str:
        if self.freezes(rung):
            why = (
                "On photos that beats a short fine-tuning"
                if rung.is_for_photos
                else "There are too few images, or too little time, for more"
            )
            return f"It trains only a head on {rung}. {why}."
        settings = settings | self.given
        share = settings.get("backprop_share", 1)
        how = f", learning from the {share:.0%} of each batch that it doubts" * (share < 1)
        seen = min(self._seen(rung), settings["epochs"] * self.images)
        return f"It fine-tunes {rung}{how}: the best with time to see enough images, about {seen:,.0f}."
