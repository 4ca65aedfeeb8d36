"""Turning an image of any size into a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from agriuq.config import widest_overlap
from agriuq.errors import UserError
from agriuq.hardware import choose_hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.rasters.blending import TileJob, blend, panels
from agriuq.rasters.photos import MOST_MEGAPIXELS
from agriuq.rasters.source import ArraySource, Source
from agriuq.rasters.squares import squeeze
from agriuq.rasters.tiling import Tiling, Window
from agriuq.run import Run
from agriuq.settings import validate
from agriuq.uncertainty import Floats, Prediction

# A CPU is busy with one large tile, and slower once a batch outgrows its cache.
_PIXELS_IN_A_BATCH = {"cpu": 512**2, "mps": 4 * 512**2, "cuda": 8 * 512**2}


@dataclass(frozen=True, eq=False)
class Strip:
    window: Window
    prediction: Prediction
    members: Floats
    """Each member's probabilities `(members, classes, height, width)`; empty unless asked for."""


class Predictor(ABC):
    """A run, ready to predict. `agriuq.load` makes one."""

    def __init__(self, run: Run, ensemble: Ensemble, side: int) -> None:
        self.run, self.ensemble = run, ensemble
        self.batch_size = max(1, _PIXELS_IN_A_BATCH[ensemble.hardware.device.type] // side**2)

    @property
    def class_names(self) -> list[str]:
        """In the order of the class indices."""
        return self.run.class_names

    @abstractmethod
    def predict(self, image: Any) -> Prediction:
        """Predict on an RGB or RGBA array `(height, width, 3 or 4)`: uint8, or floats in 0–1.

        Pixels that are transparent or NaN are nodata.
        """


class PixelPredictor(Predictor):
    def __init__(self, run: Run, ensemble: Ensemble, tiling: Tiling) -> None:
        super().__init__(run, ensemble, tiling.tile)
        self.tiling = tiling

    def predict(self, image: Any) -> Prediction:
        source = ArraySource(image)
        job = self._job(members=False)
        layers = np.concatenate([strip for _, strip in blend(job, source, source.whole)], axis=1)
        return self.ensemble.unpack(layers, len(self.class_names))[0]

    def stream(self, source: Source, members: bool = False) -> Iterator[Strip]:
        """The same prediction in strips, in memory that does not grow with the image."""
        job = self._job(members)
        for panel in panels(source):
            for window, layers in blend(job, source, panel):
                yield Strip(window, *self.ensemble.unpack(layers, len(self.class_names)))

    def _job(self, members: bool) -> TileJob:
        count = self.ensemble.count_layers(len(self.class_names), members)
        run = partial(self.ensemble.layers, members=members)
        return TileJob(run, count, self.tiling, self.batch_size)


class ImagePredictor(Predictor):
    def __init__(self, run: Run, ensemble: Ensemble, side: int) -> None:
        super().__init__(run, ensemble, side)
        self.side = side

    def predict(self, image: Any) -> Prediction:
        return self.classify([self.square(ArraySource(image))])[0][0]

    def square(self, source: Source, name: object = "The image") -> NDArray[np.uint8]:
        """The whole image at the size of training, black where it has no data."""
        if source.height * source.width > MOST_MEGAPIXELS * 1e6:
            raise UserError(f"{name} has over {MOST_MEGAPIXELS} megapixels. Cut it up.")
        picture = source.picture(source.whole)
        if not picture[..., 3].any():
            raise UserError(
                f"{name} is all transparent or nodata, so it has no class. Leave it out."
            )
        return squeeze(picture[..., :3] * (picture[..., 3:] > 0), self.side)

    def classify(self, squares: Sequence[NDArray[np.uint8]]) -> list[tuple[Prediction, Floats]]:
        """For each, the prediction and the members' probabilities `(members, classes)`."""
        pixels = np.divide(np.stack(squares), 255, dtype=np.float32)
        layers = self.ensemble.layers(pixels, members=True)
        return [self.ensemble.unpack(row, len(self.class_names)) for row in layers]


def load(
    run: str | PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    tile: int | None = None,
    overlap: int | None = None,
    weights: str | PathLike[str] | None = None,
    deterministic: bool | None = None,
) -> Predictor:
    """Open a saved run.

    `tile`, `overlap` and `deterministic` replace the run's own. `weights` is the backbone's folder,
    for when it is no longer where it was at training.
    """
    saved = Run.open(Path(run))
    config = saved.manifest.config
    if deterministic is None:
        deterministic = config.predict.deterministic
    if tile is not None or overlap is not None:
        asked = {"tile": config.predict.tile if tile is None else tile, "overlap": overlap}
        config = validate(config.model_dump(mode="json") | {"predict": asked}, "--tile, --overlap")
    hardware = choose_hardware(device, precision, training=False)
    # Building a model draws random numbers, which must not disturb the caller's own.
    with torch.random.fork_rng(devices=[]):
        members = saved.load_members(str(weights) if weights else None, True, deterministic)
    ensemble = Ensemble(members, hardware, saved.load_density(hardware.device))
    if config.task == "classification":
        return ImagePredictor(saved, ensemble, members[0].fit_side(config.train.crop))
    tile, overlap = members[0].fit_side(config.predict.tile), config.predict.overlap
    if overlap is None:
        # A tile's uncertainty is raised for some 40 pixels from its edge; those must fade out.
        overlap = min(128, tile * 3 // 8)
    return PixelPredictor(saved, ensemble, Tiling(tile, min(overlap, widest_overlap(tile))))
