"""What the counts and intervals of `plots` are worth, on a fully labelled orthomosaic."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from operator import add
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, stats

import agriuq
from agriuq.calibration.conformal import ConformalCalibration, Doubles, as_evidence, cover_interval
from agriuq.calibration.count_spread import is_biased
from agriuq.calibration.field_cover import corrected_cover, unchecked_cover
from agriuq.calibration.guarantee import load_errors
from agriuq.calibration.plot_size import cover_quantiles
from agriuq.counting.centres import Candidates, CentreFinder
from agriuq.counting.fitting import CountCalibration
from agriuq.counting.splitting import Splitting, find_basins, typical_radius
from agriuq.datasets.base import Labels, Sample, SampleLabels
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.formats.geo import read_labelled_mosaic
from agriuq.field.map_reader import MapReader, open_maps
from agriuq.field.plots.canopy_cover import zonal_sums
from agriuq.field.plots.stand_counts import find_centres, find_plants, guess_radius
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.images import open_image
from agriuq.geo.vegetation import excess_green
from agriuq.geo.windows import Window
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run
from benchmarks.intervals import CountedPool, count_ends
from benchmarks.simulated_user import Truth
from benchmarks.timing import print_table

_LEVEL, _SHIFTS = 0.9, 4
_WINDOW_SIDE, _WINDOWS = 262, 30


@dataclass(frozen=True, eq=False)
class LabelledField:
    """An orthomosaic with its true labels, and each class's true centroids `(plants, 2)`."""

    mosaic: Path
    names: Sequence[str]
    labels: Labels
    centroids: Sequence[Doubles]
    gsd: float
    radii: Mapping[int, float]
    """The radius of each class's typical plant, in pixels."""

    @classmethod
    def open(cls, root: Path) -> "LabelledField":
        """Read the labelled orthomosaic in a folder."""
        truth = Truth.open(root)
        drawn = read_labelled_mosaic(root, truth.config)
        polygons, kinds = drawn.rasteriser.polygons.geometries, drawn.rasteriser.labels
        centroids = shapely.get_coordinates(shapely.centroid(polygons))
        with open_image(drawn.files.orthomosaic) as source:
            gsd = source.ground_resolution or 1
        by_class = [centroids[kinds == label] for label in range(len(truth.names))]
        labels = drawn.rasteriser.read(drawn.whole).labels
        areas = {label: shapely.area(polygons[kinds == label]) for label in set(kinds.tolist())}
        radii = {label: typical_radius(own, own) for label, own in areas.items()}
        return cls(drawn.files.orthomosaic, truth.names, labels, by_class, gsd, radii)

    def plots(self, width: float, height: float) -> list[Window]:
        """Return the whole plots of that size in metres, in grids that are shifted both ways."""
        sides = round(height / self.gsd), round(width / self.gsd)
        starts = (
            range(0, length - side + 1, side // _SHIFTS)
            for length, side in zip(self.labels.shape, sides, strict=True)
        )
        return [Window(y, x, y + sides[0], x + sides[1]) for y, x in product(*starts)]

    def covers(self, labels: Labels, plots: Sequence[Window]) -> Doubles:
        """Return each class's cover `(plots, classes)` in a map of labels."""
        counts = np.array([count_labels(labels[plot.slices], len(self.names)) for plot in plots])
        return np.asarray(counts / counts.sum(1, keepdims=True))

    @contextmanager
    def mapped(self, run: Path) -> Iterator[MapReader]:
        """Yield the run's maps of this field."""
        with tempfile.TemporaryDirectory() as out:
            agriuq.predict(run, [self.mosaic], out, compact=True)
            with open_maps(Path(out), self.mosaic.stem) as maps:
                yield maps

    @property
    def outline(self) -> Shapes:
        """The whole orthomosaic as one plot."""
        return np.array([window_box(Window(0, 0, *self.labels.shape))])


def within(points: Doubles, plots: Sequence[Window]) -> NDArray[np.bool_]:
    """Return which plot holds which point, `(plots, points)`."""
    top, left, bottom, right = np.array([(p.top, p.left, p.bottom, p.right) for p in plots]).T
    x, y = points.T[..., None]
    return np.asarray((left <= x) & (x < right) & (top <= y) & (y < bottom)).T


def counts(run: Path, train: Path, test: Path) -> None:
    """Count in TEST's plots of 2 × 2 m with the calibrated RUN, and with excess green.

    Excess green gets a watershed. Its threshold, blur and range of areas are those that
    count best in the plots of TRAIN, on which RUN was trained.
    """
    known, field = LabelledField.open(train), LabelledField.open(test)
    predictor, plots, rows = agriuq.load(run), field.plots(2, 2), []
    errors, finders = load_errors(predictor), predictor.finders(predictor.scale_at(field.gsd))
    assert errors
    with field.mapped(run) as maps:
        for label, fitted in sorted(errors.counts.items()):
            true = within(field.centroids[label], plots).sum(1)
            if fitted.splitting:
                splittings = fitted.splitting, Splitting(guess_radius(maps, label))
                own = [find_plants(maps, label, s, field.outline).centroids for s in splittings]
            else:
                index = list(finders).index(label)
                candidates = find_centres(maps, index, finders[label], field.outline)
                thresholds = finders[label], predictor.run.manifest.centres[index]
                own = [candidates.plants(each.threshold).points for each in thresholds]
            found = dict(zip(("agriuq", "uncalibrated"), own, strict=True))
            found["excess green"] = _tuned_baseline(known, field, label, known.radii[label])
            for title, points in found.items():
                error = np.abs(within(points, plots).sum(1) - true).sum() / true.sum()
                total = f"{len(points)} of {len(field.centroids[label])}"
                rows.append(f"{field.names[label]} | {title} | {100 * error:.1f} | {total}")
    print_table(f"class | method | summed absolute error in {len(plots)} plots, % | plants", rows)


@cache
def _greenness(mosaic: Path) -> NDArray[np.float32]:
    with open_image(mosaic) as source:
        green = excess_green(source.scaled(source.read(source.whole)[0]))
    return np.asarray(ndimage.gaussian_filter(green, 1))


def _tuned_baseline(
    known: LabelledField, field: LabelledField, label: int, radius: float
) -> Doubles:
    """Return the centroids that excess green finds in `field`, tuned on `known`."""

    def pieces(mosaic: Path, threshold: float, blur: float) -> tuple[Doubles, Doubles]:
        splitting = Splitting(radius, blur)
        pixels = splitting.on_lattice(_greenness(mosaic) > threshold)
        cells = np.nonzero(pixels)
        basins = find_basins(splitting.terrain(pixels))[cells]
        areas = np.bincount(basins, pixels[cells])
        y, x = (np.bincount(basins, pixels[cells] * place) for place in cells)
        kept = areas > 0
        centroids = (np.column_stack([x, y])[kept] / areas[kept, None] + 0.5) * splitting.step
        return centroids, areas[kept] / splitting.typical_area

    plots = known.plots(2, 2)[::5]
    true, trials = within(known.centroids[label], plots).sum(1), []
    limits = [*np.geomspace(0.005, 20, 25), np.inf]
    for threshold, blur in product(
        (0.025, 0.04, 0.06, 0.09, 0.12, 0.15, 0.19), (0.18, 0.35, 0.6, 1.0)
    ):
        centroids, areas = pieces(known.mosaic, threshold, blur)
        inside = within(centroids[areas >= limits[0]], plots)
        larger = [inside[:, areas[areas >= limits[0]] >= limit].sum(1) for limit in limits]
        for least, most in product(range(len(limits)), repeat=2):
            error = np.abs(larger[least] - larger[most] - true).sum()
            trials.append((error, threshold, blur, limits[least], limits[most]))
    _, threshold, blur, smallest, largest = min(trials)
    print(f"Excess green above {threshold}, blur {blur}, areas {smallest:.3g} to {largest:.3g}")
    centroids, areas = pieces(field.mosaic, threshold, blur)
    return np.asarray(centroids[(smallest <= areas) & (areas < largest)])


def plots(run: Path, test: Path, draws: int = 100) -> None:
    """Calibrate RUN again and again on 30 of its held-out blocks, and try the intervals on TEST.

    The same is done with quarters of those blocks, which are as small as check windows.
    """
    saved, field = Run.open(run), LabelledField.open(test)
    config = reconfigure(saved)
    blocks = [b for split in ("val", "test") for b in choose_images(saved, config, split).samples]
    pools = {"blocks": blocks, "quarters": [part for b in blocks for part in _quarters(b)]}
    predictor, rows = agriuq.load(run), []
    finders = predictor.finders(predictor.scale_at(field.gsd))
    with field.mapped(run) as maps:
        for title, pool in pools.items():
            calibrations = list(_draw_calibrations(run, pool, draws))
            for size in ((2, 2), (2, 8), (5, 5)):
                start = "{} | {} × {}".format(title, *size)
                rows += [f"{start} | {r}" for r in _try(calibrations, field, maps, finders, size)]
    print_table(
        "calibrated on | plot, m | class | cover: % hold | width, points | without narrowing "
        "| count: % hold | width | true count",
        rows,
    )


def _quarters(block: Sample) -> Iterator[Sample]:
    found = block.read_all_labels()
    assert block.window and found.instances
    (height, width), at = block.window.shape, block.window
    for part in Window(0, 0, height, width).split(-(-height // 2), -(-width // 2)):
        moved = at.top + part.top, at.left + part.left, at.top + part.bottom, at.left + part.right
        points = found.instances.points - (part.left, part.top)
        instances = found.instances.moved(found.instances.mask[part.slices], points)
        read = partial(SampleLabels, found.labels[part.slices], instances)
        yield replace(block, window=Window(*moved), read=read)


_Calibration = tuple[ConformalCalibration, dict[int, CountCalibration]]


def _draw_calibrations(run: Path, pool: Sequence[Sample], draws: int) -> Iterator[_Calibration]:
    predictor = agriuq.load(run, calibrated=False)
    counted, errors = CountedPool.of(predictor, pool), []
    for example in map(Sample.load, pool):
        evidence = as_evidence(predictor.whole(example.source).probabilities)
        errors.append(ConformalCalibration.of(evidence, example.labels))
    random = np.random.default_rng(0)
    for _ in range(draws):
        chosen = random.permutation(len(pool))[:_WINDOWS]
        yield reduce(add, (errors[place] for place in chosen)), counted.fit(chosen)


def _try(
    calibrations: Sequence[_Calibration],
    field: LabelledField,
    maps: MapReader,
    finders: Mapping[int, CentreFinder],
    size: tuple[int, int],
) -> Iterator[str]:
    """Yield a row for each class but the background, on how the intervals fare in such plots."""
    windows = field.plots(*size)
    sums = zonal_sums(maps, np.array([window_box(w) for w in windows]), len(field.names))
    true_covers = field.covers(field.labels, windows)

    @cache
    def found(label: int, splitting: Splitting) -> NDArray[np.int64]:
        plants = find_plants(maps, label, splitting, field.outline)
        return np.asarray(within(plants.centroids, windows).sum(1))

    @cache
    def candidates(label: int) -> Candidates:
        return find_centres(maps, list(finders).index(label), finders[label], field.outline)

    def counted(label: int, fitted: CountCalibration) -> tuple[NDArray[np.int64], Doubles]:
        if fitted.splitting:
            return found(label, fitted.splitting), np.zeros(len(windows))
        assert fitted.threshold is not None
        own = candidates(label)
        inside = within(own.points, windows)
        return inside[:, own.scores >= fitted.threshold].sum(1), inside @ own.variances

    def intervals(quantiles: Doubles) -> Doubles:
        pairs = zip(sums.evidence, sums.cover, strict=True)
        return np.array([cover_interval(own, quantiles, cover) for own, cover in pairs])

    narrowed = np.array(
        [intervals(cover_quantiles(c, _LEVEL)(windows[0].area)) for c, _ in calibrations]
    )
    plain = np.array([intervals(conformal.quantiles(_LEVEL)) for conformal, _ in calibrations])
    holds = (narrowed[:, :, 0] <= true_covers) & (true_covers <= narrowed[:, :, 1])
    for label in range(1, len(field.names)):
        true, held, widths = within(field.centroids[label], windows).sum(1), [], []
        for _, fitted in calibrations:
            if not is_biased(fitted[label]):
                low, high = count_ends(fitted[label], *counted(label, fitted[label]), sums.valid)
                held.append((low <= true) & (true <= high))
                widths.append(high - low)
        cells = [
            f"{100 * holds[..., label].mean():.1f}",
            *(f"{100 * np.diff(ends[..., label]).mean():.2f}" for ends in (narrowed, plain)),
            *(f"{value:.1f}" for value in (100 * np.mean(held), np.mean(widths), true.mean())),
        ]
        yield " | ".join([field.names[label], *cells])


def field(run: Path, test: Path, draws: int = 5000) -> None:
    """Estimate the cover of TEST from 30 random windows, with RUN's map and with spoilt ones.

    Windows are drawn with replacement, as from a field that is far larger than they are.
    """
    truth = LabelledField.open(test)
    whole = Window(0, 0, *truth.labels.shape)
    windows = whole.split(_WINDOW_SIDE, _WINDOW_SIDE)
    with truth.mapped(run) as maps:
        classes = maps.classes(whole)
    models = {
        "the run": classes,
        "plants 3 cm too wide": ndimage.grey_dilation(classes, 2 * round(0.015 / truth.gsd) + 1),
        "no plants at all": np.zeros_like(classes),
    }
    labelled, (true,) = truth.covers(truth.labels, windows), truth.covers(truth.labels, [whole])
    pixels = np.array([window.area for window in windows], float)
    chosen = np.random.default_rng(0).integers(len(windows), size=(draws, _WINDOWS))
    alone = 2 * stats.t.ppf((1 + _LEVEL) / 2, _WINDOWS - 1) * stats.sem(labelled[chosen], axis=1)
    rows = []
    for title, labels in models.items():
        predicted, (mapped,) = truth.covers(labels, windows), truth.covers(labels, [whole])
        low, high = _field_intervals(mapped, labelled, predicted, pixels, chosen)
        written = np.isfinite(low).sum(0)
        holds, widths = ((low <= true) & (true <= high)).sum(0) / written, np.nanmean(high - low, 0)
        for label in range(1, len(true)):
            figures = (
                100 * mapped[label],
                100 * true[label],
                100 * holds[label],
                100 * widths[label],
            )
            cells = (f"{value:.2f}" for value in (*figures, widths[label] / alone[:, label].mean()))
            rows.append(" | ".join([title, truth.names[label], *cells]))
    print_table(
        "map | class | mapped, % | true, % | % hold | width, points | of windows alone", rows
    )


def _field_intervals(
    mapped: Doubles,
    labelled: Doubles,
    predicted: Doubles,
    pixels: Doubles,
    draws: NDArray[np.int64],
) -> Doubles:
    """Return the ends `(2, draws, classes)` of the field's interval, for each draw of windows."""
    cells = predicted * pixels[:, None]
    found = [
        corrected_cover(
            mapped,
            labelled[d],
            predicted[d],
            pixels[d],
            _LEVEL,
            unchecked_cover(cells, predicted[d]),
        )
        for d in draws
    ]
    return np.stack(found, 1)[1:]


def patchy(draws: int = 2000) -> None:
    """Estimate the cover of a simulated weed that grows in patches, in 3% of the windows."""
    random, count = np.random.default_rng(0), 5000
    patches = (random.random(count) < 0.03) * random.uniform(0.05, 0.6, count)
    thin = random.gamma(0.7, 0.008, count)
    found_thin, rows = thin * random.lognormal(0, 0.3, count), []
    for elsewhere, found, windows in product((0, 1), (0.9, 0.5, 0), (9, 30)):
        weeds = patches + elsewhere * thin, found * patches + elsewhere * found_thin
        labelled, predicted = (np.column_stack([1 - weed, weed]) for weed in weeds)
        chosen = random.integers(count, size=(draws, windows))
        ends = _field_intervals(predicted.mean(0), labelled, predicted, np.ones(count), chosen)
        low, high = ends[:, np.isfinite(ends[0, :, 1]), 1]
        holds = np.mean((low <= weeds[0].mean()) & (weeds[0].mean() <= high))
        figures = (
            f"{100 * len(low) / draws:.0f} | {100 * holds:.0f} | {100 * np.mean(high - low):.1f}"
        )
        rows.append(f"{'thin' if elsewhere else 'none'} | {found:.0%} | {windows} | {figures}")
    print_table(
        "weed elsewhere | mapped of the patches | windows | % written | % hold | width, points",
        rows,
    )
