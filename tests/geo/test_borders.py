"""A flat border is nodata, and what only has its colour is not."""

import numpy as np
import pytest
import rasterio.shutil

from agriuq.demo.field import draw_field
from agriuq.geo import raster_reading
from agriuq.geo.images import open_image, open_raster
from agriuq.geo.windows import Window
from tests import tiny

FIELD = draw_field(240, 320, 0)[0].clip(1, 254)
ROWS, COLUMNS = np.indices(FIELD.shape[:2])
FLOWN = abs(ROWS / 240 - 0.5) + abs(COLUMNS / 320 - 0.5) < 0.62
JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


def bordered(value, field=FIELD):
    return np.where(FLOWN[..., None], field, field.dtype.type(value))


def valid_of(path, nodata=None):
    with open_raster(path, nodata) as raster:
        return raster.read(raster.whole)[1]


@pytest.mark.parametrize("sample_side", [1024, 70])
@pytest.mark.parametrize(
    ("dtype", "bands", "value"),
    [
        ("uint8", 3, 0),
        ("uint8", 3, 255),
        ("uint8", 3, 128),
        ("uint16", 5, 0),
        ("uint16", 3, 65535),
        ("float32", 5, -10000),
    ],
)
def test_a_border_is_nodata_in_every_window(
    dtype, bands, value, sample_side, tmp_path, monkeypatch
):
    monkeypatch.setattr(raster_reading, "SAMPLE_SIDE", sample_side)
    field = FIELD[..., np.arange(bands) % 3].astype(dtype)
    with open_raster(tiny.write_raster(tmp_path / "a.tif", bordered(value, field))) as raster:
        for window in raster.whole.split(100, 90):
            np.testing.assert_array_equal(raster.read(window)[1], FLOWN[window.slices])
        pixels, valid = raster.read_reduced(Window(0, 160, 120, 320), (30, 40))
        np.testing.assert_array_equal(valid, (pixels != value).any(2))
        assert not (raster.values() == value).all(1).any()


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("kind", ["plain", "declared", "given", "saved again"])
def test_the_noise_of_a_jpeg_border_is_nodata_too(value, kind, tmp_path):
    nodata = value if kind == "declared" else None
    path = tiny.write_raster(tmp_path / "a.tif", bordered(value), nodata=nodata, **JPEG)
    assert (tiny.read_raster(path)[:, ~FLOWN] != value).any(0).mean() > 0.1
    if kind == "saved again":
        rasterio.shutil.copy(path, path := tmp_path / "b.tif", driver="GTiff")
    valid = valid_of(path, value if kind == "given" else None)
    assert valid[~FLOWN].mean() < 0.002 and valid[FLOWN].mean() > 0.999


@pytest.mark.parametrize("value", [0, 255])
def test_a_shadow_or_highlight_is_field_and_a_hole_is_not(value, tmp_path):
    pixels, expected = bordered(value), FLOWN.copy()
    pixels[100:120, 100:120] = pixels[150:154, 80:240] = value
    pixels[60:100, 160:200], expected[60:100, 160:200] = value, False
    np.testing.assert_array_equal(valid_of(tiny.write_raster(tmp_path / "a.tif", pixels)), expected)


def test_many_shadows_along_the_rim_are_no_border(tmp_path):
    pixels = FIELD.copy()
    pixels[COLUMNS % 20 < 6] = pixels[100:150, 100:150] = 0
    pixels[[10, -10]] = FIELD[[10, -10]]
    path = tiny.write_raster(tmp_path / "a.tif", pixels[:, 10:-5])
    assert valid_of(path).all()


@pytest.mark.parametrize("outer", ["transparent", "black"])
def test_a_border_inside_another_is_nodata(outer, tmp_path):
    pixels = np.dstack([bordered(255), np.full(FLOWN.shape, 255, np.uint8)])
    pixels = np.pad(pixels, [(9, 9), (9, 9), (0, 0)])
    path = tiny.write_raster(tmp_path / "a.tif", pixels[..., : 3 if outer == "black" else 4])
    np.testing.assert_array_equal(valid_of(path), np.pad(FLOWN, 9))


def test_a_band_that_is_not_in_use_may_be_filled_otherwise(tmp_path):
    thermal = (29_000 + ROWS).astype(np.uint16)
    path = tiny.write_raster(tmp_path / "a.tif", np.dstack([bordered(0), thermal]))
    with open_image(path, [1, 2, 3]) as source:
        np.testing.assert_array_equal(source.read(source.whole)[1], FLOWN)


def test_a_black_tile_is_empty_and_a_constant_raster_is_not(tmp_path):
    assert not valid_of(tiny.write_raster(tmp_path / "a.tif", 0 * FIELD)).any()
    assert valid_of(tiny.write_raster(tmp_path / "b.tif", np.full(FIELD.shape, 0.3, "f4"))).all()


def test_only_minus_one_keeps_a_border_as_field(tmp_path):
    path = tiny.write_raster(tmp_path / "a.tif", bordered(0))
    assert valid_of(path, -1).all()
    np.testing.assert_array_equal(valid_of(path, -10000), FLOWN)


@pytest.mark.parametrize("name", ["leaf.png", "leaf.tif", "heights.tif"])
def test_a_photos_background_and_the_ground_of_one_band_stay(name, tmp_path):
    if name == "heights.tif":
        path = tiny.write_raster(tmp_path / name, bordered(0)[..., :1])
    else:
        path = tiny.save(tmp_path / name, bordered(0))
    assert valid_of(path).all()
