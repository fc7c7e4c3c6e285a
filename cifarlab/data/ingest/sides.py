"""Which images are related, and so which may be held out for testing."""

from typing import Any

import numpy as np

from cifarlab.data.dataset import refuse_ungrouped
from cifarlab.data.hold_out import hold_out
from cifarlab.data.ingest.id_columns import id_columns
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts
from cifarlab.data.ingest.stated_groups import as_texts, read_groups
from cifarlab.data.messages import counted
from cifarlab.data.relatives import copy_keys, group_keys
from cifarlab.data.split import Split
from cifarlab.errors import CifarlabError


class Sides:
    """Made once for a data set. `settle` is called for each size at which its photos are decoded."""

    def __init__(self, name: str, parts: Parts, options: LoadOptions) -> None:
        self.name, self.parts, self.options = name, parts, options
        self.read_as: dict[str, str] = {}
        self.stated: dict[str, np.ndarray] = {}
        self.ties = options.groups is not False and not (options.groups is None and options.format_1)
        if self.ties and options.groups is not None:
            self.stated, self.read_as["groups"] = read_groups(options.groups, parts)

    def settle(self, splits: dict[str, Split]) -> dict[str, Any]:
        """The fields of a Data that hold its images, and say how they may be split."""
        splits = splits | {name: splits[name].in_groups(keys) for name, keys in self.stated.items()}
        whole, suspects = splits["train"], []
        if self.ties:
            whole = self._tied(whole)
            suspects = [] if self.stated else id_columns(self.parts["train"].columns, whole)
        fields = splits | {"train": whole, "id_columns": suspects, "format_1": self.options.format_1}
        if "test" in splits:
            self._note_shared(suspects)
            return fields
        held = hold_out(whole, self.options.test_fraction, "test")
        fields |= {"train": whole.subset(~held), "test": whole.subset(held), "whole": whole}
        if self.options.is_only_scored:  # The split only serves to know a run's own data by.
            self.read_as.pop("copies", None)
            return fields
        refuse_ungrouped(self.name, suspects)
        if not held.any():
            advice = "groups of each class, or groups=False" if whole.has_ties else "images of each class"
            raise CifarlabError(
                f"{self.name}: {whole.described()} are too few to hold some out for testing. "
                f"Give several different {advice}."
            )
        share = f"{held.sum():,} of its {len(whole):,} images"
        self.read_as["test"] = f"it has no labelled test split, so {share} are held out for testing"
        return fields

    def _note_shared(self, suspects: list[str]) -> None:
        """The user's own split stands, but they should know if it cuts through what look like patients."""
        for column in suspects:
            trained, tested = (
                as_texts(self.parts[side].columns.get(column, ())) for side in ("train", "test")
            )
            if shared := len(set(trained) & set(tested) - {""}):
                self.read_as["groups"] = (
                    f"train and test share {counted(shared, 'value')} of the column {column!r}, which flatters "
                    f"the score if they are groups (groups={column!r} also gives the score without them)"
                )
                return

    def _tied(self, split: Split) -> Split:
        """Only the images that we may have to split are searched, so a supplied test image plays no part."""
        copies = copy_keys(split)
        if extra := len(np.unique(split.hashes[copies != split.hashes])):
            self.read_as["copies"] = f"{counted(extra)} kept on one side with a near-copy"
        return split._with(groups=group_keys(split, copies))
