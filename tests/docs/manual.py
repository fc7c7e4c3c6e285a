"""The README and the pages under docs/, as a Markdown parser sees them."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


class Block(NamedTuple):
    language: str
    text: str
    line: int


def tokens(markdown):
    return MarkdownIt("commonmark").enable("table").parse(markdown)


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page):
    found = (token for token in tokens(read(page)) if token.type in ("fence", "code_block"))
    return [Block(token.info, token.content, token.map[0] + 1) for token in found]


def inline(markdown):
    return [child for token in tokens(markdown) for child in token.children or ()]


@cache
def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(read(page))
    headings = (text for mark, text in zip(parsed, parsed[1:], strict=False) if mark.type == "heading_open")
    words = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in words}
