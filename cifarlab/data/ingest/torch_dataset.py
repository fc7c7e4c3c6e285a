"""A Dataset or DataLoader. It is read once, unless its transform is random: then it runs for every batch."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, Subset
from xxhash import xxh3_64_intdigest

from cifarlab.data.ingest import hugging_face
from cifarlab.data.ingest.arrays import channels_last, rescale
from cifarlab.data.ingest.decode import MAX_HASHED_PIXELS
from cifarlab.data.ingest.draws import next_draws, seed_all, seeded
from cifarlab.data.ingest.items import Items, as_table, says_labels
from cifarlab.data.ingest.loaders import Collated, collated, sampled_rows
from cifarlab.data.ingest.memory import encode_picture, existing_files, file_of, is_picture, pixels_of
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part, Parts
from cifarlab.data.ingest.tables.table import Table
from cifarlab.data.split import Split
from cifarlab.data.storage import allocate, copy_of
from cifarlab.errors import CifarlabError, say


def read_dataset(part: Part, options: LoadOptions, labelled: bool, may_be_live: bool) -> Parts:
    """`labelled` says that the Dataset's own labels are wanted."""
    dataset, part.dataset = _dataset_of(part, options.format_1), None
    inner, rows = _innermost(dataset), _rows_in_innermost(dataset)
    is_stored = hugging_face.is_stored(inner) and not (options.format_1 or isinstance(dataset, Collated))
    with seeded(0):
        items = Items.of(hugging_face.as_stored(inner, rows) if is_stored else dataset, options, part.place)
        transforms = (getattr(dataset, name, True) for name in ("transform", "target_transform"))
        if not any(transforms) and hasattr(dataset, "samples") and hasattr(dataset, "class_to_idx"):
            paths, *values = map(list, zip(*dataset.samples, strict=True))
            part.images = part.ids = list(map(str, paths))
        elif is_stored and hugging_face.has_files(items):
            part.images, paths, values = hugging_face.read_files(items)
            part.ids = paths if all(paths) else part.ids
        else:
            values = _read_items(part, items, may_be_live)
    if items.image_key is None or options.format_1:
        part.labels = values[0] if values and values[0][0] is not None else None
        part.names = _stated_classes(dataset, part.labels)
        return {"all": part}
    columns: dict[str, Any] = dict(zip(items.keys, values, strict=True))
    # With an empty list of names, a column is still known to hold labels.
    names = {key: list[str]() for key in columns if says_labels(key)} | hugging_face.class_names(
        inner, rows, columns
    )
    table = Table(part.place, columns, {items.image_key: None}, class_names=names)
    parts = {}
    for split, (own, its_rows) in as_table(part, table, options, labelled).items():
        is_usual = own.labels is not None and options.label_column is None
        own.names = own.names or (_stated_classes(dataset, own.labels) if is_usual else None)
        if part.dataset is not None and split in ("all", "train"):
            own.dataset = replace(items, dataset=Subset(items.dataset, its_rows))
        parts[split] = own
    return parts


def _stated_classes(dataset: Any, labels: Any) -> list[str] | None:
    """Those that a Dataset lists as torchvision's do, unless the labels have since been given another meaning."""
    inner, rows = _innermost(dataset), _rows_in_innermost(dataset)
    names = None if getattr(inner, "target_transform", None) else getattr(inner, "classes", None)
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        return None
    if isinstance(dataset, Collated):
        stored = np.asarray(getattr(inner, "targets", ()))
        if not np.array_equal(stored[rows] if rows and stored.size else stored, labels):
            return None
    return list(names)


def _dataset_of(part: Part, format_1: bool) -> Any:
    """The part's Dataset, or that of what its DataLoader yields."""
    loader = part.dataset if hasattr(part.dataset, "batch_sampler") else None
    dataset = part.dataset if loader is None else loader.dataset
    is_stream = (
        isinstance(dataset, IterableDataset) and type(dataset).__getitem__ is IterableDataset.__getitem__
    )
    if is_stream or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise CifarlabError(
            f"{part.place} is a stream, whose items cannot be looked up by number. "
            "If it ends, give list(dataset); or else list(itertools.islice(dataset, count))."
        )
    if loader is not None and not format_1 and len(dataset):
        if (rows := sampled_rows(loader)) != list(range(len(dataset))):
            part.read_as["rows"] = f"the {len(rows):,} of {len(dataset):,} rows that its sampler draws"
            dataset, part.ids = Subset(dataset, rows), rows
        dataset = collated(loader, dataset) if rows else dataset
    if not len(dataset):
        raise CifarlabError(f"{part.place} is empty. Give a Dataset that holds images.")
    return dataset


def _read_items(part: Part, items: Items, may_be_live: bool) -> list[list[Any]]:
    """Gives the items' other values. Pictures that are large, or of several sizes, are encoded, not stacked."""
    first, rows = items[0][0], range(len(items))
    is_file = file_of(first) is not None
    part.dataset = items if may_be_live and not is_file and _is_random(items) else None
    can_vary = is_file or (is_picture(first) and part.dataset is None)
    if is_file or (can_vary and first.width * first.height > MAX_HASHED_PIXELS):
        read = None
    else:
        read = _stacked(items, part.place, can_vary)
    if read is None:
        encode = file_of if is_file else partial(encode_picture, format_1=items.format_1)
        encoded = [(encode(image) or b"", others) for image, others in map(items.__getitem__, rows)]
        read = existing_files([image for image, _ in encoded]), [others for _, others in encoded]
    part.images, values = read
    # So that an image keeps its side of each split when the transform is edited.
    with suppress(Exception):  # The Dataset relies on its transform; the transformed images will serve.
        if getattr(_innermost(items), "transform", None) is not None:
            images = map(_transformed(items, lambda image: image).pixels, rows)
            part.hashes = np.array([xxh3_64_intdigest(image.tobytes()) for image in images], np.uint64)
    return list(map(list, zip(*values, strict=False)))


def _stacked(items: Items, place: str, can_vary: bool) -> tuple[Any, list[Any]] | None:
    """The images as one array, and the other values of each item. None if they vary, and may."""
    seed_all(0)
    first, reseed, count = items.pixels(0), _is_random(items), len(items)
    images, values = allocate((count, *first.shape), first.dtype), []
    # With one seed for all, copies of an image come out alike; unless the images are the draws themselves.
    seed_all(0)
    is_generated = reseed and np.array_equal(first, items.pixels(count - 1))
    for row in range(count):
        if reseed:
            seed_all(row if is_generated else 0)
        image, others = items[row]
        pixels = pixels_of(image, items.format_1)
        if can_vary and (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
            return None
        if pixels.shape != first.shape:
            raise CifarlabError(
                f"{place}: item {row} has shape {pixels.shape} but item 0 has {first.shape}. "
                "Add a Resize or crop to its transform."
            )
        images[row] = pixels
        values.append(others)
    return images, values


def redrawn(split: Split, dataset: Any, layout: str, scale: float | None) -> Split:
    """The split, with each batch drawn anew from a copy of the Dataset that later edits do not reach."""
    held = getattr(_innermost(dataset), "__dict__", {}).values()
    arrays = {id(a): copy_of(a) for a in held if isinstance(a, np.ndarray) and a.dtype != object}
    try:
        dataset = copy.deepcopy(dataset, arrays)  # Large arrays have gone to disk.
    except Exception:  # It holds an open file or the like, so its images are not in memory to be edited.
        dataset = replace(dataset, dataset=copy.copy(dataset.dataset))
    plain = None if dataset.format_1 else _plain(dataset)
    scored = (
        "Images that are held out of it are scored without its random steps."
        if plain
        else "Its random steps cannot be told from the rest, so images that are held out of it are scored through "
        "one draw of it. To score without augmentation, give val= and test= Datasets."
    )
    say(
        f"The Dataset's transform is random, so it runs on every batch, and cifarlab adds none of its own. {scored}"
    )
    live = split.with_images(split.images, partial(_redraw, dataset, layout, scale))
    return live._with(_plain=plain and partial(_redraw, plain, layout, scale))


def _plain(items: Items) -> Items | None:
    """The same items without augmentation, if those are fixed and have the same form."""
    from cifarlab.data.ingest.plain_transform import without_augmentation

    with suppress(Exception), seeded(0):  # It has no such transform, or relies on a step that has gone.
        plain = _transformed(items, without_augmentation(_innermost(items).transform))
        pairs = ((items.pixels(row), plain.pixels(row)) for row in range(min(16, len(items))))
        if all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs) and _repeats(plain):
            return plain
    return None


def _redraw(items: Items, layout: str, scale: float | None, rows: np.ndarray, seed: int) -> np.ndarray:
    with seeded(seed):
        batch = np.stack([items.pixels(row) for row in rows.tolist()])
    return rescale(channels_last(batch, "The Dataset", layout, None)[0], scale)


def _is_random(items: Items) -> bool:
    with seeded(0):
        untouched = next_draws()
        seed_all(0)
        # A transform with a generator of its own shows only in its results.
        return not _repeats(items) or next_draws() != untouched


def _repeats(items: Items) -> bool:
    first, second = ([items.pixels(row) for row in range(min(16, len(items)))] for _ in range(2))
    return all(map(partial(np.array_equal, equal_nan=True), first, second))


def _innermost(dataset: Any) -> Any:
    return _innermost(dataset.dataset) if isinstance(dataset, Subset | Collated | Items) else dataset


def _rows_in_innermost(dataset: Any) -> list[int] | None:
    """None for all of them."""
    if not isinstance(dataset, Subset):
        return _rows_in_innermost(dataset.dataset) if isinstance(dataset, Collated) else None
    rows, inner = np.asarray(dataset.indices), _rows_in_innermost(dataset.dataset)
    return (rows if inner is None else np.array(inner)[rows]).tolist()


def _transformed(dataset: Any, transform: Any) -> Any:
    if isinstance(dataset, Items | Collated):
        return replace(dataset, dataset=_transformed(dataset.dataset, transform))
    if isinstance(dataset, Subset):
        return Subset(_transformed(dataset.dataset, transform), dataset.indices)
    bare = copy.copy(dataset)
    bare.transform = transform
    return bare
