"""Which of a run's calibrations is a flight's own, and which ones a new calibration replaces."""

from collections.abc import Sequence
from contextlib import suppress

from agriuq.calibration.stored import StoredErrors
from agriuq.datasets.base import Sample
from agriuq.errors import UserError
from agriuq.geo.flight import Flight
from agriuq.run.manifest import Calibration
from agriuq.run.saved_run import Run


def flights_of(samples: Sequence[Sample]) -> list[Flight]:
    """Return the orthomosaics that some samples are blocks or check windows of."""
    paths = dict.fromkeys(sample.image.absolute() for sample in samples if sample.window)
    return [Flight.of(path, root=path.parent.parent) for path in paths]


def covers(run: Run, calibration: Calibration, flight: Flight) -> bool:
    """Tell whether a calibration was measured on a flight, under whichever name or compression."""
    if not (calibration.flights and calibration.conformal):
        return False
    samples = StoredErrors.from_bytes(run.read(calibration.conformal)).flights
    if samples:
        return any(flight.sample.matches(sample) for sample in samples)
    return any(known.digest == flight.digest for known in calibration.flights)


def own_calibration(run: Run, flight: Flight) -> int | None:
    """Return the index in `run.calibrations` of the latest one that covers a flight, if any."""
    for index, calibration in reversed(list(enumerate(run.calibrations))):
        if covers(run, calibration, flight):
            return index
    return None


def calibrated_for(run: Run, samples: Sequence[Sample]) -> Run:
    """Return the run with the calibration of some samples' flight alone, if that has its own."""
    for flight in flights_of(samples) if run.manifest.earlier_calibrations else ():
        index = own_calibration(run, flight)
        if index is not None:
            return run.updated(calibration=run.calibrations[index], earlier_calibrations=[])
    return run


def calibrations_to_keep(run: Run, flights: Sequence[Flight]) -> list[Calibration]:
    """Return the calibrations that have a flight which is not among these, and so must stay."""
    kept = []
    for calibration in run.calibrations:
        with suppress(UserError):  # Calibrating again is the way to get rid of a damaged file.
            if sum(covers(run, calibration, f) for f in flights) < len(calibration.flights):
                kept.append(calibration)
    return kept
