"""Heat maps with their images: as arrays, as a table, in a notebook and as a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from cifarlab import markup
from cifarlab.data.display import pictures
from cifarlab.data.messages import counted
from cifarlab.data.split import Split
from cifarlab.markup import Html

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 24
OVERLAY_SIDE = 96  # Smaller images are enlarged, so that a map lies smoothly over them.


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A heat map for each image. `coarse` holds them as the layer gave them, and `targets` their outputs' indices."""

    name: str
    layer: str
    classes: Sequence[Any]
    examples: Split
    coarse: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray

    @cached_property
    def maps(self) -> np.ndarray:
        """(N, height, width) like the images, each from 0 to 1. A map is all 0 if no place favours its class."""
        return self.resized(*self.examples.shape[1:])

    def resized(self, height: int, width: int, rows: slice = slice(None)) -> np.ndarray:
        """The maps at another size."""
        maps = functional.interpolate(
            torch.from_numpy(self.coarse[rows, None]), (height, width), mode="bilinear"
        )
        maps -= maps.amin((2, 3), keepdim=True)
        return maps.div_(maps.amax((2, 3), keepdim=True).clamp_min(1e-30))[:, 0].numpy()

    def __len__(self) -> int:
        return len(self.examples)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.maps, dtype, copy=True)

    @property
    def table(self) -> "pd.DataFrame":
        """For each map: the image's id, its true class if known, the answer, and the class that is explained."""
        import pandas as pd

        return pd.DataFrame(self._columns(len(self)))

    def _columns(self, most: int) -> dict[str, Any]:
        scores, targets, labels = self.probabilities[:most], self.targets[:most], self.examples.labels
        columns: dict[str, Any] = {"id": self.examples.ids[:most]}
        if not self.classes:
            return columns | {"value": scores[np.arange(len(scores)), targets], "target": targets}
        indices = {} if labels is None else {"true": labels[:most]}
        for key, column in (indices | {"predicted": scores.argmax(1), "target": targets}).items():
            columns[key] = [self.classes[index] for index in column]
        return columns | {"confidence": scores.max(1)}

    def _captions(self, most: int) -> list[list[str]]:
        columns, captions = self._columns(most), []
        for cells, coarse in zip(zip(*columns.values(), strict=True), self.coarse, strict=False):
            row = dict(zip(columns, cells, strict=True))
            lines = [f"true {row['true']}"] if "true" in row else []
            if self.classes:
                lines.append(f"said {row['predicted']}, {row['confidence']:.0%} sure")
                lines += [f"map for {row['target']}"] * (row["target"] != row["predicted"])
            else:
                lines.append(f"output {row['target']} is {row['value']:.4g}")
            captions.append([*lines, *["no place stands out"] * (not np.ptp(coarse)), f"#{row['id']}"])
        return captions

    def _pairs(self, most: int) -> np.ndarray:
        """(N, 2, height, width, 3) bytes: each image, and its map over it in grey."""
        from matplotlib import colormaps

        from cifarlab.analysis.sheets import as_colour

        images = as_colour(self.examples.take(slice(most)))
        factor = max(1, OVERLAY_SIDE // max(images.shape[1:3]))
        images = images.repeat(factor, 1).repeat(factor, 2)
        maps = self.resized(images.shape[1], images.shape[2], slice(most))
        heat = colormaps["turbo"](maps, bytes=True)[..., :3]
        overlays = 0.5 * heat + 0.5 * images.mean(3, keepdims=True)
        return np.stack([images, overlays.astype(np.uint8)], 1)

    @property
    def headline(self) -> str:
        return f"Grad-CAM of {self.name} at {self.layer} ({' × '.join(map(str, self.coarse.shape[1:]))})"

    def html(self, most: int = SHOWN) -> Html:
        cards = []
        for pair, caption in zip(self._pairs(most), self._captions(most), strict=True):
            strip = markup.tag("div", *pictures(pair, 84), style="display:flex")
            style = "width:172px;margin:0 10px 8px 0;font-size:11px;line-height:1.25;overflow-wrap:anywhere"
            cards.append(
                markup.tag("div", strip, *(markup.tag("div", line) for line in caption), style=style)
            )
        detail = "red speaks most for the class" + f"; {len(cards)} of {len(self):,}" * (
            len(cards) < len(self)
        )
        heading = markup.heading(self.headline, detail if cards else "no images")
        return markup.page(heading, markup.side_by_side(*cards, gap=0))

    def _repr_html_(self) -> str:
        return self.html()

    def save(self, path: str | Path, most: int = SHOWN) -> Path:
        """Write the first images beside their maps, as PNG, PDF or SVG."""
        from cifarlab.analysis import figures, sheets

        joined = np.concatenate([*self._pairs(sheets.checked_count(most)).swapaxes(0, 1)], axis=2)
        return figures.save(sheets.contact_sheet(joined, self._captions(most), self.headline), path)

    def __repr__(self) -> str:
        return f"<{self.headline}: {counted(len(self), 'heat map')}. See .maps, or .save('maps.png')>"
