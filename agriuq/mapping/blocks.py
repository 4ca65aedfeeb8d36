"""Predicting an input block by block, into pieces of its maps that survive an interruption."""

import json
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from agriuq.calibration.conformal import Doubles, as_evidence, cover_sums
from agriuq.config.schema import IGNORE
from agriuq.errors import ClusterError
from agriuq.files import publishing
from agriuq.geo.raster_writing import encode_piece
from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.inference.sliding_window import panels, strips
from agriuq.mapping.staging import JOB
from agriuq.metrics.mean_uncertainty import MeanUncertainty

_PREVIEW_SIDE = 800


@dataclass(frozen=True, eq=False)
class MapTotals:
    """The statistics and thumbnails of a whole input, gathered from its strips."""

    counts: list[int]
    """The number of pixels of each class."""
    means: dict[str, float]
    """The mean of each uncertainty band, and the shares that are novel and marked for review."""
    thumbnails: Thumbnails
    evidence: Doubles
    """The `cover_sums` `(2, classes)` of the evidence raster, or one zero if none is written."""


@dataclass(frozen=True)
class BlockStore:
    """A folder that holds, for each finished strip, a piece of every raster and its totals."""

    folder: Path
    rasters: Sequence[str]
    """The names of the rasters to write, out of `inputs.RASTERS`."""
    job: bytes
    """The content of the folder's `job.json`, which says what its blocks depend on."""

    def piece(self, strip: Window, name: str) -> Path:
        """Return the path of one strip's piece of the file `name`, such as `classes.tif`."""
        return self.folder / f"{strip.top}_{strip.left}_{name}"

    def pieces(self, source: ImageSource, name: str) -> dict[Window, Path]:
        """Return the path of every strip's piece of the file `name`, by the strip's window."""
        return {
            strip: self.piece(strip, name) for panel in panels(source) for strip in strips(panel)
        }

    def missing(self, window: Window) -> Iterator[Window]:
        """Yield each stretch of consecutive strips in `window` that is not saved yet.

        `window` is a panel, or some of a panel's strips.
        """
        for done, group in groupby(strips(window), self._is_done):
            if not done:
                stretch = list(group)
                yield replace(stretch[0], bottom=stretch[-1].bottom)

    def fill(self, predictor: Predictor, source: ImageSource, window: Window) -> Iterator[Window]:
        """Predict and save the missing strips of `window`, and yield each once it is predicted.

        A thread saves one strip while the model works on the next.
        """
        with ThreadPoolExecutor(1) as writer:
            saving: Future[None] | None = None
            for stretch in list(self.missing(window)):
                for strip in predictor.block(source, stretch):
                    if saving:
                        saving.result()
                    saving = writer.submit(self._save, source, strip)
                    yield strip.window
            if saving:
                saving.result()

    def totals(self, source: ImageSource) -> MapTotals:
        """Add up the saved totals of all strips, which must all be finished."""
        counts = []
        means = MeanUncertainty()
        thumbnails = Thumbnails(source, _PREVIEW_SIDE)
        evidence = np.zeros(1)
        for strip, file in self.pieces(source, "totals.npz").items():
            with np.load(file) as content:
                saved = dict(content)
            counts.append(saved.pop("counts"))
            evidence = evidence + saved.pop("evidence", 0)
            valid_pixels = int(counts[-1].sum())
            band_sums = json.loads(saved.pop("sums").item())
            means.merge(MeanUncertainty(valid_pixels, band_sums))
            thumbnails.place(strip, saved)
        return MapTotals(
            counts=np.sum(counts, 0).tolist(),
            means=means.compute(),
            thumbnails=thumbnails,
            evidence=evidence,
        )

    def _is_done(self, strip: Window) -> bool:
        names = ["totals.npz", *(f"{raster}.tif" for raster in self.rasters)]
        return all(self.piece(strip, name).exists() for name in names)

    def _save(self, source: ImageSource, strip: WindowPrediction) -> None:
        """Write one strip's raster pieces, and last its totals, which mark it as finished."""
        window, prediction = strip.window, strip.prediction
        bands = prediction.bands()
        rasters: dict[str, Sequence[Pixels]] = {
            "classes": [prediction.classes],
            "uncertainty": list(bands.values()),
            "probabilities": list(prediction.probabilities),
        }
        previews: dict[str, Pixels] = {
            "image": source.picture(window),
            "classes": prediction.classes,
        }
        review = prediction.review
        if review is not None:
            rasters["review"] = [np.where(prediction.valid, review, np.uint8(IGNORE))]
            previews["review"] = review
        sums = {}
        if "evidence" in self.rasters and strip.uncalibrated is not None:
            evidence = as_evidence(strip.uncalibrated)
            rasters["evidence"] = list(evidence)
            sums["evidence"] = cover_sums(evidence.reshape(len(evidence), -1))
        means = MeanUncertainty()
        means.update(prediction)
        class_count = len(prediction.probabilities)
        counts = np.bincount(prediction.classes.ravel(), minlength=IGNORE)[:class_count]
        totals = Thumbnails(source, _PREVIEW_SIDE).subsample(window, previews | bands)
        totals |= {"counts": counts, "sums": np.array(json.dumps(means.sums)), **sums}
        totals_name = self.piece(window, "totals.npz").name
        # The staging folder has a name of its own, since two workers may save one strip at once.
        with publishing(self.folder, self.folder / uuid.uuid4().hex, last=totals_name) as staging:
            for name in self.rasters:
                piece = self.piece(window, f"{name}.tif")
                (staging / piece.name).write_bytes(encode_piece(rasters[name]))
            np.savez(staging / totals_name, allow_pickle=False, **totals)
            # A Dask worker can outlive its command, while another command takes the folder over.
            if (self.folder / JOB).read_bytes() != self.job:
                raise ClusterError(f"Another agriuq command has taken over {self.folder}.")
