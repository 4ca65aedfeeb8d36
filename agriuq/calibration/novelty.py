"""The last step of every run: fitting its novelty score, and setting the thresholds."""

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
from agriuq.models.novelty import NOVEL_SHARE, Novelty, descriptors, pack_densities
from agriuq.progress import Advance, progress
from agriuq.run.manifest import NoveltyFit
from agriuq.run.saved_run import Run
from agriuq.run.weights import describe_weights, write_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.uncertainty import Floats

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
    """Fit the novelty score, write its files, and return the run with them in its manifest."""
    if not val:
        # Every fifth training image stands in for the validation split.
        val = train[::5]
        train = [sample for number, sample in enumerate(train) if number % 5] or train
    drawn = run.load_members(weights)[0]
    steady = run.load_members(weights, deterministic=True)[0]
    differ = _features_differ(drawn, steady)
    run = run.updated(novelty=_fit(run, drawn, train, val, hardware, "novelty.safetensors"))
    if differ:
        file = "novelty_deterministic.safetensors"
        run = run.updated(deterministic_novelty=_fit(run, steady, train, val, hardware, file))
    return run


@torch.no_grad()
def _features_differ(one: Model, other: Model) -> bool:
    side = one.fit_side(64)
    image = torch.rand(1, one.bands, side, side, generator=torch.Generator().manual_seed(0))
    looks = [descriptors(model, model.features(image)) for model in (one, other)]
    return not all(map(torch.equal, *looks))


def _fit(
    run: Run,
    model: Model,
    train: Sequence[Sample],
    val: Sequence[Sample],
    hardware: Hardware,
    file: str,
) -> NoveltyFit:
    # Prediction's precision, and not training's: the features must be the ones that it will see.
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
        distances, longest = [], 0
        for example in (sample.load() for sample in val):
            distances.append(_distances(predictor, example))
            whole_photo = predictor.task == "classification"
            side = predictor.settings.tile if whole_photo else max(example.valid.shape)
            longest = max(longest, side)
            advance()
    threshold, fraction = _thresholds([found for found in distances if found.size])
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
    """Images in 0–1 with their labels, as large as prediction's tiles, turned and flipped."""
    random = np.random.default_rng(derive_seed(predictor.run.manifest.config.seed, SeedUse.VIEW, 0))
    samples = seeded_subset(samples, count)
    for number, sample in enumerate(samples):
        whole = sample.load()
        for _ in range(number, count, len(samples)):
            if predictor.task == "classification":
                pixels, labels = predictor.square(whole.source), whole.labels
            else:
                part = whole.crop_around(whole.random_label(random), predictor.settings.tile)
                pixels, labels = part.pixels, part.labels
                pixels = np.where(part.valid[..., None], pixels, _mean_colour(part))
            turns, step = int(random.integers(4)), int(random.choice([-1, 1]))
            pixels = np.rot90(pixels[::step], turns)
            if predictor.task == "segmentation":
                labels = np.rot90(labels[::step], turns)
            image = torch.from_numpy(np.divide(pixels, 255, dtype=np.float32, order="C"))
            yield image.permute(2, 0, 1)[None], torch.from_numpy(labels.astype(np.int64))[None]


def _mean_colour(example: Example) -> Floats:
    return np.asarray(example.pixels.sum((0, 1)) / max(example.valid.sum(), 1), np.float32)


@torch.no_grad()
def _fit_gaussians(
    model: Model, views: Iterator[tuple[Tensor, Tensor]], advance: Advance
) -> list[Density]:
    """On labelled pixels alone, so that what training ignored stays unknown."""
    gathered: list[GaussianStatistics] = []
    for images, labels in views:
        features = model.features(images := images.to(model.mean.device))
        with last_features(model) as seen:
            model(images, features)
        maps = descriptors(model, features)
        gathered = gathered or [GaussianStatistics() for _ in range(1 + len(maps))]
        gathered[0].update(*labelled_rows(model, seen[0], labels))
        for gaussians, z in zip(gathered[1:], maps, strict=True):
            gaussians.update(*labelled_rows(model, z, labels * (labels == IGNORE)))
        advance()
    return [gaussians.compute() for gaussians in gathered]


def _distances(predictor: Predictor, example: Example) -> Floats:
    """Of a thinned set of the labelled pixels, or of the photo."""
    if example.task == "segmentation":
        centre = example.random_label(np.random.default_rng(0))
        example = example.crop_around(centre, max(_CHECKED_SIDE, predictor.settings.tile))
    novelty = predictor.whole(example.source).novelty
    found: Floats = np.asarray(novelty)[example.labels != IGNORE]
    return found[:: 1 + found.size // 20_000]


def _thresholds(distances: Sequence[Floats]) -> tuple[float, float]:
    """The distance from which on a pixel is novel, and the novel share that draws the warning."""
    if not distances:
        return 1, MIN_WARNING_FRACTION
    if all(found.size == 1 for found in distances):
        return max(_rarely_exceeded(np.concatenate(distances)), 1e-6), 0
    threshold = max(float(np.quantile(np.concatenate(distances), 1 - NOVEL_SHARE)), 1e-6)
    fractions = np.array([(found > threshold).mean() for found in distances])
    return threshold, max(_rarely_exceeded(fractions), MIN_WARNING_FRACTION)


def _rarely_exceeded(values: Floats) -> float:
    """The conformal quantile, or with too few images for it, the highest value."""
    rank = math.ceil((len(values) + 1) * (1 - FALSE_ALARMS))
    return float(np.sort(values)[min(rank, len(values)) - 1])
