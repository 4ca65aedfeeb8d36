"""The demo's files: labelled photos, a config, a georeferenced orthomosaic and its plots."""

import json
from pathlib import Path

import numpy as np
import rasterio
import shapely
from PIL import Image
from rasterio.transform import from_origin

from agriuq.demo.field import CLASSES, draw_field
from agriuq.errors import UserError
from agriuq.files import publishing_path, write_json, write_text

_GSD = 0.005
"""The ground sampling distance (GSD) of the photos and the orthomosaic, in metres."""
_CRS, _TRANSFORM = "EPSG:32632", from_origin(500_000, 5_600_000, _GSD, _GSD)
_PHOTOS = ("train", 32), ("val", 8), ("test", 8), ("val", 16)
"""The split and size of each group of photos, in the order in which they are numbered.

A photo's number is its seed. Add groups at the end, so that an earlier demo's folder stays valid.
"""
_HEADING = "# agriuq demo: synthetic photos, and a small model with random weights.\n"
_CONFIG = """\
data:
  root: {root}
  classes: [{classes}]
  ground_resolution: {metres}
model:
  weights: null
  options: {{hidden_size: 64, num_hidden_layers: 4, num_attention_heads: 2}}
train:
  steps: 400
  crop: 112
  lr: 0.003
  head_lr: 0.005
predict:
  tile: 224
"""


def write_project(out: Path) -> tuple[Path, Path, Path]:
    """Write the demo's files, and return the paths of the config, the orthomosaic and the plots.

    Existing files are replaced only if an earlier demo wrote them, which the config's heading
    shows.
    """
    config = out / "demo.yaml"
    field = out / "field.tif"
    data = out / "data"
    plots = out / "plots.geojson"
    is_earlier_demo = config.is_file() and config.read_bytes().startswith(_HEADING.encode())
    for path in (config, field, plots, data, out / "run", out / "maps", out / "scores"):
        if path.exists() and not is_earlier_demo:
            raise UserError(f"The demo would write over {path}. Give it another --out.")
    root = json.dumps(data.resolve().as_posix(), ensure_ascii=False)
    text = _CONFIG.format(root=root, classes=", ".join(CLASSES), metres=_GSD)
    write_text(config, _HEADING + text)
    splits = [split for split, count in _PHOTOS for _ in range(count)]
    for seed, split in enumerate(splits, start=1):
        for folder, pixels in zip(("images", "masks"), draw_field(224, 224, seed), strict=True):
            with publishing_path(data / folder / split / f"{seed:03}.png") as draft:
                Image.fromarray(pixels).save(draft, "PNG")
    _write_orthomosaic(field, height=800, width=1100)
    _write_plots(plots)
    return config, field, plots


def _write_plots(path: Path) -> None:
    """Write a GeoJSON file with three rows of four plots, each of the size of a photo."""
    features = []
    for row, column in np.ndindex(3, 4):
        left, top = _TRANSFORM @ (60 + 250 * column, 40 + 250 * row)
        outline = shapely.box(left, top - 224 * _GSD, left + 224 * _GSD, top)
        plot = {"properties": {"plot": f"{row + 1:02}{column + 1:02}"}}
        features.append({"type": "Feature", **plot, "geometry": outline.__geo_interface__})
    crs = {"type": "name", "properties": {"name": _CRS}}
    write_json(path, {"type": "FeatureCollection", "crs": crs, "features": features})


def _write_orthomosaic(path: Path, height: int, width: int) -> None:
    """Write an RGBA GeoTIFF of a field, with two corners left transparent as if not flown."""
    image, _ = draw_field(height, width, seed=0, yellowed=14)
    rows, columns = np.indices((height, width))
    flown = (columns + 3 * rows > 420) & (4 * columns + rows < 4 * width + 250)
    bands = np.dstack([image, np.full_like(flown, 255, np.uint8)]) * flown[..., None]
    georeference = {"crs": _CRS, "transform": _TRANSFORM}
    profile = {
        "count": 4,
        "dtype": "uint8",
        "photometric": "rgb",
        "alpha": "yes",
        "compress": "deflate",
    }
    with (
        publishing_path(path) as draft,
        rasterio.open(draft, "w", "GTiff", width, height, **georeference, **profile) as dataset,
    ):
        dataset.write(np.moveaxis(bands, -1, 0))
