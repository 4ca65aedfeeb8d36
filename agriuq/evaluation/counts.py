"""Counting the plants of labelled images as `predict` does, and scoring those counts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from statistics import median
from typing import Any

import numpy as np

from agriuq.calibration.guarantee import MappedArea
from agriuq.calibration.stored import StoredErrors
from agriuq.calibration.tolerance import ChangeCost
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
        areas = {label: example.counted_area_of(label) for label in self._finders}
        self._areas = {label: area for label, area in areas.items() if area.any()}
        self._centres = {
            label: np.full(example.valid.shape, np.float32("nan")) for label in self._areas
        }
        self._totals = {label: MapTotals.empty(len(predictor.class_names)) for label in self._areas}

    def update(self, chunk: WindowPrediction) -> None:
        """Add the prediction of one chunk."""
        for index, label in enumerate(self._finders):
            if label in self._areas:
                self._centres[label][chunk.window.slices] = chunk.outputs["centres"][index]
                self._totals[label].merge(MapTotals.of(chunk, chunk.cut(self._areas[label])))

    def compute(self) -> list[ScoredPlants]:
        """Return the plants of each counted class that has a counted area in the image."""
        return [self._score(label) for label in self._areas]

    def _score(self, label: int) -> ScoredPlants:
        example, finder, area = self._example, self._finders[label], self._areas[label]
        assert example.instances
        candidates = finder.find(self._centres[label]).within(area)
        plants = PlantTotals()
        plants.add(candidates, finder.threshold)
        totals = self._totals[label]
        mapped = MappedArea(
            pixels=totals.counts.sum(),
            evidence=totals.evidence,
            cover=totals.counts / totals.counts.sum(),
            novel_fraction=totals.uncertainty.compute().get("novel_fraction"),
            change=ChangeCost.none(len(totals.counts)),
        )
        intervals = input_intervals(
            self._predictor, self._errors, example.source, mapped, {label: plants}, USUAL_LEVEL
        )
        found = candidates.plants(finder.threshold).points
        labelled = example.instances.within(area).points_of(label)
        name, radius = self._predictor.class_names[label], MATCH_SIGMAS * finder.sigma
        count = ImageCount(
            labelled=len(labelled),
            found=len(found),
            matched=count_matches(found, labelled, radius),
            low=(intervals.count_low or {}).get(name),
            high=(intervals.count_high or {}).get(name),
        )
        gsd = example.ground_resolution
        return ScoredPlants(label, found, labelled, count, intervals.flags, radius, gsd)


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
            name: {"images": len(own), **_scores(own, is_calibrated), **_radii(own)}
            for name, own in by_class.items()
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
