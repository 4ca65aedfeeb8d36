"""The demo's files: labelled photos, a config, and a trial's orthomosaic and season."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.transform import from_origin

from agriuq.demo.field import CLASSES, draw_field, draw_plants
from agriuq.errors import UserError
from agriuq.files import publishing_path, write_text

_GSD = 0.005
"""The ground sampling distance (GSD) of the photos and the orthomosaic, in metres."""
_CRS, _TRANSFORM = "EPSG:32632", from_origin(500_000, 5_600_000, _GSD, _GSD)
_PHOTOS = ("train", 32), ("val", 8), ("test", 8), ("val", 16)
"""The split and size of each group of photos, in the order in which they are numbered.

A photo's number is its seed. Add groups at the end, so that an earlier demo's folder stays valid.
"""
_SIDE = 224
"""The side of a photo and of a plot, in pixels."""
_SHAPE = 800, 1100
ROWS, RANGES, ALLEY = 4, 3, 0.13
SOWN = "2026-04-20"
_SEASON = {
    "2026-05-08": (0.6, 0, 0),
    "2026-05-15": (0.75, 0.21, -0.08),
    "2026-05-22": (0.95, -0.12, 0.17),
    "2026-05-29": (1.03, 0.05, 0.26),
    "2026-06-05": (0.88, -0.18, -0.1),
}
"""Each flight's size of the plants, and the metres by which it lies too far east and north."""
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


@dataclass(frozen=True)
class DemoFiles:
    """The paths of the demo's inputs."""

    config: Path
    mosaic: Path
    plots: Path
    """The file that `layout` is to write."""
    plants: Path
    """The validation photos' single plants, which their masks do not tell apart."""
    flights: Path
    """The folder with a season over the same field."""


def write_project(out: Path) -> DemoFiles:
    """Write the demo's files, and return their paths.

    Existing files are replaced only if an earlier demo wrote them, which the config's heading
    shows.
    """
    config, data = out / "demo.yaml", out / "data"
    names = "field.tif", "plots.geojson", "plants_val.json", "flights"
    files = DemoFiles(config, *(out / name for name in names))
    is_earlier_demo = config.is_file() and config.read_bytes().startswith(_HEADING.encode())
    for path in (*vars(files).values(), data, out / "run", out / "maps", out / "scores"):
        if path.exists() and not is_earlier_demo:
            raise UserError(f"The demo would write over {path}. Give it another --out.")
    root = json.dumps(data.resolve().as_posix(), ensure_ascii=False)
    text = _CONFIG.format(root=root, classes=", ".join(CLASSES), metres=_GSD)
    write_text(config, _HEADING + text)
    splits = dict(enumerate((split for split, count in _PHOTOS for _ in range(count)), start=1))
    for seed, split in splits.items():
        for folder, pixels in zip(("images", "masks"), draw_field(_SIDE, _SIDE, seed), strict=True):
            with publishing_path(data / folder / split / f"{seed:03}.png") as draft:
                Image.fromarray(pixels).save(draft, "PNG")
    _write_plants(files.plants, [seed for seed, split in splits.items() if split == "val"])
    _write_orthomosaic(files.mosaic, draw_orthomosaic()[0], _TRANSFORM)
    for day, (growth, east, north) in _SEASON.items():
        image, _ = draw_field(*_SHAPE, seed=0, growth=growth)
        misplaced = rasterio.Affine.translation(east, north) @ _TRANSFORM
        _write_orthomosaic(files.flights / f"{day}.tif", image, misplaced)
    return files


def draw_orthomosaic() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the RGB image of the demo's orthomosaic, and its true labels."""
    return draw_field(*_SHAPE, seed=0, yellowed=14)


def trial_corners() -> str:
    """Return the value of `layout --corners` for plots that each have the size of a photo."""
    left, top = _TRANSFORM @ (60, 40)
    width, height = (count * (_SIDE * _GSD + ALLEY) - ALLEY for count in (ROWS, RANGES))
    right, bottom = left + width, top - height
    return ",".join(
        f"{value:.2f}" for value in (left, top, right, top, right, bottom, left, bottom)
    )


def _write_plants(path: Path, seeds: list[int]) -> None:
    """Write a COCO file with a run-length mask for each plant in the validation photos."""
    images = []
    annotations: list[dict[str, object]] = []
    for seed in seeds:
        images.append({"id": seed, "file_name": f"images/val/{seed:03}.png"})
        _, labels, instances = draw_plants(_SIDE, _SIDE, seed)
        for number in np.unique(instances[instances > 0]):
            mask = instances == number
            changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
            lengths = np.diff(changes, prepend=0, append=mask.size).tolist()
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": seed,
                    "category_id": int(labels[mask][0]),
                    "segmentation": {"counts": lengths, "size": mask.shape},
                }
            )
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES) if label]
    write_text(
        path, json.dumps({"images": images, "categories": categories, "annotations": annotations})
    )


def _write_orthomosaic(path: Path, image: NDArray[np.uint8], transform: rasterio.Affine) -> None:
    """Write an RGBA GeoTIFF of a field, with two corners left transparent as if not flown."""
    height, width = _SHAPE
    rows, columns = np.indices((height, width))
    flown = (columns + 3 * rows > 420) & (4 * columns + rows < 4 * width + 250)
    bands = np.dstack([image, np.full_like(flown, 255, np.uint8)]) * flown[..., None]
    georeference = {"crs": _CRS, "transform": transform}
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
