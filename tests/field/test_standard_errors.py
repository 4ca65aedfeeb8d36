"""The standard errors of cover and count in the table of plots."""

import numpy as np
import pytest
from scipy import stats

import agriuq
from agriuq.field.plots.standard_errors import count_se, cover_se
from tests.field.test_counts import checked  # noqa: F401


@pytest.mark.parametrize("level", [0.8, 0.9])
def test_a_clipped_interval_of_a_normal_error_gives_its_standard_deviation(level):
    centres = np.array([0, 0.01, 0.5, 1])
    low, high = np.clip(stats.norm.interval(level, centres, 0.03), 0, 1)
    assert cover_se(low, high, centres, level) == pytest.approx(0.03)
    counts = np.array([0, 3, 200])
    low, high = (counts - 20).clip(0), counts + 20
    assert count_se(low, high, counts, level) == pytest.approx(20.5 / stats.norm.interval(level)[1])


def test_an_interval_without_width_still_gives_a_finite_weight():
    for find, value in ((cover_se, 0.0), (cover_se, 1.0), (count_se, 0.0), (count_se, 7.0)):
        assert find(*np.full((3, 1), value), 0.9) > 0


def test_they_are_empty_where_the_interval_is_and_the_same_at_any_level(checked, tmp_path):  # noqa: F811
    tables = [
        agriuq.plots(*checked, out=tmp_path, grid="2.5x1.9", count="crop", level=level)
        for level in (0.9, 0.6)
    ]
    for key in ("crop_cover", "weed_cover", "crop_count"):
        for rows in tables:
            empty = [row[f"{key}_se"] is None for row in rows]
            assert empty == [row[f"{key}_low"] is None for row in rows] and not all(empty)
        assert [row[f"{key}_se"] for row in tables[0]] == [row[f"{key}_se"] for row in tables[1]]
    assert any(row["crop_cover_se"] is None for row in tables[0])
    row = tables[0][0]
    width = row["crop_cover_high"] - row["crop_cover_low"]
    assert row["crop_cover_se"] == pytest.approx(width / 2 / 1.645, rel=0.1)
