"""Finding what was not flown of an orthomosaic: by a nodata value, or as a flat border.

Its colour alone does not tell a border, such as a black one, from a shadow or a highlight, but its
place does: it runs along the raster's rim. So it is outlined on a sample of the whole raster, and
only pixels of its colour within that outline are empty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from agriuq.geo.source import Pixels, Valid
from agriuq.geo.windows import Window

KEEP_BORDER = -1
"""The value of `--nodata` under which a flat border counts as field."""
_MOST_BORDERS = 2
"""A mosaic that was warped or clipped can have a black border around a white one."""
_RIM_SHARE, _RIM_SAMPLES = 0.05, 96
"""A border runs in one piece along that share of the rim, or along that many pixels of a sample."""
_HOLE_SIDE, _HOLE_SAMPLES = 32, 3
"""A patch inside the field is a hole if it holds a square of so many pixels, and samples."""
_RINGING_REACH = 16
"""How many pixels into a border JPEG's noise reaches, which is the side of its blocks."""
_RINGING_SHARE = 1 / 3
"""The height of that noise, as a share of the contrast between the border and the field."""
_FAINT, _FAINT_SHARE = 6, 0.05
"""A border is noisy if that share of the pixels along it differ from it by no more than this."""
_NEIGHBOURS = np.ones((3, 3), bool)
_NEAR_BRIGHTEST = 1.1


def holds_nodata(data: Pixels, values: Sequence[float | None]) -> Valid:
    """Return where each band of `(bands, height, width)` holds its own nodata value, if any."""
    held = np.zeros(data.shape, bool)
    for band, value in enumerate(values):
        if value is not None:
            with np.errstate(over="ignore"):  # A float64 nodata value may not fit a float32 band.
                held[band] = data[band] == value
    return held


def could_be_brightness(value: float, sample: Pixels) -> bool:
    """Tell whether a band could hold `value` by being dark or saturated, given a sample of all."""
    others = sample[np.isfinite(sample) & ~holds_nodata(sample, [value] * len(sample))]
    return 0 <= value <= _NEAR_BRIGHTEST * float(others.max(initial=0))


@dataclass(frozen=True, eq=False)
class Border:
    """A flat border of a raster."""

    value: float
    """What it holds in all bands."""
    tolerance: int
    """How far a pixel may be off that value, after lossy compression."""
    reach: Valid | None
    """Where it may lie, on the grid of the raster's sample.

    It is None for a value that no picture holds, such as −10000: that is empty anywhere.
    """
    share: float = 0
    """The share of the raster that it covers, and that no nodata value marks already."""

    def __str__(self) -> str:
        return f"{self.share:.1%} of the raster is flat, with {self.value:.9g} in every band"

    def covers(self, data: Pixels, window: Window, shape: tuple[int, int]) -> Valid:
        """Return which pixels of `(bands, height, width)` belong to the border.

        They show `window`, at any scale, of a raster of that `shape`.
        """
        if self.reach is None:
            return np.asarray((data == self.value).any(0))
        rows, columns = (
            ((start + (np.arange(count) + 0.5) * length / count) * samples / side).astype(np.intp)
            for start, length, count, samples, side in zip(
                (window.top, window.left),
                window.shape,
                data.shape[1:],
                self.reach.shape,
                shape,
                strict=True,
            )
        )
        near = self.reach.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        if near.any():
            near &= data.min(0) >= self.value - self.tolerance
            near &= data.max(0) <= self.value + self.tolerance
        return np.asarray(near)


def find_borders(
    sample: Pixels, visible: Valid, unmarked: Valid, shape: tuple[int, int]
) -> list[Border]:
    """Return the borders of a raster of that `shape`, from a sample `(bands, height, width)`.

    The edge of what is `visible` counts as the rim too. `unmarked` is where no nodata value is.
    """
    borders: list[Border] = []
    while len(borders) < _MOST_BORDERS:
        border = _find_outermost(sample, visible, shape)
        if border is None:
            break
        covered = visible & border.covers(sample, Window(0, 0, *shape), shape)
        borders.append(replace(border, share=float((covered & unmarked).mean())))
        visible = visible & ~covered
    return borders


def _find_outermost(sample: Pixels, valid: Valid, shape: tuple[int, int]) -> Border | None:
    inner = np.zeros_like(valid)
    inner[1:-1, 1:-1] = valid[:-2, 1:-1] & valid[2:, 1:-1] & valid[1:-1, :-2] & valid[1:-1, 2:]
    rim = valid & ~inner
    least = min(_RIM_SHARE * 2 * sum(valid.shape), _RIM_SAMPLES)
    on_rim = sample[:, rim]
    values, counts = np.unique(on_rim[0, (on_rim == on_rim[0]).all(0)], return_counts=True)
    if counts.max(initial=0) < least:
        return None
    value = values[counts.argmax()]
    flat = valid & (sample == value).all(0)
    if (flat == valid).all() and value not in (0, 255):
        return None  # It borders nothing, and is no empty tile either.
    patches, count = scipy.ndimage.label(flat)
    along_rim = np.bincount(patches[rim & flat], minlength=count + 1)
    if along_rim.max() < least:
        return None
    if sample.dtype != np.uint8 and not could_be_brightness(value, sample):
        return Border(float(value), 0, None)
    pitch = np.divide(shape, valid.shape)
    square = np.maximum(np.ceil(_HOLE_SIDE / pitch), _HOLE_SAMPLES).astype(int)
    solid = scipy.ndimage.minimum_filter(flat, square, mode="constant")
    outline = np.isin(patches, [*np.flatnonzero(along_rim), *np.unique(patches[solid])])
    tolerance = _ringing(sample, int(value), valid, outline) if sample.dtype == np.uint8 else 0
    # The true edge lies between two samples, and an overview blurs it by one more.
    margins = [
        (2 if step > 1 else 0) + (math.ceil(_RINGING_REACH / step) if tolerance else 0)
        for step in pitch
    ]
    reach = scipy.ndimage.maximum_filter(outline, [2 * margin + 1 for margin in margins])
    return Border(float(value), tolerance, reach)


def _ringing(sample: Pixels, value: int, valid: Valid, outline: Valid) -> int:
    """Return the height of the noise that lossy compression has left in a border, or 0.

    The pixels tell, since a file may have been saved again without loss.
    """
    distances = np.maximum(sample.max(0).astype(int) - value, value - sample.min(0).astype(int))
    field = valid & ~outline
    beside = distances[field & scipy.ndimage.binary_dilation(outline, _NEIGHBOURS)]
    if not beside.size or (beside <= _FAINT).mean() < _FAINT_SHARE:
        return 0
    return int(_RINGING_SHARE * np.median(distances[field]))
