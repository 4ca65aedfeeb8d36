"""Fitting a run's out-of-distribution (OOD) score, `novelty`, and setting its thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.hardware import Hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.loading import resolve_settings
from agriuq.inference.predictor import Predictor
from agriuq.models.base import Model
from agriuq.models.density import Density, GaussianStatistics, labelled_rows, last_features
from agriuq.models.novelty import Novelty, descriptors, pack_densities
from agriuq.progress import Advance, progress
from agriuq.run.manifest import NoveltyFit
from agriuq.run.networks import load_first_member
from agriuq.run.saved_run import Run
from agriuq.run.weights import describe_weights, write_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.uncertainty import NOVEL_SHARE, Floats

FALSE_ALARMS, MIN_WARNING_FRACTION = 0.05, 0.1
_MIN_VIEWS, _VIEWED_PIXELS = 32, 256 * 224**2
_MAX_CHECKS, _CHECKED_SIDE = 200, 1024


def fit_novelty(
    run: Run,
    train: Sequence[Sample],
    val: Sequence[Sample],
    hardware: Hardware,
    weights: str | None = None,
) -> Run:
    """Fit the novelty score, write its files, and return the run with them in its manifest.

    The Gaussians are fitted on `train` and the thresholds on `val`. A model whose features change
    when its random layers are held at their means gets a second fit for that mode.
    """
    if not val:
        # Every fifth training image stands in for the validation split.
        val = train[::5]
        train = [sample for number, sample in enumerate(train) if number % 5] or train
    sampled, deterministic = load_first_member(run, weights)
    differ = _features_differ(sampled, deterministic)
    run = run.updated(novelty=_fit(run, sampled, train, val, hardware, "novelty.safetensors"))
    if differ:
        file = "novelty_deterministic.safetensors"
        fit = _fit(run, deterministic, train, val, hardware, file)
        run = run.updated(deterministic_novelty=fit)
    return run


@torch.no_grad()
def _features_differ(one: Model, other: Model) -> bool:
    """Tell whether two models give different descriptors for one seeded random image."""
    side = one.fit_side(64)
    image = torch.rand(1, one.bands, side, side, generator=torch.Generator().manual_seed(0))
    one_maps = descriptors(one, one.features(image))
    other_maps = descriptors(other, other.features(image))
    return not all(map(torch.equal, one_maps, other_maps))


def _fit(
    run: Run,
    model: Model,
    train: Sequence[Sample],
    val: Sequence[Sample],
    hardware: Hardware,
    file: str,
) -> NoveltyFit:
    """Fit one model's Gaussians and thresholds, write `file`, and return its manifest entry."""
    # Fit in fp32, whatever training used: the features must be those that prediction will see.
    ensemble = Ensemble([model], replace(hardware, precision="fp32"))
    predictor = Predictor(
        run, ensemble, resolve_settings(run, run.manifest.config.predict, ensemble)
    )
    count = max(_MIN_VIEWS, min(len(train), _VIEWED_PIXELS // predictor.settings.tile**2))
    val = seeded_subset(val, _MAX_CHECKS)
    with progress("Fitting novelty", count + len(val)) as advance:
        densities = _fit_gaussians(model, _views(predictor, train, count), advance)
        write_tensors(run.path / file, pack_densities(densities))
        ensemble.novelty = Novelty([density.to(hardware.device) for density in densities[1:]])
        distances = []
        longest = 0
        for sample in val:
            example = sample.load_resampled()
            distances.append(_distances(predictor, example))
            whole_photo = predictor.task == "classification"
            side = predictor.settings.tile if whole_photo else max(example.valid.shape)
            longest = max(longest, side)
            advance()
    threshold, fraction = _thresholds([scores for scores in distances if scores.size])
    return NoveltyFit(
        **describe_weights(run.path, file).model_dump(),
        tile=predictor.settings.tile,
        longest_side=longest if longest < predictor.settings.tile else None,
        threshold=threshold,
        warning_fraction=fraction,
    )


def _views(
    predictor: Predictor, samples: Sequence[Sample], count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `count` training views of the size of a tile, randomly flipped and turned.

    Each is an image `(1, bands, height, width)` in 0–1 with its labels: `(1, height, width)`, or
    `(1,)` in classification.
    """
    random = np.random.default_rng(derive_seed(predictor.run.manifest.config.seed, SeedUse.VIEW, 0))
    samples = seeded_subset(samples, count)
    for number, sample in enumerate(samples):
        whole = sample.load_resampled()
        for _ in range(number, count, len(samples)):
            if predictor.task == "classification":
                pixels = predictor.square(whole.source)
                labels = whole.labels
            else:
                part = whole.crop_around(
                    whole.random_labelled_pixel(random), predictor.settings.tile
                )
                pixels = np.where(part.valid[..., None], part.pixels, _mean_colour(part))
                labels = part.labels
            turns = int(random.integers(4))
            flip = int(random.choice([-1, 1]))
            pixels = np.rot90(pixels[::flip], turns)
            if predictor.task == "segmentation":
                labels = np.rot90(labels[::flip], turns)
            image = torch.from_numpy(np.divide(pixels, 255, dtype=np.float32, order="C"))
            yield image.permute(2, 0, 1)[None], torch.from_numpy(labels.astype(np.int64))[None]


def _mean_colour(example: Example) -> Floats:
    return np.asarray(example.pixels.sum((0, 1)) / max(example.valid.sum(), 1), np.float32)


@torch.no_grad()
def _fit_gaussians(
    model: Model, views: Iterator[tuple[Tensor, Tensor]], advance: Advance
) -> list[Density]:
    """Return DDU's class-wise density, followed by one Gaussian for each descriptor.

    Only labelled pixels count, so that what training ignored stays out-of-distribution.
    """
    statistics: list[GaussianStatistics] = []
    for images, labels in views:
        images = images.to(model.mean.device)
        features = model.features(images)
        with last_features(model) as captured:
            model(images, features)
        maps = descriptors(model, features)
        if not statistics:
            statistics = [GaussianStatistics() for _ in range(1 + len(maps))]
        statistics[0].update(*labelled_rows(model, captured[0], labels))
        # Every labelled pixel becomes class 0, so each descriptor gets a single Gaussian.
        one_class = torch.where(labels == IGNORE, labels, 0)
        for gaussians, z in zip(statistics[1:], maps, strict=True):
            gaussians.update(*labelled_rows(model, z, one_class))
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
    if all(scores.size == 1 for scores in distances):
        return max(_conformal_quantile(np.concatenate(distances)), 1e-6), 0
    threshold = max(float(np.quantile(np.concatenate(distances), 1 - NOVEL_SHARE)), 1e-6)
    fractions = np.array([(scores > threshold).mean() for scores in distances])
    return threshold, max(_conformal_quantile(fractions), MIN_WARNING_FRACTION)


def _conformal_quantile(values: Floats) -> float:
    """Return the value that a new in-distribution image exceeds at the rate `FALSE_ALARMS`.

    With too few images for that quantile, it is the highest value.
    """
    rank = math.ceil((len(values) + 1) * (1 - FALSE_ALARMS))
    return float(np.sort(values)[min(rank, len(values)) - 1])
