"""The training images' pixels. Reading them settles the layout, scale and fit that all later images follow."""

from functools import cached_property

import numpy as np

from cifarlab.data.ingest import arrays, depth, photos, scales
from cifarlab.data.ingest.fitting import DEFAULT_FIT, refit
from cifarlab.data.ingest.flat_rows import check_width
from cifarlab.data.ingest.matching import with_scaled_bytes
from cifarlab.data.ingest.options import LoadOptions
from cifarlab.data.ingest.part import Part
from cifarlab.data.ingest.reading import Reading, describe_scale
from cifarlab.data.messages import describe_shape
from cifarlab.data.split import Shape, Split
from cifarlab.errors import CifarlabError


class TrainingImages:
    """Fills in `reading`: for an array at once, and for files when they are first decoded."""

    def __init__(self, part: Part, options: LoadOptions, reading: Reading) -> None:
        self.part, self.options, self.reading = part, options, reading
        reading.fit = options.fit or ("crop" if options.format_1 else DEFAULT_FIT)
        reading.format_1 = options.format_1
        self.stated = scales.stated_range(options.scale) if np.ndim(options.scale) else options.scale
        self.survey = photos.Survey(part) if part.is_encoded else None
        self.deep_files: tuple[np.ndarray, np.ndarray] | None = None  # Their levels and their rows.
        self.is_settled, self.awaits_square = False, False
        if not part.is_encoded:
            self._settle_array()
        elif not options.format_1:
            photos.check_transparency(part)
        self.may_be_read_again = part.is_encoded or self.awaits_square or isinstance(reading.scale, tuple)

    def _settle_array(self) -> None:
        part, options, reading = self.part, self.options, self.reading
        images, reading.layout = self._array()
        reading.dtype, reading.scale = images.dtype.name, None
        if reading.layout == "features":
            if not options.format_1 and (options.fit or self.stated is not None):
                raise CifarlabError(f"{part.place} holds features, not pictures. Leave out fit and scale.")
        elif options.format_1:
            reading.scale = scales.format_1_scale(images, part.place, options.scale)
        else:
            reading.scale = scales.scale_of(images, part.place, self.stated, lambda _: self._array_levels)
            arrays.check_fourth_band(images, part.place, reading.scale)
            if part.images.ndim == 2 and not options.image_shape:
                check_width(images, part.place)
        # On their way into a network, images are stretched to its size. Any other fit must come before that.
        self.awaits_square = options.fit in ("pad", "crop") and images.shape[1] != images.shape[2]

    def _array(self) -> tuple[np.ndarray, str]:
        part, options = self.part, self.options
        layout = options.layout or part.layout
        return arrays.channels_last(part.images, part.place, layout, options.image_shape)

    @cached_property
    def _array_levels(self) -> np.ndarray:
        return depth.levels_of(self._array()[0])

    def shape(self, size: int | None) -> Shape | None:
        """What to store for a network that takes squares of this side. None leaves an array as it is."""
        if self.survey:
            return self.survey.shape(size)
        if size is None or not self.awaits_square:
            return None
        if self.reading.scale is None or self.part.dataset is not None:
            raise CifarlabError(
                f"fit is {self.reading.fit!r}, but images that are standardised, or drawn by a random transform, "
                f"can only be stretched to {size}x{size}. Make them square yourself, and leave out fit."
            )
        _, height, width, channels = self._array()[0].shape
        side = min(size, max(height, width) if self.reading.fit == "pad" else min(height, width))
        return min(channels, 3), side, side

    def read(self, shape: Shape | None) -> Split:
        part, reading = self.part, self.reading
        if part.is_encoded and shape:
            scale_for = None if reading.format_1 else self._scale_of_files
            split = photos.read_photos(part, shape, reading.fit, scale_for, keep_colour=True)
            if scale_for and not self.deep_files and not self.is_settled and self.stated is not None:
                reading.scale = arrays.choose_scale(split.images, part.place, self.stated)
            return with_scaled_bytes(split, reading)
        images, _ = self._array()
        hashes = arrays.hashes_of(images, reading.scale) if part.hashes is None else part.hashes
        split = Split(arrays.rescale(images, reading.scale), part.labels, part.ids, hashes=hashes)
        return split.with_images(refit(split.images, shape, reading.fit)) if shape else split

    def _scale_of_files(self, levels: np.ndarray, rows: np.ndarray) -> scales.Scale:
        if not self.deep_files:
            # A file cannot be kept as floats, so negative fractions get a range too.
            scale = scales.scale_of(levels, self.part.place, self.stated, np.asarray)
            self.reading.scale, self.reading.dtype = scale or depth.choose_range(levels), levels.dtype.name
            self.deep_files = levels, rows
        return self.reading.scale

    def settle_scale(self, train: Split) -> bool:
        """Choose again, without the images that have since been held out for testing. Whether that changed it."""
        was_settled, self.is_settled, first = self.is_settled, True, self.reading.scale
        count = len(self.part.images)
        if was_settled or self.stated is not None or not isinstance(first, tuple) or len(train) == count:
            return False
        levels, rows = self.deep_files or (self._array_levels, np.arange(count))
        if (is_trained := np.isin(rows, train.source_rows)).any():
            levels = levels[is_trained]
            scale = scales.scale_of(levels, self.part.place, None, np.asarray) or depth.choose_range(levels)
            self.reading.scale = scale if isinstance(scale, tuple) else (0, scale)
        return self.reading.scale != first

    def read_as(self) -> dict[str, str]:
        """Clauses for whatever was more than bytes taken as they are."""
        reading, survey, clauses = self.reading, self.survey, {}
        if not survey:
            (_, height, width, channels), layout = self._array()[0].shape, reading.layout
            if self.part.images.ndim == 2:
                order = f" in layout '{layout}'" if channels == 3 else ""
                clauses["layout"] = f"flat rows as {describe_shape((channels, height, width))}{order}"
            elif channels == 4:
                clauses["layout"] = "the fourth channel as transparency"
        elif survey.drops_bands:
            clauses["layout"] = "only the first three bands"
        if reading.scale not in (None, 1, 255):
            clauses["scale"] = describe_scale(reading.scale)
            if self.deep_files and len(self.deep_files[1]) + len(self.part.skipped) < len(self.part.images):
                clauses["scale"] += ", and 8-bit files as they are"
        elif reading.scale is None and reading.layout != "features":
            clauses["scale"] = "values as already standardised"
        if self.awaits_square or (survey and not survey.are_square):
            clauses["fit"] = f"pictures fitted to the network with fit='{reading.fit}'"
        return clauses
