"""Fitting calibrators on the validation images, such that none is scored on what it has seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agriuq.calibration.calibrators.inputs import (
    KERNEL,
    Calibrator,
    CalibratorInput,
    FittingPixels,
    MapInputs,
)
from agriuq.calibration.calibrators.table import CALIBRATORS
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import SplitSelection, group_of, seeded_subset
from agriuq.errors import UserError, abbreviate
from agriuq.inference.predictor import Predictor
from agriuq.progress import track
from agriuq.seeds import named_generator

_MAX_VALUES = 36_000_000
"""How many values the fitting pixels may hold: 240,000 pixels of three classes and three bands."""


@dataclass(frozen=True, eq=False)
class FittedCalibrators:
    """The calibrators of one run, fitted once on each fold of a `CalibratorPlan`."""

    fits: Sequence[Mapping[str, Calibrator]]
    """For each fold, the calibrators by name."""
    seen_by_first: frozenset[str]
    """The names of the images in the first fold."""
    notes: Sequence[str]

    def for_image(self, name: str) -> Mapping[str, Calibrator]:
        """Return the calibrators, by name, that were fitted without an image."""
        return self.fits[1] if name in self.seen_by_first else self.fits[0]


@dataclass(frozen=True, eq=False)
class CalibratorPlan:
    """Which calibrators to fit, and on which images."""

    names: Sequence[str]
    folds: Sequence[Sequence[Sample]]
    """All validation images as one fold or, if they are also scored, their two halves."""
    note: str
    """A sentence that tells a reader of the scores what the calibrators were fitted on."""

    @classmethod
    def of(
        cls, names: Sequence[str], validation: SplitSelection, scored: SplitSelection
    ) -> "CalibratorPlan":
        """Return the plan for scoring some images, which may be among the validation images.

        In that case the calibrators are cross-fitted: each half of the validation images is scored
        with those of the other half. A group of images stays in one half.
        """
        samples = validation.samples
        if {s.name for s in scored.samples}.isdisjoint(s.name for s in samples):
            note = f"The calibrators are fitted on {validation.split} (images: {len(samples)})."
            return cls(names, [samples], note)
        groups = sorted({group_of(sample) for sample in samples})
        if len(groups) < 2:
            raise UserError(
                "--calibrators cannot be fitted on the images that are scored, and those are one "
                f"image or group ({groups[0]}), which cannot be halved. Score a test split, or "
                "label more images."
            )
        first_groups = set(seeded_subset(groups, len(groups) // 2))
        first = [sample for sample in samples if group_of(sample) in first_groups]
        second = [sample for sample in samples if group_of(sample) not in first_groups]
        note = (
            f"The calibrators are cross-fitted: the images of the split {validation.split} are "
            f"halved ({len(first)} and {len(second)}), and each half is scored with calibrators "
            "that were fitted on the other."
        )
        return cls(names, [first, second], note)

    def fit(self, predictor: Predictor) -> FittedCalibrators:
        """Predict each fold's images once, and fit the calibrators on a sample of their pixels."""
        fits, notes = [], [self.note]
        for fold in self.folds:
            pixels = sample_pixels(predictor, fold)
            fits.append({name: CALIBRATORS[name].fit(pixels) for name in self.names})
            notes += _fitting_notes(pixels, predictor.class_names)
        seen_by_first = frozenset(sample.name for sample in self.folds[0])
        return FittedCalibrators(fits, seen_by_first, list(dict.fromkeys(notes)))


def sample_pixels(predictor: Predictor, samples: Sequence[Sample]) -> FittingPixels:
    """Return every labelled pixel or, where those are too many to hold, a seeded sample."""
    labelled = sum(int((sample.read_labels() != IGNORE).sum()) for sample in samples)
    parts = []
    for sample in track("Fitting calibrators", samples):
        example = sample.load()
        channels = len(predictor.class_names) + example.pixels.shape[-1]
        share = _MAX_VALUES / max(labelled * channels * KERNEL**2, 1)
        random = named_generator(0, sample.name)
        for given in _inputs(predictor, example):
            draws = random.random(given.labels.shape, np.float32)
            parts.append(given.pixels(np.asarray((given.labels != IGNORE) & (draws < share))))
    pixels = FittingPixels.joined(parts)
    if not len(pixels.labels):
        names = abbreviate((sample.name for sample in samples), 3)
        raise UserError(f"--calibrators: nothing is labelled in {names}. Label those images.")
    return pixels


def _inputs(predictor: Predictor, example: Example) -> Iterator[CalibratorInput]:
    """Yield the one input of a photo, or those that cover a segmented image."""
    # Only with the members does a calibrated run give its uncalibrated probabilities.
    outcomes = predictor.stream(example.source, members=predictor.calibration is not None)
    if predictor.task == "classification":
        yield CalibratorInput.of_photo(next(outcomes), example.labels)
    else:
        yield from map(MapInputs(example).advance, outcomes)


def _fitting_notes(pixels: FittingPixels, class_names: Sequence[str]) -> Iterator[str]:
    """Yield a note on each thing that the calibrators could not learn from some pixels."""
    if pixels.are_all_right:
        yield (
            "The run makes no mistake on images that calibrators are fitted on. Those calibrators "
            "have nothing to learn from, and change nothing."
        )
    counts = np.bincount(pixels.labels, minlength=len(class_names))
    absent = [name for name, count in zip(class_names, counts, strict=True) if not count]
    if absent:
        yield (
            f"Calibrators are fitted without any label of {abbreviate(absent)}. Vector scaling and "
            "Dirichlet calibration leave such a class's probability as it is."
        )
