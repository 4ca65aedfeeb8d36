"""The predictor, which turns an image of any size into a prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import Task
from agriuq.counting.centres import CentreFinder
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.photos import MAX_MEGAPIXELS
from agriuq.geo.resampling import resize_square
from agriuq.geo.source import ImageSource
from agriuq.geo.white_balance import NO_GAINS, Gains, ground_of
from agriuq.geo.windows import Window
from agriuq.inference.backend import Backend, InferenceSettings, Outputs
from agriuq.inference.signature import network_digest, values_of
from agriuq.inference.sliding_window import SlidingWindow, blend, predict_tiles
from agriuq.inference.views import VIEWS
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.run.manifest import Calibration, NoveltyFit
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats, Prediction

if TYPE_CHECKING:
    from agriuq.inference.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class WindowPrediction:
    """The prediction for one window of an image, with what scoring needs beside it."""

    window: Window
    prediction: Prediction
    outputs: Outputs
    """All that the back end gave for the window, by the names of `Backend.output_shapes`."""

    @property
    def members(self) -> Floats | None:
        """Each member's probabilities `(members, classes, ...)`, if they were asked for."""
        return self.outputs.get("members")

    @property
    def uncalibrated(self) -> Floats | None:
        """The mean probabilities `(classes, ...)` before temperature scaling, if there is any."""
        return self.outputs.get("uncalibrated")

    def cut(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return this window's part of a map over the whole image."""
        return values[self.window.slices]


@dataclass(frozen=True)
class MemberView:
    """One member of a prediction: a trained member, in one view of the tile."""

    number: int
    """The trained member's number, from 1."""
    policy: str
    view: str | None
    """The view's name, or None if there is only one."""

    def as_dict(self) -> dict[str, Any]:
        """Return the entries that name it in `metrics.json`."""
        view = {"member": self.number, "view": self.view} if self.view else {}
        return {"policy": self.policy, **view}


@dataclass(eq=False)
class Predictor:
    """A run that is ready to predict. `agriuq.load` makes one.

    A segmentation run goes over the image with a sliding window. A classifier sees it whole.
    """

    run: Run = field(repr=False)
    backend: Backend
    settings: InferenceSettings
    calibration: Calibration | None = None
    novelty_fit: NoveltyFit | None = None
    notes: Sequence[str] = ()
    """Warnings about what the run cannot give with the options that it was loaded with."""
    calibrated_settings: InferenceSettings | None = None
    """The settings that `calibration` was measured with."""
    resample: bool = True
    """Whether an input's own ground sampling distance (GSD) decides how it is resampled."""

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, in the order of their indices."""
        return self.run.class_names

    @property
    def task(self) -> Task:
        """Whether the run does segmentation or classification."""
        return self.run.task

    @property
    def input_spec(self) -> InputSpec:
        """How the run reads its inputs."""
        return self.run.manifest.input_spec

    @property
    def ground_resolution(self) -> float | None:
        """The calibration images' ground sampling distance (GSD), or else the training images'."""
        calibrated_at = self.calibration.ground_resolution if self.calibration else None
        return calibrated_at or self.input_spec.ground_resolution

    @property
    def members(self) -> list[MemberView]:
        """The members, in the order of the output `members`."""
        views = VIEWS[self.settings.views]
        return [
            MemberView(number, member.policy, view.name if len(views) > 1 else None)
            for view in views
            for number, member in enumerate(self.run.members(self.settings.deterministic), 1)
        ]

    @property
    def batch_size(self) -> int:
        """How many tiles, or photos, go to the back end at once."""
        return max(1, self.backend.pixels_per_batch // self.settings.tile**2)

    @property
    def ensemble(self) -> "Ensemble":
        """The torch back end, for work that needs the networks themselves, such as export."""
        assert self.backend.name == "torch", "load the run with backend torch"
        return cast("Ensemble", self.backend)

    @property
    def signature(self) -> str:
        """A digest of all in the run and its calibration that decides a map or its summary.

        The tile, overlap and precision in use are compared by `differences`, since maps may serve
        although those differ. The back end counts in neither.
        """
        manifest, spec = self.run.manifest, self.input_spec
        calibration, balance = self.calibration, manifest.white_balance
        return digest(
            network=network_digest(self.run, self.settings.deterministic),
            views=self.settings.views if self.settings.views > 1 else None,
            classes=[(entry.name, entry.colour) for entry in manifest.classes],
            bands=values_of(spec.bands, "numbers", "descriptions", "order", "count", "dtype"),
            stretch=values_of(spec.bands, "black", "white"),
            colours_by_description=spec.colours_by_description,
            working_scale=(spec.scale, self.resample) if spec.scale else None,
            ground_resolution=(spec.ground_resolution, self.ground_resolution),
            green_balance=values_of(balance, "green", "green_margin", "blind_limit"),
            warmth_balance=values_of(balance, "warmths", "warmth_margin"),
            novelty_warnings=values_of(self.novelty_fit, "warning_fraction"),
            calibration=values_of(calibration, "temperature", "review_threshold"),
            calibrated_with=values_of(calibration, "tile", "overlap", "precision"),
            conformal=values_of(calibration.conformal, "sha256") if calibration else None,
            centres=[(label, f.sigma, f.threshold) for label, f in self.finders(1).items()] or None,
            has_cover=None if manifest.has_cover else False,
        )

    def scale_for(self, source: ImageSource) -> float:
        """Return the factor by which an image is resampled for the network."""
        return 1 if source.at_working_scale else self.scale_at(source.ground_resolution)

    def scale_at(self, ground_resolution: float | None) -> float:
        """Return that factor for an image with that ground sampling distance (GSD), if known."""
        return self.input_spec.scale_for(ground_resolution if self.resample else None)

    def finders(self, scale: float) -> dict[int, CentreFinder]:
        """Return the finder of each counted class by its index, in the order of the centre maps.

        They suit the maps of an image that is resampled by `scale`, as `scale_for` gives it.
        """
        fitted = self.calibration.centre_thresholds if self.calibration else {}
        return {
            each.label: CentreFinder(each.sigma / scale, fitted.get(each.label, each.threshold))
            for each in self.run.manifest.centres
        }

    def gains(self, source: ImageSource) -> Gains:
        """Return the factors on an image's bands that take a colour cast out of it."""
        balance = self.run.manifest.white_balance
        return balance.gains(ground_of(source)) if balance else NO_GAINS

    def without_white_balance(self) -> "Predictor":
        """Return a predictor that takes each image's colours as they are."""
        return replace(self, run=self.run.updated(white_balance=None))

    def differences(self, other: InferenceSettings) -> list[str]:
        """Return the names of the settings in which `other` would give other maps.

        Back ends count as one, and so do the precisions that have passed the run's check.
        """
        precisions = self.settings.precision, other.precision
        alike = (
            ["backend", "precision"] if all(map(self.run.is_validated, precisions)) else ["backend"]
        )
        return [
            name
            for name, value in vars(self.settings).items()
            if value != getattr(other, name) and name not in alike
        ]

    def predict(self, image: Any) -> Prediction:
        """Predict on an RGB or RGBA array `(height, width, 3 or 4)`: uint8, or floats in 0–1.

        A run that was trained on other bands or values takes them as its training files held them.
        Pixels that are transparent, masked or NaN are nodata. The image is taken to have the
        training images' ground sampling distance (GSD), and the result has its size. If the run
        has learnt plants' centres, the result has their `points` and `counts` too.
        """
        return self.whole(self.input_spec.read_array(image))

    def whole(self, source: ImageSource) -> Prediction:
        """Predict on a whole image, and hold the result in memory."""
        if self.task == "classification":
            return self.classify([self.square(source)])[0].prediction
        job = self.sliding_window(source)
        joined = _all_nodata(job, source.whole)
        for chunk, outputs in blend(
            predict_tiles(job, source, source.whole), job.shapes, source.whole
        ):
            for name, values in (outputs or {}).items():
                joined[name][..., *chunk.slices] = values
        finders = {self.class_names[label]: f for label, f in self.finders(job.scale).items()}
        return replace(self.window_prediction(source.whole, joined).prediction, _finders=finders)

    def stream(self, source: ImageSource, members: bool = False) -> Iterator[WindowPrediction]:
        """Yield an image's prediction in chunks, in memory that does not grow with the image."""
        if self.task == "classification":
            yield from self.classify([self.square(source)])
            return
        job = self.sliding_window(source, members)
        for panel in job.panels(source):
            for chunk, predicted in self.block(source, panel, members):
                yield predicted or self.window_prediction(chunk, _all_nodata(job, chunk))

    def block(
        self, source: ImageSource, block: Window, members: bool = False
    ) -> Iterator[tuple[Window, WindowPrediction | None]]:
        """Yield each chunk of one block of a segmentation, exactly as it is in the whole.

        A chunk that is all nodata has no prediction.
        """
        job = self.sliding_window(source, members)
        for chunk, outputs in blend(predict_tiles(job, source, block), job.shapes, block):
            yield chunk, self.window_prediction(chunk, outputs) if outputs else None

    def square(self, source: ImageSource, name: object = "The image") -> NDArray[np.uint8]:
        """Resize a whole image to a classifier's input `(tile, tile, bands)`, black on nodata.

        `name` stands for the image in error messages.
        """
        if source.height * source.width > MAX_MEGAPIXELS * 1e6:
            raise UserError(f"{name} has over {MAX_MEGAPIXELS} megapixels. Cut it up.")
        pixels, valid = source.read_uint8(source.whole)
        if not valid.any():
            raise UserError(
                f"{name} is all transparent or nodata, so it has no class. Leave it out."
            )
        return resize_square(pixels * valid[..., None], self.settings.tile)

    def classify(self, squares: Sequence[NDArray[np.uint8]]) -> list[WindowPrediction]:
        """Classify a batch of images from `square`, with each member's probabilities."""
        pixels = np.divide(np.stack(squares), 255, dtype=np.float32)
        outputs = self.backend.run(pixels, members=True)
        window = Window(0, 0, *pixels.shape[1:3])
        return [
            self.window_prediction(
                window, {name: values[index] for name, values in outputs.items()}
            )
            for index in range(len(squares))
        ]

    def mean_uncertainty(self, source: ImageSource) -> dict[str, float]:
        """Return the mean of each uncertainty band over an image, as `MeanUncertainty` does."""
        means = MeanUncertainty()
        for strip in self.stream(source):
            means.update(strip.prediction)
        return means.compute()

    def is_out_of_distribution(self, means: Mapping[str, float]) -> bool:
        """Tell whether an image with that `mean_uncertainty` is out-of-distribution (OOD)."""
        fit = self.novelty_fit
        return fit is not None and means.get("novel_fraction", 0) > fit.warning_fraction

    def sliding_window(self, source: ImageSource, members: bool = False) -> SlidingWindow:
        """Return the job that segments an image, with each member's output too if `members`."""
        return SlidingWindow(
            run=partial(self.backend.run, members=members),
            shapes=self.backend.output_shapes(members),
            tiling=self.settings.tiling,
            batch_size=self.batch_size,
            workers=self.backend.workers,
            scale=self.scale_for(source),
            members=self.backend.member_count,
            gains=self.gains,
        )

    def window_prediction(self, window: Window, outputs: Outputs) -> WindowPrediction:
        """Return the prediction that a window's blended outputs stand for."""
        outputs["probabilities"].clip(0, 1, out=outputs["probabilities"])
        maps: dict[str, Any] = {
            key.name: outputs[key.name] for key in fields(Prediction) if key.name in outputs
        }
        maps["review_threshold"] = self.calibration.review_threshold if self.calibration else None
        return WindowPrediction(window, Prediction(**maps), outputs)


def _all_nodata(job: SlidingWindow, window: Window) -> Outputs:
    return {
        name: np.full((*shape, *window.shape), np.nan, np.float32)
        for name, shape in job.shapes.items()
    }
