"""A flight: an orthomosaic with its date, and what recognises it under any name."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioError

from agriuq.dates import date_in_name, date_of
from agriuq.digests import bytes_digest, file_digest
from agriuq.errors import printable
from agriuq.files import file_state
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource, forget_sample, open_gdal, unreadable
from agriuq.geo.windows import Window

_PATCHES_A_SIDE, _PATCH_SIDE = 12, 16
_TOLERANCE = 0.03
"""How far a patch's mean may be off, as a share of the image's usual value."""
_MOST_CHANGED = 0.02
"""The share of the patches that may be off by more."""


@dataclass(frozen=True)
class Flight:
    """An orthomosaic's file, with its date if its name or a folder's gives one."""

    path: Path
    day: date | None

    @classmethod
    def of(cls, path: Path, root: Path | None = None) -> "Flight":
        """Return the flight in a file, whose folders below a `root` may give the date too."""
        return cls(path, date_of(path, root) if root else date_in_name(path.stem))

    @property
    def name(self) -> str:
        """Its folder's and its file's name, since many programs name all orthomosaics alike."""
        return printable(f"{self.path.absolute().parent.name}/{self.path.name}")

    @cached_property
    def digest(self) -> str:
        """The `content_digest` of all the files that it is read from."""
        return content_digest(self.path)

    @cached_property
    def sample(self) -> "PixelSample":
        """Its sampled pixels, which stay when QGIS adds overviews or the file is recompressed."""
        return PixelSample.of(self.path)


@dataclass(frozen=True)
class PixelSample:
    """An image's grid, and the means of its first three bands in small patches all over it."""

    shape: list[int]
    corners: list[list[float]]
    """The map coordinates of its top left and bottom right corners."""
    means: list[list[float]]
    """The means `(patches, bands)`."""
    textured: list[bool]
    """Whether each patch varies, as nodata does not."""

    @classmethod
    def of(cls, path: Path) -> "PixelSample":
        """Return the sample of an image file."""
        return _read_sample(path, file_state(path))

    def matches(self, other: "PixelSample") -> bool:
        """Tell whether both are of the same picture, at the same place."""
        pixel = np.linalg.norm(np.diff(self.corners, axis=0)) / np.linalg.norm(self.shape)
        moved = np.abs(np.subtract(self.corners, other.corners)).max() > pixel / 2
        if moved or self.shape != other.shape or np.shape(self.means) != np.shape(other.means):
            return False
        compared = np.logical_or(self.textured, other.textured)
        if not compared.any():
            return self.means == other.means
        own, others = np.array(self.means)[compared], np.array(other.means)[compared]
        changed = (np.abs(own - others) > _TOLERANCE * np.median(np.abs(own))).any(1)
        return bool(changed.mean() <= _MOST_CHANGED)


@lru_cache(64)
def _read_sample(path: Path, _state: object) -> PixelSample:
    with open_raster(path) as raster:
        dataset = raster.dataset
        starts = [np.linspace(0, n, _PATCHES_A_SIDE + 2)[1:-1].astype(int) for n in dataset.shape]
        windows = (
            Window(top, left, top + _PATCH_SIDE, left + _PATCH_SIDE).intersection(raster.whole)
            for top, left in product(*starts)
        )
        patches = [_read_patch(raster, window) for window in windows]
        corners = [list(dataset.transform @ at) for at in ((0, 0), dataset.shape[::-1])]
        shape = list(dataset.shape)
    means = [[float(f"{band.mean():.5g}") for band in patch] for patch in patches]
    return PixelSample(shape, corners, means, [bool(np.ptp(patch[0])) for patch in patches])


def _read_patch(raster: RasterSource, window: Window) -> NDArray[np.float64]:
    """Return up to three bands `(bands, height, width)` as stored, whatever counts as nodata."""
    spans = (window.top, window.bottom), (window.left, window.right)
    try:
        values = raster.dataset.read(raster.dataset.indexes[:3], window=spans)
    except RasterioError as error:
        raise unreadable(raster.path, error) from error
    return np.asarray(np.nan_to_num(values.astype(float)).clip(-1e30, 1e30))


def content_digest(path: Path) -> str:
    """Return a digest of the bytes of all files that a raster is read from.

    Those are the file, its sidecars, and the sources of a VRT at any depth. Names and times do not
    count. A source that is no local file cannot be checked, so its raster never gets the same
    digest twice.
    """
    with open_raster(path) as raster:
        waiting = list(raster.files)
        has_sources = raster.dataset.driver == "VRT"
        digests: dict[Path, bytes] = {}
        while waiting:
            file = waiting.pop()
            if not file.is_file():
                forget_sample()
                return uuid.uuid4().hex
            if file.resolve() in digests:
                continue
            digests[file.resolve()] = bytes.fromhex(file_digest(file))
            if has_sources:
                # A sidecar, such as a world file, is no raster.
                with suppress(RasterioError), open_gdal(file) as source:
                    waiting += map(Path, source.files)
        if digests.keys() != {file.resolve() for file in raster.files}:
            forget_sample()  # It is kept until one of the raster's own files changes.
    return bytes_digest(*digests.values())
