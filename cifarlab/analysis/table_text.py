"""Tables as plain text, Markdown, LaTeX and CSV, in each of which the user's text stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from cifarlab.data.labels import NUMBER
from cifarlab.errors import CifarlabError

Cells = Sequence[Sequence[str]]  # The header, and then the rows.
FORMULA_START = re.compile(r"[\t\r]|\s*[-+=@]")
LATEX = {sign: f"\\{sign}" for sign in "_%&#${}"}
LATEX |= {sign: f"{{{sign}}}" for sign in "[]*"}  # After \\, a bare one would be read as its argument.
LATEX |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
}
LATEX |= {"±": r"$\pm$"}
LATEX |= {"≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "∞": r"$\infty$", "\N{MINUS SIGN}": "$-$"}
GREEK = {
    sign: unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA") for sign in "αβγδεζηθικλμνξπρστυφχψω"
}
LATEX |= {sign: f"$\\{name.lower()}$" for sign, name in GREEK.items()}
LATEX |= {sign.upper(): f"$\\{GREEK[sign].title()}$" for sign in "γδθλξπσφψω"}


class Strong(str):
    """A cell to set in bold."""


def as_plain(cells: Cells) -> list[str]:
    return ["  ".join(row).rstrip() for row in _padded(cells, _one_line)]


def as_markdown(cells: Cells, left: int) -> str:
    """The first `left` columns are words, and the rest numbers."""

    def written(cell: str) -> str:
        text = re.sub(r"[\\`*_\[\]<>|~^$&#]", r"\\\g<0>", _one_line(cell))
        return f"**{text}**" if isinstance(cell, Strong) else text

    header, *rows = _padded(cells, written)
    rule = [f":{'-' * len(cell)}" if at < left else f"{'-' * len(cell)}:" for at, cell in enumerate(header)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(
    cells: Cells, titles: int, left: int, caption: str | None, label: str | None, booktabs: bool
) -> str:
    """A tabular under `titles` rows, in a table if it has a caption. Only `booktabs` needs a package."""
    if label is not None and (caption is None or not re.fullmatch(r"[\w:.\-]+", str(label), re.ASCII)):
        raise CifarlabError(
            f"label is {label!r}. It needs a caption, and takes letters, digits and _ : . - only."
        )

    def written(cell: str) -> str:
        return f"\\textbf{{{latex_text(cell)}}}" if isinstance(cell, Strong) else latex_text(cell)

    rows = [f"{' & '.join(row)} \\\\" for row in _padded(cells, written)]
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else [r"\hline"] * 3
    columns = ("l" * left).ljust(len(cells[0]), "r")
    lines = [
        f"\\begin{{tabular}}{{{columns}}}",
        top,
        *rows[:titles],
        middle,
        *rows[titles:],
        bottom,
        r"\end{tabular}",
    ]
    if caption is not None:
        named = [f"\\caption{{{latex_text(str(caption))}}}", *([f"\\label{{{label}}}"] if label else [])]
        lines = [r"\begin{table}", r"\centering", *named, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def latex_text(text: str) -> str:
    text = "".join(LATEX.get(sign, sign) for sign in unicodedata.normalize("NFC", _one_line(text)))
    text = re.sub(r"(-|')(?=\1)", r"\1{}", text)  # TeX joins two of these into another sign.
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", text)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(spreadsheet_text, row) for row in rows
    )
    return text.getvalue()


def spreadsheet_text(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = isinstance(value, str) and FORMULA_START.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text).strip()


def _padded(cells: Cells, written: Callable[[str], str]) -> list[list[str]]:
    rows = [list(map(written, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths)) for row in rows]
