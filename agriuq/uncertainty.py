"""A prediction, and the uncertainties that follow from its probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE

if TYPE_CHECKING:
    from agriuq.counting.centres import CentreFinder

UNCERTAINTY_BANDS = ("confidence", "total", "aleatoric", "epistemic", "variance")
OOD_BANDS = ("ddu", "novelty")
"""The out-of-distribution (OOD) scores, which not every run has."""
NOVEL_SHARE = 0.01
"""The share of in-distribution validation pixels whose novelty lies above the threshold."""
Floats = NDArray[np.float32]


def entropy(p: Floats) -> Floats:
    """Return the entropy in nats of probabilities `(classes, ...)`, with the shape `(...)`."""
    tiny = np.finfo(np.float32).tiny
    return np.asarray(-sum(share * np.log(np.maximum(share, tiny)) for share in p))


@dataclass(frozen=True, eq=False)
class Prediction:
    """An ensemble's prediction for one image: its classes, probabilities and uncertainties.

    The predictor that `agriuq.load` returns makes it. Each map is a NumPy array `(height, width)`,
    and the float maps are NaN on nodata. In classification the maps have no axes, and the
    probabilities are `(classes,)`. Entropies are in nats. A field that the run lacks is None.

    Attributes:
        probabilities: The members' mean class probabilities, `(classes, height, width)`.
        classes: The index of the most probable class, or 255 on nodata.
        confidence: The probability of that class.
        total: The total uncertainty, which is `aleatoric` plus `epistemic`.
        aleatoric: The uncertainty on which the members agree.
        epistemic: The uncertainty from the members' disagreement (mutual information).
        variance: The variance of the members' probabilities, summed over the classes.
        valid: The mask of pixels that have data.
        novelty: The out-of-distribution (OOD) score, or None.
        novel: The mask of OOD pixels, whose `novelty` is above 1, or None.
        ddu: The OOD score of a DDU run, or None.
        centres: The centre map of each counted class, `(counted, height, width)`, or None.
        centres_variance: The variance of the members' centre maps, or None.
        points: The x and y of each plant `(plants, 2)` by the name of its class, or None. They are
            in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5).
        counts: The number of those plants by the name of their class, or None.
        review_threshold: A calibrated run's threshold on `total`, or None.
        review: The mask of pixels above that threshold, or None.

    Example:
        >>> predictor = agriuq.load("runs/field")
        >>> prediction = predictor.predict(image)
        >>> weed = prediction.classes == predictor.class_names.index("weed")
        >>> weed.mean(), prediction.epistemic[weed].mean()

        A run that has learnt plants' centres also finds single plants. If it has learnt from
        points alone, its `classes` are a marker on each plant, and their area is no cover.

        >>> prediction = agriuq.load("runs/maize").predict(image)
        >>> prediction.counts["plant"]
        >>> x, y = prediction.points["plant"].T
    """

    probabilities: Floats
    """The members' mean class probabilities, `(classes, height, width)`."""
    epistemic: Floats
    """The epistemic uncertainty (mutual information): how much the members disagree."""
    variance: Floats
    """The variance of the members' probabilities, summed over the classes."""
    ddu: Floats | None = None
    """A DDU run's OOD score: the features' negative log density. Higher is more OOD."""
    novelty: Floats | None = None
    """The OOD score: the features' scaled distance from the training data's. Above 1 is OOD."""
    centres: Floats | None = None
    """A density for each counted class, in which a plant is a Gaussian with a peak of 1."""
    centres_variance: Floats | None = None
    """The variance of the members' centre maps: how much they disagree on single plants."""
    review_threshold: float | None = None
    """The total uncertainty above which a calibrated run marks a pixel for review."""
    _finders: Mapping[str, "CentreFinder"] = field(default_factory=dict, repr=False)
    """The finder of each centre map by its class's name. A part of an image has none."""

    def bands(self) -> dict[str, Floats]:
        """Return the uncertainty and OOD maps that this prediction has, by their band names."""
        bands = {name: getattr(self, name) for name in (*UNCERTAINTY_BANDS, *OOD_BANDS)}
        return {name: values for name, values in bands.items() if values is not None}

    @property
    def novel(self) -> NDArray[np.bool_] | None:
        """The mask of out-of-distribution pixels, or None if the run has no novelty score."""
        return None if self.novelty is None else np.asarray(self.novelty > 1)

    @property
    def review(self) -> NDArray[np.bool_] | None:
        """The mask of pixels that a person should review, or None without a calibration."""
        threshold = self.review_threshold
        return None if threshold is None else np.asarray(self.total > threshold)

    @cached_property
    def points(self) -> dict[str, NDArray[np.float64]] | None:
        """The x and y of each plant by its class's name, or None if the run has no centres."""
        if self.centres is None or not self._finders:
            return None
        return {
            name: finder.find(density).plants(finder.threshold).points
            for (name, finder), density in zip(self._finders.items(), self.centres, strict=True)
        }

    @property
    def counts(self) -> dict[str, int] | None:
        """The number of plants by their class's name, or None if the run has no centres."""
        points = self.points
        return None if points is None else {name: len(found) for name, found in points.items()}

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        """The mask of pixels that have data."""
        return ~np.isnan(self.epistemic)

    @cached_property
    def classes(self) -> NDArray[np.uint8]:
        """The index of the most probable class, or 255 on nodata."""
        # NumPy's argmax is several times slower across a first axis. NaN equals nothing.
        classes = np.full(np.shape(self.confidence), IGNORE, np.uint8)
        for label in reversed(range(len(self.probabilities))):
            classes -= (self.probabilities[label] == self.confidence) * (classes - np.uint8(label))
        return classes

    @cached_property
    def confidence(self) -> Floats:
        """The probability of the most probable class."""
        return np.asarray(self.probabilities.max(0))

    @cached_property
    def total(self) -> Floats:
        """The total uncertainty: the entropy of the mean probabilities."""
        # Rounding alone can put the entropy below its epistemic part.
        return np.asarray(np.maximum(entropy(self.probabilities), self.epistemic))

    @cached_property
    def aleatoric(self) -> Floats:
        """The aleatoric uncertainty: the part of the total on which the members agree."""
        return self.total - self.epistemic
