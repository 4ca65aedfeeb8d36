"""Which pixels are empty, and which bands are the colours."""

import numpy as np
import pytest
import rasterio

from agriuq import UserError
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import Sample
from agriuq.demo.field import draw_field
from agriuq.geo.images import open_image, open_raster
from tests import tiny

RGB = draw_field(40, 60, 0)[0].clip(1, 254)
INSIDE = np.pad(np.ones((36, 56), bool), 2)


def read(path, bands=None, nodata=None):
    with open_image(path, bands, nodata=nodata) as source:
        return *source.read(source.whole), source.warnings, source.border_warning()


def ragged(count, dtype, scale, nodata):
    """A stack whose bands end at different places."""
    pixels = (RGB[..., np.arange(count) % 3] * float(scale)).astype(dtype)
    pixels[:2, :, 0] = pixels[-2:, :, 1] = pixels[:, :2, 2] = pixels[:, -2:, -1] = nodata
    return pixels


def described(path, pixels, names):
    with rasterio.open(tiny.write_raster(path, pixels), "r+") as raster:
        raster.descriptions = names
    return path


@pytest.mark.parametrize(
    ("count", "dtype", "scale", "nodata"),
    [
        (5, "float32", 0.001, -10000),
        (3, "float32", 0.001, -10000),
        (4, "float32", 0.001, float(np.finfo(np.float32).min)),
        (5, "int16", 20, -32768),
        (5, "uint16", 100, 0),
        (5, "uint16", 100, 65535),
        (3, "uint16", 100, 65535),
    ],
)
def test_one_band_at_nodata_empties_a_stacks_pixel(count, dtype, scale, nodata, tmp_path):
    pixels = ragged(count, dtype, scale, nodata)
    path = tiny.write_raster(tmp_path / "a.tif", pixels, nodata=nodata)
    with open_raster(path) as raster:
        np.testing.assert_array_equal(raster.read(raster.whole)[1], INSIDE)
        raster.use([0, 1])
        assert raster.read(raster.whole)[1][2:-2].all(), "bands that are not in use do not count"
    bands = measure_bands([Sample("a", path, None, path)], None).bands
    brightest = pixels[INSIDE].max(0)
    assert bands.black == count * [0]
    assert (brightest <= bands.white).all() and (bands.white < 1.3 * brightest).all()


@pytest.mark.parametrize(
    ("dtype", "scale", "nodata"),
    [("uint8", 1, 0), ("uint8", 1, 255), ("uint16", 257, 0), ("float32", 1 / 255, 0)],
)
def test_a_colour_may_be_dark_or_saturated_in_one_band(dtype, scale, nodata, tmp_path):
    pixels = ragged(3, dtype, scale, nodata)
    pixels[20, 20] = nodata
    valid = read(tiny.write_raster(tmp_path / "a.tif", pixels, nodata=nodata))[1]
    assert np.argwhere(~valid).tolist() == [[20, 20]]


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_given_nodata_value_empties_pixels_that_hold_it_in_all_bands(name, value, tmp_path):
    pixels = np.where(INSIDE[..., None], RGB, np.uint8(value))
    pixels[20, 20, 0] = value
    path = (tiny.write_raster if name == "a.tif" else tiny.save)(tmp_path / name, pixels)
    _, valid, _, border = read(path, nodata=value)
    assert (valid == INSIDE).all() and not border
    np.testing.assert_array_equal(read(path)[1], INSIDE if name == "a.tif" else True)


def test_a_given_nodata_value_adds_to_the_files_own_and_stays_out_of_the_white_level(tmp_path):
    pixels = ragged(3, "float32", 1 / 255, 9999)
    pixels[20, 20] = -1
    _, valid, (warning,), _ = read(
        tiny.write_raster(tmp_path / "a.tif", pixels, nodata=-1), nodata=9999
    )
    assert valid.sum() == INSIDE.sum() - 1 and " 1 was taken as white" in warning


def test_a_shadow_is_no_border(tmp_path):
    pixels = RGB.copy()
    pixels[10:30, 10:30] = pixels[0, :3] = 0
    assert read(tiny.write_raster(tmp_path / "a.tif", pixels))[1].all()


@pytest.mark.parametrize(
    ("order", "names"),
    [
        ([2, 1, 0], ("Blue", "Green", "Red")),
        ([2, 1, 0], ("B", "G", "R")),
        ([1, 0, 1, 2], ("NIR", "band_red", "band_green", "band_blue")),
        ([2, 1, 1, 0, 1], ("Blue (475 nm)", "Green (560 nm)", "Red edge", "Red (668 nm)", "NIR")),
    ],
)
def test_colours_are_found_by_their_descriptions(order, names, tmp_path):
    path = described(tmp_path / "a.tif", RGB[..., order], names)
    pixels, valid, warnings, _ = read(path)
    assert (pixels == RGB).all() and valid.all() and not warnings
    assert (read(path, [1, 2, 3])[0] == RGB[..., order[:3]]).all()


@pytest.mark.parametrize("learnt", [("", "", ""), ("red", "green", "blue")])
def test_a_model_of_16_bit_rgb_finds_its_colours_by_description_too(learnt, tmp_path):
    wide = RGB * np.uint16(257)
    plain = described(tmp_path / "a.tif", wide, learnt)
    input_spec, pictures = measure_bands([Sample("a", plain, None, plain)], None), []
    for path in plain, described(tmp_path / "b.tif", wide[..., ::-1], ("B", "G", "R")):
        with open_image(path, None, input_spec) as source:
            pictures.append(source.read(source.whole)[0])
    np.testing.assert_array_equal(*pictures)


@pytest.mark.parametrize("pixels", [RGB, RGB * np.uint16(257)])
@pytest.mark.parametrize(
    "names", [("NIR", "Red", "Green"), ("R", "G", "LWIR"), ("Green", "Red", ""), ("RE", "G", "B")]
)
def test_false_colour_is_refused_unless_its_bands_are_chosen(pixels, names, tmp_path):
    path = described(tmp_path / "a.tif", pixels, names)
    with pytest.raises(UserError, match=r"a\.tif: band . is .* with --bands"):
        read(path)
    assert (read(path, [1, 2, 3])[0] == pixels).all()
