"""Time `predict` from GeoTIFF to COGs, against one member and against a plain loop over members.

python tools/benchmark.py runs/peanut data/peanut/images/test
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from photo_mosaic import lay_mosaic

from agriuq.hardware import choose_hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.predictor import PixelPredictor, load
from agriuq.mapping.maps import Mapper
from agriuq.rasters.reading import open_image
from agriuq.run import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--side", type=int, default=1064, help="of the mosaic, in pixels")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    run, hardware = Run.open(arguments.run), choose_hardware(training=False)
    fast = load(run.path)
    assert isinstance(fast, PixelPredictor), "give a segmentation run"
    plain = Ensemble(run.load_members(merge=False), hardware)
    plain.shared_stages = 0
    predictors = {
        "one member": PixelPredictor(run, Ensemble(run.load_members()[-1:], hardware), fast.tiling),
        "the ensemble": fast,
        "the ensemble, unmerged and unshared": PixelPredictor(run, plain, fast.tiling),
    }
    mosaic = lay_mosaic(arguments.photos, arguments.side)
    seconds: dict[str, list[float]] = {name: [] for name in predictors}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mosaic.tif")
        place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.01, 0, 5e5, 0, -0.01, 5e6)}
        kind = {"count": 3, "dtype": "uint8", "tiled": True, "compress": "deflate"}
        with rasterio.open(path, "w", "GTiff", *mosaic.shape[:2], **place, **kind) as dataset:
            dataset.write(np.moveaxis(mosaic, -1, 0))
        fast.predict(mosaic[:512, :512])
        # In turns, so that a slow spell of the machine hits all of them alike.
        for name, predictor in arguments.repeats * list(predictors.items()):
            began = time.perf_counter()
            with open_image(path) as source:
                mapper = Mapper(predictor, Path(folder))
                mapper.write(path, source, "maps", advance=lambda amount=1, note="": None)
            seconds[name].append(time.perf_counter() - began)

    megapixels = arguments.side**2 / 1e6
    print(f"{megapixels:.1f} megapixels on {hardware}, {fast.tiling}\n")
    print("| | seconds | megapixels a second | time against one member |\n|---|---|---|---|")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, took in medians.items():
        ratio = took / medians["one member"]
        print(f"| {name} | {took:.1f} | {megapixels / took:.3f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
