"""An option that can have no effect shows that the data is not read as its owner thinks."""

from typing import Any

from cifarlab.data.ingest.options import FOR_TABLES, LoadOptions
from cifarlab.data.ingest.part import Parts, first_of
from cifarlab.data.messages import listed
from cifarlab.errors import CifarlabError


def refuse_idle(given: dict[str, Any], options: LoadOptions, parts: Parts) -> None:
    for keyword in FOR_TABLES:
        if given.get(keyword) is not None and not any(keyword in part.followed for part in parts.values()):
            main = first_of(parts)
            columns = f" Its table's other columns are {listed(main.columns, 12)}." if main.columns else ""
            raise CifarlabError(
                f"{keyword}={given[keyword]!r} has no effect on {main.place}: no table in use has such a "
                f"{keyword.rpartition('_')[2]}.{columns} Correct it or leave it out."
            )
    reasons = {}
    axes = {part.images.ndim for part in parts.values() if not part.is_encoded}
    if not axes:
        reasons["layout"] = "it holds pictures, not arrays"
    elif options.layout in ("planes", "interleaved") and min(axes) > 2:
        reasons["layout"] = "it holds no flat rows"
    elif options.layout in ("nhwc", "nchw") and axes == {2}:
        reasons["layout"] = "flat rows are in planes, interleaved or features"
    if 2 not in axes or options.layout == "features":
        reasons["image_shape"] = "it holds no flat rows of pixels"
    if "test" in parts and parts["test"].labels is not None:
        reasons["test_fraction"] = "it has a test split of its own"
    if options.regression:
        reasons["classes"] = "its labels are numbers to predict"
    if idle := next((key for key in given if key in reasons), None):
        raise CifarlabError(
            f"{first_of(parts).place}: {idle} has no effect, as {reasons[idle]}. Leave it out."
        )
