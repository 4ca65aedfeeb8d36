"""The rasters that `predict` writes for a run: their bands, their values and their QGIS styles."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from agriuq.calibration.conformal import as_evidence
from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.counting.centres import DENSITY_SCALE
from agriuq.geo.qgis_styles import write_class_style, write_ramp_style
from agriuq.geo.raster_writing import RasterFormat
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.source import Pixels
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.uncertainty import OOD_BANDS, UNCERTAINTY_BANDS, Floats

Formats = Mapping[str, RasterFormat]
"""The format of each raster, by its name out of `inputs.RASTERS`."""

_LEAN_BANDS = "confidence", "total", "novelty"
_REVIEW = Class("accept", (255, 255, 255)), Class("check", (213, 94, 0))
_NOVELTY_SCALE = ByteScale(1 / 32, offset=1 / 64)
"""The threshold of 1 lies between two bytes, so a compact map marks the same pixels as novel."""
_DDU_DEVIATIONS = 5
"""How far a compact `ddu` band reaches: this many standard deviations in every feature."""
_DEVIATION_SCALE = ByteScale(1 / 256)
"""How the members' standard deviation of a centre map is stored."""


def raster_formats(
    predictor: Predictor, probabilities: bool, compact: bool, lean: bool = False
) -> Formats:
    """Return the rasters to write for each input. `lean` ones serve the field commands alone."""
    bands = [*UNCERTAINTY_BANDS]
    bands += [name for name in OOD_BANDS if name in predictor.backend.shapes]
    bands = [name for name in bands if name in _LEAN_BANDS or not lean]
    formats = {
        "classes": _class_map("class", predictor.run.manifest.classes),
        "uncertainty": RasterFormat(bands, scales=[_byte_scale(name, predictor) for name in bands])
        if compact
        else RasterFormat(bands, "float32"),
    }
    if probabilities:
        formats["probabilities"] = RasterFormat(predictor.class_names, "float32")
    if predictor.calibration and not lean:
        formats["review"] = _class_map("review", _REVIEW)
    if predictor.calibration and predictor.calibration.conformal:
        formats["evidence"] = RasterFormat(predictor.class_names, with_overviews=False)
    counted = [predictor.class_names[each.label] for each in predictor.run.manifest.centres]
    if counted:
        formats["centres"] = RasterFormat(
            [*counted, *(f"{name}_deviation" for name in counted)],
            scales=len(counted) * [DENSITY_SCALE] + len(counted) * [_DEVIATION_SCALE],
        )
    return formats


def raster_values(chunk: WindowPrediction, formats: Formats) -> dict[str, Sequence[Pixels]]:
    """Return the bands of each raster for one chunk, each `(height, width)`."""
    prediction = chunk.prediction
    bands: list[Pixels] = [getattr(prediction, name) for name in formats["uncertainty"].bands]
    if scales := formats["uncertainty"].scales:
        bands = [scale.encode(band) for scale, band in zip(scales, bands, strict=True)]
    values: dict[str, Sequence[Pixels]] = {"classes": [prediction.classes], "uncertainty": bands}
    if "probabilities" in formats:
        values["probabilities"] = list(prediction.probabilities)
    if "review" in formats and prediction.review is not None:
        values["review"] = [np.where(prediction.valid, prediction.review, np.uint8(IGNORE))]
    if "evidence" in formats and chunk.uncalibrated is not None:
        values["evidence"] = list(as_evidence(chunk.uncalibrated))
    if prediction.centres is not None and prediction.centres_variance is not None:
        deviations = np.sqrt(prediction.centres_variance.clip(0))
        values["centres"] = [
            *DENSITY_SCALE.encode(prediction.centres),
            *_DEVIATION_SCALE.encode(deviations),
        ]
    return values


def read_centres(dataset: Any, index: int, window: Window) -> tuple[Floats, Floats]:
    """Read a window of one centre map and of the members' variance of it, with NaN on nodata.

    `dataset` is the open raster `centres`, and `index` the class's place among the counted ones.
    """
    bands = [index + 1, dataset.count // 2 + index + 1]
    spans = (window.top, window.bottom), (window.left, window.right)
    density, deviation = dataset.read(bands, window=spans)
    return DENSITY_SCALE.decode(density, np.nan), _DEVIATION_SCALE.decode(deviation, np.nan) ** 2


def write_styles(folder: Path, formats: Formats, classes: Sequence[Class]) -> None:
    """Write the QGIS style of each raster that has one into `folder`."""
    write_class_style(folder / "classes.qml", classes)
    total_band = UNCERTAINTY_BANDS.index("total") + 1
    write_ramp_style(folder / "uncertainty.qml", total_band, math.log(len(classes)), "nats")
    if "probabilities" in formats:
        write_ramp_style(folder / "probabilities.qml", band=2, top=1)
    if "review" in formats:
        write_class_style(folder / "review.qml", _REVIEW, clear=0)
    if "centres" in formats:
        write_ramp_style(folder / "centres.qml", band=1, top=1)


def _class_map(description: str, classes: Sequence[Class]) -> RasterFormat:
    return RasterFormat([description], colours=[entry.colour for entry in classes])


def _byte_scale(band: str, predictor: Predictor) -> ByteScale:
    """Return the scale of a compact band, which spans all values that a bounded band can take."""
    if band == "novelty":
        return _NOVELTY_SCALE
    if band == "ddu":
        run = predictor.run
        assert run.manifest.density
        density = load(run.read(run.manifest.density))
        lowest = -float(np.logaddexp.reduce(density["log_weights"]))
        return ByteScale.between(
            lowest, lowest + density["means"].shape[1] * _DDU_DEVIATIONS**2 / 2
        )
    highest = 1 if band in ("confidence", "variance") else math.log(len(predictor.class_names))
    return ByteScale.between(0, highest)
