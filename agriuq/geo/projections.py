"""Local coordinate reference systems (CRS), and the `.prj` file beside a raster."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS
from rasterio.errors import CRSError

from agriuq.errors import UserError

LOCAL_METRES = CRS.from_wkt('LOCAL_CS["Local coordinates",UNIT["metre",1]]')
_MAX_PRJ_BYTES = 2**16


def is_local(crs: CRS | None) -> bool:
    """Tell whether a CRS is local: a plane with no place on the globe, as without GNSS."""
    return crs is not None and crs.to_wkt().startswith(("LOCAL_CS", "ENGCRS"))


def metres_per_unit(crs: CRS) -> float | None:
    """Return the length of a local CRS's unit, or None if the CRS names no unit of length."""
    unit, metres = crs.units_factor
    return None if unit.lower() in ("unknown", "degree") else float(metres)


def crs_name(crs: CRS | None) -> str:
    """Return what a message calls a CRS."""
    if not crs:
        return "no CRS"
    return "a local CRS" if is_local(crs) else str(crs)


def adopt_prj(path: Path, dataset: Any) -> list[Path]:
    """Give a rasterio dataset without a CRS that of the `.prj` beside it, and list the file used.

    GDAL reads the world file of a TIFF, JPEG or PNG, but not the `.prj` that comes with it.
    """
    if dataset.crs or dataset.transform.is_identity:
        return []
    names = (stem + suffix for stem in (path.name, path.stem) for suffix in (".prj", ".PRJ"))
    file = next(filter(Path.is_file, map(path.absolute().with_name, names)), None)
    if file is None:
        return []
    with file.open(encoding="utf-8-sig", errors="replace") as content:
        crs = _parse_prj(content.read(_MAX_PRJ_BYTES).strip())
    if crs and not (crs.is_geographic and np.abs(dataset.bounds).max() > 360):
        dataset._crs = crs  # rasterio's setter would write to the file.
        return [file]
    if file.with_suffix(".shp").exists():  # The file is that Shapefile's.
        return []
    fault = "is in degrees, which its coordinates are not" if crs else "holds no CRS as WKT"
    raise UserError(
        f"{file}, the CRS of {path.name}, {fault}. Replace or delete it, or assign the raster's "
        "CRS in QGIS."
    )


@lru_cache(16)
def _parse_prj(text: str) -> CRS | None:
    """Return the CRS of a WKT text, under its EPSG code if it has one, or None if it is no WKT."""
    try:
        crs = CRS.from_wkt(text)
    except CRSError:
        return None
    code = crs.to_epsg(confidence_threshold=100)
    return CRS.from_epsg(code) if code else crs
