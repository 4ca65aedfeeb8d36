"""Writing the maps, the preview and the summary of one photo or orthomosaic."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

import agriuq
from agriuq.calibration.flights import CalibrationChoice, choose_calibration, lenders
from agriuq.calibration.guarantee import MappedArea, load_errors
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.tolerance import ChangeCost
from agriuq.digests import digest
from agriuq.errors import printable
from agriuq.files import write_json
from agriuq.geo.flight import Flight
from agriuq.geo.images import open_image
from agriuq.geo.raster_writing import write_raster
from agriuq.geo.source import ImageSource
from agriuq.geo.white_balance import NO_GAINS
from agriuq.geo.windows import Window
from agriuq.inference.backend import InferenceSettings
from agriuq.inference.loading import LoadOptions
from agriuq.inference.predictor import Predictor
from agriuq.mapping.blocks import BlockStore, SavedMaps
from agriuq.mapping.input_warnings import input_notices, input_warnings
from agriuq.mapping.inputs import POINTS, PREVIEW, RASTERS, SUMMARY, source_name
from agriuq.mapping.intervals import USUAL_LEVEL, input_intervals, stated_level
from agriuq.mapping.points import PlantTotals, write_points
from agriuq.mapping.preview import draw_preview
from agriuq.mapping.rasters import Formats, raster_formats, write_styles
from agriuq.mapping.staging import JOB, require_own_points, staging, write_outdated_notes
from agriuq.progress import Advance, say
from agriuq.run.manifest import Manifest

if TYPE_CHECKING:
    from agriuq.mapping.dask_cluster import Cluster

_SMALLEST_TO_KEEP = 2**20
"""The fewest pixels that an input needs for its finished blocks to outlast a fault or Ctrl-C."""
_REVISION = 3
"""A number that rises when the same run maps or summarises an input differently."""


@dataclass(frozen=True)
class MapSummary:
    """The content of an input's `<stem>_summary.json`."""

    source: str
    """The input's resolved path."""
    cover: dict[str, float | None]
    """Each class's share of the valid pixels (canopy cover, for plants), or None without any.

    It is empty for a run that has learnt points alone.
    """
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
    """How often the conformal intervals hold the true cover, and the true counts."""
    cover_low: dict[str, float] | None = None
    cover_high: dict[str, float] | None = None
    """Both are None where the calibration does not cover the input."""
    flags: Sequence[str] = ()
    """Why the intervals are widened or empty, out of `FLAGS`."""
    condition: str | None = None
    """When the intervals hold or, where there are none, why and what to do."""
    compact: bool = False
    """Whether the uncertainty raster holds scaled bytes."""
    scale: float = 1
    """The factor by which the input was resampled for the model."""
    gains: Sequence[float] = NO_GAINS
    """The factors on its red, green and blue that took a colour cast out."""
    revision: int = 1
    content: str | None = None
    """The input's `content_digest`, by which it is recognised after a move."""
    count: dict[str, int | None] | None = None
    """The plants of each class whose centres the run has learnt, or None without valid pixels."""
    count_low: dict[str, int | None] | None = None
    count_high: dict[str, int | None] | None = None
    """Both are None where no count has an interval, and else hold None for one that has none."""
    evidence: list[list[float]] | None = None
    """The `cover_sums` of a calibrated run, from which intervals are stated without predicting."""
    count_variance: dict[str, float] | None = None
    """The model's own doubt of each count, for the same purpose."""
    borrowed: str | None = None
    """A digest of the other flights' errors that the intervals may rest on."""
    lean: bool = False
    """Whether the maps hold only what the field commands read."""
    by_student: bool = False
    """Whether the student that is kept with the run has made them."""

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
    level: float = USUAL_LEVEL
    """How often a calibrated run's intervals must hold the truth."""
    nodata: float | None = None
    """The value of all bands in an empty pixel, where the inputs do not mark those themselves."""
    compact: bool = False
    """Whether the uncertainty is written in scaled bytes, and not in float32."""
    reuses: Literal["identical", "equivalent", "any"] = "identical"
    """Which earlier maps of the same input and run are kept.

    They are the very files that would be written, or maps whose settings predict the same, or maps
    of any tile, overlap and precision. The back end never counts.
    """
    options: LoadOptions = field(default_factory=LoadOptions)
    """What the predictor was loaded with, so that a worker or another flight gets the same."""
    calibration_note: str | None = None
    """Which calibration a flight gets, where the run has several."""
    has_own_calibration: bool = True
    """False once the calibration is known to be another flight's."""
    lean: bool = False
    """Whether only the rasters and bands that the field commands read are written."""

    @property
    def manifest(self) -> Manifest:
        """The manifest of the predictor's run."""
        return self.predictor.run.manifest

    @cached_property
    def formats(self) -> Formats:
        """The rasters that are written for each input."""
        return raster_formats(self.predictor, self.probabilities, self.compact, self.lean)

    @cached_property
    def errors(self) -> StoredErrors | None:
        """The run's errors on its validation images, from which the intervals follow."""
        errors = load_errors(self.predictor)
        return errors if self.has_own_calibration or not errors else errors.for_other_flight()

    @cached_property
    def borrowed(self) -> str | None:
        """A digest of what `errors` takes from other flights. It decides no map, only intervals."""
        calibration = self.predictor.calibration
        others = lenders(self.predictor.run, calibration) if calibration else []
        files = sorted(other.conformal.sha256 for other in others if other.conformal)
        return digest(files=files, is_own=self.has_own_calibration) if files else None

    @cached_property
    def _by_choice(self) -> dict[CalibrationChoice, "Mapper"]:
        return {}

    def for_flight(self, flight: Flight) -> "Mapper":
        """Return the mapper with the calibration that suits a flight best."""
        run = self.predictor.run
        if not run.manifest.earlier_calibrations:
            return self
        choice = choose_calibration(run, flight.path)
        if choice not in self._by_choice:
            subject = run.calibrations[choice.index].subject
            note = f"has no calibration of its own, and gets that of {subject}."
            options = replace(self.options, calibration=choice.index)
            self._by_choice[choice] = replace(
                self,
                predictor=options.switch_calibration(self.predictor),
                options=options,
                calibration_note=f"gets its own calibration, of {subject}."
                if choice.is_own
                else note,
                has_own_calibration=choice.is_own,
            )
        return self._by_choice[choice]

    def origin(self, flight: Flight) -> str:
        """Return a digest of the run, its calibration and an input's content."""
        return digest(content=flight.digest, predictor=self.predictor.signature)

    def saved_summary(self, stem: str) -> MapSummary | None:
        """Return the summary of the maps `<stem>_*` in `out`, or None if it cannot be read."""
        try:
            content = (self.out / f"{stem}_{SUMMARY}").read_bytes()
            return TypeAdapter(MapSummary).validate_json(content)
        except (FileNotFoundError, ValidationError):
            return None

    def cached_summary(self, stem: str, flight: Flight) -> MapSummary | None:
        """Return the summary of an input's maps in `out` if they are up to date, or else None.

        They must be of that content, and have this mapper's run, options and settings. Where
        only the level or the other flights' errors have changed, the intervals are stated anew.
        """
        saved, origin = self.saved_summary(stem), self.origin(flight)
        if not saved or saved.revision != _REVISION:
            return None
        if saved.origin != origin or saved.nodata != self.nodata:
            return None
        if (saved.lean and not self.lean) or (saved.compact and not self.compact):
            return None
        present = {name for name in RASTERS if (self.out / f"{stem}_{name}.tif").exists()}
        if self.reuses == "identical":
            wanted = (
                replace(self.predictor.settings, backend=saved.settings.backend),
                self.bands,
                self.compact,
            )
            same = wanted == (saved.settings, saved.bands, saved.compact)
            side_files = [PREVIEW, *(f"{name}.qml" for name in present - {"evidence"})]
            side_files += [POINTS] if "centres" in present else []
            is_whole = all((self.out / f"{stem}_{name}").exists() for name in side_files)
            if not (same and is_whole and present == set(self.formats)):
                return None
            level = stated_level(self.predictor, self.errors, saved.valid_pixels, self.level)
            if (level, self.borrowed) == (saved.level, saved.borrowed):
                return saved
            return self._restate(saved, stem, flight) if saved.evidence else None
        same_settings = self.reuses == "any" or not self.predictor.differences(saved.settings)
        same = same_settings and self.bands in (None, saved.bands)
        return saved if same and present >= set(self.formats) else None

    def _restate(self, saved: MapSummary, stem: str, flight: Flight) -> MapSummary:
        """Write a saved summary again with this mapper's intervals, and return it."""
        with open_image(flight.path, self.bands, self.predictor.input_spec, self.nodata) as source:
            summary = self._with_intervals(saved, source)
        write_json(self.out / f"{stem}_{SUMMARY}", asdict(summary))
        return summary

    def _with_intervals(self, summary: MapSummary, source: ImageSource) -> MapSummary:
        """Return a summary with the intervals that follow from its sums."""
        names, counts = self.predictor.class_names, summary.count or {}
        area = MappedArea(
            pixels=summary.valid_pixels,
            evidence=np.array(summary.evidence, float),
            cover=np.array([summary.cover.get(name) or 0 for name in names], float),
            novel_fraction=summary.novel_fraction,
            change=ChangeCost.none(len(names)),
        )
        plants = {
            names.index(name): PlantTotals(counts[name] or 0, variance)
            for name, variance in (summary.count_variance or {}).items()
        }
        intervals = input_intervals(self.predictor, self.errors, source, area, plants, self.level)
        return replace(summary, borrowed=self.borrowed, **asdict(intervals))

    def write(self, flight: Flight, stem: str, advance: Advance) -> MapSummary:
        """Predict on one input, write its files as `<stem>_*`, and return its summary.

        An interrupted prediction resumes from its finished blocks. `advance` is called with each
        block's share of the image.
        """
        path = flight.path
        if "centres" in self.formats:
            require_own_points(self.out, stem)  # Refuse before the long work, too.
        with open_image(path, self.bands, self.predictor.input_spec, self.nodata) as source:
            area = source.whole.area
            panels = self.predictor.sliding_window(source).panels(source)
            for notice in input_notices(self.predictor, source):
                say(f"{path}: {notice}")
            job = self._job_digest(flight, panels)
            worth_keeping = area >= _SMALLEST_TO_KEEP
            with staging(self.out, stem, job, worth_keeping) as (blocks_folder, maps_folder):
                blocks = BlockStore(blocks_folder, self.formats, (blocks_folder / JOB).read_bytes())
                missing = [window for panel in panels for window in blocks.missing(panel)]
                done = 1 - sum(window.area for window in missing) / area
                if done:
                    say(f"{path}: going on from the {done:.0%} that is done.")
                    advance(done, earlier=True)
                for window in self._fill(blocks, path, source, missing):
                    advance(window.area / area)
                if area > 100 * _SMALLEST_TO_KEEP:
                    say(f"{path}: joining the blocks, and adding overviews.")
                maps = blocks.read(self.predictor, source, panels)
                for name, raster in self.formats.items():
                    write_raster(maps_folder / f"{name}.tif", raster, maps.chunks[name], source)
                write_styles(maps_folder, self.formats, self.manifest.classes)
                summary = self._summarise(maps_folder, maps, flight, source)
                if not self._repeats(self.saved_summary(stem), summary):
                    write_outdated_notes(maps_folder, self.out, stem)
                return summary

    def _repeats(self, saved: MapSummary | None, new: MapSummary) -> bool:
        """Tell whether the new maps show the same as the saved ones, of whichever revision."""
        if not saved or self.predictor.differences(saved.settings):
            return False
        keys = "origin", "bands", "nodata", "valid_pixels", "scale"
        return all(getattr(saved, key) == getattr(new, key) for key in keys)

    def _job_digest(self, flight: Flight, panels: Sequence[Window]) -> str:
        """Return a digest of all that a block depends on, and must share to be reused."""
        settings = self.predictor.settings
        return digest(
            version=agriuq.__version__,
            revision=_REVISION,
            origin=self.origin(flight),
            tile=settings.tile,
            overlap=settings.overlap,
            precision=settings.precision,
            deterministic=settings.deterministic,
            panels=[astuple(panel) for panel in panels],
            bands=self.bands,
            nodata=self.nodata,
            rasters={name: raster.bands for name, raster in self.formats.items()},
            compact=self.compact,
        )

    def _fill(
        self, blocks: BlockStore, path: Path, source: ImageSource, missing: Sequence[Window]
    ) -> Iterator[Window]:
        if self.cluster:
            return self.cluster.fill(self, blocks, path, missing)
        return chain.from_iterable(blocks.fill(self.predictor, source, w) for w in missing)

    def _summarise(
        self, folder: Path, maps: SavedMaps, flight: Flight, source: ImageSource
    ) -> MapSummary:
        """Write any points, the preview and the summary into `folder`, and return the summary."""
        classes, names = self.manifest.classes, self.predictor.class_names
        totals = maps.totals
        means = totals.uncertainty.compute()
        valid = int(totals.counts.sum())
        shares = (totals.counts / max(valid, 1)).tolist()
        cover = dict(enumerate(shares)) if self.manifest.has_cover else {}
        plants = {}
        if "centres" in self.formats:
            plants = write_points(folder, self.predictor, source, maps.chunks["centres"])
        title = printable(flight.path.name)
        draw_preview(folder / PREVIEW, title, source, maps.thumbnails, classes, cover, plants)
        sums = {label: own.totals for label, own in plants.items()}
        counts = {names[label]: own.count if valid else None for label, own in sums.items()}
        summary = MapSummary(
            source=source_name(flight.path),
            cover={names[label]: share if valid else None for label, share in cover.items()},
            valid_pixels=valid,
            novel_fraction=means.get("novel_fraction"),
            review_fraction=means.get("review_fraction"),
            warnings=input_warnings(self.predictor, source, means, maps.thumbnails),
            bands=self.bands,
            origin=self.origin(flight),
            settings=self.predictor.settings,
            nodata=self.nodata,
            compact=self.compact,
            lean=self.lean,
            by_student=self.predictor.run.is_kept_student,
            scale=self.predictor.scale_for(source),
            gains=list(self.predictor.gains(source)),
            revision=_REVISION,
            content=flight.digest,
            count=counts or None,
            evidence=totals.evidence.tolist() if self.errors else None,
            count_variance={names[label]: own.variance for label, own in sums.items()} or None,
        )
        summary = self._with_intervals(summary, source)
        write_json(folder / SUMMARY, asdict(summary))
        return summary
