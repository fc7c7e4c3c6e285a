"""Reports on held-out images, for runs and for the classic script's checkpoints."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from cifarlab.analysis.report import Report
from cifarlab.data.dataset import Split
from cifarlab.data.load import load_data, load_like
from cifarlab.errors import CifarlabError, say
from cifarlab.files import Root
from cifarlab.formats.classic import classic_predictor
from cifarlab.stored.predictor import Predictor
from cifarlab.stored.store import RunStore
from cifarlab.training.network import has_tta_views


def score(
    predictor: Predictor,
    examples: Split,
    split: Literal["test", "validation"],
    tta: bool | None = None,
    precision: str | None = None,
) -> Report:
    tta = (predictor.tta if tta is None else tta) and has_tta_views(predictor.shape, predictor.flip)
    return Report(
        name=predictor.name,
        split=split,
        classes=predictor.classes,
        examples=examples,
        probabilities=predictor.probabilities(examples, tta, precision),
        precision=predictor.hardware(precision).precision,
        tta=tta,
    )


def unseen_examples(store: RunStore, predictor: Predictor, data: Any) -> Split:
    """The test images of `data`, less any that shaped the weights or chose among them."""
    form: dict[str, Any] = {key: getattr(predictor, key) for key in ("classes", "shape", "reading")}
    examples = load_like(data, **form, labelled=True, root=store.root)
    # A published test split stays whole, so that scores on it compare with everyone else's.
    used = np.setdiff1d(
        np.concatenate([store.hashes("trained"), store.hashes("validated")]), store.hashes("test")
    )
    unseen = examples.without(np.concatenate([used, store.hashes("inherited")]))
    if len(examples) and not len(unseen):
        raise CifarlabError(
            f"Run '{store.name}' has trained or validated on all {len(examples):,} of these images, so they "
            "cannot test it. Give other images, or use predict."
        )
    if len(unseen) < len(examples):
        say(
            f"Leaving out {len(examples) - len(unseen):,} images that these weights were trained or validated on."
        )
    return unseen


def score_classic(
    path: Path, data: Any, root: Root, device: str | None, tta: bool | None, precision: str | None
) -> Report:
    data = load_data(data, root=root).at_size(224)
    return score(classic_predictor(path, data, device), data.test, "test", tta, precision)
