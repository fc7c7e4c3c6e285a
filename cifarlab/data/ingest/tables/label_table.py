"""From a table to parts: its images, its labels, its splits and its other columns."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cifarlab.data.ingest.class_folders import BY_FOLDER
from cifarlab.data.ingest.folders import is_image
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import FROM_FOLDERS, Part, Parts, rows_by_split, split_named, taken
from cifarlab.data.ingest.tables import labels as labelling
from cifarlab.data.ingest.tables.join import Finder, join, split_of
from cifarlab.data.ingest.tables.splits import (
    SPLIT_NAMES,
    folder_splits,
    is_split_column,
    read_splits,
    split_spelt,
)
from cifarlab.data.ingest.tables.table import (
    ID_NAMES,
    LABEL_NAMES,
    ROW_NUMBER,
    Table,
    asked_column,
    image_column_among,
    is_blank,
    named,
    plain_name,
)
from cifarlab.data.ingest.tables.text import refuse_garbled
from cifarlab.data.labels import typed_labels
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

WITHHELD = ("", "None", "-1")
FOLD_NAMES = ("fold", "kfold", "cvfold", "foldid")


class LabelTable:
    """A table whose column of images is known. If it has none, `image_column` is empty."""

    def __init__(self, table: Table, find: Finder, options: LoadOptions) -> None:
        self.table, self.find, self.options = table, find, options
        self.found: list[list[str]] = []  # For each row, the files that it could mean.
        if table.images and not table.named(options.image_column):
            self.image_column = image_column_among(list(table.images), options, table.place)
        else:
            self.image_column, self.found = join(table, find, options) or ("", [])
        filled = [name for name, cells in table.columns.items() if not all(map(is_blank, cells))]
        self.others = [name for name in filled if name != self.image_column]
        self.split_columns = self._split_columns()
        self.others = [name for name in self.others if name not in self.split_columns]
        self.candidates = list(filter(self._may_be_labels, self.others))

    def _split_columns(self) -> list[str]:
        table, options = self.table, self.options
        if isinstance(options.split_column, str):
            return table.named(options.split_column)[:1]
        if options.format_1:
            return table.named(*SPLIT_NAMES)[:1] if self.found else []
        names = [name for name in self.others if name not in table.named(*LABEL_NAMES, options.label_column)]
        is_one_hot = names == self.others and labelling.is_one_hot(table, names)
        if is_one_hot and len(labelling.marked_classes(table, names, 0)) == 1:
            names = [name for name in names if plain_name(name) != "train" or all(map(split_spelt, names))]
        return [name for name in names if is_split_column(name, table.columns[name])]

    def labels(
        self, is_meant: bool, ruled_out: Collection[str] = ()
    ) -> tuple[list[str], Sequence[Any] | None]:
        """The columns that the labels come from, which are none for the folders, and each row's label.

        `is_meant` says that the table is there to give labels, so that it goes before the folders.
        """
        table, options, classes = self.table, self.options, self.find.files.classes if self.found else {}
        folders = [classes.get(files[0] if files else "", "") for files in self.found] if classes else []
        folders = folders if any(folders) else []
        if options.label_column == BY_FOLDER and not table.named(BY_FOLDER):
            parents = [Path(files[0]).absolute().parent.name for files in self.found if files]
            return [], folders or (parents if self.find.files.bases and parents else None)
        names = [name for name in self.candidates if name not in ruled_out]
        if options.label_column is not None and (names or table.named(options.label_column)):
            name = asked_column(list(table.columns), options.label_column, "label_column", table.place)
        elif name := labelling.stated_column(table, names, options.format_1) or "":
            if folders and not is_meant and not options.format_1:
                labelling.check_column_wins(table, name, folders)
        elif not names or (folders and not is_meant and "label" not in Path(table.place).name.lower()):
            if folders and not options.format_1:
                labelling.check_folders_win(table, names, folders)
            return [], folders or None
        elif labelling.is_one_hot(table, names):
            return names, labelling.from_one_hot(table, names)
        else:
            name = labelling.only_column(table, names, set(classes.values()))
        return [name], table.columns[name]

    def _may_be_labels(self, name: str) -> bool:
        cells = self.table.columns[name]
        is_id = named([name], *ID_NAMES) and (not self.found or len(set(map(str, cells))) == len(cells))
        groups = getattr(self.options.groups, "name", self.options.groups)  # It may be the column itself.
        is_taken = named([name], groups, *FOLD_NAMES)
        return not (is_id or is_taken or ROW_NUMBER.fullmatch(plain_name(name)))

    @property
    def states_splits(self) -> bool:
        """Whether a column or the table's name tells more about splits than the images' folders do."""
        by_name = split_named(Path(self.table.place).name)
        return bool(self.split_columns or (by_name and by_name not in map(split_of, chain(*self.found[:1]))))

    def parts(self, sources: list[str], cells: Sequence[Any] | None, is_whole: bool = False) -> Parts:
        """Takes what `labels` gave; or no labels, for prediction. `is_whole` keeps all the rows together."""
        whole = self._unlabelled(sources)
        splits = ["all"] * len(whole.images)
        if not is_whole:
            splits, clause = self.splits(whole.images)
            whole.read_as |= {"splits": clause} if clause else {}
        sides = rows_by_split(splits)
        labels = self._typed(cells, sides, bool(sources)) if cells is not None else {}
        parts = {}
        for split, rows in sides.items():
            own = labels.get(split)
            if self.found and own is not None and len(set(taken(whole.images, rows))) < len(rows):
                rows, own = self._each_once(rows, whole.images, own)
            parts[split] = replace(whole.take(rows), labels=own)
        return parts

    def _unlabelled(self, sources: list[str]) -> Part:
        """All the rows, with their other columns and an account of how they were read."""
        table, options = self.table, self.options
        root, images = self._files() if self.found else ("", table.images[self.image_column])
        part = Part(table.place, images, root=root, layout=table.layout)
        part.names = table.class_names.get("".join(sources))
        part.ids = next((table.columns[name] for name in table.named(*ID_NAMES) if name not in sources), None)
        if self.found:
            part.ids = list(map(str, table.columns[self.image_column]))
            part.ids_are_stems = not is_image(part.ids[0]) and "://" not in part.ids[0]
        kept = [name for name in self.others if name not in sources] + table.named(options.groups)
        part.columns = {name: np.fromiter(table.columns[name], object) for name in kept}

        whose = f" of {Path(table.place).name}" if self.found and Path(table.place).suffix else ""
        part.read_as["images"] = f"images from column {self.image_column!r}{whose}"
        part.read_as["labels"] = f"labels from column {listed(sources)}" if sources else FROM_FOLDERS
        part.read_as |= {"encoding": f"text read as {table.encoding}"} if table.encoding else {}
        took = {
            "image_column": True,
            "label_column": sources or options.label_column == BY_FOLDER,
            "split_column": self.split_columns or options.split_column is False,
            "encoding": table.encoding,
        }
        part.followed = {keyword for keyword in took if took[keyword]}
        return part

    def _files(self) -> tuple[str, list[str]]:
        """A root, and each row's path after it."""
        table, cells, root = self.table, self.table.columns[self.image_column], self.find.files.root
        for row, files in enumerate(self.found):
            if len(files) != 1:
                missing = listed(cell for cell, own in zip(cells, self.found, strict=True) if not own)
                fault = (
                    f"there is no image file for {missing} in column {self.image_column!r}. Add the files, "
                )
                fault += "remove their rows, or set image_column to another column."
                rivals = f"{cells[row]!r} could be any of {listed(files)}. Write its path."
                raise CifarlabError(f"{table.place}, {table.at(row)}: {rivals if files else fault}")
        paths = [files[0] for files in self.found]
        if self.find.files.bases and any(map(os.path.isabs, paths)):
            paths = [os.path.join(root, path).replace(os.sep, "/") for path in paths]  # noqa: PTH118
            root = "".join(os.path.commonprefix(paths).rpartition("/")[:2])
            paths = [path.removeprefix(root) for path in paths]
        return root, paths

    def splits(self, images: Any) -> tuple[list[str], str]:
        if self.split_columns and (asked := self.options.split_column) is not False:
            clause = f"splits from column {listed(self.split_columns)}"
            return read_splits(self.table, self.split_columns, isinstance(asked, str)), clause
        if self.find.split or not self.found:
            return [self.find.split or "all"] * len(images), ""
        splits = list(map(split_of, images)) if self.options.format_1 else folder_splits(images)
        return [split or "all" for split in splits], "splits from the files' folders" * (len(set(splits)) > 1)

    def _typed(self, cells: Sequence[Any], sides: dict[str, list[int]], is_written: bool) -> dict[str, Any]:
        """The labels of each split, unless they are all withheld: the Hub sets those to -1."""
        table = self.table
        sides = {
            name: rows for name, rows in sides.items() if any(str(cells[r]) not in WITHHELD for r in rows)
        }
        rows = list(chain(*sides.values()))
        labels = [cells[row] for row in rows]
        if not (table.lines and is_written and set(map(type, labels)) == {str}):
            return {name: taken(cells, rows) for name, rows in sides.items()}
        if not self.options.encoding:
            refuse_garbled(table, labels)
        typed = typed_labels(labels, [table.lines[row] for row in rows], table.place, self.options.format_1)
        return dict(zip(sides, np.split(typed, np.cumsum(list(map(len, sides.values())))), strict=False))

    def _each_once(self, rows: list[int], paths: list[str], labels: Any) -> tuple[list[int], Any]:
        firsts: dict[str, int] = {}
        for at, row in enumerate(rows):
            if str(labels[first := firsts.setdefault(paths[row], at)]) != str(labels[at]):
                raise CifarlabError(
                    f"{self.table.place} gives {paths[row]} the label {listed([labels[first]])} in "
                    f"{self.table.at(rows[first])} and {listed([labels[at]])} in {self.table.at(row)}. "
                    "Keep one label for each image."
                )
        return taken(rows, list(firsts.values())), taken(labels, list(firsts.values()))
