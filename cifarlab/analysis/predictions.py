"""A run's answers for new images, as a table."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_hexdigest as digest

from cifarlab.analysis.outputs import claim
from cifarlab.analysis.table_text import spreadsheet_text
from cifarlab.data.load import load_like
from cifarlab.errors import CifarlabError
from cifarlab.files import Root, project_root, replacing
from cifarlab.stored.predictor import Predictor


def predict(
    predictor: Predictor,
    what: Any,
    *,
    probabilities: bool = False,
    tta: bool | None = None,
    precision: str | None = None,
    out: str | os.PathLike[str] | None = None,
    root: Root = None,
    **reading: Any,
) -> pd.DataFrame:
    """One row per image: id, label and confidence, then p_CLASS for each class if `probabilities`.

    A regression run gives id and value, or value_0, value_1 and on. With `out`, the table is saved as CSV.
    `reading` may hold `layout` and the options for tables, as for `load_data`.
    """
    if out and isinstance(what, str | os.PathLike) and Path(out).resolve() == Path(what).resolve():
        raise CifarlabError(f"out is {out}, which is the data to predict. Give another file name.")
    path = None if out is None else claim_table(out, "earlier predictions that nobody has edited", root)
    classes = predictor.classes
    form: dict[str, Any] = {"classes": classes, "shape": predictor.shape, "reading": predictor.reading}
    split = load_like(
        {"what": what, **reading}, **form, labelled=False, root=root, own_test=predictor.own_test
    )
    scores = predictor.probabilities(split, tta=tta, precision=precision)
    if (unscored := np.flatnonzero(~np.isfinite(scores).all(axis=1))).size:
        raise CifarlabError(
            f"Run '{predictor.name}' gives NaN for image {split.ids[unscored[0]]}. "
            "Check that the images are on the scale of those it trained on."
        )
    ids = split.ids.tolist()  # A file's name need not be valid Unicode.
    ids = [each.encode(errors="backslashreplace").decode() if isinstance(each, str) else each for each in ids]
    columns: dict[str, Any] = {"id": ids}
    if not classes:
        names = ["value"] if scores.shape[1] == 1 else [f"value_{n}" for n in range(scores.shape[1])]
        columns |= dict(zip(names, scores.T, strict=True))
    else:
        columns["label"] = [classes[index] for index in scores.argmax(axis=1).tolist()]
        columns["confidence"] = scores.max(axis=1)
        if probabilities:
            columns |= {f"p_{name}": column for name, column in zip(classes, scores.T, strict=True)}
    table = pd.DataFrame(columns)
    if path is not None:
        write_table(table, path, root)
    return table


def claim_table(out: str | os.PathLike[str], kind: str, root: Root) -> Path:
    """The file to write, unless it holds something other than a table that `write_table` left there."""
    return claim(out, kind, lambda old: _holds_predictions(old, root))


def _receipt(path: Path, root: Root) -> Path:
    """Where the project keeps the digest of the predictions that it last wrote to `path`."""
    return project_root(root) / "checkpoint" / ".predictions" / digest(os.fsencode(path))


def _holds_predictions(path: Path, root: Root) -> bool:
    """With no receipt, only a model's confidences show it: `id,label` or `id,value` may be a labels table."""
    if (receipt := _receipt(path, root)).exists():
        return receipt.read_text() == digest(path.read_bytes())
    try:
        names = list(pd.read_csv(path, nrows=0))
        if names[:3] != ["id", "label", "confidence"] or not all(n.startswith("p_") for n in names[3:]):
            return False
        sure = pd.read_csv(path, usecols=["confidence"], dtype=str, na_filter=False)["confidence"]
        # A person's confidences are round numbers; a model's have all the digits of a float32, and no more.
        is_float32 = all(str(np.float32(text)) == text and 0 <= float(text) <= 1 for text in sure)
        return is_float32 and any(len(text) >= len("0.123456") for text in sure)
    except ValueError:
        return False


def write_table(table: pd.DataFrame, path: Path, root: Root) -> None:
    texts = {
        name: table[name].map(spreadsheet_text) for name in ("id", "label", "suggested") if name in table
    }
    # Excel needs a byte-order mark to show accents; other readers, Kaggle's too, are better off without.
    is_ascii = all(str(cell).isascii() for cells in (table.columns, *texts.values()) for cell in cells)
    with replacing(path) as draft:
        table.assign(**texts).to_csv(draft, index=False, encoding="utf-8" if is_ascii else "utf-8-sig")
    with suppress(OSError):  # In a read-only project the file is later judged by its columns.
        _receipt(path, root).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path, root).write_text(digest(path.read_bytes()))
