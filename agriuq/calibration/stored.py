"""The conformal file of a calibrated run: the errors in cover and counts, and its check windows."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from agriuq.calibration.conformal import (
    ConformalCalibration,
    Doubles,
    images_needed,
    require_images,
)
from agriuq.calibration.field_cover import WindowSample
from agriuq.calibration.tolerance import Tolerance
from agriuq.counting.fitting import CountCalibration
from agriuq.counting.splitting import Splitting
from agriuq.geo.flight import PixelSample
from agriuq.run.migration import migrate_conformal


@dataclass(frozen=True, eq=False)
class StoredErrors:
    """All that `calibrate` has measured for the intervals and thresholds of a segmentation run."""

    conformal: ConformalCalibration | None
    """The errors in cover, unless the images' labels are points alone."""
    counts: Mapping[int, CountCalibration] = field(default_factory=dict)
    """The counts' calibration of each class whose labels have instances, by class index."""
    windows: WindowSample | None = None
    """Where the images lie, if they are check windows of an orthomosaic."""
    tolerance: Tolerance | None = None
    """What other light, blur and noise have cost on them, if that was tried."""
    flights: Sequence[PixelSample] = ()
    """The sampled pixels of the calibration's flights."""
    highest_counted: Doubles | None = None
    """The highest `centre_and_scale` of the images whose plants were counted, `(2, classes)`."""
    others: Mapping["StoredErrors", float] = field(default_factory=dict)
    """Those of the run's other flights, each with its GSD over this one's. They are not saved."""
    is_own: bool = True
    """Whether they are applied to the flight that they were measured on."""

    @cached_property
    def pooled(self) -> ConformalCalibration | None:
        """The errors in cover of this flight and the `others` together."""
        parts = [self.conformal] if self.conformal else []
        for other, factor in self.others.items():
            cover = other.conformal
            if cover and cover.noise is not None and cover.counts is not None:
                parts.append(cover.enlarged(factor))
        return reduce(add, parts) if parts else None

    def borrows(self, level: float) -> bool:
        """Tell whether the cover intervals at a level rest on the `pooled` errors."""
        is_enough = self.is_own and self.conformal and self.conformal.reaches(level)
        return not is_enough and self.pooled is not self.conformal

    def borrows_any(self, level: float) -> bool:
        """Tell whether those or the intervals of any count rest on other flights' errors."""
        counts = (self.counts_for(label, level) is not own for label, own in self.counts.items())
        return self.borrows(level) or any(counts)

    def counts_for(self, label: int, level: float) -> CountCalibration | None:
        """Return a class's errors in count, pooled unless the flight has enough of its own."""
        own = self.counts.get(label)
        if not own or (self.is_own and len(own.errors) >= images_needed(1 - level)):
            return own
        parts = [own]
        for other, factor in self.others.items():
            counts = other.counts.get(label)
            if counts and counts.variances is not None:
                parts.append(replace(counts, pixels=np.rint(counts.pixels * factor**2)))
        if len(parts) == 1:
            return own
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("errors", "mistakes", "counts", "pixels", "variances")
        }
        return replace(own, **joined)

    def has_cover_intervals(self, level: float) -> bool:
        """Tell whether enough images had their cover labelled, for intervals at that level."""
        return self.pooled is not None and self.pooled.reaches(level)

    def require_level(self, level: float) -> None:
        """Raise `UserError` if the images are too few for any interval at that level."""
        measured = [self.pooled, *(self.counts_for(label, level) for label in self.counts)]
        require_images(max((len(each.errors) for each in measured if each), default=0), level)

    def for_other_flight(self) -> "StoredErrors":
        """Return the errors for an input of another flight, which may look like any of these."""
        tolerance = self.tolerance
        if tolerance:
            tried = [each.tolerance for each in (self, *self.others) if each.tolerance]
            looks = np.vstack([each.looks for each in tried])
            novel = np.concatenate([each.novel_fractions for each in tried])
            tolerance = replace(tolerance, looks=looks, novel_fractions=novel)
        return replace(self, tolerance=tolerance, is_own=False)

    def to_bytes(self) -> bytes:
        """Return the content of the safetensors file."""
        groups: dict[str, Mapping[str, Any]] = {}
        if self.conformal:
            groups[""] = self.conformal.arrays()
        for label, counts in self.counts.items():
            groups[f"count{label}."] = vars(counts) | {
                "splitting": counts.splitting and astuple(counts.splitting)
            }
        groups["highest."] = {"counted": self.highest_counted}
        for number, flight in enumerate(self.flights):
            groups[f"flight{number}."] = vars(flight)
        if self.windows:
            groups["windows."] = vars(self.windows)
        if self.tolerance:
            groups["tolerance."] = vars(self.tolerance)
        return save(
            {
                prefix + name: np.ascontiguousarray(array)
                for prefix, arrays in groups.items()
                for name, array in arrays.items()
                if array is not None
            }
        )

    @staticmethod
    @lru_cache(256)
    def from_bytes(content: bytes) -> "StoredErrors":
        """Read the content of a safetensors file, once for all the flights that borrow from it."""
        groups: dict[str, dict[str, Any]] = {}
        for key, array in load(content).items():
            group, _, name = key.rpartition(".")
            groups.setdefault(group, {})[name] = array
        cover, windows = groups.pop("", None), groups.pop("windows", None)
        tried = groups.pop("tolerance", None)
        counts = {
            int(group.removeprefix("count")): _count_calibration(arrays)
            for group, arrays in groups.items()
            if group.startswith("count")
        }
        flights = [
            PixelSample(**{name: array.tolist() for name, array in arrays.items()})
            for group, arrays in groups.items()
            if group.startswith("flight")
        ]
        sample = WindowSample(**windows) if windows else None
        tolerance = Tolerance(**tried) if tried else None
        conformal = ConformalCalibration(**migrate_conformal(cover)) if cover else None
        highest = groups.get("highest", {}).get("counted")
        return StoredErrors(conformal, counts, sample, tolerance, flights, highest)


def _count_calibration(arrays: dict[str, Any]) -> CountCalibration:
    splitting, threshold = arrays.pop("splitting", None), arrays.pop("threshold", None)
    return CountCalibration(
        splitting=None if splitting is None else Splitting(*splitting.tolist()),
        threshold=None if threshold is None else threshold.item(),
        **arrays,
    )
