"""The CSV files of a folder: which hold pixels, which label images, and which are beside the point."""

from itertools import chain
from pathlib import Path

from cifarlab.data.ingest import table
from cifarlab.data.ingest.archive import check_expansion
from cifarlab.data.ingest.folders import Listing, is_image
from cifarlab.data.ingest.label_table import read_label_table, split_of
from cifarlab.data.ingest.part import Part, Parts, first_of, split_named
from cifarlab.data.ingest.pixel_table import holds_pixels, read_pixel_table
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError, say


def read_tables(paths: list[Path], listing: Listing | None, label_column: str | None, chosen: bool) -> Parts:
    """`chosen` says that the user named the table, so that it may not be passed over."""
    parts: Parts = {}
    for path in paths:
        with table.opened(path) as file:
            size = 0
            while path.suffix == ".gz" and (text := file.read(2**22)):
                check_expansion(path, size := size + len(text))
        if not chosen and listing and _is_beside_the_point(path, listing, label_column):
            continue
        if not (listing and listing.images) and holds_pixels(path):
            own = {split_named(path.name) or "all": read_pixel_table(path, label_column)}
        else:
            listing = listing or Listing(path.parent)
            own = read_label_table(path, listing, label_column)
            if not own and (chosen or "label" in path.name.lower()):
                cells = [cell for row in table.read_rows(path, 3)[-1:] for cell in row.cells[:3]]
                raise CifarlabError(
                    f"{path} neither holds pixels nor names image files in {listing.folder}: a row is "
                    f"{listed(cells) or 'not to be found'}. Give columns id and label, with a file's name as id."
                )
        if twice := own.keys() & parts.keys():
            raise CifarlabError(
                f"{parts[twice.pop()].place} and {path} both describe the data. Give one's path."
            )
        parts |= own
    names_files = listing and listing.images
    if not chosen and names_files and all(part.labels is None for part in parts.values()):
        return {}
    if "all" in parts and "train" in parts:
        rivals = f"{parts['all'].place} and {parts['train'].place}"
        raise CifarlabError(f"{rivals} could each be the training data. Give the path of one.")
    if listing and names_files:
        _add_unlisted(parts, listing, chosen)
    return parts


def _is_beside_the_point(path: Path, listing: Listing, label_column: str | None) -> bool:
    name = path.name.lower()
    # A model's output, such as a sample submission or our own predictions, is not the truth.
    if "submission" in name or "prediction" in name:
        return True
    if any(table.named_column(row.cells, ["confidence"]) == 2 for row in table.read_rows(path, 1)):
        return True
    folders = {folder.split("/")[-2] for folder in listing.images if folder}
    if label_column is not None or "label" in name or sum(not split_named(each) for each in folders) < 2:
        return False
    if any(table.named_column(row.cells, table.LABEL_NAMES) is not None for row in table.read_rows(path, 20)):
        return False
    say(f"{path} has no label column, so the folders are the classes. Set label_column to use it.")
    return True


def _add_unlisted(parts: Parts, listing: Listing, chosen: bool) -> None:
    """Images that no table lists are an unlabelled test split, or are noted if they lie among the others."""
    used = {path for part in parts.values() for path in part.images}
    folders = {path.rpartition("/")[0] for path in used}
    unlisted = [path for path in chain(*listing.images.values()) if path not in used]
    skipped = {path: "not in the labels" for path in unlisted if path.rpartition("/")[0] in folders}
    if not chosen:
        tables = {Path(part.place).name for part in parts.values() if part.labels is not None}
        say(f"Labels come from {' and '.join(sorted(tables))}.")
        if "test" not in parts and (test := [path for path in unlisted if split_of(path) == "test"]):
            parts["test"] = Part(listing.root + test[0].rpartition("/")[0], test, None, test, listing.root)
    for part in parts.values():
        part.skipped, part.ids_are_stems = skipped, not is_image(first_of(parts).ids[0])
