"""Turning an image of any size into a prediction."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import starmap
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from agriuq.calibration.conformal import ConformalCalibration
from agriuq.config.parsing import validate
from agriuq.config.schema import PredictConfig, widest_overlap
from agriuq.errors import UserError
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.photos import MAX_MEGAPIXELS
from agriuq.geo.resampling import resize_square
from agriuq.geo.source import ImageSource
from agriuq.geo.windows import Window
from agriuq.hardware import Hardware, choose_hardware
from agriuq.inference.ensemble import DetailedPrediction, Ensemble
from agriuq.inference.optimize import optimize_for_inference
from agriuq.inference.sliding_window import TileJob, blend, panels, unblended
from agriuq.inference.tiling import Tiling
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.run.manifest import NoveltyFit
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats, Prediction

# A CPU is busy with one large tile, and slower once a batch outgrows its cache.
_PIXELS_IN_A_BATCH = {"cpu": 512**2, "mps": 4 * 512**2, "cuda": 8 * 512**2}


@dataclass(frozen=True, eq=False)
class WindowPrediction(DetailedPrediction):
    window: Window
    weights: Floats | None = None
    """Of a tile that is not blended yet."""

    def cut(self, values: NDArray[Any]) -> NDArray[Any]:
        """Its part of a map over the image. An image's class has no parts."""
        return values[self.window.slices] if values.ndim else values


class Predictor(ABC):
    """A run, ready to predict. `agriuq.load` makes one."""

    fit: NoveltyFit | None = None
    notes: Sequence[str] = ()
    """What the run cannot give as it was loaded."""

    def __init__(self, run: Run, ensemble: Ensemble, side: int) -> None:
        self.run, self.ensemble, self.side = run, ensemble, side
        self.batch_size = max(1, _PIXELS_IN_A_BATCH[ensemble.hardware.device.type] // side**2)

    @property
    def class_names(self) -> list[str]:
        """In the order of the class indices."""
        return self.run.class_names

    @property
    def input_spec(self) -> InputSpec:
        return self.run.manifest.input_spec

    @cached_property
    def conformal(self) -> ConformalCalibration | None:
        """What `calibrate` stored for cover intervals and spray thresholds."""
        calibration = self.ensemble.calibration
        tensors = self.run.tensors(calibration.conformal if calibration else None)
        return (
            ConformalCalibration(**{k: tensor.numpy() for k, tensor in tensors.items()})
            if tensors
            else None
        )

    @property
    def signature(self) -> str:
        """Changes with anything in the run that changes a prediction."""
        state = self.run.files, self.fit, self.ensemble.calibration, len(self.ensemble.members)
        scaling = (
            self.run.manifest.scaling,
            self.run.manifest.spectrum,
            self.run.manifest.config.method,
        )
        return hashlib.sha256(repr((state, scaling)).encode()).hexdigest()

    def predict(self, image: Any) -> Prediction:
        """Predict on an RGB or RGBA array `(height, width, 3 or 4)`: uint8, or floats in 0–1.

        A run that was trained on other bands or values takes them as its training files held them.
        Pixels that are transparent, masked or NaN are nodata.
        """
        return self.whole(self.input_spec.read_array(image))

    @abstractmethod
    def whole(self, source: ImageSource) -> Prediction: ...

    @abstractmethod
    def stream(self, source: ImageSource, members: bool = False) -> Iterator[WindowPrediction]:
        """The same prediction in strips, in memory that does not grow with the image."""

    def tiles(self, source: ImageSource) -> Iterator[WindowPrediction]:
        """What the model saw at once, with each member, before any blending."""
        return self.stream(source, members=True)

    def levels(self, source: ImageSource) -> dict[str, float]:
        levels = MeanUncertainty()
        for strip in self.stream(source):
            levels.update(strip.prediction)
        return levels.compute()

    def is_out_of_distribution(self, levels: Mapping[str, float]) -> bool:
        """Whether an image with those `MeanUncertainty` gets the warning."""
        return bool(self.fit and levels.get("novel_fraction", 0) > self.fit.warning_fraction)


class PixelPredictor(Predictor):
    def __init__(self, run: Run, ensemble: Ensemble, tiling: Tiling) -> None:
        super().__init__(run, ensemble, tiling.tile)
        self.tiling = tiling

    def whole(self, source: ImageSource) -> Prediction:
        job = self._job(members=False)
        layers = np.concatenate([strip for _, strip in blend(job, source, source.whole)], axis=1)
        return self.ensemble.unpack(layers, len(self.class_names)).prediction

    def stream(self, source: ImageSource, members: bool = False) -> Iterator[WindowPrediction]:
        for panel in panels(source):
            yield from self.block(source, panel, members)

    def block(
        self, source: ImageSource, block: Window, members: bool = False
    ) -> Iterator[WindowPrediction]:
        """One part of the image, as it is in the whole."""
        return starmap(self._strip, blend(self._job(members), source, block))

    def tiles(self, source: ImageSource) -> Iterator[WindowPrediction]:
        return starmap(self._strip, unblended(self._job(members=True), source))

    def _strip(
        self, window: Window, layers: Floats, weights: Floats | None = None
    ) -> WindowPrediction:
        outcome = self.ensemble.unpack(layers, len(self.class_names))
        return WindowPrediction(**vars(outcome), window=window, weights=weights)

    def _job(self, members: bool) -> TileJob:
        count = self.ensemble.count_layers(len(self.class_names), members)
        run = partial(self.ensemble.layers, members=members)
        return TileJob(run, count, self.tiling, self.batch_size)


class ImagePredictor(Predictor):
    def whole(self, source: ImageSource) -> Prediction:
        return self.classify([self.square(source)])[0].prediction

    def stream(self, source: ImageSource, members: bool = False) -> Iterator[WindowPrediction]:
        yield WindowPrediction(**vars(self.classify([self.square(source)])[0]), window=source.whole)

    def square(self, source: ImageSource, name: object = "The image") -> NDArray[np.uint8]:
        """The whole image at the size of training, black where it has no data."""
        if source.height * source.width > MAX_MEGAPIXELS * 1e6:
            raise UserError(f"{name} has over {MAX_MEGAPIXELS} megapixels. Cut it up.")
        pixels, valid = source.read_bytes(source.whole)
        if not valid.any():
            raise UserError(
                f"{name} is all transparent or nodata, so it has no class. Leave it out."
            )
        return resize_square(pixels * valid[..., None], self.side)

    def classify(self, squares: Sequence[NDArray[np.uint8]]) -> list[DetailedPrediction]:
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
    calibrated: bool | None = None,
) -> Predictor:
    """Open a saved run.

    `tile`, `overlap`, `deterministic` and `calibrated` replace the run's own. `weights` is the
    backbone's folder, for when it is no longer where it was at training.
    """
    saved = Run.open(Path(run))
    config = saved.manifest.config
    asked = {"tile": tile, "deterministic": deterministic, "calibrated": calibrated}
    settings = config.predict.model_dump() | {k: v for k, v in asked.items() if v is not None}
    if tile is not None or overlap is not None:
        settings["overlap"] = overlap
    config = validate(config.model_dump(mode="json") | {"predict": settings}, "--tile, --overlap")
    trial = saved.manifest.bf16
    hardware = choose_hardware(device, precision, bf16_validated=trial.passed if trial else None)
    return open_predictor(saved, config.predict, hardware, str(weights) if weights else None)


def open_predictor(
    saved: Run, settings: PredictConfig, hardware: Hardware, weights: str | None = None
) -> Predictor:
    mode = settings.deterministic
    # Building a model draws random numbers, which must not disturb the caller's own.
    with torch.random.fork_rng(devices=[]):
        members = saved.load_members(weights, True, mode)
        optimize_for_inference(members, hardware)
    fit, calibration = saved.novelty(mode), saved.calibration(mode)
    ensemble = Ensemble(
        members,
        hardware,
        saved.load_density(hardware.device),
        saved.load_novelty(fit, hardware.device)[0] if fit else None,
        calibration if settings.calibrated else None,
    )
    predictor, notes = assemble(saved, ensemble, settings), []
    if settings.calibrated and calibration != saved.manifest.calibration:
        notes.append(
            "The run was calibrated for the other mode of prediction, so this one is uncalibrated. "
            f"To change that, calibrate with --set predict.deterministic={str(mode).lower()}."
        )
    if fit and predictor.side not in (fit.tile, fit.longest_side):
        notes.append(f"Novelty was fitted on tiles of {fit.tile}, and may be off on others.")
    predictor.fit, predictor.notes = fit, notes
    return predictor


def assemble(run: Run, ensemble: Ensemble, settings: PredictConfig) -> Predictor:
    config, model = run.manifest.config, ensemble.members[0]
    if config.task == "classification":
        return ImagePredictor(run, ensemble, model.fit_side(config.train.crop))
    tile, overlap = model.fit_side(settings.tile), settings.overlap
    if overlap is None:
        overlap = min(model.overlap, tile * 3 // 8)
    return PixelPredictor(run, ensemble, Tiling(tile, min(overlap, widest_overlap(tile))))
