"""Which images are related, and so which may be held out for testing."""

from typing import Any

from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Parts
from cifarlab.data.split import Split, hold_out
from cifarlab.errors import CifarlabError


class Sides:
    """Made once for a data set. `settle` is called for each size at which its photos are decoded."""

    def __init__(self, name: str, parts: Parts, options: LoadOptions) -> None:
        self.name, self.parts, self.options = name, parts, options
        self.read_as: dict[str, str] = {}

    def settle(self, splits: dict[str, Split]) -> dict[str, Any]:
        """The fields of a Data that hold its images."""
        if "test" in splits:
            return dict(splits)
        held = hold_out(whole := splits["train"], self.options.test_fraction, "test")
        if not held.any():
            raise CifarlabError(
                f"{self.name}: {len(whole):,} images are too few to hold some out for testing. "
                "Give several different images of each class."
            )
        share = f"{held.sum():,} of its {len(whole):,} images"
        self.read_as["test"] = f"it has no labelled test split, so {share} are held out for testing"
        return splits | {"train": whole.subset(~held), "test": whole.subset(held), "whole": whole}
