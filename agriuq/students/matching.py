"""Comparing a student with its teacher, by the errors that their calibrations have measured."""

from collections import defaultdict

import numpy as np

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

    It must be `is_in_step`. The NLL is compared on each flight, and the errors in cover and count
    on all flights together, since one flight may have very few images.
    """
    for own, taught in zip(student.calibrations, teacher.calibrations, strict=True):
        found, wanted = own.after.nll, taught.after.nll
        if found and wanted and found > _NLL_FACTOR * wanted + _NLL_MARGIN:
            return f"its NLL on {taught.subject} is {found:.3g} against {wanted:.3g}"
    errors = _absolute_errors(student)
    for figure, taught_errors in _absolute_errors(teacher).items():
        if means := _worse(np.array(errors[figure]), np.array(taught_errors)):
            return f"its {figure} is off by {means}"
    return None


def _absolute_errors(run: Run) -> dict[str, list[float]]:
    """Return the error of each calibration image, by the name of the figure."""
    found: dict[str, list[float]] = defaultdict(list)
    names = run.class_names
    for errors in (_errors(run, calibration) for calibration in run.calibrations):
        if errors.conformal and errors.conformal.covers is not None:
            labelled, estimated, _ = np.moveaxis(100 * errors.conformal.covers, 0, -1)
            for name, gaps in zip(names[1:], np.abs(labelled - estimated)[1:], strict=True):
                found[f"cover of {name}, in points,"] += gaps.tolist()
        for label, counts in errors.counts.items():
            found[f"count of {names[label]}"] += np.abs(counts.errors).tolist()
    return found


def _errors(run: Run, calibration: Calibration) -> StoredErrors:
    file = calibration.conformal
    return StoredErrors.from_bytes(run.read(file)) if file else StoredErrors(None)


def _worse(own: np.ndarray, taught: np.ndarray) -> str | None:
    """Return both means in words, if the first errors are larger than those on the same images."""
    chance = np.std(own - taught) / np.sqrt(len(own))
    if own.mean() <= _ERROR_FACTOR * taught.mean() + chance:
        return None
    return f"{own.mean():.2g} against {taught.mean():.2g}"
