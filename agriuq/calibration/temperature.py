"""Fitting a temperature to labelled images, and recording the errors on them."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from agriuq.calibration.validation import MemberLogProbs
from agriuq.metrics.scores import summed_losses

TEMPERATURES = 0.1, 10


def fit_temperature(log_probs: MemberLogProbs) -> float:
    """The one with the lowest NLL of the ensemble; 1 without errors, which leave no lowest."""
    if (log_probs.mean(1).argmax(0) == log_probs.labels).all():
        return 1

    def nll(log_temperature: float) -> float:
        return summed_losses(log_probs.mean(math.exp(log_temperature)), log_probs.labels)[0]

    found = minimize_scalar(nll, bounds=np.log(TEMPERATURES), options={"xatol": 1e-3})
    return round(math.exp(found.x), 3)
