import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

from agriuq.datasets.base import Example
from agriuq.demo.field import draw_field
from agriuq.evaluation.ood.images import (
    DECOY,
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    PlantPhoto,
    paste,
)
from agriuq.seeds import named_generator
from agriuq.shifts.table import SEVERITIES, SHIFTS, apply_shift

IMAGE, LABELS = draw_field(90, 120, 0)
WHOLE = np.ones_like(LABELS, bool)


def shifted(name, severity, pixels=IMAGE, labels=LABELS, valid=WHOLE, seed=0):
    return apply_shift(
        Example(pixels, labels, valid, None), name, severity, named_generator(seed, name)
    )


@pytest.mark.parametrize(
    "name", [name for name, s in SHIFTS.items() if not s.moves and name != "unaligned_turns"]
)
def test_a_change_of_looks_is_seeded_grows_and_leaves_labels_and_nodata(name):
    valid = np.tri(*LABELS.shape, 60, dtype=bool)
    series = [shifted(name, severity, valid=valid) for severity in SEVERITIES]
    distances = [np.abs(one.pixels - IMAGE.astype(int))[valid].mean() for one in series]
    assert (np.diff([0, *distances]) > 0).all()
    assert (shifted(name, 5, valid=valid).pixels == series[-1].pixels).all()
    assert (series[-1].labels == LABELS).all() and not series[-1].pixels[~valid].any()


@pytest.mark.parametrize("severity", SEVERITIES)
@pytest.mark.parametrize("name", [name for name, shift in SHIFTS.items() if shift.moves])
def test_a_movement_takes_the_mask_along_and_ignores_what_it_uncovers(name, severity):
    moved = shifted(name, severity, pixels=np.uint8(255 * np.eye(3))[LABELS])
    assert ((moved.labels == 255) == ~moved.valid).all()
    assert (moved.pixels.argmax(2) == moved.labels)[moved.valid].mean() > 0.98
    assert not np.array_equal(moved.labels, LABELS)
    if name != "rotation":
        lost = SHIFTS[name].levels[severity - 1] if name.startswith("translation") else 0
        assert moved.valid.mean() == pytest.approx(1 - lost)


def test_shifts_agree_with_other_libraries():
    photo = Image.fromarray(IMAGE)
    expected = {
        "darker": ImageEnhance.Brightness(photo).enhance(0.4),
        "brighter": ImageEnhance.Brightness(photo).enhance(1.4),
        "contrast": ImageEnhance.Contrast(photo).enhance(0.4),
        "saturation": ImageEnhance.Color(photo).enhance(0.6),
        "blur": ndimage.gaussian_filter(IMAGE.astype(float), (3, 3, 0), mode="mirror"),
        "flips": IMAGE[::-1],
    }
    for name, pixels in expected.items():
        np.testing.assert_allclose(shifted(name, 2).pixels, np.asarray(pixels, float), atol=1.5)
    noise = shifted("noise", 2).pixels - IMAGE.astype(float)
    assert noise.std() / 255 == pytest.approx(0.08, rel=0.03)
    assert (shifted("noise", 2).pixels != shifted("noise", 2, seed=1).pixels).any()


@pytest.mark.parametrize("seed", range(8))
def test_a_paste_brings_none_of_its_ground_and_its_seam_is_not_counted(seed):
    def plants(colour):
        mask = draw_field(80, 80, seed)[1] > 0
        return [PlantPhoto(np.uint8(np.where(mask[..., None], colour, [240, 0, 0])), mask)]

    host = Example(np.full_like(IMAGE, 80), LABELS, WHOLE, None)
    image, kinds = paste(host, plants([0, 0, 240]), plants([0, 240, 0]), named_generator(seed))
    assert image[..., 0].max() == 80
    assert (image[kinds == OUT_OF_DISTRIBUTION].argmax(1) == 2).all() and (
        kinds == OUT_OF_DISTRIBUTION
    ).any()
    assert (image[kinds == DECOY].argmax(1) == 1).all()
    assert np.abs(image[kinds == IN_DISTRIBUTION] - 80.0).max() <= 0.1 * 255
    assert (kinds == 255).any()
