"""Writing the maps, the preview and the summary of one photo or orthomosaic."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

import agriuq
from agriuq.calibration.conformal import ConformalCalibration, cover_interval
from agriuq.calibration.guarantee import ConformalGuarantee, load_conformal
from agriuq.classes import Class
from agriuq.errors import printable
from agriuq.files import write_json
from agriuq.geo.content import content_digest
from agriuq.geo.images import open_image
from agriuq.geo.qgis_styles import write_class_style, write_ramp_style
from agriuq.geo.raster_writing import join_pieces
from agriuq.geo.source import ImageSource
from agriuq.geo.windows import Window
from agriuq.inference.backend import InferenceSettings
from agriuq.inference.predictor import Predictor
from agriuq.inference.sliding_window import panels
from agriuq.mapping.blocks import BlockStore, MapTotals
from agriuq.mapping.inputs import SUMMARY, source_name
from agriuq.mapping.outdated import write_outdated_notes
from agriuq.mapping.preview import draw_preview
from agriuq.mapping.staging import JOB, staging
from agriuq.models.novelty import NOVEL_SHARE
from agriuq.progress import Advance, say
from agriuq.run.manifest import Manifest
from agriuq.uncertainty import OOD_BANDS, UNCERTAINTY_BANDS

if TYPE_CHECKING:
    from agriuq.mapping.dask_cluster import Cluster

_SMALLEST_TO_KEEP = 2**20
"""The fewest pixels that an input needs for its finished blocks to outlast a fault or Ctrl-C."""
_MAX_TILE_RATIO = 1.5
"""A tile that much wider than the labelled images can look novel for its size alone."""
_MAX_GSD_RATIO = 1.5
"""A ground sampling distance (GSD) further than this factor from the run's draws a warning."""
_REVIEW = Class("accept", (255, 255, 255)), Class("check", (213, 94, 0))


@dataclass(frozen=True)
class MapSummary:
    """The content of an input's `<stem>_summary.json`."""

    source: str
    """The input's resolved path."""
    cover: dict[str, float | None]
    """Each class's share of the valid pixels (canopy cover, for plants), or None without any."""
    valid_pixels: int
    novel_fraction: float | None
    """The share of valid pixels that are out-of-distribution, if the run has a novelty score."""
    review_fraction: float | None
    """The share of valid pixels that are marked for review, if the run is calibrated."""
    warnings: list[str]
    bands: Sequence[int] | None
    origin: str
    """A digest of the input's content and of the run."""
    settings: InferenceSettings
    nodata: float | None
    """The value of `--nodata`."""
    level: float | None = None
    """How often the conformal interval from `cover_low` to `cover_high` holds the true cover."""
    cover_low: dict[str, float] | None = None
    cover_high: dict[str, float] | None = None
    flags: Sequence[str] = ()
    """The reasons why that guarantee may not hold here, from `ConformalGuarantee.flags`."""
    condition: str | None = None

    @property
    def inputs(self) -> tuple[object, ...]:
        """Everything that the maps follow from."""
        return self.origin, self.settings, self.bands, self.nodata


@dataclass(frozen=True)
class Mapper:
    """A writer of one predictor's maps into the folder `out`, locally or on a Dask cluster."""

    predictor: Predictor
    out: Path
    probabilities: bool = False
    bands: Sequence[int] | None = None
    """The band numbers to read from each input, counted from 1, or None for the default."""
    cluster: "Cluster | None" = None
    level: float = 0.9
    """How often a calibrated run's cover intervals must hold the truth."""
    nodata: float | None = None
    """The value of all bands in an empty pixel, where the inputs do not mark those themselves."""
    reuses_any_settings: bool = False
    """Whether maps of another tile, overlap or precision count as up to date."""

    @property
    def manifest(self) -> Manifest:
        """The manifest of the predictor's run."""
        return self.predictor.run.manifest

    @property
    def rasters(self) -> list[str]:
        """The names of the rasters that are written for each input."""
        wanted = {
            "classes": True,
            "uncertainty": True,
            "probabilities": self.probabilities,
            "review": self.predictor.calibration is not None,
            "evidence": self.conformal is not None,
        }
        return [name for name, written in wanted.items() if written]

    @cached_property
    def conformal(self) -> ConformalCalibration | None:
        """The run's errors on its validation images, from which cover intervals follow."""
        return load_conformal(self.predictor)

    def origin(self, path: Path) -> str:
        """Return a digest of the run, its calibration and an input's content."""
        state = content_digest(path) + self.predictor.signature
        return hashlib.sha256(state.encode()).hexdigest()

    def saved_summary(self, stem: str) -> MapSummary | None:
        """Return the summary of the maps `<stem>_*` in `out`, or None if it cannot be read."""
        try:
            content = (self.out / f"{stem}_{SUMMARY}").read_bytes()
            return TypeAdapter(MapSummary).validate_json(content)
        except (FileNotFoundError, ValidationError):
            return None

    def cached_summary(self, stem: str, origin: str) -> MapSummary | None:
        """Return the summary of an input's maps in `out` if they are up to date, or else None.

        They are up to date if they have that `origin`, and this mapper's options and settings.
        """
        saved = self.saved_summary(stem)
        if not (saved and all((self.out / f"{stem}_{n}.tif").exists() for n in self.rasters)):
            return None
        same_options = saved.nodata == self.nodata and self.bands in (None, saved.bands)
        same_settings = self.reuses_any_settings or not self.predictor.differences(saved.settings)
        return saved if saved.origin == origin and same_options and same_settings else None

    def write(self, path: Path, stem: str, origin: str, advance: Advance) -> MapSummary:
        """Predict on one input, write its files as `<stem>_*`, and return its summary.

        An interrupted prediction resumes from its finished blocks. `advance` is called with each
        block's share of the image.
        """
        with open_image(path, self.bands, self.predictor.input_spec, self.nodata) as source:
            area = source.whole.area
            job = self._describe_job(origin, source)
            worth_keeping = area >= _SMALLEST_TO_KEEP
            with staging(self.out, stem, job, worth_keeping) as (blocks_folder, maps_folder):
                blocks = BlockStore(blocks_folder, self.rasters, (blocks_folder / JOB).read_bytes())
                missing = [window for panel in panels(source) for window in blocks.missing(panel)]
                done = 1 - sum(window.area for window in missing) / area
                if done:
                    say(f"{path}: going on from the {done:.0%} that is done.")
                    advance(done, earlier=True)
                for window in self._fill(blocks, path, source, missing):
                    advance(window.area / area)
                if area > 100 * _SMALLEST_TO_KEEP:
                    say(f"{path}: joining the blocks, and adding overviews.")
                self._write_rasters(maps_folder, blocks, source)
                if not self._repeats(self.saved_summary(stem), origin):
                    write_outdated_notes(maps_folder, self.out, stem)
                return self._summarise(maps_folder, blocks.totals(source), path, source, origin)

    def _repeats(self, saved: MapSummary | None, origin: str) -> bool:
        """Tell whether the maps of that `origin` will be the same as the saved ones."""
        if not saved or self.predictor.differences(saved.settings):
            return False
        return (saved.origin, saved.bands, saved.nodata) == (origin, self.bands, self.nodata)

    def _describe_job(self, origin: str, source: ImageSource) -> dict[str, object]:
        """Return all that a block depends on, which must be the same for it to be reused."""
        return {
            "version": agriuq.__version__,
            "origin": origin,
            "settings": asdict(self.predictor.settings),
            "panels": panels(source),
            "bands": self.bands,
            "nodata": self.nodata,
            "rasters": self.rasters,
        }

    def _fill(
        self, blocks: BlockStore, path: Path, source: ImageSource, missing: Sequence[Window]
    ) -> Iterator[Window]:
        if self.cluster:
            return self.cluster.fill(blocks, path, self.bands, self.nodata, missing)
        return chain.from_iterable(blocks.fill(self.predictor, source, w) for w in missing)

    def _write_rasters(self, folder: Path, blocks: BlockStore, source: ImageSource) -> None:
        """Join the pieces of each raster into one GeoTIFF, and write the QGIS styles."""

        def join(name: str, bands: Sequence[str], classes: Sequence[Class] = ()) -> None:
            colours = [entry.colour for entry in classes]
            join_pieces(folder / name, blocks.pieces(source, name), source, bands, colours)

        classes = self.manifest.classes
        optional = self.predictor.backend.optional_outputs
        join("classes.tif", ["class"], classes)
        write_class_style(folder / "classes.qml", classes)
        ood_scores = [name for name in OOD_BANDS if name in optional]
        join("uncertainty.tif", [*UNCERTAINTY_BANDS, *ood_scores])
        total_band = UNCERTAINTY_BANDS.index("total") + 1
        max_entropy = math.log(len(classes))
        write_ramp_style(folder / "uncertainty.qml", total_band, max_entropy, "nats")
        if self.probabilities:
            join("probabilities.tif", self.predictor.class_names)
            write_ramp_style(folder / "probabilities.qml", band=2, top=1)
        if self.predictor.calibration:
            join("review.tif", ["review"], _REVIEW)
            write_class_style(folder / "review.qml", _REVIEW, clear=0)
        if self.conformal:
            join("evidence.tif", self.predictor.class_names)

    def _summarise(
        self, folder: Path, totals: MapTotals, path: Path, source: ImageSource, origin: str
    ) -> MapSummary:
        """Write the preview and the summary into `folder`, and return the summary."""
        classes = self.manifest.classes
        valid = sum(totals.counts)
        shares = [count / max(valid, 1) for count in totals.counts]
        title = printable(path.name)
        draw_preview(folder / "preview.png", title, totals.thumbnails, classes, shares)
        cover = {
            entry.name: share if valid else None
            for entry, share in zip(classes, shares, strict=True)
        }
        summary = MapSummary(
            source=source_name(path),
            cover=cover,
            valid_pixels=valid,
            novel_fraction=totals.means.get("novel_fraction"),
            review_fraction=totals.means.get("review_fraction"),
            warnings=self._warnings(source, totals.means),
            bands=self.bands,
            origin=origin,
            settings=self.predictor.settings,
            nodata=self.nodata,
            **self._intervals(totals, source),
        )
        write_json(folder / SUMMARY, asdict(summary))
        return summary

    def _intervals(self, totals: MapTotals, source: ImageSource) -> dict[str, Any]:
        """Return the summary's fields for conformal cover intervals, if the run can give them."""
        conformal = self.conformal
        valid = sum(totals.counts)
        if not (conformal and valid and conformal.reaches(self.level)):
            return {}
        guarantee = ConformalGuarantee.of(conformal, self.predictor, source.ground_resolution)
        quantiles = conformal.quantiles(self.level)
        low, high = cover_interval(totals.evidence, quantiles, np.divide(totals.counts, valid))
        names = self.predictor.class_names
        return {
            "cover_low": dict(zip(names, low.tolist(), strict=True)),
            "cover_high": dict(zip(names, high.tolist(), strict=True)),
            "level": self.level,
            "flags": guarantee.flags(valid, totals.means.get("novel_fraction")),
            "condition": guarantee.condition,
        }

    def _warnings(self, source: ImageSource, means: dict[str, float]) -> list[str]:
        warnings = list(source.warnings)
        border_warning = source.border_warning() if source.georeference else None
        if border_warning:
            warnings.append(border_warning)
        gsd, known_gsd = source.ground_resolution, self.predictor.ground_resolution
        if gsd and known_gsd and max(gsd / known_gsd, known_gsd / gsd) > _MAX_GSD_RATIO:
            if known_gsd == self.predictor.input_spec.ground_resolution:
                effect = "training, so plants have another size than the model knows"
            else:
                effect = "calibration, so the errors that were measured there may not hold"
            warnings.append(
                f"A pixel is {100 * gsd:.3g} cm here and was {100 * known_gsd:.3g} cm in "
                f"{effect}. Resample the mosaic."
            )
        if self.predictor.is_out_of_distribution(means):
            warnings.append(
                f"This is unlike the training data: {means['novel_fraction']:.0%} of it is novel, "
                f"where {NOVEL_SHARE:.0%} is usual. The classes may be wrong even where the model "
                "is sure. Look at the novelty band, and label some images like this one."
            )
            novelty_fit = self.predictor.novelty_fit
            labelled_side = novelty_fit.longest_side if novelty_fit else None
            tile_side = min(self.predictor.settings.tile, max(source.whole.shape))
            if labelled_side and tile_side > _MAX_TILE_RATIO * labelled_side:
                tile = max(labelled_side, 32)
                warnings[-1] += (
                    f" But first try --tile {tile}: the labelled images were no larger, and a "
                    "wider view alone can look novel."
                )
                if self.conformal:
                    warnings[-1] += f" For plots and spray, calibrate --set predict.tile={tile}."
        if not means:
            warnings.append("Every pixel is nodata.")
        if not self.predictor.backend.has_epistemic:
            warnings.append("There is one member, so epistemic and variance are 0.")
        return warnings
