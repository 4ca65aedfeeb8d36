"""A synthetic orthomosaic, and simulated strokes on it."""

import numpy as np
import pyogrio.raw
import shapely
import yaml
from scipy import ndimage

from agriuq.demo.field import CLASSES, draw_field
from agriuq.geo.grid import apply_affine
from tests import tiny

IMAGE, TRUTH = draw_field(640, 700, 7)
TINY_LITE = {"family": "lite", "weights": None, "architecture": "test_efficientnet"}


def write_mosaic(folder, **profile):
    return tiny.write_raster(folder / "field.tif", IMAGE, **profile)


def on_ground(shapes):
    return apply_affine(tiny.PLACE["transform"], np.array(shapes, object))


def write_vectors(path, shapes, crs=tiny.PLACE["crs"], layer=None, **columns):
    """`shapes` are in the CRS. The column `name` is saved as `class`."""
    names = ["class" if name == "name" else name for name in columns]
    values = [np.array(v, object if isinstance(v[0], str) else None) for v in columns.values()]
    wkb = shapely.to_wkb(shapes)
    pyogrio.raw.write(path, wkb, values, names, crs=crs, layer=layer, geometry_type="Unknown")
    return path


def places(label, count, truth=TRUTH, seed=0):
    """Pixel centres (column, row) well within one class."""
    inside = np.argwhere(ndimage.binary_erosion(truth == label, iterations=2))
    return np.random.default_rng(seed).choice(inside, count, replace=False)[:, ::-1] + 0.5


def write_strokes(path, each=12, names=CLASSES):
    dots = [(name, point) for label, name in enumerate(names) for point in places(label, each)]
    lines = [shapely.LineString([point - 0.5, point + 0.5]) for _, point in dots]
    labels = [name for name, _ in dots]
    return write_vectors(path, on_ground(lines), name=labels, width=[0.03] * len(dots))


def shorten(config, steps=6, model=TINY_LITE):
    """Give a config that `init` or `label` wrote a tiny model and a few steps."""
    settings = yaml.safe_load(config.read_text())
    train = {"steps": steps, "crop": 48, "batch_size": 8, "head_lr": 0.02, "exposure": 0}
    method = {"members": 2, "policies": ["basic"]}
    settings |= {"model": model, "method": method, "train": train, "predict": {"tile": 128}}
    config.write_text(yaml.safe_dump(settings, sort_keys=False))
    return config
