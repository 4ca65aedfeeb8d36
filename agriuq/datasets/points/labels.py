"""The classes of points, and joining points to the class labels of a sample."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Sample, SampleLabels
from agriuq.datasets.formats.class_names import listed_classes, map_classes, normalise_name
from agriuq.datasets.instances import CROWD, Instances
from agriuq.datasets.points.files import ImagePoints
from agriuq.errors import UserError, abbreviate

PLANT = "plant"
"""The class of a point that has none."""


@dataclass(frozen=True)
class PointClasses:
    """A dataset's classes, and the label that each name of its points stands for."""

    classes: Sequence[Class]
    labels: Mapping[str, int]
    """The class index, or `IGNORE`, for each of `ImagePoints.names`."""
    problems: Sequence[str]

    @property
    def clicked(self) -> list[int]:
        """The indices of the classes that have points."""
        return sorted(set(self.labels.values()) - {0, IGNORE})

    @classmethod
    def of(
        cls,
        images: Collection[ImagePoints],
        config: DataConfig,
        source: Path,
        classes: Sequence[Class] = (),
    ) -> "PointClasses":
        """Map the points' names to the `classes` of other labels, or else to `data.classes`.

        Without either, the names are the classes. `source` is the place of the points.
        """
        classes = classes or listed_classes(config)
        meant = {name: name for image in images for name in image.names}
        if "" in meant:
            meant[""] = config.point_class or _class_of_unnamed(classes, source)
        codes = config.classes or {entry.name: entry.colour for entry in classes} or None
        # As in a GIS, a number in the class column may be the class's value in the config.
        config = config.model_copy(
            update={"classes": codes, "format": "geo", "undrawn": "background"}
        )
        order = sorted(sorted(set(meant.values())), key=normalise_name)
        mapping = map_classes(order or ([] if codes else [PLANT]), config, source)
        labels = {name: mapping.labels[meaning] for name, meaning in meant.items()}
        problems = list(mapping.problems)
        if on_ground := [meant[name] for name, label in labels.items() if label == 0]:
            problems.append(
                f"{source} has points of {abbreviate(on_ground)}, which is the background. A "
                "point marks a plant, so delete those or add their label to data.ignore. If all "
                "are samples of their classes, give them as data.labels, with data.strokes."
            )
        return cls(classes or mapping.classes, labels, problems)


def _class_of_unnamed(classes: Sequence[Class], source: Path) -> str:
    names = [entry.name for entry in classes[1:]]
    if not names or PLANT in map(normalise_name, names):
        return PLANT
    if len(names) > 1:
        raise UserError(
            f"{source} has points without a class, which could be {abbreviate(names, 10)}. Say "
            f"which, as with --set data.point_class={names[0]}, or give them a column class."
        )
    return names[0]


def with_points(sample: Sample, points: ImagePoints | None, classes: PointClasses) -> Sample:
    """Return a sample with its image's points as its instances, which are unknown without any.

    The classes that have no points keep the centroids of their outlines.
    """
    read = partial(_read_with_points, sample, points, classes)
    return replace(sample, read=read, points_file=points.file if points else None)


def _read_with_points(
    sample: Sample, points: ImagePoints | None, classes: PointClasses
) -> SampleLabels:
    found = sample.read_all_labels()
    if points is None:
        return SampleLabels(found.labels, None)
    clicks = points.instances(sample.window or points.whole, classes.labels)
    if not sample.window and len(clicks.points) and not found.labels.any():
        # A photo with plants on which nothing is drawn is not all background.
        found = SampleLabels(np.full_like(found.labels, IGNORE), None)
    outlined = found.instances
    unclicked = tuple(n for n in range(1, len(classes.classes)) if n not in classes.clicked)
    # `Sample.load` reports labels of another size than their image.
    if not outlined or outlined.mask.shape != clicks.mask.shape:
        return SampleLabels(found.labels, replace(clicks, uncounted=unclicked))
    is_counted = clicks.mask != CROWD
    mask = np.where(is_counted, outlined.mask.clip(0), CROWD)
    is_crowd = (outlined.mask == CROWD) & is_counted
    has_gaps = (found.labels[is_counted] == IGNORE).any()
    uncounted = tuple(n for n in unclicked if has_gaps or (found.labels[is_crowd] == n).any())
    kept = ~np.isin(outlined.classes, classes.clicked)
    points_of_all = np.vstack([outlined.points[kept], clicks.points])
    labels = np.append(outlined.classes[kept], clicks.classes)
    joined = Instances.of(mask, points_of_all, labels, are_clicked=True, uncounted=uncounted)
    return SampleLabels(found.labels, joined.within(is_counted))
