"""The block job: one window of an input into pieces of its maps, alone and repeatably."""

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
from agriuq.files import publishing
from agriuq.geo.raster_writing import encode_piece
from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.inference.sliding_window import panels, strips
from agriuq.metrics.mean_uncertainty import MeanUncertainty

_PREVIEW_SIDE = 800


@dataclass(frozen=True, eq=False)
class MapTotals:
    counts: list[int]
    """Of each class's pixels."""
    levels: dict[str, float]
    thumbnails: Thumbnails
    evidence: Doubles
    """Its `cover_sums`, where it is written."""


@dataclass(frozen=True)
class BlockStore:
    """A folder with a piece of each raster for every strip that is done, and the strip's totals."""

    folder: Path
    rasters: Sequence[str]
    """Which of `RASTERS` are written."""

    def piece(self, strip: Window, name: str) -> Path:
        return self.folder / f"{strip.top}_{strip.left}_{name}"

    def pieces(self, source: ImageSource, name: str) -> dict[Window, Path]:
        return {s: self.piece(s, name) for panel in panels(source) for s in strips(panel)}

    def missing(self, window: Window) -> Iterator[Window]:
        """The stretches of a panel, or of some of its strips, that are still to do."""
        for done, group in groupby(strips(window), self._is_done):
            if not done:
                stretch = list(group)
                yield replace(stretch[0], bottom=stretch[-1].bottom)

    def fill(self, predictor: Predictor, source: ImageSource, window: Window) -> Iterator[Window]:
        """Yields each strip that it has predicted. One is saved while the model has the next."""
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
        counts, levels, thumbnails = [], MeanUncertainty(), Thumbnails(source, _PREVIEW_SIDE)
        evidence = np.zeros(1)
        for strip, file in self.pieces(source, "totals.npz").items():
            with np.load(file) as content:
                saved = dict(content)
            counts.append(saved.pop("counts"))
            evidence = evidence + saved.pop("evidence", 0)
            levels.merge(
                MeanUncertainty(int(counts[-1].sum()), json.loads(saved.pop("sums").item()))
            )
            thumbnails.place(strip, saved)
        return MapTotals(np.sum(counts, 0).tolist(), levels.compute(), thumbnails, evidence)

    def _is_done(self, strip: Window) -> bool:
        names = ["totals.npz", *(f"{raster}.tif" for raster in self.rasters)]
        return all(self.piece(strip, name).exists() for name in names)

    def _save(self, source: ImageSource, strip: WindowPrediction) -> None:
        window, found = strip.window, strip.prediction
        bands, levels = found.bands(), MeanUncertainty()
        rasters: dict[str, Sequence[Pixels]] = {
            "classes": [found.classes],
            "uncertainty": list(bands.values()),
            "probabilities": list(found.probabilities),
        }
        shown: dict[str, Pixels] = {"image": source.picture(window), "classes": found.classes}
        if (review := found.review) is not None:
            rasters["review"] = [np.where(found.valid, review, np.uint8(IGNORE))]
            shown["review"] = review
        sums = {}
        if "evidence" in self.rasters and strip.uncalibrated is not None:
            rasters["evidence"] = list(evidence := as_evidence(strip.uncalibrated))
            sums["evidence"] = cover_sums(evidence.reshape(len(evidence), -1))
        levels.update(found)
        counts = np.bincount(found.classes.ravel(), minlength=IGNORE)[: len(found.probabilities)]
        totals = Thumbnails(source, _PREVIEW_SIDE).thin(window, shown | bands)
        totals |= {"counts": counts, "sums": np.array(json.dumps(levels.sums)), **sums}
        totals_name = self.piece(window, "totals.npz").name
        # The staging folder has a name of its own, since two workers may save one strip at once.
        with publishing(self.folder, self.folder / uuid.uuid4().hex, last=totals_name) as staging:
            for name in self.rasters:
                piece = self.piece(window, f"{name}.tif")
                (staging / piece.name).write_bytes(encode_piece(rasters[name]))
            np.savez(staging / totals_name, allow_pickle=False, **totals)
