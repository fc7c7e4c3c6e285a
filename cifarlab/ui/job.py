"""A run or a search as a panel drives it: first only keywords, and then what is stored for them."""

import time
from collections.abc import Generator
from contextlib import suppress
from importlib import import_module
from typing import Any, ClassVar, Literal

from cifarlab.analysis.chart import Chart
from cifarlab.data.ingest.options import with_pairs
from cifarlab.errors import CifarlabError
from cifarlab.files import project_root
from cifarlab.progress_bar import SECONDS_BETWEEN_DRAWINGS
from cifarlab.stored.config_file import load_keywords
from cifarlab.ui.drafts import Keywords
from cifarlab.ui.same_data import Source, has_moved
from cifarlab.ui.worker import TURN, Worker


class Job(Worker):
    """`typed` holds the keywords that a form shows, and `place` the others, such as the data and the root.

    While `store` is None this is a draft. Starting it finds or makes the stored thing, on the worker's thread.
    """

    kind: ClassVar[str]
    stores: ClassVar[Any]  # The class of `store`.
    limits: ClassVar[tuple[str, ...]] = ()  # Keywords that may change without making it another.

    def __init__(self, typed: Keywords, place: Keywords) -> None:
        super().__init__(self._work)
        self.typed, self.place = typed, place
        self.store: Any = None
        self.run: Any = None
        self.study: Any = None
        self.view: Any = None  # It draws `run`.
        self.watching = False
        self.if_stored: Literal["go on", "wait", "replace"] = "go on"  # When the same is found stored.
        self.slot = ""  # Of the panel that started it.

    @staticmethod
    def first_draft(config: Any, given: Keywords) -> Keywords:
        """A panel's file and keywords, as `typed` holds them. Wrong ones are refused."""
        raise NotImplementedError

    def open(self, name: str) -> None:
        """Become this stored one. Of `typed`, only the user's objects that it was made with stay."""
        raise NotImplementedError

    def _make(self, overwrite: bool) -> Any:
        """Find or make what `typed` describes, and return its store."""
        raise NotImplementedError

    def _go_on(self) -> Generator[Any]:
        raise NotImplementedError

    def _recorded(self) -> Keywords:
        """The keywords of what is stored."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Take in what others have stored since."""
        raise NotImplementedError

    def stored_status(self) -> str:
        raise NotImplementedError

    def code(self) -> tuple[str, ...]:
        """The Python, and any commands, that repeat it."""
        raise NotImplementedError

    def picture_line(self) -> str:
        """How the stored one stands."""
        raise NotImplementedError

    def picture_charts(self) -> list[Chart]:
        raise NotImplementedError

    @property
    def recorded_source(self) -> Source:
        raise NotImplementedError

    @property
    def source(self) -> Keywords | None:
        """What `load_data` takes to load the stored one's data; None if that was in memory or has moved."""
        source = self.recorded_source
        return with_pairs(load_keywords(source)) if source and not has_moved(source) else None

    def as_draft(self, typed: Keywords) -> Keywords:
        """These keywords, for a draft that starts from this job."""
        is_its_name = self.store and typed.get("name") == self.store.name
        return {key: value for key, value in typed.items() if key != "name" or not is_its_name}

    def has_more(self) -> bool:
        return self.stored_status() == "unfinished"

    def plan_start(self) -> None:
        """Get ready to go on as it is."""

    def plan_change(self, **change: Any) -> None:
        """Get ready to go on with this change, or refuse it."""

    def began_otherwise(self, objects: Keywords) -> bool:
        """Whether its model is like the instance among these, but had other first weights."""
        return False

    def check_fit(self) -> None:
        """Raise if the data or the code in hand is no longer what it was made with."""

    @property
    def status(self) -> str:
        """The worker's state while that is news, and else the stored one."""
        if self.state == "running":
            return "watching" if self.watching else "running" if self.store else "starting"
        if self.store is None:
            return "failed" if self.state == "failed" else "pausing" if self.busy else "draft"
        own = self.stored_status()
        is_news = self.busy or (self.state not in ("idle", "finished") and own == "unfinished")
        return self.state if is_news and not self.watching else own

    @property
    def address(self) -> tuple[str, str, float]:
        """Of the stored one. A name can be used again, so its time of making goes with it."""
        return self.kind, self.store.name, self.created

    @property
    def stamp(self) -> tuple[Any, ...]:
        """It changes when there is more to draw than progress."""
        return self, self.state, self.store, self.watching

    def is_current(self) -> bool:
        """False once what is stored has been deleted or replaced."""
        with suppress(CifarlabError):
            return self.store.record().created == self.created
        return False

    def without_usual_root(self, keywords: Keywords) -> Keywords:
        root = self.place["root"]
        rest = {key: value for key, value in keywords.items() if key != "root"}
        return rest if root == project_root() else rest | {"root": str(root)}

    def go(self, slot: str) -> None:
        """Start in earnest, for the panel of this slot."""
        self.slot, self.watching, self.messages = slot, False, []
        self.start()

    def _become(self, store: Any) -> None:
        with TURN:
            self.store, self.created = store, store.record().created
            self.typed = self._recorded()
            self.notify()

    def _work(self) -> Generator[Any]:
        if self.store is None:
            self._become(store := self._make(self.if_stored == "replace"))
            if self.if_stored == "wait" and store.holds_work():
                return
            self.if_stored = "go on"
        self.watching = self.watching or self.store.is_busy()
        self.notify()
        yield
        yield from self._watch() if self.watching else self._go_on()

    def _watch(self) -> Generator[None]:
        """Follow what another process is training."""
        while self.store.is_busy():
            self.refresh()
            yield
            time.sleep(SECONDS_BETWEEN_DRAWINGS)
        self.refresh()


def job_class(kind: str) -> Any:
    """Searches bring Optuna with them, so each kind is imported when it is first needed."""
    return getattr(import_module(f"cifarlab.ui.{kind}_job"), f"{kind.title()}Job")
