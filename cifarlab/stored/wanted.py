"""The run that is asked for, and how a stored one differs from it."""

from dataclasses import dataclass, replace

from cifarlab.data.dataset import Data
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.models.importing import is_own
from cifarlab.resolving import Resolved
from cifarlab.stored import identity
from cifarlab.stored.format_1 import ADDED_SETTINGS
from cifarlab.stored.records import EDITED, FIRST_WEIGHTS
from cifarlab.stored.rehearsal import Evidence, rehearse
from cifarlab.stored.store import RunStore
from cifarlab.training import setup
from cifarlab.training.assembly import Start
from cifarlab.training.balance import balancing, settled
from cifarlab.training.partition import partition


@dataclass
class Wanted:
    """The run that is asked for: its settings, its data and the user's code."""

    resolved: Resolved
    data: Data
    start: Start
    digests: dict[str, str | None]
    evidence: Evidence | None
    automatic: set[str]  # The settings that followed from leaving `balance` unset.

    def differences(self, store: RunStore) -> list[str]:
        """A line for each way in which the stored run is another experiment."""
        record, wanted = store.record(), self.resolved.experiment.model_dump(mode="json")
        # The user's objects are compared by their digests, wherever they were imported from.
        skipped = self.digests.keys() & record.code.keys() | {"changes"}
        skipped |= {key for key, value in record.unused.items() if wanted[key] == value} - self.resolved.given
        if record.made_in_format == 1:  # It was made without these.
            skipped |= self.automatic | (ADDED_SETTINGS.keys() - self.resolved.given)
        lines = identity.setting_differences(record.settings, wanted, skipped)
        facts = {"fingerprint": self.data.fingerprint, "flip": self.data.flip}
        lines += identity.data_differences(record.data, facts)
        # Among square images the fit changes no pixel, but later images follow it.
        if (then := record.data["reading"].get("fit", "crop")) != (
            now := self.data.reading.get("fit", "crop")
        ):
            lines.append(f"the data's fit: {then} -> {now}")
        lines += identity.code_differences(record.code, self.digests)
        if EDITED in record.code:
            lines.append("its model or code was edited while it was open, in a steps() loop or before")
        if lines:
            return lines
        made, asked = store.progress().changes, wanted["changes"]
        if asked and asked not in (record.settings["changes"], made[: len(asked)]):
            return ["changes: not those that were made"]
        return identity.evidence_differences(record.evidence, self.evidence)


def wanted_run(data: Data, resolved: Resolved, start: Start, device: str | None, rehearses: bool) -> Wanted:
    asked, code = resolved.experiment, resolved.code
    experiment = settled(asked, balancing(data, [asked]))
    automatic = {key for key, value in asked if asked.balance is None and value != getattr(experiment, key)}
    digests = {key: fingerprint(value) for key, value in code.items()}
    if start.weights is not None:
        digests["init_from"] = fingerprint(sorted(start.weights.items(), key=lambda item: item[0]))
    if experiment.min_batches:
        train, _ = partition(data, experiment, start.trained)
        experiment = setup.with_fitted_batch(experiment, len(train))
    rehearses &= setup.has_own_code(experiment, code)
    evidence = rehearse(data, experiment, code, device) if rehearses else None
    if evidence and FIRST_WEIGHTS in evidence and not is_own(experiment.model):
        digests[FIRST_WEIGHTS] = evidence[FIRST_WEIGHTS]
    return Wanted(replace(resolved, experiment=experiment), data, start, digests, evidence, automatic)
