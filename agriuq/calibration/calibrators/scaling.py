"""Temperature scaling, vector scaling and Dirichlet calibration, which treat each pixel alone.

All three give `softmax(W log p + b)`. `W` is a multiple of the identity in temperature scaling and
diagonal in vector scaling (Guo et al. 2017), and full in Dirichlet calibration (Kull et al. 2019).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax, softmax

from agriuq.calibration.calibrators.inputs import CalibratorInput, FittingPixels
from agriuq.calibration.conformal import Doubles
from agriuq.calibration.temperature import TEMPERATURES, fit_temperature
from agriuq.calibration.validation import MemberLogProbs
from agriuq.uncertainty import Floats

ODIR = 1e-3
"""The weights λ and μ of the off-diagonal and intercept regularisation (ODIR)."""


@dataclass(frozen=True)
class TemperatureScaling:
    """One temperature on the members' mean, where `calibrate` applies it to each member."""

    temperature: float

    @classmethod
    def fit(cls, pixels: FittingPixels) -> Self:
        """Return the temperature scaling with the lowest NLL."""
        count = len(pixels.labels)
        log_p = torch.from_numpy(pixels.log_p)[None, None]
        one_member = MemberLogProbs(log_p, torch.arange(count), torch.ones(count), pixels.labels)
        return cls(fit_temperature(one_member))

    def __call__(self, given: CalibratorInput) -> Floats:
        """Return the calibrated probabilities, `(classes, ...)`."""
        return np.asarray(softmax(given.log_p / np.float32(self.temperature), axis=0))


@dataclass(frozen=True, eq=False)
class MatrixScaling:
    """The map `softmax(W log p + b)` among the classes that it was fitted on.

    Any other class keeps its probability. Fitting would drive that to 0, merely because the
    validation images lack the class.
    """

    classes: NDArray[np.integer]
    """The indices of the fitted classes, `(k)`."""
    weights: Doubles
    """`W`, `(k, k)`."""
    biases: Doubles
    """`b`, `(k)`."""

    def __call__(self, given: CalibratorInput) -> Floats:
        """Return the calibrated probabilities, `(classes, ...)`."""
        log_p = given.log_p.reshape(len(given.log_p), -1)
        weights, biases = self.weights.astype(np.float32), self.biases.astype(np.float32)
        among_fitted = softmax(weights @ log_p[self.classes] + biases[:, None], axis=0)
        p = np.exp(log_p)
        p[self.classes] = among_fitted * p[self.classes].sum(0)
        return np.asarray(p / p.sum(0)).reshape(given.log_p.shape)


def fit_vector(pixels: FittingPixels) -> MatrixScaling:
    """Return the vector scaling with the lowest NLL: a factor and a bias for each class."""
    return _fit_matrix(pixels, off_diagonal_limit=0, odir=0)


def fit_dirichlet(pixels: FittingPixels, odir: float = ODIR) -> MatrixScaling:
    """Return the Dirichlet calibration with the lowest sum of the NLL and the ODIR penalty.

    The penalty is `odir` times the mean square of the weights off the diagonal, plus `odir` times
    that of the biases.
    """
    return _fit_matrix(pixels, off_diagonal_limit=np.inf, odir=odir)


def _fit_matrix(pixels: FittingPixels, off_diagonal_limit: float, odir: float) -> MatrixScaling:
    """Minimise the penalised NLL, which is convex, over `[W b]`, starting from the identity."""
    classes, labels = np.unique(pixels.labels, return_inverse=True)
    k, n = len(classes), len(labels)
    identity = np.eye(k, k + 1)
    if k == 1 or pixels.are_all_right:
        return MatrixScaling(classes, identity[:, :-1], identity[:, -1])
    features = np.vstack([pixels.log_p[classes], np.ones(n)])
    is_label = labels == np.arange(k)[:, None]
    penalties = odir * np.column_stack([(1 - np.eye(k)) / (k * (k - 1)), np.full(k, 1 / k)])

    def loss_and_gradient(flat: Doubles) -> tuple[float, Doubles]:
        matrix = flat.reshape(identity.shape)
        log_q = log_softmax(matrix @ features, axis=0)
        loss = -np.vdot(log_q, is_label) / n + (penalties * matrix**2).sum()
        gradient = (np.exp(log_q) - is_label) @ features.T / n + 2 * penalties * matrix
        return loss, gradient.ravel()

    # The diagonal holds inverse temperatures. Their bounds stop a class that is never confused.
    limits = np.column_stack([np.full((k, k), off_diagonal_limit), np.full(k, np.inf)])
    lowest = np.where(identity, 1 / max(TEMPERATURES), -limits)
    highest = np.where(identity, 1 / min(TEMPERATURES), limits)
    result = minimize(
        loss_and_gradient,
        identity.ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lowest.ravel(), highest.ravel()),
        options={"maxiter": 300, "maxcor": 30},
    )
    matrix = result.x.reshape(identity.shape)
    return MatrixScaling(classes, matrix[:, :-1], matrix[:, -1])
