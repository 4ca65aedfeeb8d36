"""Combining the ensemble members' probabilities into a prediction and its uncertainties."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agriuq.config.schema import IGNORE

UNCERTAINTY_BANDS = ("confidence", "total", "aleatoric", "epistemic", "variance")
OOD_BANDS = ("ddu", "novelty")
"""The out-of-distribution (OOD) scores, which not every run has."""
Floats = NDArray[np.float32]


def apply_temperature(log_p: Tensor, temperature: float) -> Tensor:
    """Apply temperature scaling to each member: p_m ← softmax(log p_m / T).

    The input and the result are log-probabilities, `(members, batch, classes, ...)`.
    """
    return (log_p / temperature).log_softmax(2)


class EnsembleSummary(NamedTuple):
    """The statistics of the members' predictions that may be blended across tiles.

    The entropies are not among them. If they were blended, disagreement between tiles would count
    as disagreement between members.
    """

    probabilities: Tensor
    """The members' mean probabilities p̄, `(batch, classes, ...)`."""
    epistemic: Tensor
    """The epistemic uncertainty (mutual information), `(batch, ...)`."""
    variance: Tensor
    """The members' variance summed over the classes, `(batch, ...)`."""


def summarise(log_p: Tensor) -> EnsembleSummary:
    """Turn the members' log-probabilities `(members, batch, classes, ...)` into uncertainty."""
    p = log_p.exp()
    if len(p) == 1:
        return EnsembleSummary(p[0], torch.zeros_like(p[0, :, 0]), torch.zeros_like(p[0, :, 0]))
    mean = p.mean(0)
    log_mean = mean.clamp(min=1e-30).log()
    # H(p̄) − mean H(p_m), written as mean KL(p_m ‖ p̄), which stays precise near zero.
    epistemic = (p * (log_p - log_mean)).sum(2).mean(0).clamp(min=0)
    return EnsembleSummary(mean, epistemic, variance=(p - mean).square().sum(2).mean(0))


def entropy(p: Floats) -> Floats:
    """Return the entropy in nats of probabilities `(classes, ...)`, with the shape `(...)`."""
    return np.asarray(-(p * np.log(np.maximum(p, np.finfo(np.float32).tiny))).sum(0))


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
        review_threshold: A calibrated run's threshold on `total`, or None.
        review: The mask of pixels above that threshold, or None.

    Example:
        >>> predictor = agriuq.load("runs/field")
        >>> prediction = predictor.predict(image)
        >>> weed = prediction.classes == predictor.class_names.index("weed")
        >>> weed.mean(), prediction.epistemic[weed].mean()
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
    review_threshold: float | None = None
    """The total uncertainty above which a calibrated run marks a pixel for review."""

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
    def valid(self) -> NDArray[np.bool_]:
        """The mask of pixels that have data."""
        return ~np.isnan(self.epistemic)

    @cached_property
    def classes(self) -> NDArray[np.uint8]:
        """The index of the most probable class, or 255 on nodata."""
        return np.where(self.valid, self.probabilities.argmax(0), IGNORE).astype(np.uint8)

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
