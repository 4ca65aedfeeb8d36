"""A raster whose header claims an impossible size is refused before any pixel is read."""

import pytest

from agriuq.errors import UserError
from agriuq.geo.images import open_raster
from tests import tiny


def claiming(path, width, height):
    bands = "".join(f'<VRTRasterBand dataType="Byte" band="{band}"/>' for band in (1, 2, 3))
    place = "<SRS>EPSG:32632</SRS><GeoTransform>5e5, 0.01, 0, 56e5, 0, -0.01</GeoTransform>"
    size = f'rasterXSize="{width}" rasterYSize="{height}"'
    path.write_text(f"<VRTDataset {size}>{place}{bands}</VRTDataset>")
    return path


@pytest.mark.parametrize("size", [(2 * 10**9, 2 * 10**9), (2 * 10**9, 1), (400_000, 400_000)])
def test_a_raster_beyond_the_limit_is_refused(size, tmp_path):
    path = claiming(tmp_path / "a.vrt", *size)
    with pytest.raises(UserError, match="1,000,000 a side and 100 gigapixels"), open_raster(path):
        pass


def test_a_raster_at_the_limit_opens(tmp_path):
    with open_raster(claiming(tmp_path / "a.vrt", 1_000_000, 100_000)) as raster:
        assert raster.whole.area == 10**11


@pytest.mark.parametrize("command", [["predict"], ["plots", "--grid", 1], ["scout"]])
def test_the_commands_name_the_limit(command, run, tmp_path):
    path = claiming(tmp_path / "a.vrt", 2 * 10**9, 2 * 10**9)
    said = tiny.cli(command[0], run, path, *command[1:], "--out", tmp_path / "o", expect=2)
    assert "a.vrt claims 2,000,000,000 × 2,000,000,000 pixels" in said.err
