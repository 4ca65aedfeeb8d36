"""Image registration: finding where one flight shows the ground of another, its *anchor*.

Squares of the anchor are looked for in the flight by normalised cross-correlation. Rows repeat, so
a square votes only if its best match is clearly better than every other. The votes must then agree
on one shift, or on a shift with a small rotation and scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from agriuq.field.alignment.patterns import SMOOTHING, FieldPattern, PatternReader
from agriuq.geo.grid import GeoGrid, apply_affine, reproject, window_box
from agriuq.geo.raster_reading import RasterSource
from agriuq.uncertainty import Floats

_FINEST_PIXEL, _COARSE_PIXEL = 0.01, 0.04
"""The pixels in metres at which soil and seedlings match, and at which larger plants do."""
_SIDE, _SMALLEST_SIDE, _REACH, _MOST_SQUARES = 192, 32, 128, 20
"""A square's side and how far it is looked for, in those pixels, and the number of squares."""
_TRUSTED_REACH = 0.8
"""A match beyond this share of the reach may be just the row that is nearest to the true one."""
_PEAK_RADIUS = 6
_LEAST_OVERLAP, _LEAST_KNOWN = 0.4, 200
_LEAST_LEAD, _LEAD_IN_DEVIATIONS = 0.04, 1.5
"""The lead in correlation that a match needs over the next: at least, and against its noise."""
_PLAIN_STAND = 0.5
"""The correlation from which the stand has a say in a match of the soil."""
_TOLERANCE_PIXELS, _TOLERANCE_METRES = 2, 0.05
"""How far a vote may lie from the fit: the larger of the two. Mosaics are never quite rigid."""
_FEWEST_SQUARES, _FEWEST_FOR_ROTATION, _MAJORITY = 3, 5, 2 / 3
_MOST_DISTORTION = 0.035
"""The largest rotation in radians, or change of scale, that is believed."""


@dataclass(frozen=True)
class _Match:
    """A transform from the anchor's ground to where the flight has it, in metres of the anchor."""

    transform: Affine
    tolerance: float


def match_flights(anchor: RasterSource, flight: RasterSource) -> Affine | None:
    """Return the transform from a flight's pixels to the anchor's that show the same ground.

    It is None if the two cannot be matched beyond doubt. Both must lie on the globe.
    """
    search = _Search(anchor, flight)
    if search.overlap.is_empty:
        return None
    fine = max(_FINEST_PIXEL, *search.anchor_grid.pixel_size, *search.flight_grid.pixel_size)
    coarse = search.run(_COARSE_PIXEL, Affine.identity()) if 2 * fine <= _COARSE_PIXEL else None
    match = search.run(fine, coarse.transform if coarse else Affine.identity()) or coarse
    if match is None:
        return None
    centre = search.overlap.centroid.coords[0]
    if coarse:
        apart = np.subtract(coarse.transform @ centre, match.transform @ centre)
        if np.linalg.norm(apart) > coarse.tolerance:
            return None
    return ~search.to_metres @ ~match.transform @ ~search.to_flight(centre)


def local_transform(source: GeoGrid, target: GeoGrid, at: tuple[float, float]) -> Affine:
    """Return the transform from one grid's pixels to another's, which is exact around a pixel."""
    if source.crs == target.crs:
        return ~target.transform @ source.transform
    step = 100
    points = shapely.points(np.add(at, [(0, 0), (step, 0), (0, step)]))
    moved = apply_affine(~target.transform, source.to_crs(points, target.crs))
    here, right, below = shapely.get_coordinates(moved)
    (a, d), (b, e) = (right - here) / step, (below - here) / step
    return Affine(a, b, here[0], d, e, here[1]) @ Affine.translation(-at[0], -at[1])


def grid_of(raster: RasterSource) -> GeoGrid:
    """Return a georeferenced raster's grid."""
    return GeoGrid(raster.dataset.crs, raster.dataset.transform, *raster.dataset.shape)


class _Search:
    """The search for squares of an anchor in a flight, in metres along the anchor's axes."""

    def __init__(self, anchor: RasterSource, flight: RasterSource) -> None:
        self.anchor, self.flight = PatternReader(anchor), PatternReader(flight)
        self.anchor_grid, self.flight_grid = grid_of(anchor), grid_of(flight)
        self.to_metres = Affine.scale(*self.anchor_grid.pixel_size[::-1])
        extent = apply_affine(self.flight_grid.transform, np.array([window_box(flight.whole)]))
        extent = reproject(extent, self.flight_grid.crs, self.anchor_grid.crs)
        shared = apply_affine(~self.anchor_grid.transform, extent)[0] & window_box(anchor.whole)
        self.overlap = apply_affine(self.to_metres, np.array([shared]))[0]

    def to_flight(self, near: tuple[float, float]) -> Affine:
        """Return the transform from metres to the flight's pixels, by its own georeference."""
        at = ~self.to_metres @ near
        return local_transform(self.anchor_grid, self.flight_grid, at) @ ~self.to_metres

    def run(self, pixel: float, guess: Affine) -> _Match | None:
        """Return what the squares agree on at pixels of that many metres, around a first guess."""
        left, top, right, bottom = self.overlap.bounds
        short, long = sorted([(right - left) / pixel, (bottom - top) / pixel])
        side = int(min(_SIDE, short, np.sqrt(short * long / _MOST_SQUARES) * 1.5))
        if side < _SMALLEST_SIDE:
            return None
        votes = []
        for square, centre in enumerate(self._centres(side * pixel)):
            for offset in self._offsets(centre, pixel, side, guess):
                votes.append((square, *centre, *(guess @ tuple(centre + offset * pixel))))
        tolerance = max(_TOLERANCE_PIXELS * pixel, _TOLERANCE_METRES)
        transform = _agree(np.reshape(votes, (-1, 5)), tolerance)
        return _Match(transform, tolerance) if transform else None

    def _centres(self, side: float) -> NDArray[np.float64]:
        """Return the centres `(squares, 2)` of separate squares, spread over the shared data."""
        left, top, right, bottom = self.overlap.bounds
        xs, ys = (
            np.linspace(start, end, 2 * max(int((end - start) / side), 1) + 1)[1::2]
            for start, end in ((left, right), (top, bottom))
        )
        centres = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
        to_flight = self.to_flight(self.overlap.centroid.coords[0])
        for reader, to_raster in ((self.anchor, ~self.to_metres), (self.flight, to_flight)):
            raster, valid = reader.raster, reader.raster.sample()[1]
            to_sample = Affine.scale(valid.shape[1] / raster.width, len(valid) / raster.height)
            columns, rows = np.floor(to_sample @ to_raster @ centres.T).astype(int)
            inside = (rows >= 0) & (rows < len(valid)) & (columns >= 0) & (columns < valid.shape[1])
            centres = centres[inside][valid[rows[inside], columns[inside]]]
        chosen: list[int] = []
        distances = np.full(len(centres), np.inf)
        for _ in range(min(_MOST_SQUARES, len(centres))):
            chosen.append(len(centres) // 2 if not chosen else int(distances.argmax()))
            distances = np.minimum(distances, np.hypot(*(centres - centres[chosen[-1]]).T))
        return centres[sorted(chosen)]

    def _offsets(
        self, centre: NDArray[np.float64], pixel: float, side: int, guess: Affine
    ) -> Iterator[NDArray[np.float64]]:
        """Yield the offset in pixels of each of a square's patterns that has one clear match."""

        def square(side: int) -> Affine:
            return Affine.translation(*(centre - side * pixel / 2)) @ Affine.scale(pixel)

        wide = side + 2 * _REACH
        wanted = self.anchor.read(~self.to_metres @ square(side), side)
        around = self.flight.read(self.to_flight(tuple(centre)) @ guess @ square(wide), wide)
        if not (wanted and around):
            return
        soil, stand = map(_correlate, wanted, around)
        for template, image, correlation in zip(wanted, around, (soil, stand), strict=True):
            place = _clear_match(template, image, correlation.copy())
            if place is None:
                continue
            # Shadows and the seams of a mosaic can match where the plants plainly do not.
            at_place = stand[round(place[1]), round(place[0])]
            if stand.max() < _PLAIN_STAND or at_place == -1 or at_place > stand.max() / 2:
                yield place - _REACH


def _correlate(template: FieldPattern, image: FieldPattern) -> Floats:
    """Return the correlation of what both know at each place, or -1 where that is too little."""

    def sums(of_image: Floats, of_template: Floats) -> Floats:
        return np.asarray(cv2.matchTemplate(of_image, of_template, cv2.TM_CCORR), np.float32)

    if min(template.known.sum(), image.known.sum()) < _LEAST_KNOWN:
        return np.full((2 * _REACH + 1, 2 * _REACH + 1), -1, np.float32)
    own = sums(image.known, template.values**2)
    others = sums(image.values**2, template.known)
    is_seen = (own > _LEAST_OVERLAP * own.max()) & (others > 1e-3 * others.max()) & (others > 0)
    correlation = sums(image.values, template.values) / np.sqrt((own * others).clip(1e-6))
    return np.where(is_seen, correlation, np.float32(-1))


def _clear_match(
    template: FieldPattern, image: FieldPattern, correlation: Floats
) -> NDArray[np.float64] | None:
    """Return the x and y of the highest correlation, unless another place fits nearly as well."""
    best, (x, y) = _peak(correlation)
    left, top, side = round(x), round(y), len(template.known)
    if max(abs(x - _REACH), abs(y - _REACH)) > _TRUSTED_REACH * _REACH:
        return None
    if correlation[top - 2 : top + 3, left - 2 : left + 3].min() == -1:
        return None
    pixels = (image.known[top : top + side, left : left + side] * template.known).sum()
    cv2.circle(correlation, (left, top), _PEAK_RADIUS, (-1,), cv2.FILLED)
    rival = _peak(correlation)[0]
    independent = max(pixels / (4 * np.pi * SMOOTHING**2), 1)
    deviation = (1 - min(rival**2, 1)) / np.sqrt(independent)
    is_clear = best - rival >= max(_LEAST_LEAD, _LEAD_IN_DEVIATIONS * deviation)
    return np.array([x, y]) if is_clear else None


def _peak(surface: Floats) -> tuple[float, tuple[float, float]]:
    """Return a surface's highest value and its x and y, between the pixels by two parabolas."""
    _, height, _, (x, y) = cv2.minMaxLoc(surface)
    place = [float(x), float(y)]
    for axis, line in enumerate((surface[y, x - 1 : x + 2], surface[y - 1 : y + 2, x])):
        if len(line) == 3 and line.min() > -1 and np.ptp(line) > 0:
            slope, bend = (line[2] - line[0]) / 2, 2 * line[1] - line[0] - line[2]
            place[axis] += float(slope / bend)
            height += float(slope**2 / bend / 2)
    return height, (place[0], place[1])


def _agree(votes: NDArray[np.float64], tolerance: float) -> Affine | None:
    """Return the transform that most votes agree on, if there are enough of them.

    A vote is a row with its square's number, its x and y in the anchor, and those in the flight.
    Rotation and scale are fitted only where they explain the votes clearly better than a shift.
    """
    squares, sources, targets = votes[:, 0], votes[:, 1:3], votes[:, 3:]
    if len(set(squares)) < _FEWEST_SQUARES:
        return None

    def errors(transform: Affine) -> NDArray[np.float64]:
        return np.asarray(np.hypot(*(transform @ sources.T - targets.T)))

    shifts = targets - sources
    is_near = np.linalg.norm(shifts[:, None] - shifts, axis=2) <= tolerance
    fit = Affine.translation(*np.median(shifts[is_near[is_near.sum(1).argmax()]], 0))
    matrix, _ = cv2.estimateAffinePartial2D(
        np.ascontiguousarray(sources), np.ascontiguousarray(targets), None, cv2.RANSAC, tolerance
    )
    if matrix is not None and np.hypot(matrix[0, 0] - 1, matrix[0, 1]) <= _MOST_DISTORTION:
        turned = Affine(*matrix.ravel())
        before, after = (errors(each).clip(max=tolerance).mean() for each in (fit, turned))
        is_borne_out = len(set(squares[errors(turned) <= tolerance])) >= _FEWEST_FOR_ROTATION
        if is_borne_out and after < 0.6 * before and before > tolerance / 8:
            fit = turned
    agrees = errors(fit) <= tolerance
    is_agreed = len(set(squares[agrees])) >= _FEWEST_SQUARES and agrees.mean() >= _MAJORITY
    return fit if is_agreed else None
