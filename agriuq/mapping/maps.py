"""Writing all the files for one input."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from agriuq.classes import Class
from agriuq.config import IGNORE
from agriuq.files import write_json
from agriuq.inference.predictor import PixelPredictor
from agriuq.mapping.inputs import RASTERS, SUMMARY
from agriuq.mapping.preview import draw_preview
from agriuq.mapping.styles import write_class_style, write_ramp_style
from agriuq.metrics.levels import Levels
from agriuq.models.novelty import NOVEL_SHARE
from agriuq.progress import Advance
from agriuq.rasters.source import Source
from agriuq.rasters.thumbnail import Thumbnails
from agriuq.rasters.writing import raster_writer
from agriuq.run import Manifest
from agriuq.uncertainty import BANDS

_PREVIEW_SIDE = 800
_RESOLUTION_TOLERANCE = 1.5
_REVIEW = Class("accept", (255, 255, 255)), Class("check", (213, 94, 0))


@dataclass(frozen=True)
class Summary:
    source: str
    cover: dict[str, float | None]
    """Each class's share of the valid pixels; None where there are none."""
    valid_pixels: int
    novel_fraction: float | None
    review_fraction: float | None
    warnings: list[str]


@dataclass(frozen=True)
class Mapper:
    predictor: PixelPredictor
    out: Path
    probabilities: bool = False

    @property
    def manifest(self) -> Manifest:
        return self.predictor.run.manifest

    def write(self, path: Path, source: Source, stem: str, advance: Advance) -> Summary:
        """`advance` is told the share of the image that each strip is."""
        classes = self.manifest.classes
        with _staging(self.out, stem) as folder:
            thumbnails = Thumbnails(source, _PREVIEW_SIDE)
            counts, levels = self._write_rasters(folder, source, thumbnails, advance)
            write_class_style(folder / "classes.qml", classes)
            most = math.log(len(classes))
            write_ramp_style(folder / "uncertainty.qml", BANDS.index("total") + 1, most, "nats")
            if self.probabilities:
                write_ramp_style(folder / "probabilities.qml", band=2, top=1)
            if self.predictor.ensemble.calibration:
                write_class_style(folder / "review.qml", _REVIEW, clear=0)
            valid = sum(counts)
            shares = [count / max(valid, 1) for count in counts]
            draw_preview(folder / "preview.png", path.name, thumbnails, classes, shares)
            cover = {c.name: s if valid else None for c, s in zip(classes, shares, strict=True)}
            marked = levels.get("novel_fraction"), levels.get("review_fraction")
            warnings = self._warnings(source, levels)
            summary = Summary(str(path.resolve()), cover, valid, *marked, warnings)
            write_json(folder / SUMMARY, asdict(summary))
        return summary

    def _write_rasters(
        self, folder: Path, source: Source, thumbnails: Thumbnails, advance: Advance
    ) -> tuple[list[int], dict[str, float]]:
        """Returns each class's pixels, and the image's `Levels`."""
        names = self.predictor.class_names
        colours = [entry.colour for entry in self.manifest.classes]
        counts, levels = np.zeros(len(names), np.int64), Levels()
        ensemble = self.predictor.ensemble
        bands = [*BANDS, *ensemble.scores]
        with ExitStack() as files:
            write_classes = files.enter_context(
                raster_writer(folder / "classes.tif", source, ["class"], colours)
            )
            write_uncertainty = files.enter_context(
                raster_writer(folder / "uncertainty.tif", source, bands)
            )
            write_probabilities = self.probabilities and files.enter_context(
                raster_writer(folder / "probabilities.tif", source, names)
            )
            write_review = ensemble.calibration and files.enter_context(
                raster_writer(
                    folder / "review.tif", source, ["review"], [c.colour for c in _REVIEW]
                )
            )
            for strip in self.predictor.stream(source):
                window, found = strip.window, strip.prediction
                write_classes(window, found.classes[None])
                write_uncertainty(window, np.stack(list(found.bands().values())))
                if write_probabilities:
                    write_probabilities(window, found.probabilities)
                if write_review and (review := found.review) is not None:
                    write_review(window, np.where(found.valid, review, np.uint8(IGNORE))[None])
                    thumbnails.add(window, review=review)
                levels.update(found)
                counts += np.bincount(found.classes[found.valid], minlength=len(names))
                thumbnails.add(window, image=source.picture(window), classes=found.classes)
                thumbnails.add(window, **found.bands())
                advance(found.classes.size / (source.height * source.width))
        return [int(count) for count in counts], levels.compute()

    def _warnings(self, source: Source, levels: dict[str, float]) -> list[str]:
        warnings = list(source.warnings)
        here, trained = source.ground_resolution, self.manifest.ground_resolution
        if here and trained and max(here / trained, trained / here) > _RESOLUTION_TOLERANCE:
            warnings.append(
                f"A pixel is {100 * here:.3g} cm here and was {100 * trained:.3g} cm in training, "
                "so plants have another size than the model knows. Resample the mosaic."
            )
        if self.predictor.is_foreign(levels):
            warnings.append(
                f"This is unlike the training data: {levels['novel_fraction']:.0%} of it is novel, "
                f"where {NOVEL_SHARE:.0%} is usual. The classes may be wrong even where the model "
                "is sure. Look at the novelty band, and label some images like this one."
            )
        if not levels:
            warnings.append("Every pixel is nodata.")
        if len(self.predictor.ensemble.members) == 1:
            warnings.append("There is one member, so epistemic and variance are 0.")
        return warnings


@contextmanager
def _staging(out: Path, stem: str) -> Iterator[Path]:
    """A hidden folder whose files become `<stem>_<name>` together, the summary last."""
    folder = out / f".{stem}.partial"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
        # What an earlier prediction of this input left must not pass for part of this one.
        stale = [f"{kind}.{end}" for kind in RASTERS for end in ("tif", "qml", "tif.aux.xml")]
        if (out / f"{stem}_{SUMMARY}").exists():
            for name in (SUMMARY, *stale):
                (out / f"{stem}_{name}").unlink(missing_ok=True)
        for file in sorted(folder.iterdir(), key=lambda file: file.name == SUMMARY):
            file.replace(out / f"{stem}_{file.name}")
    finally:
        shutil.rmtree(folder)
