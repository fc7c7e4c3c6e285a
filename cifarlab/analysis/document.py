"""Titled sections as one HTML file, which needs no other file, no script and no network."""

import html
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import cifarlab
from cifarlab import markup
from cifarlab.analysis.outputs import claim, is_marked
from cifarlab.errors import CifarlabError
from cifarlab.files import replacing
from cifarlab.markup import Html

Section = tuple[str, Html]
DOCTYPE, MARK = "<!doctype html>", '<meta name="generator" content="cifarlab">'
HEAD = f"""<meta charset="utf-8">
{MARK}
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body {{ font: 14px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 960px;
       margin: 32px auto; padding: 0 16px; print-color-adjust: exact; -webkit-print-color-adjust: exact }}
h1 {{ font-size: 24px; margin: 0; overflow-wrap: anywhere }}
h2 {{ font-size: 17px; margin: 26px 0 8px; border-bottom: {markup.RULE}; break-after: avoid }}
pre {{ white-space: pre-wrap; overflow-wrap: anywhere; background: #f3f4f6; padding: 8px 12px; font-size: 12px }}
td {{ overflow-wrap: break-word; max-width: 640px }}
section, tr, img, pre {{ break-inside: avoid }}
@page {{ margin: 14mm }}
@media print {{ body {{ margin: 0; zoom: .75 }} div {{ overflow: visible !important }} }}
</style>"""


def save_document(path: str | Path, title: str, sections: Iterable[Section]) -> Path:
    """Write the page, over nothing but an earlier one. The path is checked before `sections` is read."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise CifarlabError(
            f"A report is a web page, so it cannot be {path}. Give a .html path. For a PDF, print the page."
        )
    target = claim(path, "an earlier report", lambda old: is_marked(old, DOCTYPE.encode(), MARK.encode()))
    made = markup.tag(
        "div", f"Written on {date.today()} by cifarlab {cifarlab.__version__}", style="opacity:.7"
    )
    parts = [markup.tag("section", markup.tag("h2", name), content) for name, content in sections]
    body = markup.tag("body", markup.tag("h1", title), made, *parts)
    opened = body.replace("<details>", "<details open>")  # What is folded would not be printed.
    head = f"<head>\n{HEAD}\n<title>{html.escape(title)}</title>\n</head>"
    with replacing(target) as draft:
        page = f'{DOCTYPE}\n<html lang="en">\n{head}\n{opened}\n</html>\n'
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(path).expanduser()
