"""Masks as a GIS writes them: with a nodata value, any number type and a grid of their own."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from agriuq import UserError
from agriuq.config.schema import DataConfig
from agriuq.evaluation.ood.foreign import read_ood_images
from tests import tiny
from tests.datasets.layouts import palette_image
from tests.datasets.test_ambiguous_labels import IMAGE, LABELS, init, labels_of

EDGE = np.broadcast_to(np.arange(LABELS.shape[1]) > 52, LABELS.shape)
COLOURS = np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])


def write(root, mask, **profile):
    tiny.write_raster(root / "images/a.tif", IMAGE)
    tiny.write_raster(root / "masks/a.tif", mask[..., None], **profile)


@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"),
    [
        ("uint8", 99, 99),
        ("int16", -1, -1),
        ("uint32", 2**32 - 1, 2**32 - 1),
        ("float32", -9999, -9999),
        ("float32", np.finfo("float32").min, np.finfo("float32").min),
        ("float64", np.nan, None),
    ],
)
def test_a_mask_s_nodata_is_ignored(dtype, fill, nodata, tmp_path):
    mask = LABELS.astype(dtype)
    mask[EDGE] = fill
    write(tmp_path, mask, nodata=nodata)
    config, notes = init(tmp_path)
    assert list(config.classes.values()) == [0, 1, 2] and not notes
    for read in (config, config.model_copy(update={"ignore": []})):
        np.testing.assert_array_equal(labels_of(read), [np.where(EDGE, 255, LABELS)])
    (foreign,) = read_ood_images(tmp_path, config).masked
    np.testing.assert_array_equal(foreign.read_labels(), np.where(EDGE, 255, LABELS > 0))


def test_a_background_that_is_declared_as_nodata_stays_a_class(tmp_path):
    write(tmp_path, LABELS, nodata=0)
    config, notes = init(tmp_path)
    np.testing.assert_array_equal(labels_of(config), [LABELS])
    assert "declare 0 as nodata" in notes


@pytest.mark.parametrize(("value", "message"), [(-9999, "nodata value"), (0.5, "fractions")])
def test_values_that_are_no_classes_are_refused(value, message, tmp_path):
    write(tmp_path, np.where(EDGE, value, LABELS.astype("float32")))
    with pytest.raises(UserError, match=message):
        init(tmp_path)


@pytest.mark.parametrize(
    ("picture", "codes", "expected"),
    [
        (Image.fromarray(COLOURS[LABELS]), COLOURS.tolist(), LABELS),
        (palette_image(2 - LABELS, COLOURS[::-1]), COLOURS.tolist(), LABELS),
        (palette_image(LABELS, COLOURS[::-1]), [0, 1, 2], LABELS),
        (Image.fromarray(LABELS).convert("LA"), [0, 1, 2], LABELS),
        (Image.fromarray(LABELS > 0), [0, 255], LABELS > 0),
    ],
)
def test_a_paint_program_s_tiff_is_read_like_its_png(picture, codes, expected, tmp_path):
    tiny.save(tmp_path / "images/a.png", IMAGE)
    tiny.save(tmp_path / "masks/a.tif", picture)
    config = DataConfig(root=str(tmp_path), classes=dict(zip("abc", codes, strict=False)))
    np.testing.assert_array_equal(labels_of(config), [expected])


@pytest.mark.parametrize(
    ("move", "crs", "fits"),
    [
        (rasterio.Affine.translation(0.5, 0.5), "EPSG:25832", True),
        (rasterio.Affine.translation(20, 0), "EPSG:32632", False),
        (rasterio.Affine.scale(2), "EPSG:32632", False),
        (rasterio.Affine.identity(), "EPSG:32633", False),
    ],
)
def test_a_mask_must_cover_its_image_s_ground(move, crs, fits, tmp_path):
    write(tmp_path, LABELS, transform=tiny.PLACE["transform"] @ move, crs=crs)
    config = init(tmp_path)[0]
    if fits:
        np.testing.assert_array_equal(labels_of(config), [LABELS])
    else:
        with pytest.raises(UserError, match="do not cover the same ground"):
            labels_of(config)
