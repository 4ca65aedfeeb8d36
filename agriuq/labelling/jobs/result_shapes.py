"""The spray map's patches and the scouting walk's stops, as the page draws them."""

import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from rasterio import Affine

from agriuq.geo.grid import GeoGrid, Shapes, apply_affine, reproject
from agriuq.geo.images import open_raster
from agriuq.geo.vector_reading import list_layers, read_layer
from agriuq.labelling.jobs.site import JobSite

DrawnJob = Literal["spray", "scout"]
_MOST_CELLS = 50_000
"""The number of spray cells that are traced. More are drawn in groups."""


def result_shapes(site: JobSite, name: DrawnJob) -> list[dict[str, Any]]:
    """Return a job's labelled shapes in the shown flight's pixels, or none if it has no result."""
    stem = site.stem(name)
    file = site.maps / f"{stem}_{name}.{'tif' if name == 'spray' else 'geojson'}"
    if not (stem and site.grid and file.exists()):
        return []
    if name == "spray":
        return [_describe(None, patch) for patch in _patches(file, site.grid)]
    stops = read_layer(list_layers(file)[0])
    points = apply_affine(~site.grid.transform, reproject(stops.shapes, stops.crs, site.grid.crs))
    return [_describe(str(number), point) for number, point in enumerate(points, 1)]


def _describe(label: str | None, shape: shapely.Geometry) -> dict[str, Any]:
    return {"label": label, "area": shapely.geometry.mapping(shape)}


def _patches(file: Path, grid: GeoGrid) -> Shapes:
    """Return the patches of sprayed cells. A group of cells is drawn if any of them is sprayed."""
    with open_raster(file) as raster:
        sprayed = raster.dataset.read(1) == 1
        to_pixels = ~grid.transform @ raster.dataset.transform
    side = math.ceil(math.sqrt(sprayed.size / _MOST_CELLS))
    whole = shapely.box(0, 0, *sprayed.shape[::-1])
    for axis in (0, 1):
        sprayed = np.logical_or.reduceat(sprayed, range(0, sprayed.shape[axis], side), axis)
    traced = rasterio.features.shapes(sprayed.astype(np.uint8), sprayed, 4, Affine.scale(side))
    patches = np.array([shapely.geometry.shape(patch) for patch, _ in traced], object)
    return apply_affine(to_pixels, shapely.intersection(patches, whole))
