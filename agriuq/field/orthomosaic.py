"""What `plots`, `spray` and `scout` share: a run, an orthomosaic, and its predicted maps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agriuq.calibration.guarantee import ConformalGuarantee, require_errors
from agriuq.calibration.tolerance import ChangeMap
from agriuq.errors import UserError, match_name, printable, suggest
from agriuq.field.alignment.season import Alignment
from agriuq.field.map_reader import MapReader, open_maps
from agriuq.geo.flight import Flight
from agriuq.geo.grid import GeoGrid, is_local
from agriuq.geo.images import open_image, open_raster
from agriuq.inference.predictor import Predictor
from agriuq.mapping.batch import map_inputs, on_cluster
from agriuq.mapping.inputs import choose_stems
from agriuq.mapping.mapper import Mapper, MapSummary
from agriuq.mapping.staging import holding_maps
from agriuq.progress import warn


@dataclass
class MapCache:
    """The maps in an output folder, which are predicted only where they cannot be reused."""

    mapper: Mapper
    scheduler: str | None
    """The value of `--scheduler`, or None to predict without Dask."""
    choose: Callable[[Mapper, Sequence[Path], Sequence[str] | None], Mapper]
    """The function that may put a student in the place of the run, for some inputs and stems."""
    notes: list[str] = field(default_factory=list)
    """The warnings for the report page, of all inputs."""

    def choose_for(self, orthomosaics: Sequence["Orthomosaic"]) -> None:
        """Settle which model maps some orthomosaics, before anything is asked of that model."""
        paths, stems = [each.path for each in orthomosaics], [each.stem for each in orthomosaics]
        self.mapper = self.choose(self.mapper, paths, stems)
        for each in orthomosaics:
            each.mapper = self.mapper.for_flight(each.flight)

    def summaries(
        self, inputs: Sequence[Path], stems: Sequence[str] | None = None
    ) -> dict[str, MapSummary]:
        """Predict the inputs that lack reusable maps, and return all summaries by file stem."""
        with on_cluster(self.mapper, self.scheduler) as mapper:
            return map_inputs(mapper, inputs, wait=True, stems=stems)

    @contextmanager
    def reading(self, stem: str, summary: MapSummary) -> Iterator[MapReader]:
        """Yield a reader of the maps that `summary` describes, which no command can replace now."""
        out = self.mapper.out
        with holding_maps(out, stem, wait=True):
            saved = self.mapper.saved_summary(stem)
            if not saved or saved.inputs != summary.inputs:
                raise UserError(
                    f"Another agriuq command has just replaced {out / stem}_*. "
                    "Repeat this one, or change --out."
                )
            with open_maps(out, stem) as maps:
                yield maps


class Orthomosaic:
    """One flight's orthomosaic, with its georeferencing, its own calibration and its maps.

    `ground_resolution` is its ground sampling distance (GSD) in metres, and `grid` its place on the
    globe or in a local CRS. Both are None if it is not georeferenced.
    """

    def __init__(self, map_cache: MapCache, flight: Flight, stem: str | None = None) -> None:
        self.map_cache = map_cache
        self.flight = flight
        self.path = path = flight.path
        self.out = map_cache.mapper.out
        self.notes = map_cache.notes
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give one orthomosaic, or use predict for photos.")
        with open_raster(path, map_cache.mapper.nodata) as source:
            if source.georeference and "transform" not in source.georeference:
                raise UserError(
                    f"{path} is placed by control points, and has no grid on the ground. "
                    "Give it one with gdalwarp, or in QGIS with Raster > Projections > Warp."
                )
            doubtful_border = source.border_warning()
            if doubtful_border:
                raise UserError(f"{path}: {doubtful_border}")
            self.ground_resolution = source.ground_resolution
            dataset = source.dataset
            self.crs, self.transform = dataset.crs, dataset.transform
            grid = GeoGrid(self.crs, self.transform, *dataset.shape)
        self.grid = grid if self.ground_resolution else None
        self.alignment: Alignment | None = None
        """Where its picture lies against a reference, once `Season.align` has found that."""
        self.stem = stem or choose_stems([path], self.out)[0]
        self.mapper = map_cache.mapper.for_flight(flight)

    @property
    def predictor(self) -> Predictor:
        """The model that maps it, with the calibration that suits it."""
        return self.mapper.predictor

    @property
    def label(self) -> str:
        """The value of the column `date`: the date as in ISO 8601, or else the name."""
        return self.flight.day.isoformat() if self.flight.day else printable(self.stem)

    @property
    def aligned_grid(self) -> GeoGrid | None:
        """Its `grid`, placed so that its picture lies on the reference's and under the plots."""
        return self.alignment.grid if self.alignment else self.grid

    def require_grid(self, purpose: str, *, or_local: bool = False) -> GeoGrid:
        """Return the grid on the globe, or raise a `UserError` that says `purpose` needs one.

        With `or_local`, only lengths on the ground are needed, so a local CRS will do.
        """
        if is_local(self.crs) and not or_local:
            raise UserError(
                f"{self.path} is in a local CRS, and {purpose} needs a CRS on the globe. "
                "Georeference it by ground control points, as with QGIS's Georeferencer."
            )
        if not self.grid:
            raise UserError(
                f"{self.path} has no CRS on the globe, which {purpose} needs. Give a georeferenced "
                "orthomosaic, or assign its CRS in QGIS."
            )
        return self.grid

    def require_cover(self, purpose: str) -> None:
        """Raise a `UserError` if the run knows no cover, which `purpose` needs."""
        run = self.predictor.run
        if not run.manifest.has_cover:
            raise UserError(
                f"{purpose} needs the plants' outlines, and {run.given_path} has learnt from "
                "points alone, so it knows only where they stand. Give a run that was trained on "
                "masks, polygons or strokes."
            )

    def guarantee(self) -> ConformalGuarantee:
        """Return the run's conformal guarantee at this orthomosaic's GSD.

        If the calibration images' GSD is unknown, a note says that it is assumed to be the same.
        """
        errors = self.mapper.errors or require_errors(self.predictor)
        if not self.predictor.ground_resolution:
            size = (
                f" of {100 * self.ground_resolution:.3g} cm a pixel"
                if self.ground_resolution
                else ""
            )
            self.note(
                "The labelled photos' ground resolution is unknown, and is assumed to be the "
                f"mosaic's{size}."
            )
        return ConformalGuarantee.of(errors, self.predictor, self.ground_resolution)

    def changes(self, guarantee: ConformalGuarantee, summary: MapSummary) -> ChangeMap:
        """Return the costs of this flight's light and blur, in the bands that its maps are of."""
        spec = self.predictor.input_spec
        with open_image(self.path, summary.bands, spec, summary.nodata) as source:
            return guarantee.changes(self.predictor, source)

    def find_classes(self, option: str, asked: Sequence[str]) -> dict[int, str]:
        """Return the run's classes that the user named with an option, as names by class index."""
        names, found = self.predictor.class_names, {}
        for word in asked:
            name = match_name(word, names)
            if not name:
                raise UserError(f"{option} {word} is no class of the run. {suggest(word, names)}")
            found[names.index(name)] = name
        return found

    def note(self, *notes: str) -> None:
        """Print the warnings that are new, and keep them for the report page."""
        for note in notes:
            if note not in self.notes:
                warn(note)
                self.notes.append(note)

    @contextmanager
    def maps(self) -> Iterator[tuple[MapReader, MapSummary]]:
        """Yield a reader of the maps and their summary, after predicting them if necessary."""
        (summary,) = self.map_cache.summaries([self.path], [self.stem]).values()
        self.notes += [f"{self.path.name}: {warning}" for warning in summary.warnings]
        with self.map_cache.reading(self.stem, summary) as maps:
            yield maps, summary
