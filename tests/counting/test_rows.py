"""Finding rows in points, and the figures of their spacing."""

import os
from pathlib import Path

import numpy as np
import pytest

from agriuq.counting.rows import find_rows
from agriuq.counting.spacing import coefficient_of_variation, missing_plants, usual_spacing
from tests.counting.stands import sow, turned

MAIZE = Path(os.environ.get("AGRIUQ_DATA", "missing"), "maize/points")
UNEVEN = {"along": 0.02, "across": 0.02, "missing": 0.15, "doubled": 0.05}
STANDS = {
    "one row": {"rows": 1, "plants": 30, "strays": 0.05, **UNEVEN},
    "two rows with strays": {"rows": 2, "plants": 40, "strays": 0.08, **UNEVEN},
    "short rows across a plot": {"rows": 12, "plants": 6, "along": 0.02, "across": 0.02},
    "ragged rows": {"rows": 2, "plants": 40, "along": 0.02, "across": 0.05},
    "curved rows": {"rows": 4, "plants": 50, "bend": 0.05, **UNEVEN},
    "nearly square": {"rows": 6, "plants": 15, "spacing": 0.7, **UNEVEN},
    "a lattice": {"rows": 8, "plants": 8, "spacing": 0.7, "missing": 0.1, "staggered": False},
    "wider in the row": {"rows": 6, "plants": 15, "spacing": 0.9, **UNEVEN, "along": 0.09},
    "half missing": {"rows": 4, "plants": 40, **UNEVEN, "missing": 0.5},
    "many doubles": {"rows": 4, "plants": 40, **UNEVEN, "doubled": 0.4},
}


def rows_of(points, degrees=0):
    """In a rectangle that leaves some room around them."""
    (left, top), (right, bottom) = points.min(0) - 0.3, points.max(0) + 0.3
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return find_rows(turned(points, degrees), turned(corners, degrees))


def links(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


@pytest.mark.parametrize("degrees", [0, 17, 90])
def test_the_spacings_equal_the_closed_form(degrees):
    steps = [1, 1.1, 1, 2, 0.9, 1, 0.2, 0.8, 1, 4, 1, 1.4, 1, 2.4, 1]
    along = 0.25 * np.cumsum([0, *steps])
    rows = rows_of(np.array([(x + y / 9, y) for y in (0, 0.75, 1.5) for x in along]), degrees)
    assert rows.count == 3 and rows.usual_spacing == pytest.approx(0.25)
    np.testing.assert_allclose(np.sort(rows.spacings), 0.25 * np.sort(3 * steps), 1e-5)
    singles = 3 * [1, 1.1, 1, 0.9, 1, 0.8, 1, 1, 1.4, 1, 1]
    cv = coefficient_of_variation(rows.spacings, rows.usual_spacing)
    assert cv == pytest.approx(np.std(singles, ddof=1), 1e-4)


def test_a_gap_lacks_the_plants_that_would_fit_into_it():
    assert missing_plants(np.array([1.6, 2.5, 2.6, 7.1]), np.ones(4)).tolist() == [1, 1, 2, 6]


@pytest.mark.parametrize("name", STANDS)
def test_each_plant_is_followed_by_the_next_of_its_own_row(name):
    for seed in range(8):
        random = np.random.default_rng(seed)
        points, row = sow(random, **STANDS[name])
        rows = rows_of(points, random.uniform(0, 360))
        assert rows.count == STANDS[name]["rows"]
        first, second = row[rows.pairs].T
        assert (first == second).all() and (first >= 0).all()
        assert len(rows.pairs) >= (row >= 0).sum() - rows.count - 1
        assert rows.usual_spacing == pytest.approx(STANDS[name].get("spacing", 0.2), rel=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_rotation_order_and_scale_change_nothing(seed):
    random = np.random.default_rng(seed)
    points, _ = sow(random, 3, 30, strays=0.05, **UNEVEN)
    expected, order = rows_of(points), random.permutation(len(points))
    scale = 10 ** random.uniform(-1, 0)
    found = rows_of(scale * points[order] + [7e5, 5e6], random.uniform(0, 360))
    assert links(order[found.pairs]) == links(expected.pairs)
    assert found.usual_spacing == pytest.approx(scale * expected.usual_spacing, rel=1e-3)
    lengths = np.sort(found.spacings) / scale
    np.testing.assert_allclose(lengths, np.sort(expected.spacings), atol=1e-3)


@pytest.mark.parametrize("length", [1, 4, 8])
def test_random_scatter_has_no_rows(length):
    corners = np.array([[0, 0], [length, 0], [length, 1], [0, 1]])
    for seed, plants in enumerate(10 * [0, 1, 5, 6, 8, 12, 20, 40, 100, 400]):
        points = np.random.default_rng(seed).random((plants, 2)) * [length, 1]
        assert find_rows(points, corners) is None


def test_plants_on_one_spot_have_no_rows_and_a_square_lattice_has_long_ones():
    assert rows_of(np.ones((9, 2))) is None
    for degrees in (0, 17, 90):
        assert rows_of(np.indices((5, 9)).reshape(2, -1).T * 1.0, degrees).count == 5


def test_a_thin_row_beside_a_full_one_keeps_its_long_gap():
    places = [(x, 0) for x in range(30)] + [(x, 4) for x in (0, 1, 2, 27, 28, 29)]
    rows = rows_of(0.2 * np.array(places))
    assert rows.count == 2 and rows.spacings.max() == pytest.approx(5)


def test_rows_that_wander_apart_are_followed_through_a_field():
    random = np.random.default_rng(0)
    points, row = sow(random, 24, 500, **UNEVEN)
    points[:, 1] += 0.12 * np.sin(points[:, 0] / 9 + row // 4)  # Each pass of a planter of four.
    rows = rows_of(points, 17)
    assert rows.count == 24 and (np.ptp(row[rows.pairs], axis=1) == 0).all()
    assert len(rows.pairs) > 0.995 * len(points)


def test_the_usual_spacing_is_not_the_median_of_a_poor_stand():
    spacings = np.array(4 * [1, 2, 1, 2, 3, 1, 2, 4, 0.1, 0.9, 1, 2, 5], float)
    assert np.median(spacings) == 2 and usual_spacing(spacings) == 1


def test_a_few_split_plants_do_not_halve_the_usual_spacing():
    spacings = np.array([1.3, 0.6, 1.3, 0.2, 1.2, 2, 1, 3, 2, 0.9, 1, 0.36, 1, 2.2, 0.36, 0.8, 0.4])
    assert usual_spacing(spacings) == pytest.approx(1, rel=0.15)


@pytest.mark.skipif(not MAIZE.is_dir(), reason="AGRIUQ_DATA has no maize")
def test_each_real_maize_plot_has_two_rows():
    plots = [0.0033 * np.loadtxt(file, delimiter=",", skiprows=1) for file in MAIZE.glob("*.csv")]
    assert {rows_of(points).count for points in plots} == {2}
