"""A digest of a raster's content, by which its maps are known to be up to date."""

import uuid
from contextlib import suppress
from pathlib import Path

from rasterio.errors import RasterioError

from agriuq.digests import bytes_digest, file_digest
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import forget_sample, open_gdal


def content_digest(path: Path) -> str:
    """Return a digest of the bytes of all files that a raster is read from.

    Those are the file, its sidecars, and the sources of a VRT at any depth. Names and times do not
    count. A source that is no local file cannot be checked, so its raster never gets the same
    digest twice.
    """
    forget_sample()
    with open_raster(path) as raster:
        waiting = list(raster.files)
        has_sources = raster.dataset.driver == "VRT"
        digests: dict[Path, bytes] = {}
        while waiting:
            file = waiting.pop()
            if not file.is_file():
                return uuid.uuid4().hex
            if file.resolve() in digests:
                continue
            digests[file.resolve()] = bytes.fromhex(file_digest(file))
            if has_sources:
                # A sidecar, such as a world file, is no raster.
                with suppress(RasterioError), open_gdal(file) as source:
                    waiting += map(Path, source.files)
    return bytes_digest(*digests.values())
