"""Augmentation policies. Members that saw different distortions fail in different ways."""

from collections.abc import Callable
from typing import Any

import cv2

from agriuq.config.schema import IGNORE
from agriuq.environment import default_variable
from agriuq.errors import UserError, suggest

# Without this variable, importing albumentations asks the internet for its newest version.
with default_variable("NO_ALBUMENTATIONS_UPDATE", "1"):
    import albumentations as A

POLICIES: dict[str, Callable[[], list[Any]]] = {
    "basic": list,
    "geometric": lambda: [
        # Mirrored borders come with true labels, so no part of the crop is wasted.
        A.Affine(
            scale=(0.8, 1.3),
            rotate=(-45, 45),
            shear=(-8, 8),
            keep_ratio=True,
            border_mode=cv2.BORDER_REFLECT_101,
            p=0.7,
        )
    ],
    "photometric": lambda: [
        A.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.03, p=0.7),
        A.RandomGamma((75, 135), p=0.3),
    ],
    "blur_noise": lambda: [
        A.GaussianBlur(sigma_limit=(0.4, 1.5), p=0.25),
        A.GaussNoise(std_range=(0.01, 0.06), p=0.25),
    ],
    "occlusion": lambda: [
        A.CoarseDropout((1, 5), (0.05, 0.2), (0.05, 0.2), fill=0, fill_mask=IGNORE, p=0.6)
    ],
}


def _band_jitter() -> list[Any]:
    """Return the `photometric` policy for images without three bands, which have no hue."""
    return [A.RandomBrightnessContrast(0.05, 0.3, p=0.7), A.RandomGamma((75, 135), p=0.3)]


def build_policy(name: str, bands: int = 3) -> Any:
    """Return the albumentations pipeline of a policy, or of several joined by `+`.

    Every pipeline begins with random flips and quarter turns, and takes images in 0–1.
    """
    transforms = [A.SquareSymmetry()]
    for part in (part.strip() for part in name.split("+")):
        if part not in POLICIES:
            raise UserError(
                f"method.policies: there is no policy {part}. {suggest(part, POLICIES)}"
            )
        if part == "photometric" and bands != 3:
            transforms += _band_jitter()
        else:
            transforms += POLICIES[part]()
    return A.Compose(transforms)
