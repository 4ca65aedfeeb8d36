"""Dividing validation images into flights, and choosing the calibration that an input gets.

A flight is an orthomosaic, or the photos of one day.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import chain
from pathlib import Path

from agriuq.calibration.stored import StoredErrors
from agriuq.datasets.base import Sample
from agriuq.dates import date_in_name
from agriuq.digests import digest, file_digest
from agriuq.errors import UserError
from agriuq.geo.flight import Flight
from agriuq.run.manifest import Calibration, FlightIdentity
from agriuq.run.saved_run import Run

_PHOTOS_A_DAY = 4
"""The mean number of photos for each date from which each date is calibrated on its own."""
_DATED_FOLDERS = 3
"""How many folders above a file may give its date. Pix4D puts two below a flight's own."""
_SEASON_DAYS = 183
"""For how long a calibration is preferred to any later one."""


@dataclass(frozen=True)
class FlightSamples:
    """The validation images of one calibration. They may be of no flight, and have no day."""

    samples: Sequence[Sample]
    mosaic: Flight | None = None
    """The orthomosaic that they are blocks or check windows of."""
    day: date | None = None

    @cached_property
    def photos(self) -> list[str]:
        """A short digest of each one's file, if they are photos."""
        return [] if self.mosaic else [file_digest(sample.image)[:12] for sample in self.samples]

    @property
    def identities(self) -> list[FlightIdentity]:
        """The value of their calibration's `flights`."""
        if self.mosaic:
            return [FlightIdentity(name=self.mosaic.name, day=self.day, digest=self.mosaic.digest)]
        if not self.day:
            return []
        name, content = f"the photos of {self.day}", digest(photos=self.photos)
        return [FlightIdentity(name=name, day=self.day, digest=content, photos=self.photos)]

    def replaces(self, run: Run, calibration: Calibration) -> bool:
        """Tell whether an earlier calibration is of the same flight or photos, or of no flight."""
        if not calibration.flights:
            return True
        if self.mosaic:
            with suppress(UserError):
                return _covers(run, calibration, self.mosaic)
            return True  # Calibrating again is the way to get rid of a damaged file.
        photos = calibration.photos
        return bool(photos and (calibration.day == self.day or set(photos) & set(self.photos)))


@dataclass(frozen=True)
class CalibrationChoice:
    """The calibration that an input gets."""

    index: int
    """Its index in `Run.calibrations`."""
    is_own: bool
    """Whether it was measured on the input's flight."""


def day_of(path: Path) -> date | None:
    """Return the date in a file's name, or else in the nearest of a few folders above it."""
    names = [path.stem, *(folder.name for folder in path.absolute().parents[:_DATED_FOLDERS])]
    return next(filter(None, map(date_in_name, names)), None)


def divide_by_flight(samples: Sequence[Sample], by_day: bool) -> list[FlightSamples]:
    """Divide samples by their orthomosaic or, with `by_day`, by the date of the photos.

    The flights come in order of date, after any that have none. Photos stay together unless all
    have a date, and there are several for each.
    """
    by_mosaic: dict[Path, list[Sample]] = defaultdict(list)
    photos: dict[date | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.window:
            by_mosaic[sample.image.absolute()].append(sample)
        else:
            photos[day_of(sample.image) if by_day else None].append(sample)
    whole = [sample for sample in samples if not sample.window]
    if None in photos or len(whole) < _PHOTOS_A_DAY * len(photos):
        photos = {None: whole}
    flights = [FlightSamples(own, day=day) for day, own in photos.items()]
    for path, own in by_mosaic.items():
        flights.append(FlightSamples(own, Flight(path, day_of(path)), day_of(path)))
    flights.sort(key=lambda flight: _numbers(flight.mosaic.name if flight.mosaic else None))
    return sorted(flights, key=lambda flight: flight.day or date.min)


def choose_calibration(run: Run, path: Path) -> CalibrationChoice:
    """Return which of a calibrated run's calibrations a photo or an orthomosaic gets.

    That is the one whose windows lie on it, or else that of its day's photos. Without either, it is
    the last one before it in the season, so that a later flight changes no map, or else the nearest
    in date. Where dates do not order the flights, the numbers in their names may, as in DAS7 and
    DAS14. Otherwise it is the latest, and so it is if that one has no `origin`.
    """
    flight, calibrations = Flight(path, day_of(path)), run.calibrations

    def distance(index: int) -> tuple[bool, float, int]:
        day = calibrations[index].day
        age = (flight.day - day).days if flight.day and day else math.inf
        return not 0 <= age <= _SEASON_DAYS, abs(age), -index

    nearest_first = sorted(range(len(calibrations)), key=distance)
    on_it = (index for index in nearest_first if _covers(run, calibrations[index], flight))
    of_its_day = (
        index
        for index in nearest_first
        if calibrations[index].photos and calibrations[index].day == flight.day
    )
    own = next(chain(on_it, of_its_day), None)
    if own is not None:
        return CalibrationChoice(own, is_own=True)
    index = len(calibrations) - 1
    if calibrations[index].origin:
        numbers = _numbered_like(flight, calibrations)
        if index in numbers:
            in_order = sorted(numbers, key=numbers.__getitem__)
            before = (each for each in reversed(in_order) if numbers[each] <= _numbers(flight.name))
            index = next(before, in_order[0])
        elif calibrations[index].day:
            index = nearest_first[0]
    return CalibrationChoice(index, is_own=False)


def choose_for_samples(run: Run, samples: Sequence[Sample]) -> dict[Path, CalibrationChoice]:
    """Return the calibration of each sample's image, or nothing if the run has just one."""
    if not run.manifest.earlier_calibrations:
        return {}
    return {path: choose_calibration(run, path) for path in {sample.image for sample in samples}}


def calibrated_for(run: Run, samples: Sequence[Sample]) -> Run:
    """Return the run with the last of the calibrations that some samples get as its latest."""
    choices = choose_for_samples(run, samples).values()
    if not choices:
        return run
    others = run.calibrations
    chosen = others.pop(max(choice.index for choice in choices))
    return run.updated(calibration=chosen, earlier_calibrations=others)


def lenders(run: Run, calibration: Calibration) -> list[Calibration]:
    """Return the other calibrations whose errors a flight's may borrow: those of its settings.

    One without an `origin` borrows nothing, so that it keeps the intervals that it has given.
    """
    if not (calibration.flights and calibration.origin):
        return []
    settings = {"tile", "overlap", "views", "deterministic"}
    own = calibration.model_dump(include=settings)
    return [
        other
        for other in run.calibrations
        if other.conformal != calibration.conformal and other.model_dump(include=settings) == own
    ]


def _numbered_like(flight: Flight, calibrations: Sequence[Calibration]) -> dict[int, list[int]]:
    """Return the numbers of the calibrations that differ from a flight in those alone, by index."""
    words = re.split(r"\d+", flight.name)
    return {
        index: _numbers(known.name)
        for index, calibration in enumerate(calibrations)
        for known in calibration.flights
        if known.day == flight.day and re.split(r"\d+", known.name or "") == words
    }


def _numbers(name: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name or "")]


def _covers(run: Run, calibration: Calibration, mosaic: Flight) -> bool:
    """Tell whether a calibration was measured on a mosaic, under whichever name or compression."""
    if not calibration.flights or calibration.photos:
        return False
    file = calibration.conformal
    samples = StoredErrors.from_bytes(run.read(file)).flights if file else ()
    if samples:
        return any(mosaic.sample.matches(sample) for sample in samples)
    return any(known.digest == mosaic.digest for known in calibration.flights)
