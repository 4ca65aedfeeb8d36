import numpy as np
import pytest
from scipy import ndimage

import agriuq
from agriuq.demo.field import draw_field
from agriuq.geo.nodata_filling import fill_nodata

PIXELS = np.random.default_rng(0).random((30, 40, 3), np.float32)


def test_the_data_is_mirrored_at_half_the_distance_and_then_in_full():
    valid = np.zeros((30, 40), bool)
    valid[:, 5:10] = True
    filled = fill_nodata(PIXELS, valid)
    np.testing.assert_array_equal(filled[:, [11, 13, 15, 17, 39]], PIXELS[:, [8, 7, 6, 5, 5]])
    np.testing.assert_array_equal(filled[:, [3, 1]], PIXELS[:, [6, 7]])
    wide = fill_nodata(PIXELS, np.indices((30, 40))[1] < 20)
    np.testing.assert_array_equal(wide[:, 35:], PIXELS[:, 11:6:-1])
    turned = fill_nodata(PIXELS.swapaxes(0, 1), valid.T)
    np.testing.assert_array_equal(turned, filled.swapaxes(0, 1))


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
    image, valid = draw_field(64, 64, 7)[0], np.indices((64, 64))[1] < 32
    predictor = agriuq.load(run, backend=backend, precision="fp32")
    cut = predictor.predict(np.dstack([image, valid * np.uint8(255)]))
    whole = predictor.without_white_balance().predict(fill_nodata(image, valid))
    np.testing.assert_array_equal(cut.probabilities[:, valid], whole.probabilities[:, valid])
