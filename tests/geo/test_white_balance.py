import numpy as np
import pytest

import agriuq
from agriuq.demo.field import draw_field
from agriuq.geo.source import RgbArraySource
from agriuq.geo.white_balance import WhiteBalance, find_green_gain, ground_of
from agriuq.geo.windows import Window
from agriuq.run.saved_run import Run
from tests import tiny
from tests.geo.test_vegetation import LEAF, SOIL, ground

FIELD = draw_field(300, 300, 0)[0]
KNOWN = WhiteBalance.of([ground_of(RgbArraySource(FIELD))], colour_cast=1.2**1.25 - 1)


def cast(image, green):
    return np.rint(image * np.array([1, green, 1])).clip(0, 255).astype(np.uint8)


def gain(image):
    return KNOWN.gains(ground_of(RgbArraySource(image)))[1]


@pytest.mark.parametrize("green", [0.75, 0.87, 1.15, 1.35])
def test_a_cast_is_found_whatever_the_cover(green):
    for seed, rows in ((1, 300), (2, 70)):
        assert gain(cast(draw_field(rows, 300, seed)[0], green)) == pytest.approx(1 / green, 0.02)
    assert gain(cast(FIELD, 1.03)) == 1


def test_warm_light_is_corrected_and_a_redder_soil_or_crop_is_not():
    image, labels = draw_field(300, 300, 1)
    warm = np.rint(image * [1.12, 1, 1 / 1.12]).clip(0, 255).astype(np.uint8)
    found = KNOWN.gains(ground_of(RgbArraySource(warm)))
    assert found == pytest.approx((1 / 1.12, 1, 1.12), abs=0.02)
    for part in (labels == 0, labels > 0):
        changed = np.where(part[..., None], warm, image)
        assert KNOWN.gains(ground_of(RgbArraySource(changed))) == pytest.approx((1, 1, 1), abs=0.03)


def test_without_plants_no_more_is_corrected_than_the_model_bears():
    assert gain(cast(ground(SOIL), 1)) == 1
    assert gain(cast(ground(SOIL), 1.15)) == pytest.approx(1 / 1.15, rel=0.04)
    assert gain(cast(ground(SOIL), 1.35)) == pytest.approx(1 / 1.2, abs=0.001)
    for green in (0.7, 0.85, 1):
        assert gain(cast(ground(LEAF), green)) >= round(1 / 1.2, 3)
    assert gain(np.zeros((9, 9, 4), np.uint8)) == gain(np.zeros((9, 9, 3), np.uint8)) == 1


@pytest.mark.parametrize("green", [0.75, 1.35])
def test_a_draft_corrects_only_soil_that_bears_plants(green):
    def draft_gain(image):
        return find_green_gain([(image / np.float32(255), np.ones(image.shape[:2], bool))])

    assert draft_gain(cast(FIELD, green)) == pytest.approx(1 / green, rel=0.02)
    assert draft_gain(FIELD) == 1
    assert draft_gain(cast(ground(LEAF), green)) == draft_gain(cast(ground(SOIL), green)) == 1


@pytest.mark.parametrize("shape", [(1, 1), (100, 300), (5000, 9000), (2, 900_000)])
def test_spread_windows_lie_inside_reach_the_corners_and_are_few(shape):
    whole = Window(3, 5, 3 + shape[0], 5 + shape[1])
    windows = whole.spread(128, 100)
    assert all(window.area and window.intersection(whole) == window for window in windows)
    assert (windows[0].top, windows[-1].right) == (whole.top, whole.right) and len(windows) <= 130


def test_a_flight_with_a_cast_is_mapped_as_the_clean_one_in_any_block(run, tmp_path):
    clean = agriuq.load(run).predict(FIELD).classes
    mosaic = tiny.write_raster(tmp_path / "f.tif", cast(FIELD, 1.35))
    said = tiny.cli("predict", run, mosaic, "--out", tmp_path)
    assert "blue times 1.00, 0.74 and 1.00" in said.err
    assert tiny.read_json(tmp_path / "f_summary.json")["gains"] == pytest.approx([1, 0.74, 1], 0.01)
    assert np.mean(tiny.read_raster(tmp_path / "f_classes.tif")[0] == clean) > 0.99


def test_a_released_run_is_not_balanced():
    assert Run.open(tiny.ROOT / "tests/runs/format_1/vit").manifest.white_balance is None
