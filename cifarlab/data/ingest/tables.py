"""The CSV files of a folder: which hold pixels, which label images, and which are beside the point."""

import os
from pathlib import Path

from cifarlab.data.ingest import table
from cifarlab.data.ingest.file_index import FileIndex, split_of
from cifarlab.data.ingest.folders import Listing, is_image, list_images
from cifarlab.data.ingest.found import Encoded, Found, Part, split_named
from cifarlab.data.ingest.label_table import read_label_table
from cifarlab.data.ingest.pixel_table import holds_pixels, read_pixel_table
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say


def read_tables(
    paths: list[Path], folder: Path, listing: Listing | None, label_column: str | None, chosen: bool
) -> Found | None:
    """`chosen` says that the user named the table, so that it may not be passed over."""
    found = Found({})
    files = None
    for path in paths:
        table.check_packed_size(path)
        if not chosen and _holds_answers(path):
            continue
        if not chosen and label_column is None and _leaves_it_to_folders(path, listing):
            say(f"{path} has no label column, so the folders are the classes. Set label_column to use it.")
            continue
        if (listing is None or not listing.images) and holds_pixels(path):
            parts = {split_named(path.name) or "all": read_pixel_table(path, label_column)}
        else:
            files = files or FileIndex(folder, listing or list_images(folder))
            parts = read_label_table(path, files, label_column) or {}
        if not parts and (chosen or "label" in path.name.lower()):
            first = [cell for row in table.read_rows(path, 3)[-1:] for cell in row.cells[:3]]
            raise CifarlabError(
                f"{path} neither holds pixels nor names image files in {folder}: a row is "
                f"{listed(first) or 'not to be found'}. Give columns id and label, with a file's name as id."
            )
        for split, part in parts.items():
            if split in found.parts:
                raise CifarlabError(
                    f"{found.parts[split].place} and {path} both describe the data. Give the path of one."
                )
            found.parts[split] = part
    if not chosen and files and files.paths and all(part.labels is None for part in found.parts.values()):
        return None
    if "all" in found.parts and "train" in found.parts:
        raise CifarlabError(
            f"{found.parts['all'].place} and {found.parts['train'].place} could each be the training data. "
            "Give the path of one."
        )
    if files and isinstance(found.parts and found.first.images, Encoded):
        found.ids_are_stems = not is_image(str(found.first.ids[0]))
        _note_unlisted(found, files, chosen)
    return found if found.parts else None


def _holds_answers(path: Path) -> bool:
    """Whether this is a model's output, such as a sample submission or our own predictions, not the truth."""
    if any(word in path.name.lower() for word in ("submission", "prediction")):
        return True
    return any(table.named_column(row.cells, ["confidence"]) == 2 for row in table.read_rows(path, 1))


def _leaves_it_to_folders(path: Path, listing: Listing | None) -> bool:
    names = {folder.split("/")[-2] for folder in (listing.images if listing else ()) if folder}
    if sum(split_named(name) is None for name in names) < 2 or "label" in path.name.lower():
        return False
    return all(table.named_column(row.cells, table.LABEL_NAMES) is None for row in table.read_rows(path, 20))


def _note_unlisted(found: Found, files: FileIndex, chosen: bool) -> None:
    prefix = f"{files.root}{os.sep}"
    used = {item[len(prefix) :] for part in found.parts.values() for item in part.images.items}
    folders = {path.rpartition("/")[0] for path in used}
    unlisted = [path for path in files.paths if path not in used]
    if not chosen:
        tables = {Path(part.place).name for part in found.parts.values() if part.labels is not None}
        say(f"Labels come from {' and '.join(sorted(tables))}.")
        if "test" not in found.parts and (test := [path for path in unlisted if split_of(path) == "test"]):
            place = str(files.root / test[0].rpartition("/")[0])
            found.parts["test"] = Part(place, Encoded([prefix + path for path in test], prefix), ids=test)
    found.skipped |= {path: "not in the labels" for path in unlisted if path.rpartition("/")[0] in folders}
