"""How an image looks, and what a change in that is taken to cost."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from agriuq.calibration.appearance import MEASURES, Patches
from agriuq.calibration.tolerance import ChangeMap, Tolerance
from agriuq.datasets.base import Example
from agriuq.demo.field import draw_field
from agriuq.geo.resampling import resize_image
from agriuq.shifts.table import apply_shift


def look_of(source, scale=1):
    return Patches.of(source, scale).look


FIELD = Example(*draw_field(256, 256, 0), np.ones((256, 256), bool), None)
LOOK = look_of(FIELD.source)
BRIGHTNESS = MEASURES.index("brightness")
DARKER = Tolerance(
    looks=LOOK + np.outer([-0.04, 0.04], np.ones(len(MEASURES))),
    novel_fractions=np.zeros(2),
    measures=np.array([BRIGHTNESS] * 2),
    offsets=np.array([-0.5, -1.5]),
    losses=np.array([0.02, 0.22]),
    novel=np.array([0, 0.4]),
    scales=np.array([[1, 0.5], [1, 0.25]]),
    drifts=np.array([[0.2, 0.2], [1, 1]]),
)


def change(pixels):
    return dict(zip(MEASURES, look_of(replace(FIELD, pixels=pixels).source) - LOOK, strict=True))


def darker(offset):
    return DARKER.cost(LOOK + offset * np.eye(len(MEASURES))[BRIGHTNESS])


def test_gains_move_their_own_measures_by_their_logarithms():
    dimmed = change(np.rint(0.5 * FIELD.pixels).astype(np.uint8))
    assert dimmed == pytest.approx(dict.fromkeys(MEASURES, 0) | {"brightness": -0.69}, abs=0.08)
    cast = change(np.rint(FIELD.pixels * [0.9, 1.1, 0.9]).astype(np.uint8))
    assert (cast["green"], cast["warmth"]) == pytest.approx((np.log(1.1 / 0.9), 0), abs=0.01)


@pytest.mark.parametrize(
    ("shift", "measure", "sign"),
    [
        ("blur", "sharpness", -1),
        ("motion_blur", "sharpness", -1),
        ("resolution", "sharpness", -1),
        ("noise", "grain", 1),
        ("jpeg", "blockiness", 1),
        ("contrast", "contrast", -1),
        ("saturation", "saturation", -1),
    ],
)
def test_a_stronger_shift_moves_its_measure_further(shift, measure, sign):
    shifted = (apply_shift(FIELD, shift, level, np.random.default_rng(0)) for level in (1, 2, 3))
    offsets = [sign * change(example.pixels)[measure] for example in shifted]
    assert 0 < offsets[0] < offsets[1] < offsets[2]


def test_an_image_is_measured_at_the_working_scale_and_on_its_data_alone():
    enlarged = Example(
        resize_image(FIELD.pixels, (512, 512)), None, np.ones((512, 512), bool), None
    )
    np.testing.assert_allclose(look_of(enlarged.source, 0.5), LOOK, atol=0.25)
    assert (look_of(enlarged.source) - LOOK)[MEASURES.index("sharpness")] < -0.1
    valid = np.indices((256, 256))[1] < 220
    cut = replace(FIELD, pixels=FIELD.pixels * valid[..., None], valid=valid)
    np.testing.assert_allclose(look_of(cut.source), LOOK, atol=0.1)
    assert look_of(replace(FIELD, valid=valid & False).source) is None


def test_a_cost_lies_between_the_trials_and_an_untried_strength_breaks_the_model():
    for harmless in (-0.09, 2):  # The first is usual, and the second is in no direction of harm.
        assert not darker(harmless).added_quantiles(np.ones(2)).any()
    cost = darker(-0.75)
    assert (cost.losses.sum(), cost.novel.sum()) == pytest.approx((0.07, 0.1))
    # The second class's own scale has grown by more than its cover has moved.
    assert cost.added_quantiles(np.array([2, 2])).sum(0) == pytest.approx([0.4, 0])
    assert not cost.breaks_model and darker(-1).breaks_model
    assert replace(DARKER, losses=np.zeros(2)).cost(LOOK - 1.6).breaks_model


def test_a_cloud_costs_only_the_ground_below_it():
    pixels = np.tile(FIELD.pixels, (2, 6, 1))
    pixels[:, 1024:] //= 4
    mosaic = Example(pixels, None, np.ones(pixels.shape[:2], bool), None)
    tolerant = replace(DARKER, looks=LOOK + 10 * (DARKER.looks - LOOK))
    changes = ChangeMap.of(tolerant, Patches.of(mosaic.source, 1))
    sunny, shaded = (changes.within(shapely.box(x, 10, x + 30, 40)) for x in (800, 1200))
    assert not sunny.losses.any() and shaded.breaks_model
    assert changes.within().losses.sum() == pytest.approx(shaded.losses.sum() / 3, rel=0.1)
    assert changes.widespread().drifts.any()
    small_cloud = replace(changes, costs=[shaded, *9 * [sunny]]).widespread()
    assert small_cloud.losses.any() and not small_cloud.added_quantiles(np.ones(2)).any()
