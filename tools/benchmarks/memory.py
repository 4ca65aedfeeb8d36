"""The peak memory of commands with many classes, on synthetic photos."""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

import agriuq
from benchmarks.commands import AGRIUQ, measure, measure_predict
from benchmarks.timing import print_table


def classes(count: int = 200, family: str = "lite", megapixels: float = 2) -> None:
    """Measure calibrate on one large photo, and predict on a wide mosaic, with that many classes.

    The run is a default ensemble of that family, after a few steps of training.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        side = round(1000 * megapixels**0.5)
        for number, split in enumerate(["train", "train", "val"]):
            _write_photo(folder / "small", split, number, 256, count)
        _write_photo(folder / "large", "val", 9, side, count)
        config = {
            "data": {"root": folder / "small", "classes": [f"class {n}" for n in range(count)]},
            "model": {"family": family},
            "train": {"steps": 5, "batch_size": 2},
        }
        run = agriuq.train(config, folder / "run")
        height, width = side // 2, side * 2
        pixels = np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)
        place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.01, 0, 5e5, 0, -0.01, 5e6)}
        with rasterio.open(
            folder / "f.tif", "w", "GTiff", width, height, 3, dtype="uint8", **place
        ) as file:
            file.write(pixels)
        costs = {
            "calibrate": measure(*AGRIUQ, "calibrate", run, f"--set=data.root={folder / 'large'}")
        }
        costs["predict"] = measure_predict(run, folder / "f.tif", "--compact")
    rows = (f"{title} | {cost.seconds:.0f} | {cost.peak_gb:.2f}" for title, cost in costs.items())
    print_table("| seconds | peak GB", rows)


def _write_photo(root: Path, split: str, seed: int, side: int, count: int) -> None:
    """Write a photo of noise, with a mask that holds every class as a stripe."""
    photo = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    mask = np.broadcast_to(np.arange(side) * count // side, (side, side)).astype(np.uint8)
    for kind, pixels in (("images", photo), ("masks", mask)):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / kind / split / f"{seed}.png", compress_level=1)
