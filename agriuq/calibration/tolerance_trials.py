"""Measuring a run's `Tolerance`, by changing the light and the sharpness of validation crops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from agriuq.calibration.appearance import MEASURES, Patches
from agriuq.calibration.conformal import Doubles, as_evidence, centre_and_scale, cover_sums
from agriuq.calibration.tolerance import BROKEN_LOSS, Tolerance
from agriuq.calibration.validation import MemberLogProbs
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.geo.white_balance import with_gains
from agriuq.inference.predictor import Predictor
from agriuq.progress import track
from agriuq.shifts.table import SHIFTS, Array, Random, Shift, green_cast, shifted, warm_cast
from agriuq.threads import map_ahead
from agriuq.uncertainty import Prediction

_CROPS, _CROP_SIDE = 10, 224
_Count = Callable[[Prediction], Doubles]


def _green(image: Array, share: float, _: Random) -> Array:
    return green_cast(image, share)


def _warm(image: Array, gain: float, _: Random) -> Array:
    return warm_cast(image, gain)


@dataclass(frozen=True)
class _Change:
    """A change that moves one measure one way, with the levels to try from the mildest on."""

    measure: str
    function: Callable[[Array, float, Random], Array]
    levels: Sequence[float]


_CHANGES = (
    _Change("brightness", SHIFTS["darker"].change, (0.5, 0.25, 0.1)),
    _Change("brightness", SHIFTS["brighter"].change, (1.4, 2)),
    _Change("contrast", SHIFTS["contrast"].change, (0.5, 0.25, 0.1)),
    _Change("contrast", SHIFTS["contrast"].change, (1.4, 2.2)),
    _Change("saturation", SHIFTS["saturation"].change, (0.7, 0.45, 0.2)),
    _Change("saturation", SHIFTS["saturation"].change, (1.6, 3)),
    _Change("green", _green, (0.07, 0.15, 0.25)),
    _Change("green", _green, (-0.07, -0.15, -0.25)),
    _Change("warmth", _warm, (1.12, 1.3, 1.6)),
    _Change("warmth", _warm, (1 / 1.12, 1 / 1.3, 1 / 1.6)),
    _Change("sharpness", SHIFTS["blur"].change, (1.2, 2.5, 4)),
    _Change("grain", SHIFTS["noise"].change, (0.02, 0.05, 0.12)),
    _Change("blockiness", SHIFTS["jpeg"].change, (30, 15, 7)),
)


@dataclass(frozen=True, eq=False)
class _Outcome:
    """How some crops look, and what a run makes of them."""

    look: Doubles
    covers: Doubles
    """Each crop's estimated cover, `(crops, classes)`."""
    scale: Doubles
    """The scale of the cover's error, summed over the crops, `(classes,)`."""
    counts: Doubles
    """Each crop's plants, `(crops, classes)`, with 0 for a class whose counts are not measured."""
    miou: float
    """The mIoU, or 0 if no pixel has a class."""
    novel_fraction: float

    @classmethod
    def of(cls, predictor: Predictor, crops: Sequence[Example], count: _Count) -> "_Outcome":
        classes = len(predictor.class_names)
        estimates, counts, novel, confusion = [], [], [], np.zeros((classes, classes))
        job = predictor.sliding_window(crops[0].source)
        workers = min(job.workers, job.tiles_at_once)
        sources = (crop.source for crop in crops)
        # Where a crop is one tile, the threads take a crop each.
        is_one_tile = workers > 1 and predictor.settings.tile >= _CROP_SIDE
        predictions = map_ahead(predictor.whole, sources, workers if is_one_tile else 0)
        for crop, prediction in zip(crops, predictions, strict=True):
            labelled = crop.labels != IGNORE
            evidence = as_evidence(prediction.probabilities[:, crop.valid])
            estimates.append(centre_and_scale(cover_sums(evidence)))
            counts.append(count(prediction))
            novel.append(0 if prediction.novel is None else prediction.novel[crop.valid].mean())
            np.add.at(confusion, (crop.labels[labelled], prediction.classes[labelled]), 1)
        hits, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        ious = hits[true > 0] / (true + predicted - hits)[true > 0]
        covers, scales = np.swapaxes(estimates, 0, 1)
        looks = np.array([Patches.of(crop.source).look for crop in crops])
        miou, novel_fraction = float(ious.mean()) if len(ious) else 0, float(np.mean(novel))
        return cls(looks.mean(0), covers, scales.sum(0), np.array(counts), miou, novel_fraction)


def count_change(before: Doubles, after: Doubles) -> tuple[Doubles, Doubles]:
    """Return the drift and the scatter of a `ChangeCost`, from the counts `(crops, classes)`.

    The drift is without the part of it that the scatter of so few crops would give by chance.
    """
    plants, changes = before.sum(0).clip(1), after - before
    share = changes.sum(0) / plants
    squares = np.square(changes - share * before).sum(0)
    return np.sqrt((share**2 - squares / plants**2).clip(0)), squares / plants


def _counter(predictor: Predictor, validation: MemberLogProbs) -> _Count:
    """Return a function that counts each calibrated class's plants, at the working scale."""
    finders, scale = predictor.finders(1), predictor.scale_at(validation.ground_resolution)

    def count(prediction: Prediction) -> Doubles:
        counts = np.zeros(len(predictor.class_names))
        for label, fitted in validation.counts.items():
            if fitted.splitting:
                splitting = replace(fitted.splitting, radius=scale * fitted.splitting.radius)
                counts[label] = splitting.count(prediction.classes == label)
            else:
                assert prediction.centres is not None and fitted.threshold is not None
                centres = prediction.centres[list(finders).index(label)]
                counts[label] = len(finders[label].find(centres).plants(fitted.threshold))
        return counts

    return count


def measure_tolerance(predictor: Predictor, validation: MemberLogProbs) -> Tolerance | None:
    """Try each change on crops of the validation images, until it breaks the predictor.

    The predictor is uncalibrated. The result is None if the images are too small, or have too
    little data, to tell how they look.
    """
    crops = []
    if validation.conformal:
        assert validation.conformal.covers is not None
        crops = _choose_crops(predictor, validation.measured, validation.conformal.covers[:, 0])
    if validation.only_counted:
        points = np.array(list(validation.only_counted.values()))
        crops += [
            replace(crop, labels=np.full_like(crop.labels, IGNORE))  # Markers are no cover.
            for crop in _choose_crops(predictor, list(validation.only_counted), points)
        ]
    if not (crops and validation.looks):
        return None
    # A flight is measured after its white balance, so what is tried is what that leaves of a cast.
    predictor = predictor.without_white_balance()
    count = _counter(predictor, validation)
    before, trials = _Outcome.of(predictor, crops, count), []
    for change in track("Trying other light", _CHANGES):
        measure = MEASURES.index(change.measure)
        shift = Shift(change.measure, change.function, change.levels, wording="{}")
        for level in change.levels:
            random = np.random.default_rng(0)
            changed = [shifted(crop, shift, level, random) for crop in crops]
            after = _Outcome.of(predictor, changed, count)
            loss = 1 - after.miou / before.miou if before.miou else 0
            drift = np.abs(after.covers - before.covers).sum(0) / after.scale
            offset = after.look[measure] - before.look[measure]
            novel = max(after.novel_fraction - before.novel_fraction, 0)
            costs = before.scale / after.scale, drift, *count_change(before.counts, after.counts)
            trials.append((measure, offset, loss, novel, *costs))
            if loss > BROKEN_LOSS:
                break
    columns = validation.looks, validation.novel_fractions, *zip(*trials, strict=True)
    return Tolerance(*map(np.array, columns))


def _choose_crops(
    predictor: Predictor, samples: Sequence[Sample], amounts: Doubles
) -> list[Example]:
    """Return crops as the model gets them, each of another image, aimed at each plant in turn.

    `amounts` holds each image's cover or number of points, `(images, classes)`.
    """
    random, crops = np.random.default_rng(0), []
    waiting = random.permutation(len(samples)).tolist()
    plants = (1 + np.flatnonzero(amounts[:, 1:].any(0))).tolist() or [0]
    for turn in range(min(_CROPS, len(samples))):
        label = plants[turn % len(plants)]
        place = next((place for place in waiting if amounts[place, label]), waiting[0])
        waiting.remove(place)
        whole = samples[place].load_resampled()
        centre = _aim(whole, label if amounts[place, label] else None, random)
        crop = whole.crop_around(centre, _CROP_SIDE)
        is_labelled = (crop.labels != IGNORE).any() or crop.counted_area.any()
        if is_labelled and Patches.of(crop.source).look is not None:
            balanced = with_gains(crop.pixels / np.float32(255), predictor.gains(whole.source))
            pixels = np.rint(255 * balanced).astype(np.uint8)
            # Copies, since a crop would keep its whole photo in memory.
            labels, valid = crop.labels.copy(), crop.valid.copy()
            crops.append(replace(crop, pixels=pixels, labels=labels, valid=valid, instances=None))
    return crops


def _aim(example: Example, label: int | None, random: Random) -> tuple[int, int]:
    """Return the row and column of a random pixel of a class or, if it has none, of a point."""
    if label and example.instances and label not in example.labels:
        points = example.instances.points_of(label)
        if len(points):
            x, y = random.choice(points)
            return int(y), int(x)
    return example.random_labelled_pixel(random, label)
