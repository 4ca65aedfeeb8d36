"""Writing all the files for one input."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from agriuq.files import write_json
from agriuq.inference.predictor import PixelPredictor
from agriuq.mapping.preview import draw_preview
from agriuq.mapping.styles import write_class_style, write_ramp_style
from agriuq.progress import Advance
from agriuq.rasters.source import Source
from agriuq.rasters.thumbnail import Thumbnails
from agriuq.rasters.writing import raster_writer
from agriuq.run import Manifest
from agriuq.uncertainty import BANDS, band_names

_PREVIEW_SIDE = 800
_RESOLUTION_TOLERANCE = 1.5
_SUMMARY = "summary.json"


@dataclass(frozen=True)
class Summary:
    source: str
    cover: dict[str, float | None]
    """Each class's share of the valid pixels; None where there are none."""
    valid_pixels: int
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
            counts = self._write_rasters(folder, source, thumbnails, advance)
            write_class_style(folder / "classes.qml", classes)
            most = math.log(len(classes))
            write_ramp_style(folder / "uncertainty.qml", BANDS.index("total") + 1, most, "nats")
            if self.probabilities:
                write_ramp_style(folder / "probabilities.qml", band=2, top=1)
            valid = sum(counts)
            shares = [count / max(valid, 1) for count in counts]
            draw_preview(folder / "preview.png", path.name, thumbnails, classes, shares)
            cover = {c.name: s if valid else None for c, s in zip(classes, shares, strict=True)}
            summary = Summary(str(path.resolve()), cover, valid, self._warnings(source, valid))
            write_json(folder / _SUMMARY, asdict(summary))
        return summary

    def _write_rasters(
        self, folder: Path, source: Source, thumbnails: Thumbnails, advance: Advance
    ) -> list[int]:
        """Returns each class's pixels."""
        names = self.predictor.class_names
        colours = [entry.colour for entry in self.manifest.classes]
        counts = np.zeros(len(names), np.int64)
        bands = band_names(ddu=self.manifest.density is not None)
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
            for strip in self.predictor.stream(source):
                window, found = strip.window, strip.prediction
                write_classes(window, found.classes[None])
                write_uncertainty(window, np.stack(list(found.bands().values())))
                if write_probabilities:
                    write_probabilities(window, found.probabilities)
                counts += np.bincount(found.classes[found.valid], minlength=len(names))
                thumbnails.add(
                    window,
                    image=source.picture(window),
                    classes=found.classes,
                    total=found.total,
                    epistemic=found.epistemic,
                )
                advance(found.classes.size / (source.height * source.width))
        return [int(count) for count in counts]

    def _warnings(self, source: Source, valid_pixels: int) -> list[str]:
        warnings = list(source.warnings)
        here, trained = source.ground_resolution, self.manifest.ground_resolution
        if here and trained and max(here / trained, trained / here) > _RESOLUTION_TOLERANCE:
            warnings.append(
                f"A pixel is {100 * here:.3g} cm here and was {100 * trained:.3g} cm in training, "
                "so plants have another size than the model knows. Resample the mosaic."
            )
        if not valid_pixels:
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
        stale = [f"{kind}.tif.aux.xml" for kind in ("classes", "uncertainty", "probabilities")]
        if (out / f"{stem}_{_SUMMARY}").exists():
            for name in (_SUMMARY, "probabilities.tif", "probabilities.qml", *stale):
                (out / f"{stem}_{name}").unlink(missing_ok=True)
        for file in sorted(folder.iterdir(), key=lambda file: file.name == _SUMMARY):
            file.replace(out / f"{stem}_{file.name}")
    finally:
        shutil.rmtree(folder)
