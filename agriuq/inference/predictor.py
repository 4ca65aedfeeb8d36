"""Turning an image of any size into a prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agriuq.hardware import choose_hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.rasters.blending import TileJob, blend, panels
from agriuq.rasters.source import ArraySource, Source
from agriuq.rasters.tiling import Tiling, Window
from agriuq.run import Run
from agriuq.settings import validate
from agriuq.uncertainty import Floats, Prediction, summarise, unpack

# A CPU is busy with one large tile, and slower once a batch outgrows its cache.
_PIXELS_IN_A_BATCH = {"cpu": 512**2, "mps": 4 * 512**2, "cuda": 8 * 512**2}


@dataclass(frozen=True, eq=False)
class Strip:
    window: Window
    prediction: Prediction
    members: Floats
    """Each member's probabilities `(members, classes, height, width)`; empty unless asked for."""


class Predictor:
    """A run, ready to predict. `agriuq.load` makes one."""

    def __init__(self, run: Run, ensemble: Ensemble, tiling: Tiling) -> None:
        self._run, self._ensemble, self.tiling = run, ensemble, tiling

    @property
    def class_names(self) -> list[str]:
        """In the order of the class indices."""
        return self._run.class_names

    def predict(self, image: Any) -> Prediction:
        """Predict on an RGB or RGBA array `(height, width, 3 or 4)`: uint8, or floats in 0–1.

        Pixels that are transparent or NaN are nodata.
        """
        source = ArraySource(image)
        job = self._job(members=False)
        layers = np.concatenate([strip for _, strip in blend(job, source, source.whole)], axis=1)
        return unpack(layers, len(self.class_names))[0]

    def stream(self, source: Source, members: bool = False) -> Iterator[Strip]:
        """The same prediction in strips, in memory that does not grow with the image."""
        job = self._job(members)
        for panel in panels(source):
            for window, layers in blend(job, source, panel):
                yield Strip(window, *unpack(layers, len(self.class_names)))

    def _job(self, members: bool) -> TileJob:
        def run(tiles: Floats) -> Floats:
            images = torch.from_numpy(tiles).permute(0, 3, 1, 2)
            return summarise(self._ensemble(images), members).cpu().numpy()

        maps = 1 + members * len(self._ensemble.members)
        pixels = _PIXELS_IN_A_BATCH[self._ensemble.hardware.device.type]
        batch_size = max(1, pixels // self.tiling.tile**2)
        return TileJob(run, len(self.class_names) * maps + 2, self.tiling, batch_size)


def load(
    run: str | PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    tile: int | None = None,
    overlap: int | None = None,
    weights: str | PathLike[str] | None = None,
) -> Predictor:
    """Open a saved run.

    `tile` and `overlap` replace the run's own. `weights` is the backbone's folder, for when it is
    no longer where it was at training.
    """
    return open_predictor(Run.open(Path(run)), device, precision, tile, overlap, weights)


def open_predictor(
    run: Run,
    device: str = "auto",
    precision: str = "auto",
    tile: int | None = None,
    overlap: int | None = None,
    weights: str | PathLike[str] | None = None,
) -> Predictor:
    config = run.manifest.config
    if tile is not None or overlap is not None:
        asked = {"tile": config.predict.tile if tile is None else tile, "overlap": overlap}
        config = validate(config.model_dump(mode="json") | {"predict": asked}, "--tile, --overlap")
    hardware = choose_hardware(device, precision, training=False)
    # Building a model draws random numbers, which must not disturb the caller's own.
    with torch.random.fork_rng(devices=[]):
        members = run.load_members(str(weights) if weights else None)
    tile, overlap = config.predict.tile, config.predict.overlap
    tile = min(tile, members[0].largest_side or tile)
    if overlap is None:
        # A tile's uncertainty is raised for some 40 pixels from its edge; those must fade out.
        overlap = min(128, tile * 3 // 8)
    overlap = min(overlap, tile * 3 // 4)
    return Predictor(run, Ensemble(members, hardware), Tiling(tile, overlap))
