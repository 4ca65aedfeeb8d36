import pytest
import rasterio
from rasterio.crs import CRS

from agriuq import UserError
from agriuq.api.arguments import require_positive
from agriuq.errors import check_nodata
from agriuq.field.scout.scouting import _places
from agriuq.geo.grid import GeoGrid
from tests import tiny


def test_usage_lines_bracket_each_argument_once():
    assert " {INPUT}...\n" in tiny.cli("predict", "--help").out
    assert " [PLOTS]\n" in tiny.cli("plots", "--help").out


@pytest.mark.parametrize(("value", "advice"), [(0, "above 0"), (1e7, "to 1000000"), (1e-9, "from")])
def test_a_number_out_of_range_gets_advice_that_it_does_not_meet_already(value, advice):
    with pytest.raises(UserError, match=advice):
        require_positive("--rate", value)


def test_nodata_must_be_a_number():
    assert check_nodata(float("nan")) is None
    with pytest.raises(UserError, match="write nodata=0"):
        check_nodata("black")


def test_too_many_places_of_the_default_size_are_refused():
    grid = GeoGrid(CRS.from_epsg(32632), rasterio.Affine.scale(0.01), 1, 10**8)
    with pytest.raises(UserError, match="default --size"):
        _places(grid, None)
