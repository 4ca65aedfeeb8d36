"""The record of the images that labels were drawn on, by which another flight is refused.

It lies beside the check windows. It holds samples of the pixels and no digest of the file, because
a flight stays the same when QGIS adds overviews, or when it is compressed or decoded another way.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioError

from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.digests import file_digest
from agriuq.errors import UserError
from agriuq.files import file_state, write_json
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource, unreadable
from agriuq.geo.windows import Window

_MOSAIC = "orthomosaic"
"""The name of an orthomosaic in the record, which lets its file be renamed."""
_PATCHES_A_SIDE, _PATCH_SIDE = 12, 16
_TOLERANCE = 0.03
"""How far a patch's mean may be off, as a share of the image's usual value."""
_MOST_CHANGED = 0.02
"""The share of the patches that may be off by more."""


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


@dataclass(frozen=True)
class FlightRecord:
    """The samples of the labelled images, for the check windows in the file or folder `windows`."""

    windows: Path

    @property
    def file(self) -> Path:
        """The record's file, which need not exist."""
        return self.windows.with_name(f"{self.windows.name.removesuffix('.gpkg')}.flight.json")

    def lacking(self, images: Iterable[FieldImage]) -> list[FieldImage]:
        """Return those of the images that are not recorded, each once."""
        entries = self._read()
        return list({_key(i): i for i in images if _key(i) not in entries}.values())

    def add(self, images: Iterable[FieldImage]) -> None:
        """Record those of the images that are not recorded yet."""
        new = {
            _key(image): {"digest": _digest(image), "sample": asdict(PixelSample.of(image.path))}
            for image in self.lacking(images)
        }
        if new:
            write_json(self.file, {**self._read(), **new}, indent=None)

    def require_same(self, images: Iterable[FieldImage]) -> None:
        """Raise `UserError` if one of the images is not the one that was recorded for its name."""
        entries = self._read()
        for image in (image for image in images if _key(image) in entries):
            with expecting("flight record", self.file):
                entry = entries[_key(image)]
                if entry["digest"] and entry["digest"] == _digest(image):
                    continue
                if PixelSample(**entry["sample"]).matches(PixelSample.of(image.path)):
                    continue
            raise UserError(
                f"{image.path} is not the image that {self.windows} and the labels beside it were "
                "drawn on: its pixels or its place differ. Give the original, or label this flight "
                f"in a new project or config. If it is the same flight, delete {self.file}."
            )

    def _read(self) -> Mapping[str, Any]:
        with expecting("flight record", self.file):
            return dict(read_json(self.file)) if self.file.exists() else {}


def _key(image: FieldImage) -> str:
    return _MOSAIC if image.is_mosaic else image.name


def _digest(image: FieldImage) -> str | None:
    """Return a digest of a photo's file, which recognises it without decoding it."""
    return None if image.is_mosaic else _file_digest(image.path, file_state(image.path))


@lru_cache(4096)
def _file_digest(path: Path, _state: object) -> str:
    return file_digest(path)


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
