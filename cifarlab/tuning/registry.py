"""Decides whether a search is one that exists, and makes its folder if it is not."""

import json
import re

from xxhash import xxh3_64_hexdigest

from cifarlab.errors import CifarlabError, say
from cifarlab.tuning.choices import leaves
from cifarlab.tuning.folder import Plan, StudyFolder
from cifarlab.tuning.request import Request
from cifarlab.tuning.results import Results

MOST_DIFFERENCES = 12


def find_or_create(request: Request, name: str | None, overwrite: bool) -> StudyFolder:
    record = request.new_record()  # Everything that can fail comes before an old study is removed.
    folder = StudyFolder(request.root, _name_for(request) if name is None else name)
    if folder.exists():
        designs = [] if overwrite else Results(folder.journal().study(folder.name)).designs
        if any(not design.error for design in designs):
            _check_same(folder, record.plan)
            say(f"Search '{folder.name}' is this same search; going on from its {len(designs)} trials.")
            return folder
        folder.delete()
    folder.create(record)
    return folder


def _name_for(request: Request) -> str:
    """Made from the plan, so that the same search finds itself again and a changed one does not."""
    digest = xxh3_64_hexdigest(json.dumps(request.plan.model_dump(), sort_keys=True).encode())
    label = re.sub(r"\W+", "-", request.data.name[:12]).strip("-")
    return f"{label}-search-{digest[:8]}"


def _check_same(folder: StudyFolder, plan: Plan) -> None:
    stored, wanted = (
        {".".join(place).removeprefix("settings."): value for place, value in leaves(each.model_dump())}
        for each in (folder.record().plan, plan)
    )
    changed = [key for key in stored | wanted if stored.get(key, ...) != wanted.get(key, ...)]
    lines = [
        f"{key}: it has changed, or cannot be compared"
        if key.startswith(("code.", "data.fingerprint"))
        else f"{key}: {stored.get(key, 'unset')!r} -> {wanted.get(key, 'unset')!r}"
        for key in changed
    ]
    if lines:
        raise CifarlabError(
            f"Search '{folder.name}' exists, and this one differs from it:\n  "
            + "\n  ".join(lines[:MOST_DIFFERENCES])
            + "\nOnly trials, budget, workers, cluster and device may change. "
            "Use another name, or pass overwrite=True (--overwrite) to replace it."
        )
