"""Augmentation policies. Members that saw different distortions fail in different ways."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.instances import CROWD, Instances
from agriuq.environment import default_variable
from agriuq.registry import Registry

# Without this variable, importing albumentations asks the internet for its newest version.
with default_variable("NO_ALBUMENTATIONS_UPDATE", "1"):
    import albumentations as A

_NUMBER_OFFSET = IGNORE + 1 - CROWD
"""What lifts the instances' numbers above any label that a transform may fill a mask with."""


def _geometric(bands: int) -> list[Any]:
    # Mirrored borders come with true labels, so no part of the crop is wasted.
    affine = A.Affine(
        scale=(0.8, 1.3),
        rotate=(-45, 45),
        shear=(-8, 8),
        keep_ratio=True,
        border_mode=cv2.BORDER_REFLECT_101,
        p=0.7,
    )
    return [affine]


def _photometric(bands: int) -> list[Any]:
    if bands == 3:
        jitter = A.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.03, p=0.7)
    else:  # Other bands have no hue.
        jitter = A.RandomBrightnessContrast(0.05, 0.3, p=0.7)
    return [jitter, A.RandomGamma((75, 135), p=0.3)]


POLICIES = Registry[Callable[[int], list[Any]]](
    "policy",
    {
        "basic": lambda _: [],
        "geometric": _geometric,
        "photometric": _photometric,
        "blur_noise": lambda _: [
            A.GaussianBlur(sigma_limit=(0.4, 1.5), p=0.25),
            A.GaussNoise(std_range=(0.01, 0.06), p=0.25),
        ],
        "occlusion": lambda _: [
            A.CoarseDropout((1, 5), (0.05, 0.2), (0.05, 0.2), fill=0, fill_mask=IGNORE, p=0.6)
        ],
    },
)
"""Each policy's function, which gives its albumentations transforms for a number of bands."""


@dataclass(frozen=True, eq=False)
class LabelledCrop:
    """What training sees of an image: `(crop, crop, bands)` in 0–1, its labels and instances."""

    image: np.ndarray
    labels: Labels
    instances: Instances | None


def build_policy(name: str, bands: int = 3) -> Any:
    """Return the albumentations pipeline of a policy, or of several joined by `+`.

    Every pipeline begins with random flips and quarter turns.
    """
    transforms = [A.SquareSymmetry()]
    for part in name.split("+"):
        transforms += POLICIES.choose(part.strip(), "method.policies")(bands)
    points = A.KeypointParams("xy")
    return A.Compose(transforms, keypoint_params=points, additional_targets={"numbers": "mask"})


def augment(policy: Any, crop: LabelledCrop) -> LabelledCrop:
    """Apply a pipeline to a crop. Its instances are moved along, and change no random draw.

    In a mirrored border, albumentations places a point up to a pixel too far out along each axis.
    """
    instances = crop.instances
    targets: dict[str, np.ndarray] = {"mask": crop.labels} if crop.labels.ndim else {}
    if instances:
        targets["numbers"] = instances.mask + np.float32(_NUMBER_OFFSET)
        # albumentations counts from the first pixel's centre, and drops what lies before it.
        points = (instances.points - 0.5).clip(0, len(crop.image) - 1)
        targets["keypoints"] = np.column_stack([points, instances.classes])
    changed = policy(image=crop.image, **targets)
    if instances:
        numbers, points = changed["numbers"], changed["keypoints"].reshape(-1, 3)
        is_shown = numbers > IGNORE
        mask = np.where(is_shown, numbers - _NUMBER_OFFSET, 0)
        instances = Instances.of(mask, points[:, :2] + 0.5, points[:, 2]).within(is_shown)
    return LabelledCrop(
        np.atleast_3d(changed["image"]), changed.get("mask", crop.labels), instances
    )
