"""Labels in any form, as indices into a list of the user's own labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, did_you_mean

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# 1,000 and 1.000 may be a thousand, and 1E2 a code. A program writes its exponents with a sign.
PLAINLY_WHOLE = re.compile(r"[-+]?\d+([.,](?!000$)0*)?|-?\d([.,]\d+)?[eE]\+\d\d")
DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")
MOST_FRACTIONAL_CODES = 20
GAPS = ("None", "nan", "<NA>", "NaT")
MISSING = ("", "NaN", "nan", "NA", "N/A", "n/a", "NULL", "null", "#N/A", "#REF!", "#VALUE!", "#DIV/0!")
# A run knows its data by the class names too, so those of format 1 go on with the spellings that they had.
RESPELT_SINCE_FORMAT_1 = {"T - shirt / top": "T-shirt/top"}


def read_labels(labels: Any, count: int, place: str, regression: bool) -> np.ndarray:
    if not count:
        raise CifarlabError(f"{place} holds no images. Give at least one.")
    try:
        array = np.asarray(labels.detach().cpu() if hasattr(labels, "detach") else labels)
    except ValueError:
        raise CifarlabError(f"{place}: the labels are multi-hot, or ragged. Give one per image.") from None
    if array.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        array = np.array(labels, object)  # Or a NaN among names would become the class 'nan'.
    if array.ndim == 2 and array.shape[0] == 1 and array.shape[1] == count:
        array = array.T
    if array.ndim == 0 or len(array) != count:
        raise CifarlabError(
            f"{place}: there are {count:,} images but {len(array) if array.ndim else 1:,} labels. "
            "The lengths must match: give one label per image."
        )
    if array.dtype.kind in "fO":
        is_gap = np.vectorize(lambda value: not isinstance(value, str) and str(value) in GAPS)
        gaps = ~np.isfinite(array) if array.dtype.kind == "f" else is_gap(array)
        if gaps.any():
            rows = listed(np.unique(np.nonzero(gaps)[0]))
            raise CifarlabError(f"{place}: the label is NaN or missing in row {rows}. Label or drop them.")
    array = np.array(array.tolist()) if array.dtype == object else array
    return as_targets(array, place) if regression else _as_class_labels(array, place)


def as_targets(labels: np.ndarray, place: str) -> np.ndarray:
    if labels.dtype.kind == "U" and any(map(DECIMAL_COMMA.fullmatch, labels.flat)):
        # One comma that cannot mark thousands shows that none does.
        labels = np.char.replace(labels, ",", ".")
    try:
        return labels.astype(np.float32).reshape(len(labels), -1)
    except ValueError:
        raise CifarlabError(f"{place}: regression needs numbers, not {listed(labels.flat[:3])}.") from None


def _as_class_labels(labels: np.ndarray, place: str) -> np.ndarray:
    """One integer, truth value or text per image."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 1:
        return _from_one_hot(labels, place)
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind in "biu":
        return labels
    if labels.dtype.kind == "f":
        if not (measurements := labels[labels != labels.round()]).size:
            return labels.astype(np.int64)
    else:
        # A table's fractions arrive as text, since 1.1 and 1.10 can be codes. Codes repeat; measurements do not.
        measurements = labels.astype(str, copy=False)
        distinct = set(measurements.tolist())
        are_many = len(distinct) > max(MOST_FRACTIONAL_CODES, len(labels) / 2)
        if not are_many or not all(map(NUMBER.fullmatch, distinct)) or all(map(str.isdigit, distinct)):
            return measurements
    raise CifarlabError(
        f"{place}: labels such as {listed(measurements[:3])} are not classes. "
        "Give whole numbers or names, or pass regression=True to predict numbers."
    )


def _from_one_hot(labels: np.ndarray, place: str) -> np.ndarray:
    if labels.ndim > 2 or labels.dtype.kind not in "biuf" or not np.isin(labels, (0, 1)).all():
        raise CifarlabError(
            f"{place}: the labels have shape {labels.shape} but are not one-hot. "
            "Give one class per image, or pass regression=True to predict numbers."
        )
    if (wrong := np.flatnonzero(labels.sum(axis=1) != 1)).size:
        raise CifarlabError(f"{place}: row {listed(wrong)} is multi-hot or unmarked. Mark exactly one class.")
    return labels.argmax(axis=1)


def typed_labels(
    texts: Sequence[str], lines: Sequence[int], place: str, format_1: bool = False
) -> np.ndarray:
    """Labels from the given lines of a table: numbers if all are written as such, else the text."""
    counts = Counter(texts)
    words = [text for text in counts if not NUMBER.fullmatch(text)]
    for text in words:
        is_stray = len(words) == counts[text] == 1 and len(counts) > 2 and len(texts) > 2 * len(counts)
        if text in MISSING or is_stray:
            raise CifarlabError(
                f"{place}, line {lines[texts.index(text)]} has no label like the others, but {text!r}. "
                "Fill it in or remove the row."
            )
    # 007 is a code, and 1.1 and 1.10 are two; so only whole numbers, plainly written, become numbers.
    are_plain = format_1 or all(map(PLAINLY_WHOLE.fullmatch, counts)) or counts.keys() & {"0.000", "0,000"}
    if not words and are_plain and not any(re.match(r"0\d|\d{16}", text) for text in counts):
        numbers = {text: float(text.replace(",", ".")) for text in counts}
        if all(number.is_integer() and abs(number) < 2**53 for number in numbers.values()):
            return np.array([numbers[text] for text in texts]).astype(np.int64)
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    spellings: dict[str, str] = {}
    for text in sorted(set(texts)):
        plain = (text if format_1 else unicodedata.normalize("NFKC", text).rstrip(".")).casefold()
        # Single letters are spared: in handwriting, 'a' and 'A' are two classes.
        if (other := spellings.setdefault(plain, text)) != text and len(text) > 1:
            raise CifarlabError(
                f"{place}: the labels {other!r} and {text!r} differ only in letter case, width or a full stop. "
                "Spell them alike if they are one class, or rename one."
            )
    return np.array(texts)


def natural_order(name: object) -> list[Any]:
    """A sort key that puts 2 before 10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d{1,18})", str(name)))]


def class_list(*labels: np.ndarray) -> list[Any]:
    known: dict[str, Any] = {}
    for array in labels:
        own = np.unique(array).tolist()
        respelt = _respelt(own, known)
        known |= {_key(label): label for label in own if _key(label) not in respelt}
    distinct = known.values()
    if any(isinstance(label, str) for label in distinct):
        return sorted(map(str, distinct), key=lambda label: (natural_order(label), label))
    return sorted(distinct)


def with_names(labels: np.ndarray, names: Sequence[Any], place: str) -> np.ndarray:
    """Numbered labels, replaced by their names."""
    if labels.dtype.kind not in "biu":
        return labels
    if (unnamed := np.unique(labels[(labels < 0) | (labels >= len(names))])).size:
        raise CifarlabError(
            f"{place}: label {listed(unnamed)} has no name, as there are {len(names)} class names. "
            "Give a name for every number from 0 up."
        )
    return np.array(names)[labels.astype(np.int64)]


def class_indices(labels: np.ndarray, classes: Sequence[Any], place: str) -> np.ndarray:
    index = {_key(label): position for position, label in enumerate(classes)}
    index = {new: index[old] for old, new in RESPELT_SINCE_FORMAT_1.items() if old in index} | index
    distinct, inverse = np.unique(labels, return_inverse=True)
    index |= {label: index[known] for label, known in _respelt(distinct.tolist(), index).items()}
    if unknown := [label for label in distinct.tolist() if _key(label) not in index]:
        raise CifarlabError(
            f"{place} has the class {listed(unknown)}, unknown to training, whose classes are "
            f"{listed(classes, 12)}.{did_you_mean(unknown[0], classes)} Rename or remove those images."
        )
    return np.array([index[_key(label)] for label in distinct.tolist()], np.int64)[inverse]


def _respelt(labels: Iterable[Any], known: Collection[str]) -> dict[str, str]:
    """The known class that a new label is but for leading zeros, if neither side spells that number twice."""
    own, theirs = _by_number(map(_key, labels)), _by_number(known)
    pairs = (own[number] + theirs[number] for number in own.keys() & theirs.keys())
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2 and pair[0] != pair[1]}


def _by_number(keys: Iterable[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for key in filter(str.isdecimal, keys):
        spellings.setdefault(key.lstrip("0"), []).append(key)
    return spellings


def _key(label: Any) -> str:
    # A folder named 3 is the class 3, and macOS stores accents apart from their letters.
    return unicodedata.normalize("NFC", str(label))
