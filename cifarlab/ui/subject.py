"""The one thing that a panel shows, and what can be done to it."""

from dataclasses import dataclass

from cifarlab.ui.drafts import Keywords
from cifarlab.ui.job import Job

# 'run', 'search' or 'draft', and a name. Draft None is the panel's arguments.
Address = tuple[str, str | None]


@dataclass
class Subject:
    """A draft while its job has no store. `draft` names its file, which held `filed` when this panel last looked."""

    job: Job
    origin: Job | None = None  # The stored one that the draft was started from.
    draft: str | None = None
    filed: Keywords | None = None
    news: str = ""  # Why it takes the place of another, until a panel has said so.

    @property
    def address(self) -> Address:
        return (self.job.kind, self.job.store.name) if self.job.store else ("draft", self.draft)

    def actions(self, may_replace: bool) -> set[str]:
        """Those that would do something now."""
        job, origin = self.job, self.origin
        if job.busy:
            can_halt = job.state == "running" and job.background
            offered = {"stop": can_halt, "pause": can_halt and not job.watching}
        elif not job.store:
            can_resume = bool(origin and not origin.busy and origin.stored_status() == "unfinished")
            offered = {"start": True, "resume": can_resume, "discard": bool(self.draft)}
        elif job.status == "paused":
            offered = {"resume": True, "stop": True}
        else:
            can_change = job.kind == "run" and job.stored_status() != "diverged"
            offered = {"start": job.has_more() or may_replace, "resume": job.has_more() or can_change}
        return {action for action, is_offered in offered.items() if is_offered}
