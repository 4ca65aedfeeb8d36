"""The conformal file of a calibrated run: the errors in cover and counts, and its check windows."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from agriuq.calibration.conformal import ConformalCalibration, Doubles, require_images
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

    def has_cover_intervals(self, level: float) -> bool:
        """Tell whether enough images had their cover labelled, for intervals at that level."""
        return self.conformal is not None and self.conformal.reaches(level)

    def require_level(self, level: float) -> None:
        """Raise `UserError` if the images are too few for any interval at that level."""
        measured = [self.conformal, *self.counts.values()]
        require_images(max((len(each.errors) for each in measured if each), default=0), level)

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

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredErrors":
        """Read the content of a safetensors file."""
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
        return cls(conformal, counts, sample, tolerance, flights, highest)


def _count_calibration(arrays: dict[str, Any]) -> CountCalibration:
    splitting, threshold = arrays.pop("splitting", None), arrays.pop("threshold", None)
    return CountCalibration(
        splitting=None if splitting is None else Splitting(*splitting.tolist()),
        threshold=None if threshold is None else threshold.item(),
        **arrays,
    )
