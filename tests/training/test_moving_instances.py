"""Instances stay on their plants, from the files to an augmented crop.

The oracle is the picture: each plant is a square of its own class, with its point in the middle.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from agriuq.datasets.base import Example, Sample
from agriuq.datasets.instances import CROWD, Instances
from agriuq.geo.input_spec import RGB_INPUT
from agriuq.shifts.table import SEVERITIES, SHIFTS, apply_shift
from agriuq.training import image_cache
from agriuq.training.augmentation import POLICIES, A, LabelledCrop, augment, build_policy
from agriuq.training.batches import LabelledBatches, TrainingImages
from agriuq.training.image_cache import ImageCache
from tests import tiny
from tests.datasets.exports import write_json

NUMBER_OF_CLASS = 85
"""A plant's number is its class times this, so that one has the number of the ignored label."""


def stand(seed, shape=None):
    """An example with plants of 7 × 7 pixels on a jittered grid."""
    random = np.random.default_rng(seed)
    labels = np.zeros(shape or random.integers(40, 90, 2), np.uint8)
    corners = 20 * np.argwhere(np.ones(np.array(labels.shape) // 20))
    corners += random.integers(3, 11, corners.shape)
    classes = np.uint8(1 + np.arange(len(corners)) % 3)
    for (top, left), label in zip(corners, classes, strict=True):
        labels[top : top + 7, left : left + 7] = label
    instances = Instances(NUMBER_OF_CLASS * np.int16(labels), corners[:, ::-1] + 3.5, classes)
    pixels = np.uint8(60 * np.dstack([labels] * 3))
    return Example(pixels, labels, np.ones(labels.shape, bool), None, instances=instances)


def check(example, tolerance, has_numbers=True):
    """Assert that the instances match the labels, and return the number of whole plants."""
    labels, instances = example.labels, example.instances
    is_plant = (labels > 0) & (labels < 255)
    assert ((instances.mask > 0) == is_plant).all()
    numbers = NUMBER_OF_CLASS * is_plant * np.int16(labels)
    assert not has_numbers or (instances.mask.clip(0) == numbers).all()
    columns, rows = instances.points.astype(int).T
    assert (labels[rows, columns] == instances.classes).all()
    regions, count = ndimage.label(is_plant, np.ones((3, 3)))
    cut = regions[ndimage.maximum_filter(labels == 255, 3, mode="constant", cval=True)]
    whole = np.setdiff1d(range(1, count + 1), cut)
    for number in whole:
        (point,) = instances.points[regions[rows, columns] == number]
        centroid = np.argwhere(regions == number).mean(0)[::-1] + 0.5
        assert np.abs(point - centroid).max() <= tolerance
    return len(whole)


@pytest.mark.parametrize("seed", range(10))
def test_through_crops_mirror_images_and_resampling(seed):
    example, random = stand(seed), np.random.default_rng(seed)
    assert check(example.crop_around(random.integers(0, example.labels.shape), 36), 0)
    assert check(example.mirrored_to(190), 0) >= 4 * len(example.instances.points)
    resampled = example.resampled(replace(RGB_INPUT, scale=random.uniform(0.5, 0.9)))
    assert resampled.labels.size < example.labels.size
    assert check(resampled, 0.51) == len(example.instances.points)


@pytest.mark.parametrize("name", SHIFTS)
def test_through_every_shift(name):
    random = np.random.default_rng(0)
    tolerance = 0.51 if name in ("zoom", "rotation") else 0
    for severity in SEVERITIES:
        assert check(apply_shift(stand(severity, (80, 100)), name, severity, random), tolerance)


RESAMPLING = {"geometric": 2.2, "rotation": 0.51}
"""How far a point may lie from its plant's centroid, after a policy that resamples the labels."""


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [(name, RESAMPLING.get(name, 0)) for name in POLICIES]
    + [("geometric+photometric+blur_noise+occlusion", 2.2)],
)
def test_through_every_policy_without_changing_what_it_draws(name, tolerance):
    policy, whole = build_policy(name), 0
    for seed in range(20):
        example, results = stand(seed, (80, 80)), []
        for instances in (example.instances, None):
            policy.set_random_seed(seed)
            crop = LabelledCrop(example.pixels / np.float32(255), example.labels, instances)
            results.append(augment(policy, crop))
        carried, plain = results
        assert (carried.image == plain.image).all() and (carried.labels == plain.labels).all()
        assert plain.instances is None
        if name != "translation":  # That one labels what it fills in as background.
            assert ((carried.instances.mask == CROWD) == (carried.labels == 255)).all()
        whole += check(carried, tolerance)
    assert whole > 150


@pytest.mark.parametrize("count", [0, 1])
def test_a_crop_may_hold_no_plant_or_lose_its_only_one(count):
    example, policy = stand(0, (20, 20)), build_policy("+".join(POLICIES))
    example = example if count else example.crop_around((0, 0), 3).mirrored_to(20)
    left = set()
    for seed in range(60):
        policy.set_random_seed(seed)
        crop = LabelledCrop(example.pixels / np.float32(255), example.labels, example.instances)
        left.add(min(len(augment(policy, crop).instances.points), 1))
    assert left == {0, count}


def test_through_an_elastic_policy(monkeypatch):
    elastic = {"elastic": lambda _: [A.ElasticTransform(alpha=60, sigma=8, p=1)]}
    monkeypatch.setattr(POLICIES, "_entries", elastic)
    policy = build_policy("elastic")
    for seed in range(5):
        example = stand(seed, (80, 80))
        policy.set_random_seed(seed)
        crop = LabelledCrop(example.pixels / np.float32(255), example.labels, example.instances)
        assert check(augment(policy, crop), 2) > 10


def test_a_flip_loses_neither_a_point_on_the_border_nor_a_crowd():
    mask = np.full((8, 8), CROWD, np.int8)
    instances = Instances(mask, np.array([[0.1, 0.1], [7.9, 7.9]]), np.uint8([1, 2]))
    crop = LabelledCrop(np.zeros((8, 8, 3), np.float32), np.ones((8, 8), np.uint8), instances)
    policy = build_policy("basic")
    for seed in range(16):
        policy.set_random_seed(seed)
        moved = augment(policy, crop).instances
        assert moved.classes.tolist() == [1, 2] and (moved.mask == CROWD).all()


@pytest.mark.parametrize("memory", [0, 2**20])
def test_through_the_cache_in_memory_and_on_disk(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(image_cache, "MEMORY_BYTES", memory)
    monkeypatch.setattr(image_cache, "LARGE_PIXELS", 0)
    cache = ImageCache(tmp_path, crop=32)
    sample = Sample("a", None, None, None, input_spec=replace(RGB_INPUT, scale=0.7))
    for example in (stand(0), stand(0, (10, 10))):
        cache.add(sample, example)
        assert check(cache.load(sample), 0.51) == len(example.instances.points)
    assert len(list(tmp_path.iterdir())) == (0 if memory else 1)


def test_from_labelme_files_to_training_crops(tmp_path):
    for seed, split in enumerate(["train", "train", "train", "val"]):
        example = stand(seed)
        plants = zip(example.instances.points, example.instances.classes, strict=True)
        shapes = [
            {"label": str(label), "points": [list(at - 3.5), list(at + 3.5)]}
            | {"shape_type": "rectangle"}
            for at, label in plants
        ]
        tiny.save(tmp_path / split / f"{seed}.png", example.pixels)
        write_json(tmp_path / split / f"{seed}.json", {"shapes": shapes})
    config = tiny.config(tmp_path, {}, "data.format=labelme", "data.classes=null")
    images = TrainingImages(tiny.check_dataset(config), ImageCache(tmp_path, crop=64))
    batches = LabelledBatches(images, config, "occlusion", crop=64)
    crops = map(batches.labelled_crop, range(20))
    assert sum(check(crop, 0, has_numbers=False) for crop in crops) > 60
