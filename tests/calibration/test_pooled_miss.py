"""A simulation of the share of all weed that a spray threshold misses on new ground."""

import numpy as np
import pytest
from scipy.special import ndtr

from agriuq.calibration.conformal import CELL_BIN_EDGES, ConformalCalibration
from agriuq.errors import UserError
from agriuq.field.spray.threshold import spray_threshold

MISS, POPULATION, CALIBRATIONS = 0.05, 5000, 400


def population(random, slope, patches):
    """Each image's pixels of weed, and their shares in each bin of the cells' scores.

    With a positive `slope` the model sees dense weed better. The share `patches` of the images
    holds five times the usual weed, which the model hardly sees.
    """
    size, ease = random.normal(size=(2, POPULATION))
    is_patch = random.random(POPULATION) < patches
    pixels = 1000 * np.exp(np.where(is_patch, 2.2 + 0.3 * size, size))
    ease += np.where(is_patch, -4, slope * size)
    below = ndtr(np.linspace(-12, 6, len(CELL_BIN_EDGES) - 1) - ease[:, None])
    return pixels, np.diff(below, prepend=0, append=1)


def calibration(pixels, shares):
    return ConformalCalibration(
        errors=np.zeros((len(pixels), 1)),
        shapes=np.ones((len(pixels), 3), np.int64),
        showing=np.array([len(pixels)]),
        sides=np.array([1]),
        shares=shares.sum(0)[None, None],
        counts=np.rint(pixels @ shares).astype(np.int64)[None, None],
    )


def simulate(images, slope, patches):
    """The true pooled and mean miss, each averaged over calibrations, and the share refused.

    A refusal misses nothing, since it writes no map.
    """
    random = np.random.default_rng(0)
    pixels, shares = population(random, slope, patches)
    by_bin = np.stack([pixels @ shares / pixels.sum(), shares.mean(0)])
    misses, refused = np.zeros(2), 0
    for chosen in random.integers(0, POPULATION, (CALIBRATIONS, images)):
        try:
            at = spray_threshold(calibration(pixels[chosen], shares[chosen]), 0, "weed", 1, MISS)
        except UserError:
            refused += 1
        else:
            misses += by_bin[:, at > CELL_BIN_EDGES].sum(1)
    return *(misses / CALIBRATIONS), refused / CALIBRATIONS


@pytest.mark.parametrize(
    ("images", "slope", "patches"),
    [(60, 0, 1 / 30), (200, 0, 1 / 30), (24, 0, 0.1), (60, 0, 0.1), (60, -0.8, 0), (200, -0.3, 0)],
)
def test_both_shares_are_bounded_where_dense_weed_is_overlooked(images, slope, patches):
    pooled, mean, refused = simulate(images, slope, patches)
    assert pooled <= MISS and mean <= MISS
    assert pooled / (1 - refused) > MISS / 2, "the maps that are written spray far too much"
    assert refused < (0.01 if images == 200 else 0.9)


@pytest.mark.parametrize("images", [19, 30, 60])
@pytest.mark.parametrize("slope", [0, 0.7])
def test_other_fields_keep_their_maps_and_most_of_their_savings(images, slope):
    pooled, mean, refused = simulate(images, slope, 0)
    assert max(pooled, mean) <= MISS and refused <= 0.02
    assert mean >= 0.7 * (MISS - 1 / (images + 1))
