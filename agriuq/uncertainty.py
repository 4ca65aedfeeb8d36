"""From the members' probabilities to one prediction and its uncertainties, in nats."""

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
"""The out-of-distribution scores, which not every run has."""
Floats = NDArray[np.float32]


def apply_temperature(log_p: Tensor, temperature: float) -> Tensor:
    """p_m ← softmax(log p_m / T), on `(members, batch, classes, ...)`."""
    return (log_p / temperature).log_softmax(2)


class EnsembleSummary(NamedTuple):
    """What is kept of the members' predictions, and may be blended across tiles.

    The entropies are not kept. Blended, they would count disagreement between tiles as
    disagreement between members.
    """

    probabilities: Tensor
    """The members' mean p̄, `(batch, classes, ...)`."""
    epistemic: Tensor
    """The mutual information, `(batch, ...)`."""
    variance: Tensor
    """The members' variance summed over the classes, `(batch, ...)`."""


def summarise(log_p: Tensor) -> EnsembleSummary:
    """Turn the members' log-probabilities `(members, batch, classes, ...)` into uncertainty."""
    p = log_p.exp()
    if len(p) == 1:
        return EnsembleSummary(p[0], torch.zeros_like(p[0, :, 0]), torch.zeros_like(p[0, :, 0]))
    mean = p.mean(0)
    log_mean = mean.clamp(min=1e-30).log()
    # H(p̄) − mean H(p_m), written as mean KL(p_m ‖ p̄), which keeps its digits near zero.
    epistemic = (p * (log_p - log_mean)).sum(2).mean(0).clamp(min=0)
    return EnsembleSummary(mean, epistemic, variance=(p - mean).square().sum(2).mean(0))


def entropy(p: Floats) -> Floats:
    """Over the first axis."""
    return np.asarray(-(p * np.log(np.maximum(p, np.finfo(np.float32).tiny))).sum(0))


@dataclass(frozen=True, eq=False)
class Prediction:
    """What an ensemble says of an image. Maps are `(height, width)`, and NaN on nodata.

    In classification they have no axes, and the probabilities are `(classes)`.
    """

    probabilities: Floats
    """The members' mean, `(classes, height, width)`."""
    epistemic: Floats
    """Mutual information: the part of the total that is disagreement between members."""
    variance: Floats
    """The members' variance, summed over classes."""
    ddu: Floats | None = None
    """Of a DDU run: the negative log density of the features. Higher is less like training."""
    novelty: Floats | None = None
    """How far the backbone's features are from the training data's. Above 1 is novel."""
    review_threshold: float | None = None
    """Of a calibrated run: the total uncertainty above which a pixel should be checked."""

    def bands(self) -> dict[str, Floats]:
        """The uncertainties, by the names that they have in every output."""
        bands = {name: getattr(self, name) for name in (*UNCERTAINTY_BANDS, *OOD_BANDS)}
        return {name: values for name, values in bands.items() if values is not None}

    @property
    def novel(self) -> NDArray[np.bool_] | None:
        return None if self.novelty is None else np.asarray(self.novelty > 1)

    @property
    def review(self) -> NDArray[np.bool_] | None:
        threshold = self.review_threshold
        return None if threshold is None else np.asarray(self.total > threshold)

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.epistemic)

    @cached_property
    def classes(self) -> NDArray[np.uint8]:
        """The most probable class's index; 255 on nodata."""
        return np.where(self.valid, self.probabilities.argmax(0), IGNORE).astype(np.uint8)

    @cached_property
    def confidence(self) -> Floats:
        return np.asarray(self.probabilities.max(0))

    @cached_property
    def total(self) -> Floats:
        """The entropy of the mean probabilities."""
        # Rounding alone can put the entropy below its epistemic part.
        return np.asarray(np.maximum(entropy(self.probabilities), self.epistemic))

    @cached_property
    def aleatoric(self) -> Floats:
        """The part of the total on which the members agree."""
        return self.total - self.epistemic
