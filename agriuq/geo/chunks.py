"""Compressing a raster's chunks as a TIFF stores them, and halving them for its overviews."""

import errno
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import imagecodecs
import numpy as np

from agriuq.config.schema import IGNORE, Colour
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.source import Pixels
from agriuq.geo.windows import CHUNK_SIDE

_SHAPE = CHUNK_SIDE, CHUNK_SIDE


@dataclass(frozen=True)
class StoredChunk:
    """The place in a file where the compressed bands of one chunk lie, one after the other."""

    file: Path
    offset: int
    sizes: Sequence[int]

    def bands(self) -> Iterator[bytes]:
        """Yield each compressed band."""
        with self.file.open("rb") as content:
            content.seek(self.offset)
            for size in self.sizes:
                yield content.read(size)


@dataclass(frozen=True)
class RasterFormat:
    """The bands of an output raster, and how each chunk of them is compressed."""

    bands: Sequence[str]
    """The description of each band."""
    dtype: str = "uint8"
    """`uint8`, whose nodata is 255, or `float32`, whose nodata is NaN."""
    colours: Sequence[Colour] = ()
    """The palette of a class map."""
    scales: Sequence[ByteScale] = ()
    """What each band's bytes stand for, in a raster of scaled bytes."""

    @property
    def nodata(self) -> float:
        """The value of an empty pixel."""
        return IGNORE if self.dtype == "uint8" else np.nan

    @property
    def predictor(self) -> int:
        """TIFF's number for what is compressed: values (1), or differences of bytes or floats."""
        if self.colours:
            return 1
        return 2 if self.dtype == "uint8" else 3

    @cached_property
    def blank(self) -> bytes:
        """A compressed band of nothing but nodata."""
        return self.encode(np.full(_SHAPE, self.nodata, self.dtype))

    def encode(self, band: Pixels) -> bytes:
        """Compress one band of a chunk `(height, width)`, padded with nodata to the full size."""
        if band.shape != _SHAPE:
            padding = [(0, CHUNK_SIDE - side) for side in band.shape]
            band = np.pad(band, padding, constant_values=self.nodata)
        band = np.ascontiguousarray(band, self.dtype)
        if self.predictor == 2:
            band = imagecodecs.delta_encode(band, axis=-1)
        elif self.predictor == 3:
            band = imagecodecs.floatpred_encode(band, axis=-1)
        # Noisy bands come out hardly smaller at a higher level.
        return bytes(imagecodecs.deflate_encode(band.tobytes(), level=1))

    def decode(self, content: bytes) -> Pixels:
        """Return the band that `encode` compressed, with its padding."""
        band = np.empty(_SHAPE, self.dtype)
        imagecodecs.deflate_decode(content, out=band.reshape(-1).view(np.uint8).data)
        if self.predictor == 2:
            return imagecodecs.delta_decode(band, axis=-1)
        return imagecodecs.floatpred_decode(band, axis=-1) if self.predictor == 3 else band

    def overview(self, quarters: Sequence[StoredChunk | None]) -> list[bytes]:
        """Return the compressed bands of the chunk that shows four chunks at half their size.

        `quarters` are in reading order, with None for a chunk that is all nodata.
        """
        half = CHUNK_SIDE // 2
        readers = {place: chunk.bands() for place, chunk in enumerate(quarters) if chunk}
        bands = []
        for _ in self.bands:
            band = np.full((2, half, 2, half), self.nodata, self.dtype)
            for place, reader in readers.items():
                try:
                    quarter = self.decode(next(reader))
                except imagecodecs.DeflateError as error:
                    chunk = quarters[place]
                    assert chunk
                    raise OSError(errno.EIO, "It is damaged; delete it", str(chunk.file)) from error
                band[place // 2, :, place % 2] = self._halve(quarter)
            bands.append(self.encode(band.reshape(_SHAPE)))
        return bands

    def _halve(self, band: Pixels) -> Pixels:
        """Return the mean of each 2 × 2 valid pixels or, in a class map, their commonest class."""
        if self.colours:
            return _mode(*(band[row::2, column::2].copy() for row in (0, 1) for column in (0, 1)))
        is_bytes = self.dtype == "uint8"
        valid = band != IGNORE if is_bytes else ~np.isnan(band)
        if valid.all():
            return (_block_sums(band, np.uint16) + 2) >> 2 if is_bytes else _block_sums(band) / 4
        counts = _block_sums(valid)
        means = _block_sums(np.where(valid, band, 0)) / counts.clip(1)
        return np.where(counts, means + 0.5 if is_bytes else means, self.nodata)


def _block_sums(band: Pixels, dtype: type = np.float32) -> Pixels:
    rows = np.add(band[::2], band[1::2], dtype=dtype)
    return np.asarray(rows[:, ::2] + rows[:, 1::2])


def _mode(a: Pixels, b: Pixels, c: Pixels, d: Pixels) -> Pixels:
    """Return the commonest valid value among four class maps. The earlier map wins a tie."""
    mode = a
    for candidate in (b, c, d):
        mode = np.where(mode == IGNORE, candidate, mode)
    for candidate, repeats in (
        (c, c == d),
        (b, (b == c) | (b == d)),
        (a, (a == b) | (a == c) | (a == d)),
    ):
        mode = np.where(repeats & (candidate != IGNORE), candidate, mode)
    return mode
