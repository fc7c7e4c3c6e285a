"""The state of a panel: its one subject, and all that can be done to it. There are no widgets here.

The subject is a draft, or a stored run or search. A draft is written to the project at each edit, and becomes a
stored one when it starts. A stored one is never edited: an edit starts a draft from it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

from cifarlab.errors import CifarlabError
from cifarlab.ui.arguments import Arguments
from cifarlab.ui.drafts import Keywords, check_in_hand, running_cell
from cifarlab.ui.job import Job
from cifarlab.ui.shelf import STARTED, Shelf
from cifarlab.ui.subject import Subject
from cifarlab.ui.worker import TURN

DESKS: WeakSet["Desk"] = WeakSet()


@dataclass(frozen=True)
class Question:
    """What is asked before work is destroyed. `verb` goes on the button that says yes."""

    text: str
    verb: str
    action: Callable[[], None]


class Desk:
    """`keywords` are those of `cl.train`, or of `cl.search` if that is the first of `kinds`.

    It opens on what was last shown by a `panel` of this name, with these arguments, in this `cell` (by default the
    one that is running). `listeners` hear of each change of subject, keywords or state, and `painters` of progress
    too. Both may be called on a worker's thread.
    """

    def __init__(
        self,
        data: Any = None,
        keywords: Keywords | None = None,
        kinds: tuple[str, ...] = ("run",),
        panel: str = "",
        cell: str | None = None,
    ) -> None:
        self.arguments = Arguments.read(kinds[0], data, keywords or {})
        self.shelf = Shelf(self.arguments, kinds, panel, running_cell() if cell is None else cell)
        self.listeners: list[Callable[[], None]] = []
        self.painters: list[Callable[[], None]] = []
        self.question: Question | None = None
        self.hint = ""  # Why the last thing that was asked for did not happen.
        self._overwrite = self.arguments.overwrite  # It is for the first start only.
        self._told: tuple[Any, ...] = ()
        self.subject, self._is_stored = self.shelf.open("draft"), False
        self.job.listeners.append(self._heard)
        with self._acting():
            DESKS.add(self)
            if recalled := self.shelf.recall():
                self._show(recalled)

    @property
    def job(self) -> Job:
        return self.subject.job

    @property
    def kind(self) -> str:
        return self.job.kind

    @property
    def typed(self) -> Keywords:
        return dict(self.job.typed)

    @property
    def stored(self) -> str | None:
        """The subject's name, unless it is a draft."""
        return self.job.store and self.job.store.name

    @property
    def origin(self) -> str | None:
        """The name of the stored one that the draft was started from."""
        return self.subject.origin.store.name if self.subject.origin else None

    @property
    def data(self) -> Any:
        return self.job.place["data"]

    @property
    def allowed(self) -> set[str]:
        return self.subject.actions(self._overwrite)

    def code(self) -> tuple[str, ...]:
        """The Python and the command that repeat the subject."""
        return self.job.code()

    def edit(self, typed: Keywords, kind: str | None = None) -> None:
        """Give the subject these keywords, right or wrong."""
        before = self.typed
        changed = {key for key in {*typed, *before} if typed.get(key, ...) != before.get(key, ...)}
        drafted = self.job.as_draft(typed)
        with self._acting():
            job, kind = self.job, kind or self.kind
            if kind == job.kind and job.store and changed <= set(job.limits):
                job.typed = dict(typed)
            elif kind != job.kind or changed:
                origin = job if job.store else self.subject.origin
                self._show(
                    replace(self.subject, job=self.shelf.new_job(kind, drafted, origin), origin=origin)
                )
                self.shelf.file(self.subject)

    def open(self, kind: str, name: str | None = None, created: float | None = None) -> None:
        """Show a stored 'run' or 'search', or a 'draft'. The draft with no name is the panel's own arguments."""
        with self._acting():
            self._show(self.shelf.open(kind, name, created))
            self._overwrite = self._overwrite and name is None
            self.shelf.remember(self.subject)

    def start(self, unasked: bool = False) -> None:
        """Start the draft, or go on with what is stored. With `unasked`, an `overwrite=True` needs no answer."""
        with self._acting():
            job = self.job
            if job.busy:
                raise CifarlabError("It is going already. For another, stop it or open a new draft.")
            check_in_hand(job.typed)
            if not job.store:
                job.if_stored = "go on" if not self._overwrite else "replace" if unasked else "wait"
            elif not self._overwrite or job.stored_status() == "unfinished":
                self._overwrite = False
                job.plan_start()
            elif unasked:
                self._prepare_to_replace()
            else:
                self._ask_to_replace(f"{job.store} has ended, and overwrite=True was given.")
        self._go()

    def resume(self, **change: Any) -> None:
        """Go on with the stored subject, or with the one that this draft was started from. The draft is kept."""
        with self._acting():
            if self.job.busy:
                return
            if self.subject.origin:
                self._show(self.shelf.open(*self.subject.origin.address))
                self.shelf.remember(self.subject)
            if not self.stored:
                raise CifarlabError(self.hint or "This is a draft, so there is nothing to resume. Start it.")
            self._overwrite = False
            self.job.plan_change(**change)
        self._go()

    def pause(self) -> None:
        self.job.halt()

    def stop(self) -> None:
        self.job.halt("stopped")

    def discard(self) -> None:
        def remove() -> None:
            origin = self.subject.origin
            self.shelf.unfile(self.subject)
            self.open(*origin.address if origin and origin.is_current() else ("draft", None))

        with self._acting():
            if "discard" in self.allowed:
                self.question = Question("Discard this draft? Its edits are lost.", "Discard", remove)

    def answer(self, yes: bool) -> None:
        question, subject = self.question, self.subject
        with self._acting():
            yes = yes and self.subject is subject
        if yes and question:
            question.action()

    @contextmanager
    def _acting(self) -> Iterator[None]:
        """An action begins from what is on disk, drops any question, and leaves a hint if it is refused."""
        with TURN:
            self.question, self.hint = None, ""
            try:
                self._sync()
                yield
            except CifarlabError as error:
                self.hint = str(error)
            self._tell()

    def _go(self) -> None:
        """Outside the turn, since in the foreground this returns only when the work halts."""
        if not (self.hint or self.question or self.job.busy):
            STARTED.add(self.job)
            self.job.go(self.shelf.slot)

    def _ask_to_replace(self, reason: str) -> None:
        def start_afresh() -> None:
            with self._acting():
                self._prepare_to_replace()
            self._go()

        self.question = Question(
            f"{reason}\nReplace it? All that it has learnt is erased.", "Replace", start_afresh
        )

    def _prepare_to_replace(self) -> None:
        origin = self.job if self.stored else self.subject.origin
        self._show(replace(self.subject, job=self.shelf.new_job(self.kind, self.typed, origin)))
        self.job.if_stored = "replace"

    def _show(self, subject: Subject) -> None:
        old, self.subject, self._is_stored = self.job, subject, subject.job.store is not None
        if subject.news:
            self.question, self.hint, subject.news = None, subject.news, ""
        old.listeners.remove(self._heard)
        self.job.listeners.append(self._heard)
        if old.watching and not old.listeners:
            old.halt("stopped")
        if self.stored and not self.job.busy and self.job.background and self.job.store.is_busy():
            self.job.watching = True
            self.job.start()

    def _sync(self) -> None:
        if (subject := self.shelf.as_it_stands(self.subject)) is not self.subject:
            self._show(subject)

    def _heard(self) -> None:
        job = self.job
        if self._told == job.stamp:
            for painter in list(self.painters):
                painter()
            return
        with suppress(CifarlabError):  # Training goes on, even if drafts/ cannot be written.
            if job.store and not self._is_stored:
                self._is_stored, self._overwrite = True, False
                self.shelf.unfile(self.subject)
                self.shelf.remember(self.subject)
            for desk in [desk for desk in DESKS if job.store and desk.stored == job.store.name]:
                if desk.job is not job or job.watching or not job.is_current():
                    desk._sync()
                    desk._tell()
        if job.state == "finished" and job.if_stored == "wait":
            job.if_stored = "go on"
            self._ask_to_replace(f"{job.store} is this same {job.kind}, and overwrite=True was given.")
        elif job.state == "failed" and not job.store and "overwrite=True" in job.error:
            self._ask_to_replace(job.error.partition("\nUse another name")[0])
        self._tell()

    def _tell(self) -> None:
        self._told = self.job.stamp
        for listener in [*self.listeners, *self.painters]:
            listener()
