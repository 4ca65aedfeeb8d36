"""Reading the GeoTIFF maps that `predict` wrote, block by block."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.errors import RasterioError

from agriuq.calibration.conformal import Evidence
from agriuq.config.schema import IGNORE
from agriuq.errors import UserError
from agriuq.geo.raster_reading import gdal_settings, open_gdal
from agriuq.geo.resampling import GridShape
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.windows import Window
from agriuq.mapping.rasters import read_centres
from agriuq.progress import track
from agriuq.threads import thread_count
from agriuq.uncertainty import Floats

SIDE = 1024
"""The side of the blocks in which the maps are read, in pixels."""
_MAX_WORKERS = 3


@dataclass(frozen=True)
class MapReader:
    """A reader for one input's maps of classes, uncertainty, evidence and centres."""

    datasets: dict[str, Any]
    """The open rasterio datasets, under the keys `classes`, `uncertainty` and so on."""

    @property
    def shape(self) -> tuple[int, int]:
        """The maps' height and width in pixels."""
        height, width = self.datasets["classes"].shape
        return height, width

    @property
    def whole(self) -> Window:
        """The window that covers the maps."""
        return Window(0, 0, *self.shape)

    @property
    def workers(self) -> int:
        """How many threads should work on blocks, while the caller's thread alone reads them."""
        return min(thread_count(), _MAX_WORKERS)

    @property
    def has_evidence(self) -> bool:
        """Whether there is a map of evidence, which only a calibrated run writes."""
        return "evidence" in self.datasets

    def blocks(self, title: str | None = None) -> Iterator[Window]:
        """Yield the windows that tile the maps, leaving out those without data.

        With a `title`, a progress bar is shown.
        """
        blocks = self.whole.split(SIDE, SIDE)
        for block in track(title, blocks) if title else blocks:
            if self.classes(block).min() != IGNORE:
                yield block

    def classes(self, window: Window, shape: GridShape | None = None) -> NDArray[np.uint8]:
        """Read a window's predicted classes, at its own or a smaller shape. Nodata is `IGNORE`."""
        return self._read("classes", 1, window, out_shape=shape)

    def evidence(self, window: Window) -> Evidence:
        """Read a window's evidence `(classes, height, width)`.

        Evidence is the mean probability before temperature scaling, coded in one byte.
        """
        return self._read("evidence", None, window)

    def centres(self, index: int, window: Window) -> tuple[Floats, Floats]:
        """Read a window of a centre map and of the members' variance of it, with NaN on nodata.

        `index` is the class's place in the run's `centres`, which is not its label.
        """
        with _reading(self.datasets["centres"].name):
            return read_centres(self.datasets["centres"], index, window)

    def band(self, name: str, window: Window, shape: GridShape | None = None) -> Floats:
        """Read a window of the uncertainty band called `name`, at its own or a smaller shape.

        The result is 0 on nodata, and everywhere if the run has no such band.
        """
        dataset = self.datasets["uncertainty"]
        if name not in dataset.descriptions:
            return np.zeros(shape or window.shape, np.float32)
        index = dataset.descriptions.index(name)
        values = self._read("uncertainty", index + 1, window, out_shape=shape)
        if values.dtype == np.uint8:
            return ByteScale(dataset.scales[index], dataset.offsets[index]).decode(values, nodata=0)
        return np.asarray(np.nan_to_num(values, copy=False))

    def novel(self, window: Window) -> NDArray[np.bool_]:
        """Return a mask `(height, width)` of a window's out-of-distribution pixels."""
        return self.band("novelty", window) > 1

    def overview(self, step: int) -> NDArray[np.uint8]:
        """Read the whole class map at about every `step`-th pixel."""
        height, width = (math.ceil(length / step) for length in self.shape)
        return self.classes(self.whole, (height, width))

    def _read(self, name: str, band: int | None, window: Window, **options: Any) -> NDArray[Any]:
        spans = (window.top, window.bottom), (window.left, window.right)
        with _reading(self.datasets[name].name):
            return np.asarray(self.datasets[name].read(band, window=spans, **options))


@contextmanager
def open_maps(out: Path, stem: str) -> Iterator[MapReader]:
    """Open those of the maps `<stem>_*.tif` that exist in the folder `out`."""
    with gdal_settings(), ExitStack() as stack:
        datasets = {}
        for name in ("classes", "uncertainty", "evidence", "centres"):
            if (path := out / f"{stem}_{name}.tif").exists():
                with _reading(path):
                    datasets[name] = stack.enter_context(open_gdal(path.absolute()))
        yield MapReader(datasets)


@contextmanager
def _reading(path: object) -> Iterator[None]:
    """Turn a rasterio error inside the block into a `UserError` that names the file."""
    try:
        yield
    except RasterioError as error:
        raise UserError(f"{path} is damaged. Delete it, and repeat the command.") from error
