"""Synthetic flights over one field, and their project."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.warp import calculate_default_transform, reproject

from agriuq.geo.grid import apply_affine
from agriuq.geo.grid import reproject as reproject_shapes
from agriuq.labelling.project_config import complete_settings, project_settings
from agriuq.labelling.season_project import SeasonProject
from tests import tiny
from tests.labelling.fields import IMAGE, TRUTH

TINY = "model.architecture=test_efficientnet method.members=2 train.steps=4 train.crop=48"


@dataclass(frozen=True)
class SyntheticFlight:
    """The field from its pixel `corner` on, with a georeference that is `error` metres off."""

    corner: tuple = (0, 0)
    error: tuple = (0, 0)
    shrink: float = 1
    light: tuple = (1, 1, 1)
    crs: str = tiny.PLACE["crs"]

    def write(self, path, image=IMAGE):
        left, top = self.corner
        pixels = (image[top:, left:] * self.light).clip(0, 255).astype(np.uint8)
        height, width = pixels.shape[:2]
        size = round(width / self.shrink), round(height / self.shrink)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        scale = Affine.scale(width / size[0], height / size[1])
        transform = self._stated @ Affine.translation(left, top) @ scale
        if self.crs == tiny.PLACE["crs"]:
            return tiny.write_raster(path, pixels, transform=transform)
        bounds = rasterio.transform.array_bounds(size[1], size[0], transform)
        warped, *size = calculate_default_transform(tiny.PLACE["crs"], self.crs, *size, *bounds)
        bands = np.zeros((3, size[1], size[0]), np.uint8)
        places = {"src_transform": transform, "src_crs": tiny.PLACE["crs"], "dst_crs": self.crs}
        reproject(np.moveaxis(pixels, 2, 0), bands, dst_transform=warped, **places)
        pixels = np.moveaxis(bands, 0, 2)
        return tiny.write_raster(path, pixels, transform=warped, crs=self.crs, nodata=0)

    @property
    def _stated(self):
        return Affine.translation(*self.error) @ tiny.PLACE["transform"]

    def in_field(self, path, shape):
        """A shape in the pixels of the file at `path`, in those of the true field."""
        with rasterio.open(path) as raster:
            on_map = apply_affine(raster.transform, np.array([shape]))
        on_map = reproject_shapes(on_map, raster.crs, rasterio.CRS.from_string(tiny.PLACE["crs"]))
        return apply_affine(~self._stated, on_map)[0]

    def pixel(self, point):
        """A pixel of the true field, in a flight of its CRS."""
        return np.subtract(point, self.corner) / self.shrink

    def truth(self, path, window):
        rows, columns = np.mgrid[window.slices] + 0.5
        points = shapely.multipoints(np.column_stack([columns.ravel(), rows.ravel()]))
        x, y = shapely.get_coordinates(self.in_field(path, points)).astype(int).T
        labels = TRUTH[y.clip(0, len(TRUTH) - 1), x.clip(0, TRUTH.shape[1] - 1)]
        return labels.reshape(window.shape).clip(0, 1)


FLIGHTS = {
    "2026-05-01": SyntheticFlight(),
    "2026-05-08": SyntheticFlight((37, 21), (0.3, -0.2), 1.25, (0.9, 0.8, 0.7)),
    "2026-05-15": SyntheticFlight((10, 50), (-0.15, 0.1), 1, (1, 1.1, 1.1), "EPSG:32633"),
}


def write_flights(folder, count=3):
    for name, flight in list(FLIGHTS.items())[:count]:
        flight.write(folder / f"{name}.tif")
    return folder


def open_season(source, folder, *assignments):
    """The season with all its flights open."""
    folder.mkdir(exist_ok=True)
    settings = project_settings(source, folder, ["model.weights=null", *assignments])
    season = SeasonProject(folder, complete_settings(settings, None))
    for name in season.flights:
        season.open(name)
    return season


def check_windows(project, flight, count):
    for window in project.windows[:count]:
        labels = flight.truth(project.flight.mosaic, window.window)
        project.change_window(replace(window, checked=True), labels)
