"""Each class's cover of the whole field, corrected by the check windows where they are its own."""

from dataclasses import dataclass

import numpy as np
import shapely

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.field_cover import WindowSample, corrected_cover, unchecked_cover
from agriuq.calibration.stored import StoredErrors
from agriuq.datasets.fingerprint import count_labels
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.canopy_cover import zonal_sums
from agriuq.geo.grid import window_box
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.geo.windows import Window
from agriuq.mapping.mapper import MapSummary

_FEWEST_WINDOWS = 9


@dataclass(frozen=True, eq=False)
class WholeField:
    """The cover of one flight's whole field, by class."""

    names: list[str]
    predicted: Doubles
    """The map's own cover, `(classes,)`."""
    corrected: Doubles
    """The corrected cover with the ends of its interval, `(3, classes)`, or NaN."""
    windows: int

    @classmethod
    def measure(
        cls,
        orthomosaic: Orthomosaic,
        maps: MapReader,
        summary: MapSummary,
        errors: StoredErrors | None,
        level: float,
    ) -> "WholeField":
        """Return the field's cover. The field is the check windows' outline, or all with data."""
        names = orthomosaic.predictor.class_names
        field = np.array([summary.cover[name] for name in names], float)
        sample = _own_windows(summary, errors)
        if not (errors and sample and summary.valid_pixels):
            return cls(names, field, np.full((3, len(names)), np.nan), 0)
        outline = shapely.from_wkb(sample.outline.tobytes())
        if not outline.covers(window_box(Window(0, 0, *maps.shape))):
            (field,) = _shares(zonal_sums(maps, np.array([outline]), len(names)).counts)
        windows = (maps.classes(Window(*place)) for place in sample.places.tolist())
        predicted = _shares(np.array([count_labels(classes, len(names)) for classes in windows]))
        assert errors.conformal.covers is not None
        labelled, pixels = (
            errors.conformal.covers[:, 0],
            errors.conformal.shapes[:, 2].astype(float),
        )
        cells = _cell_counts(maps, outline, float(np.sqrt(pixels.max())), len(names))
        unchecked = unchecked_cover(cells, predicted)
        corrected = corrected_cover(field, labelled, predicted, pixels, level, unchecked)
        return cls(names, field, corrected, len(pixels))

    @property
    def columns(self) -> Columns:
        """The table with a row for each class."""
        values = self.predicted, *self.corrected
        keys = "predicted_cover", "cover", "cover_low", "cover_high"
        return {
            "class": as_column(self.names, object),
            **{key: np.ma.masked_invalid(own) for key, own in zip(keys, values, strict=True)},
            "windows": as_column([self.windows] * len(self.names)),
        }

    def finding(self, subject: str, level: float) -> str:
        """Return a sentence on the cover of each class but the background."""
        if not self.windows:
            shares = zip(self.names[1:], np.nan_to_num(self.predicted[1:]), strict=True)
            mapped = ", ".join(f"{share:.2%} {name}" for name, share in shares)
            return (
                f"{subject} is mapped as {mapped}. For an interval on that, calibrate on at least "
                f"{_FEWEST_WINDOWS} check windows of this very file."
            )
        covers, lacking = [], []
        for name, (cover, low, high) in zip(self.names[1:], self.corrected.T[1:], strict=True):
            if np.isnan(low):
                covers.append(f"{cover:.2%} {name}")
                lacking.append(name)
            else:
                covers.append(f"{cover:.2%} {name} ({low:.2%} to {high:.2%})")
        text = f"{subject} has {', '.join(covers)}, corrected by {self.windows} check windows"
        text += f", with {100 * level:g}% intervals." if len(lacking) < len(covers) else "."
        if lacking:
            text += (
                f" There is no interval for {' or '.join(lacking)}, since no window shows how far "
                "the map is off there. Check more windows, and calibrate again."
            )
        return text


def _own_windows(summary: MapSummary, errors: StoredErrors | None) -> WindowSample | None:
    """Return the calibration's check windows, if they are enough and lie on the mapped file."""
    sample = errors.windows if errors else None
    if not sample or len(sample.places) < _FEWEST_WINDOWS:
        return None
    return sample if sample.mosaic.tobytes().hex() == summary.content else None


def _cell_counts(maps: MapReader, outline: shapely.Geometry, side: float, classes: int) -> Doubles:
    """Return each class's pixels in the squares of that side that meet an outline."""
    grid = CellGrid(maps.shape, (side, side))
    counts = grid.zeros(classes)
    for block in maps.blocks():
        labels = maps.classes(block)
        for label, sums in enumerate(counts):
            grid.add(sums, block, labels == label)
    rows, columns = np.nonzero(counts.any(0))
    inside = shapely.intersects(outline, grid.boxes(rows, columns))
    return np.asarray(counts[:, rows[inside], columns[inside]].T, float)


def _shares(counts: Doubles) -> Doubles:
    return np.asarray(counts / np.maximum(counts.sum(1, keepdims=True), 1))
