"""Temperature scaling: fitting one temperature to an ensemble's validation predictions."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from agriuq.calibration.validation import MemberLogProbs
from agriuq.metrics.scores import summed_losses

TEMPERATURES = 0.1, 10
"""The lowest and the highest temperature that the search tries."""


def fit_temperature(validation: MemberLogProbs) -> float:
    """Return the temperature that minimises the ensemble's negative log-likelihood (NLL).

    If every prediction is right, the NLL has no minimum, and the result is 1.
    """
    if (validation.probabilities(1).argmax(0) == validation.labels).all():
        return 1

    def nll(log_temperature: float) -> float:
        return summed_losses(
            validation.probabilities(math.exp(log_temperature)), validation.labels
        )[0]

    result = minimize_scalar(nll, bounds=np.log(TEMPERATURES), options={"xatol": 1e-3})
    return round(math.exp(result.x), 3)
