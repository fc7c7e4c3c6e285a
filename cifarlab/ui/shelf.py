"""Where a panel's subjects come from and are put away: the project's drafts, runs and searches."""

import os
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from cifarlab.errors import CifarlabError
from cifarlab.ui.arguments import Arguments
from cifarlab.ui.drafts import (
    Drafts,
    Keywords,
    digest,
    instances_in,
    lacking,
    latest_first,
    objects_in,
    plain,
    with_objects,
)
from cifarlab.ui.job import Job, job_class
from cifarlab.ui.subject import Address, Subject

STARTED: WeakSet[Job] = WeakSet()  # They outlive a panel's interest in them, and any panel can open them.
SHELVES: WeakSet["Shelf"] = WeakSet()
# Only so many are looked into. What is going writes to its folder all the time, so it is among them.
LATEST = 20


class Shelf:
    def __init__(self, arguments: Arguments, kinds: tuple[str, ...], panel: str, cell: str) -> None:
        self.arguments, self.kinds, self._panel, self._cell = arguments, kinds, panel, digest(cell)
        self.root, self.slot = arguments.place["root"], ""
        self.drafts, self._objects = Drafts(self.root), objects_in(arguments.typed)
        SHELVES.add(self)

    def new_job(self, kind: str, typed: Keywords, origin: Job | None = None) -> Job:
        """A draft is on the panel's data or, if the panel was given none, on that of its origin."""
        place = self.arguments.place
        borrowed = {"data": origin.source} if origin and place["data"] is None else {}
        return job_class(kind)(dict(typed), place | borrowed)

    def open(self, kind: str, name: str | None = None, created: float | None = None) -> Subject:
        if name is None:
            return Subject(self.new_job(self.arguments.kind, self.arguments.typed))
        if kind != "draft":
            return Subject(self._stored(kind, name, created))
        if not (filed := self._read_draft(name)):
            raise CifarlabError("That draft has been started or discarded since, or its file is damaged.")
        origin = None
        with suppress(CifarlabError):  # It has been deleted or replaced.
            origin = self._stored(*filed["origin"]) if filed["origin"] else None
        typed = lacking(with_objects(filed["typed"], self._objects), filed["instances"])
        return Subject(self.new_job(filed["kind"], typed, origin), origin, name, filed)

    def _read_draft(self, name: str) -> Keywords | None:
        filed = self.drafts.read(name)
        return filed if filed and filed["kind"] in self.kinds else None

    def _stored(self, kind: str, name: str, created: float | None) -> Job:
        job = in_hand(job_class(kind).stores(self.root, name))
        if job is None:
            (job := self.new_job(kind, self._objects)).open(name)
        if created not in (None, job.created):
            raise CifarlabError(f"{job.store} has been replaced since.")
        return job

    def file(self, subject: Subject) -> None:
        """A file that another panel has changed or removed is that panel's, so this draft then gets a new one."""
        job, origin = subject.job, subject.origin and subject.origin.address
        self._objects |= objects_in(job.typed)
        name = str(subject.draft) if self._is_ours(subject) else f"draft-{os.urandom(4).hex()}"
        content = plain(
            {"kind": job.kind, "typed": job.typed, "instances": instances_in(job.typed), "origin": origin}
        )
        self.drafts.write(name, content)
        subject.draft, subject.filed = name, content
        self.remember(subject)

    def unfile(self, subject: Subject) -> None:
        if self._is_ours(subject):
            self.drafts.remove(str(subject.draft))
        subject.origin = subject.draft = subject.filed = None

    def _is_ours(self, subject: Subject) -> bool:
        return subject.draft is not None and self.drafts.read(subject.draft) == subject.filed

    def remember(self, subject: Subject) -> None:
        content = {"shows": list(subject.job.address if subject.job.store else subject.address)}
        if self.drafts.read(self.slot) != content:
            self.drafts.write(self.slot, content)

    def recall(self) -> Subject | None:
        """What the same cell last showed. A copied cell has a new id, so it may take a past that is not in use."""
        prefix = f"panel-{self.arguments.key(self._panel)}-"
        self.slot = prefix + self._cell
        slots = [self.slot, *self.drafts.names(prefix, but={shelf.slot for shelf in SHELVES})]
        address = next(filter(None, map(self.drafts.read, slots)), {}).get("shows") or self._meant()
        subject = None
        with suppress(CifarlabError):  # It is gone, or the file is damaged.
            subject = self.open(*address) if address and address[0] in ("draft", *self.kinds) else None
        if subject and subject.job.store and not subject.job.busy:
            subject = self._fitting(subject.job)
        for job in STARTED:
            if job.slot == self.slot and job.busy and not job.store and not (subject and subject.job.store):
                subject = subject or Subject(job)
                subject.job = job if job.typed == subject.job.typed else subject.job
        return subject

    def _fitting(self, job: Job) -> Subject:
        """The stored one, if the cell's data and code are still its own; and else a draft from it."""
        try:
            if not job.is_open:
                job.check_fit()
        except CifarlabError as error:
            return self._in_place_of(job, str(error))
        if not job.began_otherwise(self.arguments.typed):
            return Subject(job)
        typed = job.as_draft(job.typed) | {"model": self.arguments.typed["model"]}
        return Subject(self.new_job(job.kind, typed, job), origin=job)  # Resume is on offer.

    def as_it_stands(self, subject: Subject) -> Subject:
        """Others may have taken up, trained, replaced or deleted a stored subject."""
        job = subject.job
        if not job.store or (job.busy and not job.watching):
            return subject
        if not job.is_current():
            return self._in_place_of(job, f"{job.store} has been deleted or replaced.")
        if (held := in_hand(job.store)) and held.busy:
            return Subject(held)
        if not job.busy:
            job.refresh()
        return subject

    def _in_place_of(self, job: Job, why: str) -> Subject:
        draft = self.new_job(job.kind, job.as_draft(job.typed), job)
        return Subject(draft, news=f"{why}\nThis is a new draft of its settings.")

    def _meant(self) -> Address | None:
        """For a panel with no past: what it names, if that is going; with no settings, what a terminal trains."""
        kind, typed = self.arguments.kind, self.arguments.typed
        if name := typed.get("name"):
            store = job_class(kind).stores(self.root, name)
            is_meant = store.exists() and (len(typed) == 1 or store.is_busy() or in_hand(store))
            return (kind, name) if is_meant else None
        going = (store for store in self.stores(kind)[:LATEST] if store.is_busy() and not in_hand(store))
        return None if typed else next(((kind, s.name) for s in going if self.arguments.is_on_data(s)), None)

    def stores(self, kind: str) -> list[Any]:
        stores = {store.folder: store for store in job_class(kind).stores.all(self.root)}
        return [stores[folder] for folder in latest_first(list(stores))]

    def listing(self, kind: str) -> dict[Address, str]:
        """Every draft and stored one of this kind, the latest first, each with a few words."""
        listed: dict[Address, str] = {}
        for name in self.drafts.names("draft-"):
            if (filed := self._read_draft(name)) and filed["kind"] == kind:
                listed["draft", name] = self.summary(filed["typed"])
        for position, store in enumerate(self.stores(kind)):
            listed[kind, store.name] = "going" if position < LATEST and store.is_busy() else ""
        return listed

    def summary(self, typed: Keywords) -> str:
        """How a draft departs from the panel's arguments."""
        first = plain(self.arguments.typed)
        edits = {key: value for key, value in plain(typed).items() if value != first.get(key)}
        is_design = typed.get("model") == "design"
        named = {"edited layers" if is_design and key == "model_args" else key: edits[key] for key in edits}
        words = (key if isinstance(value, dict) else f"{key} {value}" for key, value in named.items())
        return ", ".join(words)[:70]


def in_hand(store: Any) -> Job | None:
    """The job that is driving this stored one, or has paused it, in any panel of this kernel."""
    its = [job for job in STARTED if job.store and job.store.folder == store.folder and not job.watching]
    return max(
        (job for job in its if job.is_open and job.is_current()), key=lambda job: job.busy, default=None
    )
