"""Plants are found again in the centre map that their points give."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from agriuq.counting.centres import CentreFinder
from agriuq.counting.matching import count_matches
from agriuq.geo.windows import Window


def gaussians(points, sigma, shape, heights=1):
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5
    squares = cdist(np.column_stack([x.ravel(), y.ravel()]), points, "sqeuclidean")
    return np.float32((heights * np.exp(-squares / 2 / sigma**2)).sum(1).reshape(shape))


def scattered(sigma, seed):
    random = np.random.default_rng(seed)
    grid = np.mgrid[1:5, 1:4].reshape(2, -1).T * 8 * sigma
    return grid + random.uniform(-sigma, sigma, grid.shape), (round(32 * sigma), round(40 * sigma))


@pytest.mark.parametrize("sigma", [2, 3.1, 4.5, 9])
def test_each_plant_is_found_at_its_point(sigma):
    points, shape = scattered(sigma, 0)
    finder = CentreFinder(sigma)
    plants = finder.find(gaussians(points, sigma, shape)).plants(finder.threshold)
    assert len(plants) == 12
    assert cdist(points, plants.points).min(1).max() < 0.1 * sigma
    np.testing.assert_allclose(plants.scores, 1, atol=0.04)
    assert plants.probabilities.min() > 0.98


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
@pytest.mark.parametrize("sigmas_apart", [1, 2, 3])
def test_two_plants_under_one_peak_are_two(degrees, sigmas_apart):
    half = 1.5 * sigmas_apart * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    points = np.array([30.2 - half, 30.2 + half])
    plants = CentreFinder(3).find(gaussians(points, 3, (60, 60))).plants(0.5)
    assert len(plants) == 2
    assert cdist(points, plants.points).min(1).max() < 0.6


def test_a_faint_plant_counts_by_the_threshold_and_adds_to_the_doubt():
    points = np.array([[20, 20], [60, 20]])
    found = CentreFinder(3).find(gaussians(points, 3, (40, 80), np.array([1, 0.35])))
    assert (len(found.plants(0.4)), len(found.plants(0.3))) == (1, 2)
    assert found.variances.sum() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_blocks_of_any_size_give_the_plants_of_the_whole(seed):
    random = np.random.default_rng(seed)
    sigma, shape = random.uniform(2, 7), (150, 170)
    points = random.uniform(0, shape[::-1], (60, 2))
    density = gaussians(points, sigma, shape, random.uniform(0.2, 1.3, 60))
    density[40:60, 70:75] = np.nan
    finder, whole = CentreFinder(sigma), Window(0, 0, *shape)
    expected = finder.find(density, density / 9)
    blocks = whole.split(*random.integers(15, 80, 2))
    found = finder.find_in(lambda w: (density[w.slices], density[w.slices] / 9), whole, blocks)
    assert len(expected.plants(0.5)) > 30
    for name, values in vars(expected).items():
        np.testing.assert_allclose(getattr(found, name), values, atol=1e-9)
    assert len(found.within(~np.isnan(density))) == len(found)


def test_a_flat_top_is_one_plant_and_an_empty_map_has_none():
    between_pixels = gaussians(np.array([[20, 20]]), 3, (40, 40))
    assert len(CentreFinder(3).find(between_pixels).plants(0.1)) == 1
    for value in (0, np.nan, 0.012):
        assert len(CentreFinder(3).find(np.full((9, 9), value, np.float32))) == 0


@pytest.mark.parametrize("seed", range(5))
def test_matches_are_as_many_as_the_best_assignment_has(seed):
    random = np.random.default_rng(seed)
    found, labelled = random.uniform(0, 50, (40, 2)), random.uniform(0, 50, (30, 2))
    is_far = cdist(found, labelled) > 5
    assert count_matches(found, labelled, 5) == (~is_far[linear_sum_assignment(is_far)]).sum()
    assert count_matches(found, labelled + 100, 5) == count_matches(found[:0], labelled, 5) == 0
