import numpy as np
import pytest

from agriuq.config.schema import TrainConfig
from agriuq.demo.field import draw_field
from agriuq.methods.defaults import resolve
from agriuq.models.table import FAMILIES
from agriuq.shifts.variation import cast_gains, cast_strength, vary

IMAGE = draw_field(32, 32, 0)[0] / np.float32(255)


@pytest.mark.parametrize("seed", range(6))
def test_a_released_config_varies_the_exposure_as_it_did(seed):
    ours, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
    found = vary(IMAGE, TrainConfig(exposure=1.5), ours)
    gain = 2 ** theirs.uniform(-1.5, 0.75) if theirs.random() < 0.5 else 1
    np.testing.assert_array_equal(found, np.minimum(IMAGE * np.float32(gain), 1))
    assert ours.random() == theirs.random()


@pytest.mark.parametrize("bands", [1, 2, 3, 5])
def test_any_bands_stay_in_range_and_repeat_with_the_seed(bands):
    image = IMAGE[..., np.arange(bands) % 3]
    config = TrainConfig(exposure=1.5, colour_cast=0.5, distortion=1)
    for seed in range(5):
        found = vary(image, config, np.random.default_rng(seed))
        assert (found.shape, found.dtype) == (image.shape, np.float32)
        assert 0 <= found.min() < found.max() <= 1 and not np.allclose(found, image, atol=0.01)
        np.testing.assert_array_equal(found, vary(image, config, np.random.default_rng(seed)))


def test_casts_reach_their_strength_towards_green_and_magenta_and_keep_the_brightness():
    random = np.random.default_rng(0)
    logs = np.log([cast_gains(3, 0.5, random) for _ in range(4000)])
    green = np.exp(logs[:, 1] - logs[:, [0, 2]].mean(1))
    assert 1.47 < green.max() <= 1.5 and 1.47 < 1 / green.min() <= 1.5
    np.testing.assert_allclose(logs.sum(1), 0, atol=1e-6)
    assert cast_strength(np.linalg.norm(logs, axis=1).max(), 3) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_varies_the_light(family):
    task = "segmentation" if FAMILIES[family].segmentation else "classification"
    config = resolve({"task": task, "data": {"root": "."}, "model": {"family": family}})
    assert config.train.exposure and config.train.colour_cast and config.train.distortion
