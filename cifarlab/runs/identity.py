"""What makes two experiments the same: their settings, their data and the user's code."""

from dataclasses import dataclass

from cifarlab.data.dataset import Data
from cifarlab.experiment import Experiment
from cifarlab.runs.records import Record
from cifarlab.runs.store import RunStore

FIRST_WEIGHTS, EDITED = "first_weights", "edited_by_hand"


@dataclass
class Identity:
    experiment: Experiment
    data: Data
    # Keyed by setting, and by FIRST_WEIGHTS for what a factory makes; None where there can be no digest.
    digests: dict[str, str | None]

    def differences(self, store: RunStore, record: Record) -> list[str]:
        """A line for each way in which the stored run is another experiment."""
        stored, wanted = (each.model_dump(mode="json") for each in (record.experiment, self.experiment))
        # The user's objects are compared by their digests, wherever they were imported from.
        digested = sorted(self.digests.keys() & record.code.keys() - {FIRST_WEIGHTS})
        lines = [
            f"{key}: {stored[key]!r} -> {wanted[key]!r}"
            for key in wanted
            if key != "changes" and key not in digested and stored[key] != wanted[key]
        ]
        asked = wanted["changes"]
        if asked and asked not in (stored["changes"], store.progress().changes[: len(asked)]):
            lines.append("changes: not those that were made")
        if record.data["fingerprint"] != self.data.fingerprint:
            lines.append(f"data: '{self.data.name}' has other images or labels, or another order")
        elif record.data["flip"] != self.data.flip:
            lines.append(f"the data's flip: {record.data['flip']} -> {self.data.flip}")
        for key in digested:
            if self.digests[key] is None:
                lines.append(f"{key}: it refers to something that cannot be compared, so it may have changed")
            elif self.digests[key] != record.code[key]:
                lines.append(f"{key}: the code or the weights of {wanted[key]} differ")
        if EDITED in record.code:
            lines.append("model: that run's was edited through run.model before it trained")
        if not lines and self.digests.get(FIRST_WEIGHTS) != record.code.get(FIRST_WEIGHTS):
            lines.append("model: it now starts from other weights")
        return lines
