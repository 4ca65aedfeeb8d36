"""What `plots`, `spray` and `scout` share: a run, a mosaic, and the maps of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agriuq.calibration.guarantee import ConformalGuarantee, require_conformal
from agriuq.errors import UserError, require_extra
from agriuq.field.map_reader import MapReader, open_maps
from agriuq.field.page import FieldPage
from agriuq.geo.grid import GeoGrid
from agriuq.geo.images import open_raster
from agriuq.inference.loading import LoadOptions
from agriuq.mapping.batch import map_inputs, on_cluster
from agriuq.mapping.inputs import choose_stems
from agriuq.mapping.mapper import Mapper, MapSummary
from agriuq.progress import warn


@dataclass(frozen=True)
class MapCache:
    """Predicts on what has no maps yet."""

    mapper: Mapper
    scheduler: str | None
    options: LoadOptions

    @classmethod
    def open(
        cls,
        run: Path,
        out: Path,
        bands: Sequence[int] | None,
        scheduler: str | None,
        options: LoadOptions,
    ) -> "MapCache":
        if scheduler is not None:
            require_extra("dask", "--scheduler", "distributed")
        predictor = options.load(run)
        if predictor.task == "classification":
            raise UserError(f"{run} classifies whole photos. Give a segmentation run.")
        for note in predictor.notes:
            warn(note)
        return cls(Mapper(predictor, out, bands=bands), scheduler, options)

    def summaries(self, inputs: Sequence[Path]) -> dict[str, MapSummary]:
        with on_cluster(self.mapper, self.scheduler, self.options) as mapper:
            return map_inputs(mapper, inputs, reuse=True)


class Orthomosaic:
    def __init__(self, map_cache: MapCache, path: Path) -> None:
        self.map_cache, self.path, self.out = map_cache, path, map_cache.mapper.out
        self.predictor = map_cache.mapper.predictor
        self.notes: list[str] = []
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give one mosaic, or use predict for photos.")
        with open_raster(path) as mosaic:
            if mosaic.georeference and "transform" not in mosaic.georeference:
                raise UserError(
                    f"{path} is placed by control points, and has no grid on the ground. "
                    "Give it one with gdalwarp, or in QGIS with Raster > Projections > Warp."
                )
            raster, self.resolution = mosaic.dataset, mosaic.ground_resolution
            place = raster.crs, raster.transform, *raster.shape
        self.grid = GeoGrid(*place) if self.resolution else None
        (self.stem,) = choose_stems([path], self.out)

    def require_grid(self, purpose: str) -> GeoGrid:
        if not self.grid:
            raise UserError(
                f"{self.path} has no CRS on the globe, which {purpose} needs. Give a georeferenced "
                "mosaic, or assign its CRS in QGIS."
            )
        return self.grid

    def guarantee(self) -> ConformalGuarantee:
        conformal = require_conformal(self.predictor)
        if not self.predictor.input_spec.ground_resolution:
            size = f" of {100 * self.resolution:.3g} cm a pixel" if self.resolution else ""
            self.note(
                "The training photos' ground resolution is unknown, and is assumed to be the "
                f"mosaic's{size}."
            )
        return ConformalGuarantee.of(conformal, self.predictor, self.resolution)

    def note(self, *notes: str) -> None:
        """For the terminal now, and for the page later."""
        for note in notes:
            warn(note)
        self.notes += notes

    def page(self, path: Path, findings: Sequence[str]) -> FieldPage:
        return FieldPage(path, self.path.name, self.predictor.run, self.notes, findings)

    @contextmanager
    def maps(self) -> Iterator[tuple[MapReader, MapSummary]]:
        summary = self.map_cache.summaries([self.path])[self.stem]
        self.notes += summary.warnings
        with open_maps(self.out, self.stem) as maps:
            yield maps, summary
