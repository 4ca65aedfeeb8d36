import numpy as np
import pytest
from scipy import ndimage

import agriuq
from agriuq.demo.field import draw_field
from agriuq.geo.nodata_filling import fill_nodata

PIXELS = np.random.default_rng(0).random((30, 40, 3), np.float32)


@pytest.mark.parametrize("rows", [(0, 30), (3, 29), (12, 14)])
@pytest.mark.parametrize("columns", [(0, 7), (25, 40), (9, 10)])
def test_a_rectangle_of_data_is_mirrored_as_numpy_pads_it(rows, columns):
    valid = np.zeros((30, 40), bool)
    valid[slice(*rows), slice(*columns)] = True
    padding = (rows[0], 30 - rows[1]), (columns[0], 40 - columns[1]), (0, 0)
    expected = np.pad(PIXELS[slice(*rows), slice(*columns)], padding, "symmetric")
    np.testing.assert_array_equal(fill_nodata(PIXELS, valid), expected)


@pytest.mark.parametrize("seed", range(8))
def test_any_mask_is_filled_from_its_data_alone(seed):
    random = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(random.random((30, 40)), seed % 4)
    valid = noise >= np.quantile(noise, random.uniform(0.02, 1))
    holed = np.where(valid[..., None], PIXELS, np.nan)
    filled = fill_nodata(holed, valid)
    assert np.isnan(holed[~valid]).all(), "the caller's image is changed"
    np.testing.assert_array_equal(filled[valid], PIXELS[valid])
    assert np.isin(filled[..., 0], PIXELS[valid][:, 0]).all()


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_the_ground_beside_nodata_is_mapped_as_if_the_field_went_on(run, backend):
    half = draw_field(64, 32, 7)[0]
    field = np.hstack([half, half[:, ::-1]])
    predictor = agriuq.load(run, backend=backend, precision="fp32")
    alpha = np.repeat(np.uint8([255, 0]), 32) * np.ones((64, 1), np.uint8)
    cut, whole = (predictor.predict(image) for image in (np.dstack([field, alpha]), field))
    np.testing.assert_array_equal(cut.probabilities[..., :32], whole.probabilities[..., :32])
