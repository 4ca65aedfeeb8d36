import json

import numpy as np
import pytest
import rasterio
import shapely

from agriuq.errors import UserError
from agriuq.geo.vector_reading import list_layers, read_polygons
from tests import tiny


def test_a_label_that_cannot_be_placed_is_not_dropped(tmp_path):
    boxes = shapely.box(8.9, 50.5, 9.1, 50.6), shapely.box(99, 0, 99.1, 0.1)
    features = [{"type": "Feature", "geometry": box.__geo_interface__} for box in boxes]
    file = tmp_path / "labels.geojson"
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    mosaic = tiny.write_raster(tmp_path / "f.tif", np.zeros((8, 8, 3), np.uint8))
    with rasterio.open(mosaic) as raster, pytest.raises(UserError, match="beyond the CRS"):
        read_polygons(*list_layers(file), raster)
