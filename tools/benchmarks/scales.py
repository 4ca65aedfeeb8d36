"""Benchmarks of the working scale: an orthomosaic at another GSD, and very large photos."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.enums import Resampling

import agriuq
from agriuq.config.parsing import read_config
from agriuq.datasets.loading import open_dataset
from agriuq.files import write_json
from agriuq.geo.resampling import resize_image, resize_nearest
from agriuq.methods.defaults import resolve
from agriuq.run.saved_run import Run
from benchmarks.commands import train_briefly
from benchmarks.timing import print_table

_LARGE = 3872, 5168
"""The shape of a photo of 20 megapixels."""
_DISTINCT = 10


def gsd(run: Path, labelled: Path, plain: bool = False) -> None:
    """Score a run on a labelled orthomosaic as it is, and with twice finer and coarser pixels.

    --plain scores each without resampling too.
    """
    name = Run.open(run).manifest.config.data.images
    assert name, "the run's config must name its orthomosaic"
    rows = []
    for title, factor in (("as it is", 1), ("twice finer", 2), ("twice coarser", 0.5)):
        with tempfile.TemporaryDirectory() as folder:
            for file in labelled.iterdir():
                shutil.copyfile(file, Path(folder, file.name))
            if factor != 1:
                _write_resampled(labelled / name, Path(folder, name), factor)
            scores = [
                agriuq.evaluate(run, overrides={"data.root": folder, "predict.resample": resample})
                for resample in ((True, False) if plain else (True,))
            ]
        rows.append(" | ".join([title, *(f"{metrics['miou']:.4f}" for metrics in scores)]))
    print_table("pixels | mIoU" + (" | without resampling" if plain else ""), rows)


def _write_resampled(source: Path, target: Path, factor: float) -> None:
    """Write an orthomosaic with that many times the pixels along each side, by GDAL's filters."""
    with rasterio.open(source) as raster:
        height, width = round(factor * raster.height), round(factor * raster.width)
        method = Resampling.cubic if factor > 1 else Resampling.average
        pixels = raster.read([1, 2, 3], out_shape=(3, height, width), resampling=method)
        mask = raster.dataset_mask(out_shape=(height, width))
        stretch = rasterio.Affine.scale(raster.width / width, raster.height / height)
        place = {"crs": raster.crs, "transform": raster.transform @ stretch}
    with rasterio.open(
        target, "w", "GTiff", width, height, 3, dtype="uint8", tiled=True, **place
    ) as file:
        file.write(pixels)
        file.write_mask(mask)


def large(config: Path, photos: int = 200, steps: int = 30) -> None:
    """Time training on a config's photos, and on synthetic copies enlarged to 20 megapixels."""
    settings = read_config(config)
    dataset = open_dataset(resolve(settings).data)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for number in range(photos):
            split = "val" if number % 10 == 9 else "train"
            image, mask = (
                root / kind / split / f"{number}.{suffix}"
                for kind, suffix in (("images", "jpg"), ("masks", "png"))
            )
            for file in (image, mask):
                file.parent.mkdir(parents=True, exist_ok=True)
            if number < _DISTINCT:
                example = dataset.samples[number].load()
                grain = np.random.default_rng(number).integers(0, 8, (*_LARGE, 1), np.uint8)
                pixels = resize_image(example.pixels, _LARGE).clip(None, 247) + grain
                Image.fromarray(pixels).save(image, quality=92)
                Image.fromarray(resize_nearest(example.labels, _LARGE)).save(mask)
            else:
                for file in (image, mask):
                    file.symlink_to(file.with_stem(str(number % _DISTINCT)))
        names = [entry.name for entry in dataset.classes]
        write_json(root / "large.yaml", settings | {"data": {"root": name, "classes": names}})
        rows = []
        for title, file in (("as they are", config), ("20 megapixels", root / "large.yaml")):
            cost = train_briefly(file, root / "run", steps)
            rows.append(
                f"{title} | {cost.start_seconds:.0f} | {cost.step_seconds / steps:.3f} | "
                f"{cost.peak_gb:.2f}"
            )
    print_table("photos | seconds to the first step | seconds a step | peak GB", rows)
