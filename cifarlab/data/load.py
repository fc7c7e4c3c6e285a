"""The ways in: a name, a path, arrays or a torch Dataset."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data import named
from cifarlab.data.dataset import Data, Split
from cifarlab.data.ingest.arrays import check_layout
from cifarlab.data.ingest.assemble import Assembly
from cifarlab.data.ingest.matching import Matcher, Reading
from cifarlab.data.ingest.memory import is_picture, read_keyed, read_objects
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts, first_of
from cifarlab.data.ingest.paths import read_frame, read_labelled_path, read_path
from cifarlab.data.storage import DISK_FULL, NoRoom
from cifarlab.errors import CifarlabError, did_you_mean, say
from cifarlab.files import Root, project_root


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
    classes: Sequence[Any] | None = None,
    layout: str | None = None,
    image_shape: int | tuple[int, ...] | None = None,
    scale: Any = None,
    fit: str | None = None,
    label_column: str | None = None,
    image_column: str | None = None,
    split_column: str | bool | None = None,
    encoding: str | None = None,
    groups: Any = None,
    test_fraction: float | None = None,
    flip: bool | None = None,
    regression: bool = False,
    format_1: bool = False,
) -> Data:
    """Load a named set, a file or folder, arrays or a torch Dataset. docs/data.md lists the forms.

    Args:
        what: 'cifar10', 'cifar100', 'mnist', 'fashion-mnist', 'digits', a path, images, or a Dataset.
        labels: The labels of `what`, or their file, if they are kept apart from the images.
        test, val: Further splits, in any form that `what` takes or as (images, labels).
        root: The project folder, into whose data/ named sets are downloaded.
        classes: Names for the labels 0, 1, 2 and on, or the order of named labels.
        layout: 'nhwc' or 'nchw'; for flat rows 'planes', 'interleaved' or 'features'.
        image_shape: Height and width of flat rows that are not square.
        scale: The pixel value that means white, if it is not the evident one.
        label_column: The column of a table that holds the labels.
        test_fraction: The share held out when there is no test split; 0.1 by default.
        flip: Whether a mirrored image keeps its class; measured by default.
        regression: Predict the labels as numbers.
    """
    if isinstance(what, Data):
        given = (labels, x_test, test, val, name, classes, layout, image_shape, scale, label_column)
        if regression or any(value is not None for value in (*given, test_fraction, flip)):
            raise CifarlabError(f"{what.name} is already loaded. Give options to the call that loads it.")
        return what
    if y_test is not None and x_test is None:
        raise CifarlabError("y_test is given without x_test. Give both, or test=(images, labels).")
    if what is None:
        what = _default_source(root)
    if isinstance(what, tuple) and len(what) == 4 and labels is None:
        what, labels, x_test, y_test = what
    if isinstance(what, tuple) and len(what) == 2 and all(isinstance(pair, tuple) for pair in what):
        what, test = what
    check_layout(layout)
    if test_fraction is not None and not 0 < test_fraction < 1:
        raise CifarlabError(f"test_fraction is {test_fraction}. Give a share between 0 and 1, such as 0.1.")
    if _is_name(what):
        known = named.SETS[named.canonical(what)]
        flip = known.flip if flip is None else flip
        test_fraction, regression = test_fraction or known.test_fraction, regression or known.regression
    classes = None if classes is None else [c.item() if hasattr(c, "item") else c for c in classes]
    image_shape = (image_shape, image_shape) if isinstance(image_shape, int) else image_shape
    test_fraction = test_fraction or LoadOptions.test_fraction
    options = LoadOptions(
        classes,
        layout,
        image_shape,
        scale,
        fit,
        label_column,
        image_column,
        split_column,
        encoding,
        groups,
        test_fraction,
        flip,
        regression,
        format_1,
    )
    what = what if labels is None else (what, labels)
    test = test if x_test is None else (x_test, y_test)
    others = {split: own for split, own in (("test", test), ("val", val)) if own is not None}
    parts = _find(what, root, options)
    for split, own in others.items():
        extra = _find(own, root, options, may_be_live=False)
        parts[split] = extra.get(split) or first_of(extra)
    name = name or _name_of(what)
    return Assembly(parts, name, _source({"what": what, **others}, name, root, options), options).data()


def reopen(source: Mapping[str, Any], root: Root = None) -> Data:
    """Load again what `Data.source` describes."""
    inputs: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in source.items()}
    if isinstance(inputs["what"], dict):
        inputs["what"] = named.Name(inputs["what"]["set"])
        recorded = Path(inputs.pop("root"))
        inputs["root"] = recorded if root is None and recorded.is_dir() else root
    return load_data(**inputs)


def load_like(
    what: Any,
    *,
    classes: Sequence[Any],
    shape: Sequence[int],
    reading: Mapping[str, Any] | None,
    labelled: bool,
    root: Root = None,
    layout: str | None = None,
    label_column: str | None = None,
) -> Split:
    """Images to test or predict on, in a run's shape, scale and class list."""
    target = (shape[0], shape[1], shape[2])
    matcher = Matcher(target, Reading.from_json(dict(reading or {}), target), classes)
    if isinstance(what, Split):
        return matcher.match_split(what)
    if isinstance(what, Data) or _is_name(what):
        return matcher.match_data(load_data(what, root=root), labelled)
    check_layout(layout)
    parts = _find(
        what, root, LoadOptions(label_column=label_column or matcher.reading.label_column), labelled
    )
    for part in parts.values():
        part.layout = layout or part.layout
    return matcher.match_parts(parts, labelled)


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


def _is_path(what: Any) -> bool:
    return isinstance(what, (str, os.PathLike))


def _is_name(what: Any) -> bool:
    """The user's own file or folder goes before a named set, unless the name is one that we recorded."""
    is_free = isinstance(what, str) and named.canonical(what) in named.SETS and not Path(what).exists()
    return is_free or isinstance(what, named.Name)


def _existing(what: Any) -> Path:
    path = Path(what).expanduser()
    if not os.fspath(what) or not path.exists():
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, [*named.SETS, *siblings])
        raise CifarlabError(
            f"There is no data set, file or folder '{what}'.{hint} Give a path, or one of {', '.join(named.SETS)}."
        )
    return path.absolute()


def _find(
    what: Any, root: Root, options: LoadOptions, labelled: bool = True, may_be_live: bool = True
) -> Parts:
    is_pair = isinstance(what, tuple) and len(what) == 2 and (labelled or _has_labels(what))
    images, labels = what if is_pair else (what, None)
    try:
        if _is_name(what):
            return named.read_named(named.canonical(what), project_root(root) / "data")
        if _is_path(what):
            return read_path(_existing(what), options, labelled)
        if hasattr(labels, "columns") and _is_path(images) and _existing(images).is_dir():
            return read_frame(labels, _existing(images), options, labelled)
        if hasattr(what, "columns"):
            return read_frame(what, None, options, labelled)
        if _is_path(images):
            labels = _existing(labels) if _is_path(labels) else labels
            return read_labelled_path(_existing(images), labels, options)
        if isinstance(what, Mapping):
            return read_keyed(what, "The arrays")
        part = read_objects(images)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise NoRoom.after(error) from None
        place = error.filename or _name_of(what)
        raise CifarlabError(f"{place}: {error.strerror or error}. Mend that and try again.") from None
    if part.dataset is not None:
        from cifarlab.data.ingest.torch_dataset import read_dataset  # Only now is torch needed.

        read_dataset(part, may_be_live)
    part.labels = part.labels if labels is None else labels
    return {"all": part}


def _has_labels(pair: tuple[Any, Any]) -> bool:
    """Whether this is (images, labels) rather than two images."""
    images, labels = pair
    is_image = _is_path(labels) or is_picture(labels)
    return not is_image and np.ndim(labels) < min(3, getattr(images, "ndim", 3))


def _name_of(what: Any) -> str:
    if _is_name(what):
        return named.canonical(what)
    if isinstance(what, tuple):
        path = Path(what[0]).resolve() if _is_path(what[0]) else None
        return _name_of(path.parent if path and path.is_file() else what[0])
    if _is_path(what):
        return Path(what).expanduser().resolve().name
    return "arrays" if isinstance(what, (list, Mapping)) or hasattr(what, "shape") else type(what).__name__


def _source(inputs: dict[str, Any], name: str, root: Root, options: LoadOptions) -> dict[str, Any] | None:
    """The keywords that load this data again from any working folder, unless some of it is only in memory."""
    source = {key: value for key, value in vars(options).items() if value is not getattr(LoadOptions, key)}
    source["name"] = name
    if not isinstance(options.groups, str | bool | None):
        return None
    for key, value in inputs.items():
        if key == "what" and _is_name(value):
            source |= {"what": {"set": named.canonical(value)}, "root": str(project_root(root))}
        else:
            items = value if isinstance(value, tuple) else (value,)
            if not all(_is_path(item) and not _is_name(item) for item in items):
                return None
            paths = [str(Path(item).expanduser().resolve()) for item in items]
            source[key] = paths if isinstance(value, tuple) else paths[0]
    return source
