"""Storing a band of floats in one byte a pixel, with GDAL's scale and offset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE

TOP_BYTE = IGNORE - 1
"""The highest byte that stands for a value. The one above it is nodata."""


@dataclass(frozen=True)
class ByteScale:
    """The meaning of a band's bytes: a value is `offset` + `scale` × its byte."""

    scale: float
    offset: float = 0

    @classmethod
    def between(cls, low: float, high: float) -> "ByteScale":
        """Return the finest scale that reaches from `low` to `high`."""
        return cls((high - low) / TOP_BYTE, low)

    def encode(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return the nearest byte for each value, and the nodata byte for NaN."""
        return as_bytes((values - np.float32(self.offset)) / np.float32(self.scale))

    def decode(self, codes: NDArray[np.uint8], nodata: float) -> NDArray[np.float32]:
        """Return the value of each byte, and `nodata` for the nodata byte."""
        values = np.append(self.offset + self.scale * np.arange(TOP_BYTE + 1), nodata)
        return values.astype(np.float32).take(codes)


def as_bytes(codes: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Round numbers to the bytes from 0 to `TOP_BYTE`, with the nodata byte for NaN."""
    rounded = np.asarray(np.rint(codes))
    rounded.clip(0, TOP_BYTE, out=rounded)
    rounded[np.isnan(rounded)] = IGNORE
    return rounded.astype(np.uint8)
