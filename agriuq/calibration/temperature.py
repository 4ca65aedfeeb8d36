"""Temperature scaling: fitting one temperature to an ensemble's validation predictions."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from agriuq.calibration.validation import MemberLogProbs
from agriuq.metrics.scores import summed_losses
from agriuq.progress import warn

TEMPERATURES = 0.1, 10
"""The lowest and the highest temperature that the search tries."""
_CAUSES_AT_BOUNDS = (
    "The validation labels may be too few or too easy, or training too short.",
    "The validation labels may be wrong, or the images unlike the training images.",
)


def fit_temperature(validation: MemberLogProbs) -> float:
    """Return the temperature that minimises the ensemble's negative log-likelihood (NLL).

    If every prediction is right, the NLL has no minimum, and the result is 1. A result at either
    end of `TEMPERATURES` is no minimum either, and gets a warning.
    """
    if (validation.probabilities(1).argmax(0) == validation.labels).all():
        return 1

    def nll(log_temperature: float) -> float:
        return summed_losses(
            validation.probabilities(math.exp(log_temperature)), validation.labels
        )[0]

    result = minimize_scalar(nll, bounds=np.log(TEMPERATURES), options={"xatol": 1e-3})
    temperature = round(math.exp(result.x), 3)
    if doubt := temperature_doubt(temperature):
        warn(doubt)
    return temperature


def temperature_doubt(temperature: float) -> str | None:
    """Return the warning for a temperature at either end of `TEMPERATURES`."""
    for bound, cause in zip(TEMPERATURES, _CAUSES_AT_BOUNDS, strict=True):
        if math.isclose(temperature, bound, rel_tol=0.02):
            return (
                f"The temperature is at its bound of {bound:g}, so do not rely on this "
                f"calibration. {cause}"
            )
    return None
