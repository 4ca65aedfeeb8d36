"""Fitting a run's out-of-distribution (OOD) scores: `novelty` with its thresholds, and DDU's."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from agriuq.calibration.conformal import conformal_quantile
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Load, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.source import Pixels
from agriuq.hardware import Hardware, full_float32
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.loading import resolve_settings
from agriuq.inference.optimize import load_ensemble
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer
from agriuq.models.base import Model
from agriuq.models.novelty import (
    Density,
    GaussianStatistics,
    Novelty,
    descriptors,
    labelled_rows,
    last_features,
    pack_densities,
)
from agriuq.progress import Advance, progress
from agriuq.run.manifest import NoveltyFit
from agriuq.run.networks import describe_weights, load_first_member, load_members, write_tensors
from agriuq.run.saved_run import DENSITY, Run
from agriuq.seeds import SeedUse, derive_seed
from agriuq.uncertainty import NOVEL_SHARE, Floats

FALSE_ALARMS, MIN_WARNING_FRACTION = 0.05, 0.1
_MIN_VIEWS, _VIEWED_PIXELS = 32, 256 * 224**2
_MAX_CHECKS, _CHECKED_SIDE = 200, 1024
_SLIGHT_BLUR = 1.5
"""The σ of a blur, in pixels at the working scale, that is often harmless but looks very novel."""
_BORNE_SHARE, _BLUR_TRIAL_PIXELS = 0.95, 16 * 224**2
"""The share of its mIoU that a run must keep to bear that blur, and on how much it is tried."""
_SMALL_VIEW_SHARE, _SMALL_VIEW_SIDE = 1 / 4, 5 / 8
"""How many views are smaller than a tile, and by how much, so that size alone is not novel."""


@dataclass(frozen=True)
class _FitData:
    """The images that a novelty score is fitted on, and the blur that they are also given."""

    train: Sequence[Sample]
    val: Sequence[Sample]
    load: Load
    blur: float


def fit_novelty(
    run: Run,
    train: Sequence[Sample],
    val: Sequence[Sample],
    hardware: Hardware,
    weights: str | None = None,
    load: Load = Sample.load_resampled,
) -> Run:
    """Fit the novelty score, write its files, and return the run with them in its manifest.

    The Gaussians are fitted on `train` and the thresholds on `val`. A model whose features change
    when its random layers are held at their means gets a second fit for that mode. `load` gives a
    sample at the working scale.
    """
    if not val:
        # Every fifth training image stands in for the validation split.
        val = train[::5]
        train = [sample for number, sample in enumerate(train) if number % 5] or train
    # Fit in fp32, whatever training used: the features must be those that prediction will see.
    hardware = replace(hardware, precision="fp32")
    bears_blur = run.task == "segmentation" and _bears_blur(run, val, load, hardware, weights)
    data = _FitData(train, val, load, blur=_SLIGHT_BLUR if bears_blur else 0)
    sampled, deterministic = load_first_member(run, weights)
    differ = _features_differ(sampled, deterministic)
    run = run.updated(novelty=_fit(run, sampled, data, hardware, "novelty.safetensors"))
    if differ:
        file = "novelty_deterministic.safetensors"
        fit = _fit(run, deterministic, data, hardware, file)
        run = run.updated(deterministic_novelty=fit)
    return run


def _bears_blur(
    run: Run, val: Sequence[Sample], load: Load, hardware: Hardware, weights: str | None
) -> bool:
    """Tell whether a slight blur costs the run little of its mIoU, on some crops of `val`."""
    config = run.manifest.config.predict
    ensemble = load_ensemble(run, config.deterministic, hardware, weights, temperature=None)
    predictor = Predictor(run, ensemble, resolve_settings(run, config, ensemble))
    tile = predictor.settings.tile
    scorers = Scorer(len(run.class_names)), Scorer(len(run.class_names))
    random = np.random.default_rng(0)
    for example in map(load, seeded_subset(val, math.ceil(_BLUR_TRIAL_PIXELS / tile**2))):
        view = example.crop_around(example.random_labelled_pixel(random), tile)
        for scorer, sigma in zip(scorers, (0, _SLIGHT_BLUR), strict=True):
            source = replace(view, pixels=_blurred(view.pixels, sigma)).source
            scorer.update(predictor.whole(source).probabilities, view.labels)
    sharp, blurred = (scorer.compute() for scorer in scorers)
    if not (sharp and blurred):
        return False
    return blurred.segmentation.miou >= _BORNE_SHARE * sharp.segmentation.miou


def _blurred(pixels: Pixels, sigma: float) -> Pixels:
    """Return `(height, width, bands)` under a Gaussian blur, in its own type."""
    values = gaussian_filter(pixels, (sigma, sigma, 0), output=np.float32)
    return np.asarray(np.rint(values), pixels.dtype)


@torch.no_grad()
def _features_differ(one: Model, other: Model) -> bool:
    """Tell whether two models give different descriptors for one seeded random image."""
    side = one.fit_side(64)
    image = torch.rand(1, one.bands, side, side, generator=torch.Generator().manual_seed(0))
    one_maps = descriptors(one, one.features(image))
    other_maps = descriptors(other, other.features(image))
    return not all(map(torch.equal, one_maps, other_maps))


def _fit(run: Run, model: Model, data: _FitData, hardware: Hardware, file: str) -> NoveltyFit:
    """Fit one model's Gaussians and thresholds, write `file`, and return its manifest entry."""
    ensemble = Ensemble([model], hardware)
    predictor = Predictor(
        run, ensemble, resolve_settings(run, run.manifest.config.predict, ensemble)
    )
    tile = predictor.settings.tile
    count = max(_MIN_VIEWS, min(len(data.train), _VIEWED_PIXELS // tile**2))
    blurred_count = math.ceil(count / 3) if data.blur else 0
    val = seeded_subset(data.val, _MAX_CHECKS)
    with progress("Fitting novelty", count + blurred_count + len(val)) as advance:
        views = chain(
            _views(predictor, data, count, blur=0),
            _views(predictor, data, blurred_count, data.blur),
        )
        densities = _fit_gaussians(model, views, advance)
        write_tensors(run.path / file, pack_densities(densities))
        ensemble.novelty = Novelty([density.to(hardware.device) for density in densities[1:]])
        distances = []
        for sample in val:
            example = data.load(sample)
            # A block is predicted as a part of its orthomosaic, and so on whole tiles.
            distances.append(
                _distances(predictor, example.mirrored_to(tile) if sample.window else example)
            )
            advance()
    threshold, fraction = _thresholds([scores for scores in distances if scores.size])
    return NoveltyFit(
        **describe_weights(run.path, file).model_dump(),
        tile=tile,
        threshold=threshold,
        warning_fraction=fraction,
        blur=data.blur,
    )


class _View(NamedTuple):
    """One view of a training image."""

    images: Tensor
    """The image `(1, bands, height, width)` in 0–1."""
    labels: Tensor
    """Its labels `(1, height, width)`, or `(1,)` in classification."""
    is_blurred: bool


def _views(predictor: Predictor, data: _FitData, count: int, blur: float) -> Iterator[_View]:
    """Yield `count` training views, randomly flipped and turned, and blurred by up to `blur`.

    Most fill a tile, with mirror images of an image that is smaller, as training's crops did.
    Their light is not varied, since Gaussians that are wide enough for that hold other crops too.
    """
    seed = derive_seed(predictor.run.manifest.config.seed, SeedUse.VIEW, int(blur > 0))
    random = np.random.default_rng(seed)
    tile = predictor.settings.tile
    samples = seeded_subset(data.train, count)
    for number, sample in enumerate(samples):
        whole = data.load(sample)
        for _ in range(number, count, len(samples)):
            if predictor.task == "classification":
                pixels = predictor.square(whole.source)
                labels = whole.labels
            else:
                centre = whole.random_labelled_pixel(random)
                if random.random() < _SMALL_VIEW_SHARE:
                    part = whole.crop_around(centre, round(_SMALL_VIEW_SIDE * tile))
                else:
                    part = whole.crop_around(centre, tile).mirrored_to(tile)
                pixels = fill_nodata(part.pixels, part.valid)
                labels = part.labels
            if blur:
                pixels = _blurred(pixels, random.uniform(2 / 3, 1) * blur)
            turns = int(random.integers(4))
            flip = int(random.choice([-1, 1]))
            pixels = np.rot90(pixels[::flip], turns)
            if predictor.task == "segmentation":
                labels = np.rot90(labels[::flip], turns)
            image = torch.from_numpy(np.divide(pixels, 255, dtype=np.float32, order="C"))
            yield _View(
                images=image.permute(2, 0, 1)[None],
                labels=torch.from_numpy(labels.astype(np.int64))[None],
                is_blurred=blur > 0,
            )


@full_float32
@torch.no_grad()
def _fit_gaussians(model: Model, views: Iterator[_View], advance: Advance) -> list[Density]:
    """Return DDU's class-wise density, followed by the Gaussians of each descriptor.

    Blurred views get a Gaussian of their own. One for both kinds would also hold other crops.
    Only labelled pixels count, so that what training ignored stays out-of-distribution.
    """
    statistics: list[GaussianStatistics] = []
    for images, labels, is_blurred in views:
        images = images.to(model.mean.device)
        features = model.features(images)
        with last_features(model) as captured:
            model(images, features)
        maps = descriptors(model, features)
        if not statistics:
            statistics = [GaussianStatistics() for _ in range(1 + len(maps))]
        if not is_blurred:
            statistics[0].update(*labelled_rows(model, captured[0], labels))
        kinds = torch.where(labels == IGNORE, labels, int(is_blurred))
        for gaussians, z in zip(statistics[1:], maps, strict=True):
            gaussians.update(*labelled_rows(model, z, kinds))
        advance()
    return [gaussians.compute() for gaussians in statistics]


def _distances(predictor: Predictor, example: Example) -> Floats:
    """Return the novelty distances of up to 20,000 labelled pixels, or the one of a photo."""
    if example.task == "segmentation":
        centre = example.random_labelled_pixel(np.random.default_rng(0))
        example = example.crop_around(centre, max(_CHECKED_SIDE, predictor.settings.tile))
    novelty = predictor.whole(example.source).novelty
    scores: Floats = np.asarray(novelty)[example.labels != IGNORE]
    return scores[:: 1 + scores.size // 20_000]


def _thresholds(distances: Sequence[Floats]) -> tuple[float, float]:
    """Return the distance above which a pixel is OOD, and the OOD share that draws a warning.

    `distances` holds an array for each validation image. Where each has a single value, as in
    classification, the share is 0.
    """
    if not distances:
        return 1, MIN_WARNING_FRACTION
    # With too few images for that rate of false alarms, the highest value stands in.
    level = min(1 - FALSE_ALARMS, len(distances) / (len(distances) + 1))
    if all(scores.size == 1 for scores in distances):
        return max(float(conformal_quantile(np.concatenate(distances), level)), 1e-6), 0
    threshold = max(float(np.quantile(np.concatenate(distances), 1 - NOVEL_SHARE)), 1e-6)
    fractions = np.array([(scores > threshold).mean() for scores in distances])
    return threshold, max(float(conformal_quantile(fractions, level)), MIN_WARNING_FRACTION)


@torch.no_grad()
def fit_density(run: Run, batches: Iterable[tuple[Tensor, Tensor]], hardware: Hardware) -> Run:
    """Fit a Gaussian to each class, write the file, and return the run with it in its manifest.

    `batches` are training images with their labels. The features are the saved member's, so a
    resumed run gets the same density.
    """
    model = load_members(run)[0].to(hardware.device)
    statistics = GaussianStatistics()
    for images, labels in batches:
        with last_features(model) as captured:
            model(images.to(hardware.device))
        statistics.update(*labelled_rows(model, captured[0], labels.to(hardware.device)))
    write_tensors(run.path / DENSITY, vars(statistics.compute()))
    return run.updated(density=describe_weights(run.path, DENSITY))
