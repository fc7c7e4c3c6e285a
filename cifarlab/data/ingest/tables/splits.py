"""Columns that put each row in train, val or test, as people spell them."""

import os
import re
from collections.abc import Sequence

from cifarlab.data.ingest.part import SPLIT_WORDS, split_named
from cifarlab.data.ingest.tables.table import Table, plain_name
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError

SPLIT_NAMES = ("split", "set", "subset", "partition", "usage")
WORDS = SPLIT_WORDS | {"eval": "val", "evaluation": "val"}
WORDS |= {"holdout": "test", "heldout": "test", "tst": "test"}
SPELLING = re.compile(rf"(?:is|in|for|public|private)?({'|'.join(WORDS)})(?:set|split|data|image|img)?")
MARKS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(
        ("0", "0.0", "0,0", "false", "no", "n", "f", "", "none", "falsch", "faux", "falso"), False
    ),
}
MOST_SPELLINGS = 12


def split_spelt(text: str) -> str | None:
    """The split that a cell such as 'Training', or a heading such as 'is_valid', stands for."""
    return WORDS[match[1]] if (match := SPELLING.fullmatch(plain_name(text))) else None


def is_split_column(name: str, cells: Sequence[object]) -> bool:
    """The cells decide, as a `stage` may be a tumour's. Only a few names can mean nothing else."""
    texts = set(map(str, cells))
    is_sure = plain_name(name) in ("split", "partition") or (
        plain_name(name)[:2] == "is" and split_spelt(name)
    )
    if is_sure or _is_marked(name, cells):
        return True
    splits = set(map(split_spelt, texts)) if len(texts) <= MOST_SPELLINGS else {None}
    return None not in splits or len(splits) > (1 if plain_name(name) in SPLIT_NAMES else 2)


def _is_marked(name: str, cells: Sequence[object]) -> bool:
    return bool(split_spelt(name)) and all(text.lower() in MARKS for text in set(map(str, cells)))


def read_splits(table: Table, names: list[str], is_asked: bool) -> list[str]:
    """Each row's split. Columns such as is_valid and is_test are read together; any others must agree."""
    marked = [name for name in names if _is_marked(name, table.columns[name])]
    readings = [_from_words(table, name) for name in names if name not in marked]
    readings += [_from_marks(table, marked, is_asked)] if marked else []
    if any(reading != readings[0] for reading in readings):
        raise _unclear(table, f": the columns {listed(names)} give different splits.")
    return readings[0]


def _from_words(table: Table, name: str) -> list[str]:
    cells = list(map(str, table.columns[name]))
    texts = dict.fromkeys(cells)
    # A competition's public test set was there to tune on, if it kept a private one.
    has_private = any(plain_name(text).startswith("private") for text in texts)
    splits = {}
    for text in texts:
        if not (split := split_spelt(text)):
            where = table.at(cells.index(text))
            raise _unclear(table, f", {where}: the split in {name!r} is {text!r}. Write train, val or test.")
        splits[text] = "val" if has_private and plain_name(text).startswith("public") else split
    return [splits[cell] for cell in cells]


def _from_marks(table: Table, names: list[str], is_asked: bool) -> list[str]:
    meanings = [str(split_spelt(name)) for name in names]
    unmarked = next((split for split in ("train", "test", "val") if split not in meanings), None)
    splits = []
    for row, cells in enumerate(zip(*(table.columns[name] for name in names), strict=True)):
        own = {split for split, cell in zip(meanings, cells, strict=True) if MARKS[str(cell).lower()]}
        if len(own) > 1 or not (split := own.pop() if own else unmarked):
            raise _unclear(table, f", {table.at(row)}: the columns {listed(names)} do not mark one split.")
        splits.append(split)
    if not is_asked and splits.count("val") > len(splits) / 2:
        raise _unclear(
            table, f": {listed(names)} marks most rows, so it may mean sound ones, not validation."
        )
    return splits


def folder_splits(paths: list[str]) -> list[str | None]:
    """Each file's split by the outermost folder that names one, of those that tell the files apart."""
    folders = [path.rpartition("/")[0] + "/" for path in paths]
    shared = "".join(os.path.commonprefix(folders).rpartition("/")[:2])
    ways = {folder: folder.removeprefix(shared).split("/") for folder in set(folders)}
    splits = {folder: next(filter(None, map(split_named, way)), None) for folder, way in ways.items()}
    if not any(splits.values()):
        return [split_named(shared)] * len(paths)
    for folder, way in ways.items() if None in splits.values() else ():
        # Beside folders that name no split, train/ and test tube/ are classes.
        if splits[folder] == "train" or not any(map(split_spelt, way)):
            splits[folder] = None
    return [splits[folder] for folder in folders]


def _unclear(table: Table, why: str) -> CifarlabError:
    return CifarlabError(
        f"{table.place}{why} Set split_column (--split-column) to the column to follow, or to False for none."
    )
