"""Predicting an input block by block, into compressed strips that survive an interruption."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from agriuq.calibration.conformal import Doubles, as_evidence, cover_sums
from agriuq.config.schema import IGNORE
from agriuq.errors import ClusterError
from agriuq.files import publishing
from agriuq.geo.raster_writing import Chunks, StoredChunk
from agriuq.geo.source import ImageSource, Pixels, Valid
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.windows import CHUNK_SIDE, Window
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.mapping.preview import blank_thumbnails, preview_maps
from agriuq.mapping.rasters import Formats, raster_values
from agriuq.mapping.staging import JOB
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.threads import map_ahead, thread_count

_MAX_WRITERS = 4


@dataclass(eq=False)
class MapTotals:
    """The sums over a part of an input's maps, from which its summary follows."""

    counts: np.ndarray
    """The number of pixels of each class."""
    uncertainty: MeanUncertainty
    evidence: Doubles
    """The `cover_sums` `(2, classes)` of the evidence raster, or zeros if none is written."""

    @classmethod
    def empty(cls, classes: int) -> "MapTotals":
        """Return the totals of no pixel."""
        return cls(np.zeros(classes, np.int64), MeanUncertainty(), np.zeros((2, classes)))

    @classmethod
    def of(cls, chunk: WindowPrediction, within: Valid) -> "MapTotals":
        """Return the totals of the pixels `within` a chunk, but the uncertainty of all of it."""
        prediction = chunk.prediction
        totals = cls.empty(len(prediction.probabilities))
        totals.counts += np.bincount(prediction.classes[within], minlength=len(totals.counts))
        totals.uncertainty.update(prediction)
        if chunk.uncalibrated is not None:
            totals.evidence += cover_sums(as_evidence(chunk.uncalibrated[:, within]))
        return totals

    def merge(self, other: "MapTotals") -> None:
        """Add the totals of another part to these."""
        self.counts += other.counts
        self.uncertainty.merge(other.uncertainty)
        self.evidence += other.evidence


@dataclass(frozen=True, eq=False)
class EncodedChunk:
    """All that the outputs keep of one chunk's prediction."""

    window: Window
    bands: list[bytes]
    """The compressed bands of all rasters, in the order of their formats."""
    totals: MapTotals
    thumbnails: dict[str, Pixels]


def encode_chunk(chunk: WindowPrediction, formats: Formats, thumbnails: Thumbnails) -> EncodedChunk:
    """Compress one chunk's prediction, and take its totals and its pixels of the thumbnails."""
    prediction = chunk.prediction
    values = raster_values(chunk, formats)
    totals = MapTotals.empty(len(prediction.probabilities))
    totals.counts += np.bincount(prediction.classes.ravel(), minlength=IGNORE)[: len(totals.counts)]
    totals.uncertainty.update(prediction)
    if "evidence" in values:
        totals.evidence += cover_sums([codes.ravel() for codes in values["evidence"]])
    return EncodedChunk(
        window=chunk.window,
        bands=[raster.encode(band) for name, raster in formats.items() for band in values[name]],
        totals=totals,
        thumbnails=thumbnails.subsample(chunk.window, preview_maps(prediction)),
    )


@dataclass(frozen=True, eq=False)
class SavedMaps:
    """A whole input's maps, as its saved strips hold them."""

    chunks: dict[str, Chunks]
    """The chunks of each raster, by its name."""
    totals: MapTotals
    thumbnails: Thumbnails


@dataclass(frozen=True)
class BlockStore:
    """A folder with two files for each finished strip: its compressed chunks, and their record."""

    folder: Path
    formats: Formats
    job: bytes
    """The content of the folder's `job.json`, which says what its blocks depend on."""

    def missing(self, window: Window) -> Iterator[Window]:
        """Yield each stretch of consecutive strips in `window` that is not saved yet.

        `window` is a panel, or some of a panel's strips.
        """
        for done, group in groupby(window.strips(), self._is_done):
            if not done:
                stretch = list(group)
                yield replace(stretch[0], bottom=stretch[-1].bottom)

    def fill(self, predictor: Predictor, source: ImageSource, window: Window) -> Iterator[Window]:
        """Predict and save the missing strips of `window`, and yield each once it is saved.

        Threads compress the finished chunks while the model works on the next.
        """
        thumbnails = blank_thumbnails(predictor, source)
        encode = partial(encode_chunk, formats=self.formats, thumbnails=thumbnails)
        # A chunk that waits for a writer takes about as much memory as a tile.
        room = predictor.sliding_window(source).tiles_at_once - 1
        writers = min(thread_count(), _MAX_WRITERS, room)
        for stretch in list(self.missing(window)):
            predicted = (chunk for _, chunk in predictor.block(source, stretch))
            encoded = map_ahead(lambda chunk: encode(chunk) if chunk else None, predicted, writers)
            for strip in stretch.strips():
                chunks = filter(None, islice(encoded, len(strip.chunks())))
                self._save(strip, chunks, len(predictor.class_names), thumbnails)
                yield strip

    def read(
        self, predictor: Predictor, source: ImageSource, panels: Sequence[Window]
    ) -> SavedMaps:
        """Gather the records of all strips, which must all be finished."""
        chunks: dict[str, dict[tuple[int, int], StoredChunk]] = {name: {} for name in self.formats}
        totals = MapTotals.empty(len(predictor.class_names))
        thumbnails = blank_thumbnails(predictor, source)
        for strip in (strip for panel in panels for strip in panel.strips()):
            with np.load(self._record(strip)) as record:
                sums = MeanUncertainty(
                    int(record["counts"].sum()), json.loads(record["sums"].item())
                )
                totals.merge(MapTotals(record["counts"], sums, record["evidence"]))
                thumbnails.place(strip, {name: record[name] for name in thumbnails})
                for name, column, stored in self._stored_chunks(record):
                    chunks[name][strip.top // CHUNK_SIDE, column] = stored
        return SavedMaps(dict(chunks), totals, thumbnails)

    def _stored_chunks(self, record: Mapping[str, Any]) -> Iterator[tuple[str, int, StoredChunk]]:
        """Yield the raster's name, the column and the place on disk of each chunk of a strip."""
        file, offset = self.folder / record["chunks"].item(), 0
        for column, sizes in zip(record["columns"].tolist(), record["sizes"].tolist(), strict=True):
            remaining = iter(sizes)
            for name, raster in self.formats.items():
                stored = StoredChunk(file, offset, list(islice(remaining, len(raster.bands))))
                offset += sum(stored.sizes)
                yield name, column, stored

    def _record(self, strip: Window) -> Path:
        return self.folder / f"{strip.top}_{strip.left}.npz"

    def _is_done(self, strip: Window) -> bool:
        if not self._record(strip).exists():
            return False
        with np.load(self._record(strip)) as record:
            file: Path = self.folder / record["chunks"].item()
            return file.exists() and file.stat().st_size == int(record["sizes"].sum())

    def _save(
        self, strip: Window, chunks: Iterable[EncodedChunk], classes: int, thumbnails: Thumbnails
    ) -> None:
        """Write one strip's chunks, and last its record, which marks it as finished."""
        # The names are unique, since two workers may save one strip at once.
        name = f"{strip.top}_{strip.left}_{uuid.uuid4().hex}"
        record_name, file_name = self._record(strip).name, f"{name}.chunks"
        totals = MapTotals.empty(classes)
        columns, sizes = [], []
        with publishing(self.folder, self.folder / name, last=record_name) as staging:
            with (staging / file_name).open("wb") as file:
                for chunk in chunks:
                    file.writelines(chunk.bands)
                    columns.append(chunk.window.left // CHUNK_SIDE)
                    sizes.append(list(map(len, chunk.bands)))
                    totals.merge(chunk.totals)
                    thumbnails.place(chunk.window, chunk.thumbnails)
            record: dict[str, Any] = {
                "chunks": file_name,
                "columns": columns,
                "sizes": sizes,
                "counts": totals.counts,
                "sums": json.dumps(totals.uncertainty.sums),
                "evidence": totals.evidence,
            }
            np.savez(staging / record_name, allow_pickle=False, **record, **thumbnails.cut(strip))
            # A Dask worker can outlive its command, while another command takes the folder over.
            if (self.folder / JOB).read_bytes() != self.job:
                raise ClusterError(f"Another agriuq command has taken over {self.folder}.")
