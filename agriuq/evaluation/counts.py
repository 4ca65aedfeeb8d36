"""Counting the plants of labelled images as `predict` does, and scoring those counts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import median
from typing import Any

import numpy as np

from agriuq.calibration.stored import StoredErrors
from agriuq.counting.matching import MATCH_SIGMAS, count_matches
from agriuq.datasets.base import Example
from agriuq.datasets.instances import Points
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.mapping.blocks import MapTotals
from agriuq.mapping.intervals import USUAL_LEVEL, input_intervals
from agriuq.mapping.points import PlantTotals
from agriuq.metrics.counts import NO_COUNT, ImageCount, count_scores
from agriuq.metrics.tallies import Tallies


@dataclass(frozen=True, eq=False)
class ScoredPlants:
    """One class's found and labelled plants in the counted area of one image."""

    label: int
    found: Points
    labelled: Points
    count: ImageCount
    flags: Sequence[str]
    """Why the image's intervals are widened or empty."""
    radius: float
    """The distance within which plants were matched, in the image's pixels."""
    ground_resolution: float | None


class PlantCounter:
    """A collector of one image's centre maps, chunk by chunk, which then scores their plants."""

    def __init__(self, predictor: Predictor, errors: StoredErrors | None, example: Example) -> None:
        self._predictor, self._errors, self._example = predictor, errors, example
        self._finders = predictor.finders(predictor.scale_for(example.source))
        self._area = example.counted_area
        self._is_counted = bool(self._finders) and bool(self._area.any())
        self._centres = np.full((len(self._finders), *self._area.shape), np.nan, np.float32)
        self._totals = MapTotals.empty(len(predictor.class_names))

    def update(self, chunk: WindowPrediction) -> None:
        """Add the prediction of one chunk."""
        if self._is_counted:
            self._centres[:, *chunk.window.slices] = chunk.prediction.centres
            self._totals.merge(MapTotals.of(chunk, within=chunk.cut(self._area)))

    def compute(self) -> list[ScoredPlants]:
        """Return each counted class's plants, or none if the image has no counted area."""
        predictor, example = self._predictor, self._example
        if not (self._is_counted and example.instances):
            return []
        found, totals = {}, {label: PlantTotals() for label in self._finders}
        for (label, finder), centres in zip(self._finders.items(), self._centres, strict=True):
            candidates = finder.find(centres)
            x, y = candidates.points.astype(int).T
            candidates = candidates.take(self._area[y, x])
            totals[label].add(candidates, finder.threshold)
            found[label] = candidates.plants(finder.threshold).points
        intervals = input_intervals(
            predictor, self._errors, example.source, self._totals, totals, USUAL_LEVEL
        )
        instances = example.instances.within(self._area)
        scored = []
        for label, points in found.items():
            name, labelled = predictor.class_names[label], instances.points_of(label)
            radius = MATCH_SIGMAS * self._finders[label].sigma
            count = ImageCount(
                labelled=len(labelled),
                found=len(points),
                matched=count_matches(points, labelled, radius),
                low=(intervals.count_low or {}).get(name),
                high=(intervals.count_high or {}).get(name),
            )
            gsd = example.ground_resolution
            scored.append(
                ScoredPlants(label, points, labelled, count, intervals.flags, radius, gsd)
            )
        return scored


def count_metrics(
    images: Mapping[str, Sequence[ScoredPlants]], class_names: Sequence[str], is_calibrated: bool
) -> dict[str, Any]:
    """Return the entry `count` of `metrics.json`, from the plants of each image by its name."""
    by_class: dict[str, list[ScoredPlants]] = {}
    rows = []
    for image, own in images.items():
        for plants in own:
            name = class_names[plants.label]
            by_class.setdefault(name, []).append(plants)
            flags = " ".join(plants.flags)
            rows.append({"image": image, "class": name, **asdict(plants.count), "flags": flags})
    everything = [plants for own in by_class.values() for plants in own]
    return {
        "images": len(images),
        "level": USUAL_LEVEL if is_calibrated else None,
        **_scores(everything, is_calibrated),
        "by_class": {
            name: _scores(own, is_calibrated) | _radii(own) for name, own in by_class.items()
        },
        "per_image": rows,
    }


def count_tallies(metrics: Mapping[str, Any], images: Sequence[str]) -> Tallies:
    """Return the tally `(images, columns)` of each named image's counts in a `metrics.json`."""
    tallies = dict.fromkeys(images, NO_COUNT)
    for row in metrics.get("count", {}).get("per_image", []):
        count = ImageCount(**{field.name: row[field.name] for field in fields(ImageCount)})
        tallies[row["image"]] = tallies[row["image"]] + count.tally
    return np.stack([tallies[image] for image in images])


def _scores(scored: Sequence[ScoredPlants], is_calibrated: bool) -> dict[str, float | None]:
    counts = [plants.count for plants in scored]
    scores = count_scores(np.sum([count.tally for count in counts], axis=0))
    entries: dict[str, float | None] = {
        "labelled": sum(count.labelled for count in counts),
        "found": sum(count.found for count in counts),
    }
    entries |= {key: None if math.isnan(value) else float(value) for key, value in scores.items()}
    return entries if is_calibrated else entries | {"interval_fraction": None}


def _radii(scored: Sequence[ScoredPlants]) -> dict[str, float | None]:
    """Return the median radius of the matching, in pixels and, if the GSD is known, in metres."""
    metres = [own.radius * own.ground_resolution for own in scored if own.ground_resolution]
    return {
        "match_radius_px": median(own.radius for own in scored),
        "match_radius_m": median(metres) if metres else None,
    }
