"""Writing all the files for one input."""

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
from agriuq.calibration.conformal import CONDITION, ConformalCalibration, cover_interval
from agriuq.calibration.guarantee import ConformalGuarantee, load_conformal
from agriuq.classes import Class
from agriuq.files import write_json
from agriuq.geo.images import open_image, open_raster
from agriuq.geo.qgis_styles import write_class_style, write_ramp_style
from agriuq.geo.raster_writing import join_pieces
from agriuq.geo.source import ImageSource
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor
from agriuq.inference.sliding_window import panels
from agriuq.mapping.blocks import BlockStore, MapTotals
from agriuq.mapping.inputs import SUMMARY
from agriuq.mapping.preview import draw_preview
from agriuq.mapping.staging import staging
from agriuq.models.novelty import NOVEL_SHARE
from agriuq.progress import Advance, say
from agriuq.run.manifest import Manifest
from agriuq.uncertainty import OOD_BANDS, UNCERTAINTY_BANDS

if TYPE_CHECKING:
    from agriuq.mapping.dask_cluster import Cluster

_SMALLEST_TO_KEEP = 2**20
"""Pixels. Of a smaller input, a fault or Ctrl-C leaves no blocks lying about."""
_RESOLUTION_TOLERANCE = 1.5
_REVIEW = Class("accept", (255, 255, 255)), Class("check", (213, 94, 0))


@dataclass(frozen=True)
class MapSummary:
    source: str
    cover: dict[str, float | None]
    """Each class's share of the valid pixels; None where there are none."""
    valid_pixels: int
    novel_fraction: float | None
    review_fraction: float | None
    warnings: list[str]
    bands: Sequence[int] | None
    origin: str
    """A digest of the input's files and of the run."""
    level: float | None = None
    cover_low: dict[str, float] | None = None
    cover_high: dict[str, float] | None = None
    flags: Sequence[str] = ()
    condition: str | None = None


@dataclass(frozen=True)
class Mapper:
    predictor: Predictor
    out: Path
    probabilities: bool = False
    bands: Sequence[int] | None = None
    cluster: "Cluster | None" = None
    level: float = 0.9

    @property
    def manifest(self) -> Manifest:
        return self.predictor.run.manifest

    @property
    def rasters(self) -> list[str]:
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

    def earlier(self, path: Path, stem: str) -> MapSummary | None:
        """Of maps in `out` that this run and calibration made of the input as it is now."""
        files = [self.out / f"{stem}_{name}.tif" for name in self.rasters]
        summary = self.out / f"{stem}_{SUMMARY}"
        if not all(file.exists() for file in [*files, summary]):
            return None
        try:
            found = TypeAdapter(MapSummary).validate_json(summary.read_bytes())
        except ValidationError:
            return None
        same = found.origin == self._origin(path) and self.bands in (None, found.bands)
        return found if same else None

    def write(self, path: Path, stem: str, advance: Advance) -> MapSummary:
        """`advance` is told the share of the image that each block is."""
        with open_image(path, self.bands, self.predictor.input_spec) as source:
            area = source.whole.area
            job = self._describe(origin := self._origin(path), source)
            with staging(self.out, stem, job, area >= _SMALLEST_TO_KEEP) as (folder, maps):
                blocks = BlockStore(folder, self.rasters)
                missing = [window for panel in panels(source) for window in blocks.missing(panel)]
                if done := 1 - sum(window.area for window in missing) / area:
                    say(f"{path}: going on from the {done:.0%} that is done.")
                    advance(done, earlier=True)
                for window in self._fill(blocks, path, source, missing):
                    advance(window.area / area)
                if area > 100 * _SMALLEST_TO_KEEP:
                    say(f"{path}: joining the blocks, and adding overviews.")
                self._write_rasters(maps, blocks, source)
                return self._summarise(maps, blocks.totals(source), path, source, origin)

    def _origin(self, path: Path) -> str:
        with open_raster(path) as mosaic:
            files = [file.resolve() for file in (path, *mosaic.files) if file.exists()]
        states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(ascii((states, self.predictor.signature)).encode()).hexdigest()

    def _describe(self, origin: str, source: ImageSource) -> dict[str, object]:
        """All that a block depends on."""
        return {
            "version": agriuq.__version__,
            "origin": origin,
            "settings": asdict(self.predictor.settings),
            "panels": panels(source),
            "bands": self.bands,
            "rasters": self.rasters,
        }

    def _fill(
        self, blocks: BlockStore, path: Path, source: ImageSource, missing: Sequence[Window]
    ) -> Iterator[Window]:
        if self.cluster:
            return self.cluster.fill(blocks, path, self.bands, missing)
        return chain.from_iterable(blocks.fill(self.predictor, source, w) for w in missing)

    def _write_rasters(self, folder: Path, blocks: BlockStore, source: ImageSource) -> None:
        def join(name: str, bands: Sequence[str], classes: Sequence[Class] = ()) -> None:
            colours = [entry.colour for entry in classes]
            join_pieces(folder / name, blocks.pieces(source, name), source, bands, colours)

        classes, optional = self.manifest.classes, self.predictor.backend.optional_outputs
        join("classes.tif", ["class"], classes)
        write_class_style(folder / "classes.qml", classes)
        ood_scores = [name for name in OOD_BANDS if name in optional]
        join("uncertainty.tif", [*UNCERTAINTY_BANDS, *ood_scores])
        most = math.log(len(classes))
        write_ramp_style(
            folder / "uncertainty.qml", UNCERTAINTY_BANDS.index("total") + 1, most, "nats"
        )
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
        classes, valid = self.manifest.classes, sum(totals.counts)
        shares = [count / max(valid, 1) for count in totals.counts]
        draw_preview(folder / "preview.png", path.name, totals.thumbnails, classes, shares)
        cover = {c.name: s if valid else None for c, s in zip(classes, shares, strict=True)}
        marked = totals.levels.get("novel_fraction"), totals.levels.get("review_fraction")
        warnings = self._warnings(source, totals.levels)
        found = str(path.resolve()), cover, valid, *marked, warnings, self.bands, origin
        summary = MapSummary(*found, **self._intervals(totals, source))
        write_json(folder / SUMMARY, asdict(summary))
        return summary

    def _intervals(self, totals: MapTotals, source: ImageSource) -> dict[str, Any]:
        conformal, valid = self.conformal, sum(totals.counts)
        if not (conformal and valid and conformal.reaches(self.level)):
            return {}
        guarantee = ConformalGuarantee.of(conformal, self.predictor, source.ground_resolution)
        quantiles, names = conformal.quantiles(self.level), self.predictor.class_names
        ends = cover_interval(totals.evidence, quantiles, np.divide(totals.counts, valid))
        low, high = (dict(zip(names, end.tolist(), strict=True)) for end in ends)
        flags = guarantee.flags(valid, totals.levels.get("novel_fraction"))
        promised = {"level": self.level, "flags": flags, "condition": CONDITION}
        return {"cover_low": low, "cover_high": high, **promised}

    def _warnings(self, source: ImageSource, levels: dict[str, float]) -> list[str]:
        warnings = list(source.warnings)
        here, trained = source.ground_resolution, self.predictor.input_spec.ground_resolution
        if here and trained and max(here / trained, trained / here) > _RESOLUTION_TOLERANCE:
            warnings.append(
                f"A pixel is {100 * here:.3g} cm here and was {100 * trained:.3g} cm in training, "
                "so plants have another size than the model knows. Resample the mosaic."
            )
        if self.predictor.is_out_of_distribution(levels):
            warnings.append(
                f"This is unlike the training data: {levels['novel_fraction']:.0%} of it is novel, "
                f"where {NOVEL_SHARE:.0%} is usual. The classes may be wrong even where the model "
                "is sure. Look at the novelty band, and label some images like this one."
            )
            seen = self.predictor.novelty_fit and self.predictor.novelty_fit.longest_side
            if seen and min(self.predictor.settings.tile, max(source.whole.shape)) > 1.5 * seen:
                warnings[-1] += (
                    f" But first try --tile {max(seen, 32)}: the labelled images were no larger, "
                    "and a wider view alone can look novel."
                )
        if not levels:
            warnings.append("Every pixel is nodata.")
        if not self.predictor.backend.has_epistemic:
            warnings.append("There is one member, so epistemic and variance are 0.")
        return warnings
