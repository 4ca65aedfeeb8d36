"""Reading and writing a TIFF's image file directories (IFDs), which hold its tags.

No TIFF library puts chunks that are already compressed into the order of a cloud-optimised GeoTIFF.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 11: 4, 12: 8, 16: 8}
_LONG, _LONG8 = 4, 16


class Tag(IntEnum):
    """The numbers of the tags that differ between a raster and its overviews."""

    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    TILE_OFFSETS = 324
    TILE_BYTE_COUNTS = 325
    GDAL_METADATA = 42112
    GDAL_NODATA = 42113


@dataclass(frozen=True)
class Field:
    """The value of one tag: TIFF's number for its type, and its little-endian bytes."""

    type: int
    content: bytes

    @classmethod
    def of(cls, numbers: ArrayLike, wide: bool = False) -> "Field":
        """Return a field of unsigned integers, of 64 bits if they are `wide`, and else of 32."""
        content = np.asarray(numbers, "<u8" if wide else "<u4").tobytes()
        return cls(_LONG8 if wide else _LONG, content)


def header(first_directory: int, big: bool) -> bytes:
    """Return the first bytes of a little-endian TIFF, or of a BigTIFF if it is `big`."""
    if big:
        return struct.pack("<2sHHHQ", b"II", 43, 8, 0, first_directory)
    return struct.pack("<2sHI", b"II", 42, first_directory)


def read_directory(tiff: bytes) -> dict[int, Field]:
    """Return the fields of a little-endian classic TIFF's first directory, by their tags."""
    (start,) = struct.unpack_from("<I", tiff, 4)
    (count,) = struct.unpack_from("<H", tiff, start)
    fields = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind, length, offset = struct.unpack_from("<HHII", tiff, entry)
        size = length * _TYPE_SIZES[kind]
        first = offset if size > 4 else entry + 8
        fields[tag] = Field(kind, tiff[first : first + size])
    return fields


def pack_directory(fields: Mapping[int, Field], start: int, is_last: bool, big: bool) -> bytes:
    """Return a directory for the offset `start`, followed by the values that do not fit into it.

    Unless it `is_last`, the next directory must follow it at once.
    """
    word = struct.Struct("<Q" if big else "<I")
    entries = struct.pack("<Q" if big else "<H", len(fields))
    values_start = start + len(entries) + len(fields) * (4 + 2 * word.size) + word.size
    values = b""
    for tag, field in sorted(fields.items()):
        entries += struct.pack("<HH", tag, field.type)
        entries += word.pack(len(field.content) // _TYPE_SIZES[field.type])
        if len(field.content) <= word.size:
            entries += field.content.ljust(word.size, b"\0")
        else:
            entries += word.pack(values_start + len(values))
            values += field.content + bytes(len(field.content) % 2)  # Offsets must be even.
    return entries + word.pack(0 if is_last else values_start + len(values)) + values
