"""Augmentation policies. Members that saw different distortions fail in different ways."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import cv2
import numpy as np

from agriuq.config.schema import IGNORE, NO_AUGMENTATION, TrainConfig
from agriuq.datasets.base import Labels
from agriuq.datasets.instances import CROWD, Instances
from agriuq.environment import default_variable
from agriuq.errors import UserError
from agriuq.registry import Registry

# Without this variable, importing albumentations asks the internet for its newest version.
with default_variable("NO_ALBUMENTATIONS_UPDATE", "1"):
    import albumentations as A

_NUMBER_OFFSET = IGNORE + 1 - CROWD
"""What lifts the instances' numbers above any label that a transform may fill a mask with."""
_BLUR_SIGMAS = 0.5, 1.5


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


def _jitter(bands: int, saturation: float, hue: float, p: float) -> Any:
    if bands != 3:  # Other bands have no hue.
        return A.RandomBrightnessContrast(0.05, 0.3, p=p)
    return A.ColorJitter(brightness=0.3, contrast=0.3, saturation=saturation, hue=hue, p=p)


def _photometric(bands: int) -> list[Any]:
    return [_jitter(bands, saturation=0.3, hue=0.03, p=0.7), A.RandomGamma((75, 135), p=0.3)]


class _EdgeBlur(A.ImageOnlyTransform):  # type: ignore[misc]
    """A blur that grows from the centre to the edges, as under a lens with a curved field."""

    def get_params(self) -> dict[str, float]:
        return {"sigma": self.random_generator.uniform(*_BLUR_SIGMAS)}

    def apply(self, image: np.ndarray, sigma: float, **_: Any) -> np.ndarray:
        down, across = (np.linspace(-1, 1, side, dtype=np.float32) for side in image.shape[:2])
        sharpness = np.exp(-np.add.outer(down**2, across**2) / (2 * 0.7**2))[..., None]
        bands = np.moveaxis(image, 2, 0)
        blurred = np.dstack([cv2.GaussianBlur(band, (0, 0), sigma) for band in bands])
        return np.asarray(blurred + sharpness * (image - blurred)).clip(0, 1)


class _Erasing(A.ImageOnlyTransform):  # type: ignore[misc]
    """Random erasing of one to three boxes, which get the mean colour and keep their labels."""

    def apply(self, image: np.ndarray, **_: Any) -> np.ndarray:
        random, shape = self.random_generator, image.shape[:2]
        erased = image.copy()
        for _box in range(random.integers(1, 4)):
            area = random.uniform(0.02, 0.15) * shape[0] * shape[1]
            aspect = np.exp(random.uniform(np.log(0.3), np.log(3.3)))
            size = np.minimum(np.sqrt([area / aspect, area * aspect]).round().astype(int), shape)
            top, left = random.integers(shape - size + 1)
            erased[top : top + size[0], left : left + size[1]] = erased.mean((0, 1), np.float64)
        return erased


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
        # The single steps of the ST-LoRA authors' pipelines, with their strengths and chances.
        "horizontal_flip": lambda _: [A.HorizontalFlip(p=0.5)],
        "rotation": lambda _: [A.Rotate((0, 25), fill=0, fill_mask=IGNORE, p=1)],
        "translation": lambda _: [
            A.Affine(translate_percent={"x": (-0.1, 0.1), "y": (0, 0)}, fill=0, fill_mask=0, p=0.5)
        ],
        "colour_jitter": lambda bands: [_jitter(bands, saturation=0.1, hue=0, p=1)],
        "blur": lambda _: [A.GaussianBlur(sigma_limit=_BLUR_SIGMAS, p=0.3)],
        "noise": lambda _: [A.GaussNoise(std_range=(0.02, 0.02), p=0.2)],
        "edge_blur": lambda _: [_EdgeBlur(p=0.3)],
        "erasing": lambda _: [_Erasing(p=0.3)],
    },
)
"""Each policy's function, which gives its albumentations transforms for a number of bands."""


@dataclass(frozen=True, eq=False)
class LabelledCrop:
    """What training sees of an image: `(height, width, bands)` in 0–1, labels and instances."""

    image: np.ndarray
    labels: Labels
    instances: Instances | None


def build_policy(name: str, bands: int = 3, train: TrainConfig | None = None) -> Any:
    """Return the albumentations pipeline of a policy, or of several joined by `+`.

    It begins with random flips and quarter turns, unless `train.augmentation` leaves out `basic`.
    Whole images are only flipped, which keeps their shape.
    """
    train = train or TrainConfig()
    if not train.has_basic_augmentation:
        transforms = [A.NoOp()]  # albumentations warns of a pipeline that cannot move points.
    elif train.whole_images:
        transforms = [A.HorizontalFlip(p=0.5), A.VerticalFlip(p=0.5)]
    else:
        transforms = [A.SquareSymmetry()]
    key = "train.augmentation" if train.augmentation else "method.policies"
    if name != NO_AUGMENTATION:
        for part in name.split("+"):
            transforms += POLICIES.choose(part.strip(), key)(bands)
    elif not train.augmentation:
        raise UserError(f"{key} cannot turn augmentation off. Set train.augmentation=none.")
    points = A.KeypointParams("xy")
    return A.Compose(transforms, keypoint_params=points, additional_targets={"numbers": "mask"})


def seed_policy(policy: Any, seed: int, train: TrainConfig) -> None:
    """Seed a pipeline for one crop.

    Under `train.augmentation` and on whole images, each transform happens independently of the
    others. Otherwise all start from the same seed, so a rare one comes only with the commoner ones.
    The default recipe was measured with that.
    """
    if train.augmentation or train.whole_images:
        policy.set_random_state(np.random.default_rng(seed), Random(seed))
    else:
        policy.set_random_seed(seed)


def augment(policy: Any, crop: LabelledCrop) -> LabelledCrop:
    """Apply a pipeline to a crop. Its instances are moved along, and change no random draw.

    What a transform hides or fills in becomes a `CROWD`, since its plants are not known.
    In a mirrored border, albumentations places a point up to a pixel too far out along each axis.
    """
    instances = crop.instances
    targets: dict[str, np.ndarray] = {"mask": crop.labels} if crop.labels.ndim else {}
    if instances:
        targets["numbers"] = instances.mask + np.float32(_NUMBER_OFFSET)
        # albumentations counts from the first pixel's centre, and drops what lies before it.
        points = (instances.points - 0.5).clip(0, np.subtract(crop.image.shape[1::-1], 1))
        targets["keypoints"] = np.column_stack([points, instances.classes])
    changed = policy(image=crop.image, **targets)
    if instances:
        numbers, points = changed["numbers"], changed["keypoints"].reshape(-1, 3)
        is_shown = numbers > IGNORE
        mask = np.where(is_shown, numbers - _NUMBER_OFFSET, CROWD)
        kind = instances.are_clicked, instances.uncounted
        instances = Instances.of(mask, points[:, :2] + 0.5, points[:, 2], *kind).within(is_shown)
    return LabelledCrop(
        np.atleast_3d(changed["image"]), changed.get("mask", crop.labels), instances
    )


def cutmix(crop: LabelledCrop, other: LabelledCrop, random: np.random.Generator) -> LabelledCrop:
    """Return a crop with a box of another one in the same place, and its labels (CutMix).

    As in Yun et al. (2019), the box has the crop's shape, a uniform share of its area and a uniform
    centre, and is cut off at the border. Crops of two sizes are mixed where both have pixels.
    """
    shape = np.minimum(crop.labels.shape, other.labels.shape)
    reach = (shape * np.sqrt(random.random())).astype(int) // 2
    centre = random.integers(shape)
    (top, left), (bottom, right) = np.maximum(centre - reach, 0), np.minimum(centre + reach, shape)
    box = np.s_[top:bottom, left:right]

    def pasted(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        mixed = own.astype(np.result_type(own, others))
        mixed[box] = others[box]
        return mixed

    def in_box(points: np.ndarray) -> np.ndarray:
        return np.asarray(((points >= (left, top)) & (points < (right, bottom))).all(1))

    instances = None
    if crop.instances and other.instances:
        own, others = crop.instances, other.instances
        offset = np.int32(max(own.mask.max(), 0))
        mask = pasted(own.mask, np.where(others.mask > 0, others.mask + offset, others.mask))
        kept, added = ~in_box(own.points), in_box(others.points)
        uncounted = tuple({*own.uncounted, *others.uncounted})
        instances = Instances.of(mask, own.points[kept], own.classes[kept], uncounted=uncounted)
        instances = instances.with_points(others.points[added], others.classes[added])
    return LabelledCrop(
        pasted(crop.image, other.image), pasted(crop.labels, other.labels), instances
    )
