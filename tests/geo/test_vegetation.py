import numpy as np
import pytest

from agriuq.demo.field import draw_field
from agriuq.geo.vegetation import (
    Greenness,
    NoSplitError,
    excess_green,
    find_doubtful_range,
    ndvi,
)

SOIL, SAND, LEAF = (128, 102, 76), (205, 185, 100), (72, 140, 66)


def measure(image, index="exg"):
    return Greenness.of(index, np.float32(image) / 255, np.ones(image.shape[:2], bool))


def ground(colour, seed=0, side=300):
    """One colour, in light and deep shadow, with noise."""
    random = np.random.default_rng(seed)
    light = np.kron(random.uniform(0.15, 1.2, (side // 10, side // 10)), np.ones((10, 10)))
    return (light[..., None] * colour + random.normal(0, 4, (side, side, 3))).clip(0, 255)


def test_the_indices_have_their_closed_forms():
    assert excess_green(np.float32([0.2, 0.5, 0.1])) == pytest.approx(0.7 / 2)
    bands = np.float32([[0.1, 0.5], [0, 0], [-0.01, 0.3]])
    assert ndvi(bands) == pytest.approx([2 / 3, 0, 1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("light", [0.5, 1])
def test_the_draft_is_right_where_it_is_sure_and_doubts_little(seed, light):
    image, truth = draw_field(300, 300, seed)
    greenness = measure(light * image)
    labels = greenness.labels(find_doubtful_range("exg", [greenness]))
    sure = labels != 255
    assert 0.9 < sure.mean() < 1
    assert (labels == (truth > 0))[sure].mean() > 0.98


def test_plants_are_found_beside_two_tones_of_ground():
    image = np.hstack([ground((70, 80, 120)), ground((190, 190, 170))])
    image[100:140, 100:140] = (60, 90, 55)
    greenness = measure(image)
    plants = greenness.labels(find_doubtful_range("exg", [greenness])) == 1
    assert plants[102:138, 102:138].all() and plants.sum() < 1.3 * 40**2


def test_seedlings_on_a_few_thousandths_of_the_ground_are_found():
    image = ground(SOIL)
    image[100:115, 100:115] = LEAF
    greenness = measure(image)
    plants = greenness.labels(find_doubtful_range("exg", [greenness])) == 1
    assert plants[101:114, 101:114].all() and plants.sum() < 17 * 17


@pytest.mark.parametrize(
    ("image", "missing"),
    [
        (ground(SOIL), "plants"),
        (np.hstack([ground(SOIL), ground(SAND)]), "plants"),
        (np.full((30, 30, 3), 90), "plants"),
        (ground(LEAF), "soil"),
        (np.full((30, 30, 3), LEAF), "soil"),
    ],
)
def test_no_split_is_invented(image, missing):
    with pytest.raises(NoSplitError, match=missing):
        find_doubtful_range("exg", [measure(image)])
