"""A run's features for some images, and a map on which images that it finds alike lie together."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image, ImageOps

from cifarlab import markup
from cifarlab.analysis import figures
from cifarlab.analysis.examples import read_examples
from cifarlab.analysis.features import features_of
from cifarlab.analysis.projection import to_plane
from cifarlab.analysis.sheets import as_colour
from cifarlab.data.split import Split
from cifarlab.errors import CifarlabError
from cifarlab.files import Root
from cifarlab.markup import Html
from cifarlab.stored.predictor import Predictor

if TYPE_CHECKING:
    import pandas as pd

NAMED_CLASSES = 20
TILE, FRAME, MOST_TILES_ACROSS = 64, 3, 18
PALETTE = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])[:, :3]  # The strong colours first.


@dataclass(frozen=True, eq=False, repr=False)
class FeatureMap:
    """`features` is (N, width), in the images' order. The map is worked out when it is first needed."""

    name: str
    classes: Sequence[Any]
    examples: Split
    features: np.ndarray
    outputs: np.ndarray  # Each image's predicted class, as an index, or its first predicted value.

    @cached_property
    def points(self) -> np.ndarray:
        """(N, 2). Only nearness has a meaning; the axes and the sizes of gaps have none."""
        return to_plane(self.features)

    def __len__(self) -> int:
        return len(self.features)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.features, dtype, copy=True)

    @property
    def table(self) -> "pd.DataFrame":
        """Each image's id and place, its true class if known, and the answer."""
        import pandas as pd

        table = pd.DataFrame({"id": self.examples.ids, "x": self.points[:, 0], "y": self.points[:, 1]})
        if not self.classes:
            return table.assign(value=self.outputs)
        for key, indices in (("true", self.examples.labels), ("predicted", self.outputs)):
            if indices is not None:
                table[key] = [self.classes[index] for index in indices]
        return table

    @property
    def headline(self) -> str:
        kind = "true" if self.examples.labels is not None else "predicted"
        mapped = f"{len(self):,} images by their {self.features.shape[1]:,} features"
        return f"{self.name}: {mapped}, coloured by {kind} {'class' if self.classes else 'value'}"

    def _colours(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Each image's colour, and the legend, which too many classes go without."""
        if not self.classes:
            scale, ends = (
                colors.Normalize(self.outputs.min(), self.outputs.max()),
                np.percentile(self.outputs, [0, 50, 100]),
            )
            shade = colormaps["viridis"]
            return shade(scale(self.outputs))[:, :3], {
                f"{end:.3g}": np.array(shade(scale(end))[:3]) for end in ends
            }
        present, ranks = np.unique(
            self.outputs if self.examples.labels is None else self.examples.labels, return_inverse=True
        )
        if len(present) > NAMED_CLASSES:
            return colormaps["turbo"](np.random.default_rng(0).random(len(present)))[ranks, :3], {}
        return PALETTE[ranks], {str(self.classes[index]): PALETTE[rank] for rank, index in enumerate(present)}

    def _mosaic(self, places: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """The map cut into squares, each with the image that is nearest to its middle."""
        across = int(np.clip(2 * len(self) ** 0.5, 4, MOST_TILES_ACROSS))
        cells = np.minimum((places * across).astype(int), across - 1)
        order = np.argsort(np.square(places * across - cells - 0.5).sum(1), kind="stable")
        rows = order[np.unique(cells[order], axis=0, return_index=True)[1]]
        mosaic, inner = Image.new("RGB", (across * TILE, across * TILE), "white"), TILE - 2 * FRAME - 2
        for row, pixels in zip(rows, as_colour(self.examples.take(rows)), strict=True):
            fit = Image.Image.resize if self.examples.are_features else ImageOps.contain
            colour = colors.to_hex(colours[row])
            tile = ImageOps.expand(fit(Image.fromarray(pixels), (inner, inner)), FRAME, colour)
            mosaic.paste(tile, (cells[row, 0] * TILE + 1, (across - 1 - cells[row, 1]) * TILE + 1))
        return np.asarray(mosaic)

    def _figure(self, colours: np.ndarray, above: float = 0, below: float = 0) -> Figure:
        """Dots and pictures side by side, with room for words in inches."""
        spans = np.ptp(self.points, axis=0)
        is_spread = spans > 1e-4 * spans.max()
        places = np.where(is_spread, (self.points - self.points.min(0)) / np.where(is_spread, spans, 1), 0.5)
        height = 5 + above + below
        figure = Figure(figsize=(10, height))
        dots, tiles = (
            figure.add_axes((left, (below + 0.1) / height, 0.48, 4.8 / height)) for left in (0.01, 0.51)
        )
        order = np.random.default_rng(0).permutation(len(self))  # Or the last class would hide the others.
        size = np.clip(12_000 / len(self), 1.5, 40)
        dots.scatter(
            places[order, 0],
            places[order, 1],
            s=size,
            c=colours[order],
            linewidths=0,
            rasterized=len(self) > 5000,
        )
        tiles.imshow(self._mosaic(places, colours), extent=(0, 1, 0, 1))
        for axes in (dots, tiles):
            axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            axes.axis("off")
        return figure

    def save(self, path: str | Path) -> Path:
        """Write the map as PNG, PDF or SVG."""
        colours, legend = self._colours()
        names = [figures.shortened(name) for name in legend]
        columns = min(10, 120 // (max(map(len, names), default=0) + 8))
        figure = self._figure(colours, above=0.35, below=0.15 + 0.22 * -(-len(names) // columns))
        figure.suptitle(self.headline, parse_math=False, fontsize=10)
        dots = [Line2D([], [], linestyle="", marker="o", color=colour) for colour in legend.values()]
        figures.add_legend(figure, dots, names, columns)
        return figures.save(figure, path)

    def _repr_html_(self) -> str:
        # The words are HTML, for which the browser finds a font in any script.
        (colours, legend), file = self._colours(), io.BytesIO()
        self._figure(colours).savefig(file, format="png", dpi=140)
        source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
        picture = Html(f'<img alt="map of features" src="{source}" style="width:900px;max-width:100%">')
        keys = [
            markup.tag("span", markup.tag("span", "● ", style=f"color:{colors.to_hex(colour)}"), name)
            for name, colour in legend.items()
        ]
        return markup.page(markup.heading(self.headline), picture, markup.side_by_side(*keys, gap=14))

    def __repr__(self) -> str:
        return f"<{self.headline}. See .features, .points, or .save('map.png')>"


def embed(predictor: Predictor, what: Any, root: Root, precision: str | None, **reading: Any) -> FeatureMap:
    split = read_examples(predictor, what, root, **reading)
    if not len(split):
        raise CifarlabError("There are no images to map: the selection is empty.")
    features, outputs = features_of(predictor, split, precision)
    return FeatureMap(predictor.name, predictor.classes, split, features, outputs)
