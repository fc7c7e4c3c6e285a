"""Whatever points at a page, a heading, a picture or a benchmark finds it."""

import json
import re

from manual import PAGES, REPOSITORY, anchors, inline, read

README = PAGES[0]


def links(markdown):
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline(markdown))
    return [target for target in targets if target and "://" not in target]


def resolves(source, link):
    file, _, anchor = link.partition("#")
    target = source.parent / file if file else source
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links_resolve():
    texts = {page: read(page) for page in [*PAGES, REPOSITORY / "CHANGELOG.md"]}
    for notebook in REPOSITORY.glob("notebooks/*.ipynb"):
        cells = (cell for cell in json.loads(read(notebook))["cells"] if cell["cell_type"] == "markdown")
        texts[notebook] = "\n\n".join("".join(cell["source"]) for cell in cells)
    found = [(source, link) for source, text in texts.items() for link in links(text)]
    assert [(source.name, link) for source, link in found if not resolves(source, link)] == []


def test_the_pages_that_messages_and_comments_name_exist():
    sources = [*REPOSITORY.glob("cifarlab/**/*.py"), *REPOSITORY.glob("benchmarks/*.py")]
    sources += [*REPOSITORY.glob("cifarlab/**/*.yaml"), *REPOSITORY.glob("examples/*/*")]
    named = {link for source in sources for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", read(source))}
    assert named and [link for link in named if not resolves(README, link)] == []


def test_the_readme_leads_to_every_page():
    listed = {README.parent / link.partition("#")[0] for link in links(read(README))}
    assert set(PAGES) - listed == {README}


def test_every_lesson_is_listed():
    page = REPOSITORY / "docs/notebooks.md"
    listed = {(page.parent / link).resolve() for link in links(read(page))}
    assert set(REPOSITORY.resolve().glob("notebooks/*.ipynb")) <= listed


def test_the_benchmarks_that_are_cited_have_those_flags():
    spans = [child.content for page in PAGES for child in inline(read(page)) if child.type == "code_inline"]
    cited = [
        match
        for span in spans
        if (match := re.match(r"(?:python )?(?:benchmarks/)?([a-z_]+\.py) (.+)", span))
    ]
    assert cited
    for match in cited:
        source = read(REPOSITORY / "benchmarks" / match[1])
        assert [flag for flag in re.findall(r"--[\w-]+", match[2]) if f'"{flag}"' not in source] == [], match[
            0
        ]
