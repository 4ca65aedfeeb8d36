"""Comparing a student with its teacher, by the errors that their calibrations have measured."""

from collections.abc import Iterator

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.stored import StoredErrors
from agriuq.digests import digest
from agriuq.run.manifest import Calibration
from agriuq.run.saved_run import Run

_NLL_FACTOR, _NLL_MARGIN = 1.15, 0.002
"""A student's NLL may be its teacher's times this, plus this."""
_ERROR_FACTOR = 1.25
"""The same factor for a mean absolute error, whose margin is the standard error of the gap."""


def counterpart(student: Run, teacher: Run, taught: Calibration) -> Calibration | None:
    """Return the student's calibration on the same flight and labels as one of its teacher's."""
    labels, flights = _labels_digest(teacher, taught), [each.digest for each in taught.flights]
    for own in student.calibrations:
        is_same_flight = not flights or [each.digest for each in own.flights] == flights
        if is_same_flight and _labels_digest(student, own) == labels:
            return own
    return None


def is_in_step(student: Run, teacher: Run) -> bool:
    """Tell whether a student's calibrations are the counterparts of its teacher's, in order."""
    return student.calibrations == [counterpart(student, teacher, c) for c in teacher.calibrations]


def _labels_digest(run: Run, calibration: Calibration) -> str:
    """Return a digest of what a calibration has kept of its labels and its targets."""
    errors = _errors(run, calibration)
    covers = errors.conformal.covers if errors.conformal else None
    return digest(
        images=calibration.images,
        covers=None if covers is None else covers[:, 0].round(9).tolist(),
        counts=sorted((k, (own.counts + own.errors).tolist()) for k, own in errors.counts.items()),
        targets=(calibration.target_accuracy, calibration.target_plant_accuracy),
    )


def shortfall(student: Run, teacher: Run) -> str | None:
    """Say where a student does worse than its teacher, or return None if it matches it.

    It must be `is_in_step`. Each flight is compared on its own.
    """
    for own, taught in zip(student.calibrations, teacher.calibrations, strict=True):
        for cause in _causes(student, own, teacher, taught):
            return f"on {taught.subject}, {cause}"
    return None


def _causes(student: Run, own: Calibration, teacher: Run, taught: Calibration) -> Iterator[str]:
    if own.after.nll and taught.after.nll and teacher.manifest.has_cover:
        if own.after.nll > _NLL_FACTOR * taught.after.nll + _NLL_MARGIN:
            yield f"its NLL is {own.after.nll:.3g} against {taught.after.nll:.3g}"
    found, wanted = _errors(student, own), _errors(teacher, taught)
    names = teacher.class_names
    gaps = _cover_gaps(found), _cover_gaps(wanted)
    for label in range(1, gaps[1].shape[1]):
        if means := _worse(*(100 * each[:, label] for each in gaps)):
            yield f"its cover of {names[label]} is off by {means} points"
    for label, counts in wanted.counts.items():
        if means := _worse(np.abs(found.counts[label].errors), np.abs(counts.errors)):
            yield f"its count of {names[label]} is off by {means} plants"


def _errors(run: Run, calibration: Calibration) -> StoredErrors:
    file = calibration.conformal
    return StoredErrors.from_bytes(run.read(file)) if file else StoredErrors(None)


def _cover_gaps(errors: StoredErrors) -> Doubles:
    """Return each image's absolute error in cover, `(images, classes)`."""
    if errors.conformal is None or errors.conformal.covers is None:
        return np.zeros((0, 0))
    labelled, estimated, _ = errors.conformal.covers.swapaxes(0, 1)
    return np.asarray(np.abs(labelled - estimated))


def _worse(own: np.ndarray, taught: np.ndarray) -> str | None:
    """Return both means in words, if the first errors are larger than those on the same images."""
    chance = np.std(own - taught) / np.sqrt(len(own))
    if own.mean() <= _ERROR_FACTOR * taught.mean() + chance:
        return None
    return f"{own.mean():.2g} against {taught.mean():.2g}"
