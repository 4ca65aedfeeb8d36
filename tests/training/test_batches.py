import numpy as np
import pytest
import torch

from agriuq import UserError
from agriuq.config.schema import TrainConfig
from agriuq.training.augmentation import POLICIES, build_policy
from agriuq.training.batches import LabelledBatches, TrainingImages
from agriuq.training.image_cache import ImageCache
from tests import tiny


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Of photos in which each class is brightest in its own band, so misalignment shows."""
    root = tmp_path_factory.mktemp("blocks")
    for seed, shape in enumerate([(5, 6), (2, 3), (6, 3)]):
        labels = np.random.default_rng(seed).integers(3, size=shape).repeat(20, 0).repeat(20, 1)
        for split in ("train", "val"):
            tiny.save(root / f"images/{split}/{seed}.png", np.uint8(60 + 130 * np.eye(3))[labels])
            tiny.save(root / f"masks/{split}/{seed}.png", np.uint8(labels))
    config = tiny.config(root, {}, "train.batch_size=8", "train.distortion=0")
    images = TrainingImages(tiny.check_dataset(config), ImageCache(root, crop=64))
    return lambda policy: LabelledBatches(images, config, policy, crop=64)


ALIGNED = [name for name in POLICIES if name != "erasing"]
"""Erasing hides pixels under their labels on purpose."""


@pytest.mark.parametrize("policy", [*ALIGNED, "+".join(ALIGNED)])
def test_labels_stay_on_their_pixels(batches, policy):
    for step in range(3):
        images, targets = batches(policy)[step]
        labels = targets["classes"]
        assert images.shape == (8, 3, 64, 64) and images.min() >= 0 and images.max() <= 1
        assert (images.argmax(1) == labels)[labels != 255].float().mean() > 0.97
        assert (labels == 255).any() == ("occlusion" in policy or "rotation" in policy)


def test_a_batch_depends_on_its_step_and_policy_alone(batches):
    seen = []
    for policy in POLICIES:
        used = batches(policy)
        assert not torch.equal(used[0][0], used[3][0])
        assert torch.equal(used[5][0], batches(policy)[5][0])
        assert not any(torch.equal(used[5][0], other) for other in seen)
        seen.append(used[5][0])


def test_exposure_changes_the_light_of_half_the_crops_and_nothing_else(batches):
    plain, exposed = batches("basic"), batches("basic")
    plain.config, exposed.config = TrainConfig(), TrainConfig(exposure=2)
    plain.slots = exposed.slots = range(200)
    (before, labels), (after, same) = plain[0], exposed[0]
    gains = after.amin((1, 2, 3)) / before.amin((1, 2, 3))
    assert torch.equal(labels["classes"], same["classes"])
    assert (gains == 1).float().mean() == pytest.approx(0.5, abs=0.1)
    assert 1 / 4 <= gains.min() < 0.3 and 1.7 < gains.max() <= 2
    torch.testing.assert_close(after, (gains.view(-1, 1, 1, 1) * before).clamp(max=1))


def test_an_unknown_policy_is_named():
    with pytest.raises(UserError, match="Did you mean geometric"):
        build_policy("occlusion+geometrc")
