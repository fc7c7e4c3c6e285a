"""What code does with files, as far as the words on its lines tell."""

import dis
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType

_READS = re.compile("open|read|load")
_WRITES = re.compile(
    r"(?i)write|save(?!_for|d_tensors)|dump$|^to_(csv|json|pickle|parquet|excel)|^open:[awx]b?\+?$"
)


@lru_cache(1024)
def instructions(code: CodeType) -> list[dis.Instruction]:
    """Those that hold a name or a text. Disassembling is slow, and each trial of a search reads the same code."""
    return [each for each in dis.get_instructions(code) if isinstance(each.argval, str)]


def lines_of(things: Iterable[object]) -> list[set[str]]:
    """The names and texts on each line of the code among these."""
    lines: dict[object, set[str]] = defaultdict(set)
    for code in (thing for thing in things if isinstance(thing, CodeType)):
        for each in instructions(code):
            words = lines[id(code), each.positions and each.positions.lineno]
            words.add(each.argval)
            if each.opname == "LOAD_CONST" and "open" in words:
                words.add(f"open:{each.argval}")
    return list(lines.values())


def writes(line: set[str]) -> bool:
    return any(_WRITES.search(word) for word in line if word.removeprefix("open:").rstrip("+").isidentifier())


def only_reads(line: set[str]) -> bool:
    return any(map(_READS.search, line)) and not writes(line)
