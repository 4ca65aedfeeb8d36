"""Markers: the discs on the plants that stand for class labels where there are only points."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Dataset, Sample, SampleLabels
from agriuq.datasets.formats.shapes import Circle
from agriuq.datasets.instances import CROWD, Points, neighbour_distances
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError

_SPACING_OF_LONE_PLANTS = 32.0
"""The spacing in pixels that is assumed where no image has two points."""
_LEAST_RADIUS = 1.0
_MEASURED_IMAGES = 50


def median_spacing(images: Iterable[Points]) -> float:
    """Return the median distance in pixels from a point to the nearest other one of its image."""
    distances = np.concatenate([[], *map(neighbour_distances, images)])
    return float(np.median(distances)) if distances.size else _SPACING_OF_LONE_PLANTS


def with_markers(dataset: Dataset, spacing: float) -> Dataset:
    """Return the dataset with a marker on each plant's point as its class labels.

    A marker's radius is a quarter of `spacing`. Labels are ignored where the points are not
    complete.
    """
    radius = max(spacing / 4, _LEAST_RADIUS)

    def marked(sample: Sample) -> Sample:
        read = partial(_read_markers, sample, radius)
        return replace(sample, read=read, has_markers=True, kind=sample.kind or "dense")

    return replace(dataset.map_samples(marked), has_cover=False)


def _read_markers(sample: Sample, radius: float) -> SampleLabels:
    found = sample.read_all_labels()
    instances = found.instances
    if not instances:
        return SampleLabels(np.full_like(found.labels, IGNORE), None)
    labels = np.zeros_like(found.labels)
    for point, label in zip(instances.points, instances.classes.tolist(), strict=True):
        Circle(point, radius).paint(labels, label)
    labels[instances.mask == CROWD] = IGNORE
    if not instances.are_clicked:
        labels[found.labels == IGNORE] = IGNORE
    return SampleLabels(labels, instances)


def as_markers(dataset: Dataset) -> Dataset:
    """Return a dataset of outlines as a run that has learnt only points sees it."""
    labels = (
        sample.read_all_labels() for sample in seeded_subset(dataset.samples, _MEASURED_IMAGES)
    )
    points = [found.instances.points for found in labels if found.instances]
    if not points:
        raise UserError(
            "The run has learnt only points, and the labels of data.root do not tell single plants "
            "apart. Give points with --set data.points=FOLDER, or a polygon for each plant."
        )
    return with_markers(dataset, median_spacing(points))


def without_markers(dataset: Dataset) -> Dataset:
    """Return a dataset of points alone with all class labels ignored, as they show no cover."""

    def read(sample: Sample) -> SampleLabels:
        found = sample.read_all_labels()
        return SampleLabels(np.full_like(found.labels, IGNORE), found.instances)

    return dataset.map_samples(lambda sample: replace(sample, read=partial(read, sample)))
