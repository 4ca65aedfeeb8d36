"""Compressing a raster's chunks, in any order and process, and joining them into one GeoTIFF.

The chunks are copied as they are, so each pixel is compressed only once, and an empty chunk costs a
few bytes. GDAL supplies the tags, and Pillow packs them. No TIFF library puts chunks that are
already compressed into the order of a cloud-optimised GeoTIFF, so that is done here.
"""

import errno
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import rasterio
from PIL import TiffImagePlugin as tiff
from PIL.TiffTags import ASCII, LONG, LONG8

from agriuq.config.schema import IGNORE, Colour
from agriuq.geo.raster_reading import open_gdal
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.source import ImageSource, Pixels
from agriuq.geo.windows import CHUNK_SIDE
from agriuq.threads import map_ahead, thread_count

_Tags = Mapping[int, tuple[int, Any]]
"""TIFF's number for the type of each tag, and its value, by the tag's number."""

_SMALLEST_OVERVIEW = 512
"""Overviews are added until the last one's longer side is at most this."""
_CLASSIC_BYTES = 2**32 - 2**26
"""The most data for a classic TIFF, whose offsets have 32 bits. More makes a BigTIFF."""
_SUBFILE_TYPE, _FIRST_PRIVATE_TAG, _GDAL_METADATA, _GDAL_NODATA = 254, 32768, 42112, 42113
"""The numbers of the tags that Pillow has no name for."""
_METADATA_END = b"</GDALMetadata>"
_TILE_INTERLEAVE = b'  <Item name="INTERLEAVE" domain="IMAGE_STRUCTURE">TILE</Item>\n'
"""How GDAL declares bands that alternate chunk by chunk. It can write that only from 3.11 on."""
_LEADER, _TRAILER = 4, 4
_FLAT_SHARE = 0.1
"""A band is flat if less than this share of its pixels differs from their neighbours."""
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
    with_overviews: bool = True
    """False for a raster that only agriuq reads."""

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
        return self.encode(np.full((1, 1), self.nodata, self.dtype))

    def encode(self, band: Pixels) -> bytes:
        """Compress one band of a chunk `(height, width)`, padded with nodata to the full size."""
        is_padded = band.shape != _SHAPE
        if is_padded:
            padding = [(0, CHUNK_SIDE - side) for side in band.shape]
            band = np.pad(band, padding, constant_values=self.nodata)
        band = np.ascontiguousarray(band, self.dtype)
        if self.predictor == 2:
            band = _differences(band)
        elif self.predictor == 3:
            band = imagecodecs.floatpred_encode(band, axis=-1)
        # Both write deflate. zlib-ng is ten times as fast on a flat band, but packs less well.
        if not is_padded and (self.colours or np.count_nonzero(band) < _FLAT_SHARE * band.size):
            return bytes(imagecodecs.zlibng_encode(band.tobytes(), level=1))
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


Chunks = Mapping[tuple[int, int], StoredChunk]
"""The chunks that hold data, by their row and column on the grid of chunks."""


@dataclass(frozen=True)
class _Level:
    """The raster at one resolution: in full, or as an overview."""

    height: int
    width: int
    chunks: Chunks

    @property
    def places(self) -> Iterator[tuple[int, int]]:
        """The row and column of every chunk, empty or not, in reading order."""
        rows, columns = (math.ceil(side / CHUNK_SIDE) for side in (self.height, self.width))
        return product(range(rows), range(columns))

    def sizes(self, raster: RasterFormat) -> np.ndarray:
        """Return the bytes of each band of each chunk, `(chunks, bands)`."""
        blank = len(raster.bands) * [len(raster.blank)]
        chunks = map(self.chunks.get, self.places)
        return np.array([chunk.sizes if chunk else blank for chunk in chunks], np.int64)


def write_raster(path: Path, raster: RasterFormat, chunks: Chunks, source: ImageSource) -> None:
    """Write a raster on the source's grid from its chunks.

    It is a cloud-optimised GeoTIFF (COG) if the source has a georeference and the format wants
    overviews, and a tiled TIFF without them otherwise.
    """
    levels = [_Level(source.height, source.width, chunks)]
    overview_files: list[Path] = []
    has_overviews = source.georeference and raster.with_overviews
    while has_overviews and max(levels[-1].height, levels[-1].width) > _SMALLEST_OVERVIEW:
        overview_files.append(path.with_suffix(f".overview{len(levels)}"))
        levels.append(_halved(levels[-1], raster, overview_files[-1]))
    tags = _tags_from_gdal(path, raster, source.georeference)
    with path.open("wb") as file:
        file.write(_front(tags, levels, raster))
        for level in reversed(levels):
            for chunk in map(level.chunks.get, level.places):
                for band in chunk.bands() if chunk else len(raster.bands) * [raster.blank]:
                    file.writelines([struct.pack("<I", len(band)), band, band[-_TRAILER:]])
    for overview_file in overview_files:
        overview_file.unlink()


def _halved(level: _Level, raster: RasterFormat, file: Path) -> _Level:
    """Return the next overview of a level, with its chunks stored in `file`."""

    def overview(place: tuple[int, int]) -> list[bytes]:
        rows, columns = ((2 * index, 2 * index + 1) for index in place)
        return raster.overview([level.chunks.get(quarter) for quarter in product(rows, columns)])

    places = sorted({(row // 2, column // 2) for row, column in level.chunks})
    chunks = {}
    with file.open("wb") as content:
        for place, bands in zip(places, map_ahead(overview, places, thread_count()), strict=True):
            chunks[place] = StoredChunk(file, content.tell(), list(map(len, bands)))
            content.writelines(bands)
    return _Level(math.ceil(level.height / 2), math.ceil(level.width / 2), chunks)


def _tags_from_gdal(path: Path, raster: RasterFormat, georeference: Mapping[str, Any]) -> _Tags:
    """Return the raster's tags, from a file of one pixel that GDAL writes at `path`.

    Any sidecar that GDAL needs for an unusual CRS then lies beside the raster, too.
    """
    if "gcps" in georeference:
        georeference = {**georeference, "crs": georeference["crs"] or rasterio.CRS()}
    profile = {
        "driver": "GTiff",
        "width": 1,
        "height": 1,
        "count": len(raster.bands),
        "dtype": raster.dtype,
        "nodata": raster.nodata,
        "tiled": True,
        "blockxsize": CHUNK_SIDE,
        "blockysize": CHUNK_SIDE,
        "interleave": "band",
        "compress": "deflate",
        "predictor": raster.predictor,
        "sparse_ok": True,
        "endianness": "little",
        # Without this, a fourth band of bytes would be taken for alpha.
        "photometric": "palette" if raster.colours else "minisblack",
    }
    with open_gdal(path, "w", **profile, **georeference) as dataset:
        dataset.descriptions = tuple(raster.bands)
        if raster.colours:
            dataset.write_colormap(1, dict(enumerate((*rgb, 255) for rgb in raster.colours)))
        if raster.scales:
            dataset.scales = [band.scale for band in raster.scales]
            dataset.offsets = [band.offset for band in raster.scales]
    # GDAL only logs a write that fails on closing, as on a full disk, so it must open the file.
    with open_gdal(path), path.open("rb") as file:
        directory = tiff.ImageFileDirectory_v2(file.read(8))
        file.seek(directory.next)
        directory.load(file)
    # Pillow reads text as Latin-1, and writes more than ASCII only if it is given as bytes.
    tags = {
        tag: (directory.tagtype[tag], value.encode("latin-1") if isinstance(value, str) else value)
        for tag, value in directory.items()
    }
    if len(raster.bands) > 1:
        metadata = tags[_GDAL_METADATA][1].replace(_METADATA_END, _TILE_INTERLEAVE + _METADATA_END)
        tags[_GDAL_METADATA] = ASCII, metadata
    return tags


def _ghost_area(raster: RasterFormat) -> bytes:
    """Return the text after the header by which GDAL knows a COG, padded to an even length."""
    lines = [
        "LAYOUT=IFDS_BEFORE_DATA",
        "BLOCK_ORDER=ROW_MAJOR",
        "BLOCK_LEADER=SIZE_AS_UINT4",
        "BLOCK_TRAILER=LAST_4_BYTES_REPEATED",
        *(["INTERLEAVE=BAND"] if len(raster.bands) > 1 else []),
        "KNOWN_INCOMPATIBLE_EDITION=NO",
        " ",  # It leaves room for a YES.
    ]
    layout = "\n".join(lines)
    area = f"GDAL_STRUCTURAL_METADATA_SIZE={len(layout):06} bytes\n{layout}".encode()
    return area + bytes(len(area) % 2)


def _front(tags: _Tags, levels: list[_Level], raster: RasterFormat) -> bytes:
    """Return all that comes before the chunks: the header, and a directory for each level."""
    sizes = [level.sizes(raster) for level in levels]
    spaces = [level_sizes + _LEADER + _TRAILER for level_sizes in sizes]
    big = sum(int(space.sum()) + 8 * space.size for space in spaces) > _CLASSIC_BYTES
    overview_tags = {tag: tags[tag] for tag in tags if tag < _FIRST_PRIVATE_TAG}
    overview_tags |= {_SUBFILE_TYPE: (LONG, 1), _GDAL_NODATA: tags[_GDAL_NODATA]}
    ghost_area = _ghost_area(raster)

    def packed(data_start: int) -> bytes:
        front = _header(len(_header(0, big)) + len(ghost_area), big) + ghost_area
        for index, level in enumerate(levels):
            start = data_start + sum(int(space.sum()) for space in spaces[index + 1 :])
            ends = start + spaces[index].cumsum().reshape(sizes[index].shape)
            offsets = ends - _TRAILER - sizes[index]
            # The data goes chunk by chunk, and the directory lists it band by band.
            level_tags = {
                **(overview_tags if index else tags),
                tiff.IMAGEWIDTH: (LONG, level.width),
                tiff.IMAGELENGTH: (LONG, level.height),
                tiff.TILEOFFSETS: (LONG8 if big else LONG, offsets.T.ravel().tolist()),
                tiff.TILEBYTECOUNTS: (LONG, sizes[index].T.ravel().tolist()),
            }
            front += _directory(level_tags, len(front), level is levels[-1], big)
        return front

    return packed(len(packed(0)))  # Its length does not depend on the offsets in it.


def _header(first_directory: int, big: bool) -> bytes:
    """Return the first bytes of a little-endian TIFF, or of a BigTIFF if it is `big`."""
    if big:
        return struct.pack("<2sHHHQ", b"II", 43, 8, 0, first_directory)
    return struct.pack("<2sHI", b"II", 42, first_directory)


def _directory(tags: _Tags, start: int, is_last: bool, big: bool) -> bytes:
    """Return an image file directory (IFD) for the offset `start`, with the values of its tags.

    Unless it `is_last`, the next directory must follow it at once.
    """
    directory = tiff.ImageFileDirectory_v2(_header(0, big))
    for tag, (kind, value) in tags.items():
        directory.tagtype[tag], directory[tag] = kind, value
    packed = bytearray(directory.tobytes(start))
    if not is_last:  # Pillow leaves the link to the next one empty. It follows the last entry.
        word, link = ("<Q", 8 + 20 * len(tags)) if big else ("<I", 2 + 12 * len(tags))
        struct.pack_into(word, packed, link, start + len(packed))
    return bytes(packed)


def _differences(band: Pixels) -> Pixels:
    """Return each byte less the one to its left, ten times as fast as imagecodecs does."""
    differences, flat = np.empty_like(band), band.reshape(-1)
    np.subtract(flat[1:], flat[:-1], out=differences.reshape(-1)[1:])
    differences[:, 0] = band[:, 0]
    return differences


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
