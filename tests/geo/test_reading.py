import numpy as np
import pytest
import rasterio.shutil
from PIL import Image

from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.geo.images import list_images, open_image
from tests import tiny

RGB = draw_field(40, 60, 0)[0]
INSIDE = np.tri(40, 60, 20, dtype=bool)
ALPHA = INSIDE * np.uint8(255)
TAGS = ["red", "green", "blue"]


def read(path, bands=None):
    with open_image(path, bands) as source:
        pixels, valid = source.read(source.whole)
    return pixels / source.white, valid, source


def outside(pixels, value):
    return np.where(INSIDE[..., None], pixels, value).astype(pixels.dtype)


WAYS = {
    "alpha": (np.dstack([RGB, ALPHA]), {"tags": [*TAGS, "alpha"]}),
    "untagged alpha": (np.dstack([RGB, ALPHA]), {"tags": [*TAGS, "undefined"]}),
    "mask": (RGB, {"mask": ALPHA}),
    "nodata 0": (outside(RGB, 0), {"nodata": 0}),
    "nodata under opaque alpha": (np.dstack([outside(RGB, 0), ALPHA | 255]), {"nodata": 0}),
    "NaN": (outside(RGB / np.float32(255), np.nan), {}),
    "float nodata": (outside(RGB.astype(np.float32), -10000), {"nodata": -10000}),
    "16 bits": (np.dstack([RGB * np.uint16(257), ALPHA]), {"tags": [*TAGS, "alpha"]}),
    "blue first": (np.dstack([RGB[..., ::-1], ALPHA]), {"tags": [*TAGS[::-1], "alpha"]}),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_mark_nodata_gives_the_same_picture(way, tmp_path):
    pixels, options = WAYS[way]
    found, valid, source = read(tiny.write_raster(tmp_path / "a.tif", pixels, **options))
    np.testing.assert_array_equal(valid, INSIDE)
    np.testing.assert_allclose(found[valid], RGB[valid] / 255, atol=1e-6)
    assert bool(source.warnings) == (pixels.dtype != np.uint8)


@pytest.mark.parametrize(
    "layout",
    [
        {"blockysize": 1},
        {"bigtiff": "yes", "tiled": True, "blockxsize": 16, "blockysize": 16},
        {"interleave": "band", "compress": "lzw"},
        {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 100},
    ],
    ids=["striped", "BigTIFF", "by band", "JPEG"],
)
def test_every_layout_of_a_tiff_and_a_vrt_of_it_give_the_picture(layout, tmp_path):
    path = tiny.write_raster(tmp_path / "поле é.tif", RGB, mask=ALPHA, **layout)
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    for file in (path, tmp_path / "a.vrt"):
        found, valid, source = read(file)
        np.testing.assert_array_equal(valid, INSIDE)
        assert np.abs(found - RGB / 255).mean() <= 0.02 * ("jpeg_quality" in layout)
        assert source.georeference["transform"] == tiny.PLACE["transform"]
    path.unlink()
    with pytest.raises(UserError, match=r"a\.vrt cannot be read"):
        read(tmp_path / "a.vrt")


def test_one_band_at_the_nodata_value_is_still_data(tmp_path):
    _, valid, _ = read(tiny.write_raster(tmp_path / "a.tif", RGB * np.uint8([1, 1, 0]), nodata=0))
    assert valid.all()


def test_near_infrared_tagged_as_alpha_hides_nothing(tmp_path):
    pixels = np.dstack([RGB, RGB[..., 1] * INSIDE])
    _, valid, source = read(tiny.write_raster(tmp_path / "a.tif", pixels, tags=[*TAGS, "alpha"]))
    assert valid.all() and "fourth band" in source.warnings[0]


def test_a_multispectral_raster_needs_its_bands_named(tmp_path):
    path = tiny.write_raster(tmp_path / "a.tif", np.dstack([RGB[..., ::-1], RGB[..., :2], ALPHA]))
    with pytest.raises(UserError, match=r"has 5 bands.*--bands 3,2,1"):
        read(path)
    with pytest.raises(UserError, match="no band 7"):
        read(path, [7, 2, 1])
    found, valid, _ = read(path, [3, 2, 1])
    np.testing.assert_array_equal(found, RGB / 255)
    np.testing.assert_array_equal(valid, INSIDE)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32632", (0.01, 0, 500_000, 0, -0.01, 5_600_000)),
        ("EPSG:3857", (0.02, 0, 0, 0, -0.02, 8_399_738)),
        ("EPSG:4326", (0.02 / 111_320, 0, 9, 0, -0.01 / 111_320, 60)),
    ],
)
def test_ground_resolution_is_in_true_metres(crs, transform, tmp_path):
    path = tiny.write_raster(
        tmp_path / "a.tif", RGB, crs=crs, transform=rasterio.Affine(*transform)
    )
    assert read(path)[2].ground_resolution == pytest.approx(0.01, rel=0.01)


def test_a_photo_is_read_upright_and_keeps_its_transparency(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    stored = np.rot90(np.dstack([RGB, ALPHA]))
    found, valid, source = read(tiny.save(tmp_path / "a.png", stored, exif=exif))
    np.testing.assert_array_equal(found, RGB / 255)
    np.testing.assert_array_equal(valid, INSIDE)
    assert not source.georeference


def test_a_world_file_places_a_photo(tmp_path):
    (tmp_path / "a.jgw").write_text("2\n0\n0\n-2\n101\n499\n")
    transform = read(tiny.save(tmp_path / "a.jpg", RGB))[2].georeference["transform"]
    assert transform == rasterio.Affine(2, 0, 100, 0, -2, 500)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("kept", [0, 0.6])
@pytest.mark.parametrize("placed", [False, True])
def test_a_truncated_file_is_named(name, kept, placed, tmp_path):
    if placed:
        (tmp_path / "a.wld").write_text("2\n0\n0\n-2\n101\n499\n")
    path = tiny.save(tmp_path / name, draw_field(200, 200, 0)[0])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        read(path)


def test_listing_takes_any_letter_case_and_leaves_hidden_files(tmp_path):
    for name in ("b.JPG", "in/a.tiff", "._b.JPG", "Thumbs.db", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "in/a.tiff"]


@pytest.mark.parametrize(
    ("name", "bands", "share"),
    [
        ("rio-tiler/pix4d_alpha_nodata.tif", None, 0.876),
        ("rio-tiler/aerial_alpha.tif", None, 0.887),
        ("rio-tiler/aerial_extmask.tif", None, 0.969),
        ("rio-tiler/cog_rgb.tif", None, 1),
        ("plantcv/615.tif", [3, 2, 1], 0.409),
        ("d2s/test_multispectral.tif", [3, 2, 1], 1),
        ("rasterio/RGBA.uint16.tif", None, 0.489),
        ("rasterio/all-nodata.tif", [3, 2, 1], 0),
        ("rasterio/rgb-byte-tenth.tif", None, 0.675),
    ],
)
def test_other_programs_rasters_have_their_known_valid_share(name, bands, share):
    assert read(tiny.real_data("rasters") / name, bands)[1].mean() == pytest.approx(share, abs=6e-4)
