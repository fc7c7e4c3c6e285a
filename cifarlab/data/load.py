"""The ways in: loading data, loading it again, and loading other images as a run's were."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cifarlab.data import named
from cifarlab.data.dataset import Data, Split
from cifarlab.data.finding import find, is_name, is_path, name_of, split_keys
from cifarlab.data.harder.steps import Corruption, read_steps
from cifarlab.data.ingest.arrays import check_layout
from cifarlab.data.ingest.assemble import Assembly
from cifarlab.data.ingest.idle_options import refuse_idle
from cifarlab.data.ingest.matching import Matcher
from cifarlab.data.ingest.options import (
    FOR_OTHER_IMAGES,
    OPTIONS,
    LoadOptions,
    checked_options,
    is_request,
    with_pairs,
)
from cifarlab.data.ingest.part import first_of
from cifarlab.data.ingest.reading import Reading
from cifarlab.data.ingest.sides import Sides
from cifarlab.errors import CifarlabError, listening, say
from cifarlab.files import Root, project_root

Keywords = dict[str, Any]
OURS = ("format_1", "is_only_scored")  # The fields of LoadOptions that are no options for users.
PATTERN_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_AS_FORMAT_1: WeakKeyDictionary[Data, Callable[[Data], Data]] = WeakKeyDictionary()


def load_data(
    what: Any = None,
    labels: Any = None,
    x_test: Any = None,
    y_test: Any = None,
    *,
    test: Any = None,
    val: Any = None,
    name: str | None = None,
    root: Root = None,
    **options: Any,
) -> Data:
    """Load a named set, a file or folder, or data in memory. docs/data.md lists the forms.

    Args:
        what: 'cifar10', 'cifar100', 'mnist', 'fashion-mnist', 'digits', a path, images, a DataFrame,
            a Dataset or DataLoader, or a mapping of 'train', 'val' and 'test' to any of these.
        labels: The labels of `what`, or their table, if they are kept apart from the images.
        test, val: Further splits, in any form that `what` takes or as (images, labels).
        root: The project folder, into whose data/ named sets are downloaded.

    Options:
    """
    if y_test is not None and x_test is None:
        raise CifarlabError("y_test is given without x_test. Give both, or test=(images, labels).")
    if x_test is not None and test is not None:
        raise CifarlabError("Both x_test and test are given. Keep one.")
    test = test if x_test is None else (x_test, y_test)
    given = _stated(
        labels=labels, test=test, val=val, name=name, **{key: options.pop(key, None) for key in OURS}
    )
    given |= checked_options(options)
    request = {**what, **given} if is_request(what) else {"what": what, **given}
    if not isinstance(loaded := request["what"], Data):
        return _load(*_settled(request, root))
    if late := " and ".join(key for key in request if key not in ("what", "harder", "is_only_scored")):
        raise CifarlabError(f"{loaded.name} is already loaded. Give {late} to the call that loads it.")
    return loaded.made_harder(read_steps(request.get("harder")))


load_data.__doc__ = (load_data.__doc__ or "") + "".join(
    f"\n    {key}: {option['meaning']}." for key, option in OPTIONS.items()
)


def reopen(source: Mapping[str, Any], root: Root = None) -> Data:
    """Load again what `Data.source` describes."""
    request = with_pairs(source)
    if isinstance(request["what"], dict):
        request["what"] = named.Name(request["what"]["set"])
        recorded = Path(request.pop("root"))
        root = recorded if root is None and recorded.is_dir() else root
    inputs, name, root, options, _ = _settled(request, root)
    return _load(inputs, name, root, options)


def as_format_1(data: Data) -> Data:
    """The same data with the defaults of runs that were stored in that format, as far as it can be had."""
    with suppress(CifarlabError, KeyError), listening(lambda notice: None):
        if not vars(data).get("format_1"):
            return reopen(data.source | {"format_1": True}) if data.source else _AS_FORMAT_1[data](data)
    return data


def _split_anew(options: LoadOptions, data: Data) -> Data:
    if options.groups is not None or options.fit:
        return data
    images = data.whole or data.train
    splits = {"train": images._with(groups=images.hashes, _plain=None)} | (
        {} if data.whole else {"test": data.test}
    )
    settled = Sides(data.name, {}, options).settle(splits)
    return replace(data, **settled, reading=data.reading | {"fit": "crop", "format_1": True})


def load_like(
    what: Any,
    *,
    classes: Sequence[Any],
    shape: Sequence[int],
    reading: Mapping[str, Any] | None,
    labelled: bool,
    root: Root = None,
    own_test: np.ndarray | None = None,
    **options: Any,
) -> Split:
    """Images to test or predict on, in a run's shape, scale and class list."""
    target = (shape[0], shape[1], shape[2])
    matcher = Matcher(target, Reading.from_json(dict(reading or {}), target), classes, own_test)
    request = _stated(**(dict(what) if is_request(what) else {"what": what}) | _stated(**options))
    if (what := request.pop("what", None)) is None:
        raise CifarlabError(
            "No images are given. Options for reading go with the data (--data) that they read."
        )
    labels = request.pop("labels", None)
    others = " and ".join(sorted(request.keys() - FOR_OTHER_IMAGES))
    if others and not labelled:
        raise CifarlabError(f"Images are read as the run's were, so {others} cannot be given for them.")
    steps = read_steps(request.get("harder"))
    if steps and not any(isinstance(step, Corruption) for step in steps):
        say("Label noise and long tails change only training images, so these are tested as they are.")
    if isinstance(what, Split) and not request:
        return matcher.match_split(what)
    if others or isinstance(what, Data) or is_name(what):
        return matcher.match_data(
            load_data(what, labels, root=root, is_only_scored=True, **request), labelled
        )
    given = checked_options(request)
    check_layout(layout := given.get("layout"))
    # A run of format 1 reads files as it did, such as EMNIST's sideways.
    format_1 = matcher.reading.format_1 and is_path(what[0] if isinstance(what, tuple) and what else what)
    stated = replace(LoadOptions(label_column=matcher.reading.label_column, format_1=format_1), **given)
    parts = find(what if labels is None else (what, labels), root, stated, labelled, trains=False)
    # For prediction, label_column only tells the labels from the pixels.
    refuse_idle(given if labelled else given | {"label_column": None}, stated, parts)
    for part in parts.values():
        part.layout = layout or part.layout
    return matcher.match_parts(parts, labelled)


def _stated(**values: Any) -> Keywords:
    return {key: value for key, value in values.items() if value is not None}


def _own_options(what: Any) -> Keywords:
    return named.SETS[named.canonical(what)].options if is_name(what) else {}


def _settled(request: Keywords, root: Root) -> tuple[Keywords, str, Root, LoadOptions, Keywords]:
    """The arguments of `_load`."""
    rest = _stated(**request)
    what, labels, name = (rest.pop(key, None) for key in ("what", "labels", "name"))
    others: Keywords = {split: rest.pop(split) for split in ("test", "val") if split in rest}
    ours: Keywords = {key: bool(rest.pop(key, False)) for key in OURS}
    given = checked_options(rest)
    check_layout(given.get("layout"))
    what = _default_source(root) if what is None else what
    if isinstance(what, tuple) and labels is None:
        what = (what[:2], what[2:]) if len(what) == 4 else what
        if len(what) == 2 and all(isinstance(pair, tuple) for pair in what):
            what, others = what[0], {"test": what[1]} | others
    what = list(what) if isinstance(what, GeneratorType) else what  # It may have to be read again.
    inputs = {"what": what if labels is None else (what, labels), **others}
    options = LoadOptions(**_own_options(what) | given | ours)
    return inputs, str(name or name_of(inputs["what"])), root, options, given


def _load(
    inputs: Keywords, name: str, root: Root, options: LoadOptions, given: Keywords | None = None
) -> Data:
    """`inputs` holds 'what', and perhaps 'test' and 'val'. The options named in `given` must take effect."""
    parts = find(inputs["what"], root, options)
    for split in [split for split in inputs if split != "what"]:
        extra = find(inputs[split], root, options, trains=False)
        parts[split] = extra.get(split) or first_of(extra)
    if given and not options.format_1:
        refuse_idle(given, options, parts)
    data = Assembly(parts, name, _source(inputs, name, root, options), options).data()
    if not data.source and not options.harder:
        # Plain arrays differ only in their split, so the user's own need not be kept alive.
        former = replace(options, format_1=True)
        again = partial(_load, inputs, name, root, former)
        _AS_FORMAT_1[data] = (lambda _: again()) if data.decode else partial(_split_anew, former)
    return data.made_harder(read_steps(options.harder))


def _default_source(root: Root) -> Any:
    project = project_root(root)
    for folder in (project / "data", project):
        paths = tuple(folder / file for file in named.FOUR_FILES)
        if not (missing := [path.name for path in paths if not path.exists()]):
            say(f"Using the npy files in {folder}.")
            return paths
        if len(missing) < len(paths):
            raise CifarlabError(
                f"{folder} has some of the four npy files but not {' or '.join(missing)}. "
                "Add what is missing, or name the data with --data."
            )
    return named.Name("cifar10")


def _source(inputs: Keywords, name: str, root: Root, options: LoadOptions) -> Keywords | None:
    """The keywords that load this data again from any working folder, unless some of it is only in memory."""
    if not isinstance(options.groups, re.Pattern | str | bool | None):
        return None
    defaults = vars(LoadOptions(**_own_options(inputs["what"])))
    source = {key: value for key, value in vars(options).items() if value != defaults[key]}
    source = {key: list(value) if isinstance(value, tuple) else value for key, value in source.items()}
    if isinstance(pattern := options.groups, re.Pattern):
        flags = "".join(letter for letter, flag in PATTERN_FLAGS.items() if pattern.flags & flag)
        source["groups"] = f"(?{flags or 'u'}){pattern.pattern}"  # With flags, it is surely no column's name.
    if keys := split_keys(inputs["what"]):
        own = {"what" if split in ("train", "all") else split: inputs["what"][keys[split]] for split in keys}
        inputs = inputs | own | {key: value for key, value in inputs.items() if key != "what"}
    for key, value in inputs.items():
        if key == "what" and is_name(value):
            source |= {"what": {"set": named.canonical(value)}, "root": str(project_root(root))}
        else:
            items = value if isinstance(value, tuple) else (value,)
            if not all(is_path(item) and not is_name(item) for item in items):
                return None
            paths = [str(Path(item).expanduser().resolve()) for item in items]
            source[key] = paths if isinstance(value, tuple) else paths[0]
    return source | {"name": name}
