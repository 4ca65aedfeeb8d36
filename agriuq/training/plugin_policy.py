"""A user's own augmentation policy, in the form that the table of policies holds."""

import copy
from typing import Any

import numpy as np

from agriuq.environment import default_variable
from agriuq.errors import UserError, first_line

with default_variable("NO_ALBUMENTATIONS_UPDATE", "1"):
    import albumentations as A

_TRIAL_SHAPES = (64, 64), (96, 96)
_TRIALS = 6


def user_transforms(name: str, given: Any, bands: int) -> list[Any]:
    """Return new copies of a user's transforms, after trying them on a few crops.

    `given` is a list of albumentations transforms, a single one, or a function that gives either.
    """
    kinds = A.BasicTransform, A.BaseCompose
    try:
        if callable(given) and not isinstance(given, kinds):
            given = given(bands)
        transforms = list(given) if isinstance(given, list | tuple) else [given]
        problem = None if all(isinstance(t, kinds) for t in transforms) else "holds other things"
        problem = problem or _trial(A.Compose(copy.deepcopy(transforms), seed=0), bands)
    except Exception as error:
        problem = f"fails ({type(error).__name__}: {first_line(error)})"
    if problem:
        raise UserError(
            f"The policy {name} {problem}. It must be albumentations transforms that keep a crop's "
            "size and its floats in 0–1, so without Resize, a crop, Normalize or ToTensorV2."
        )
    return copy.deepcopy(transforms)


def _trial(pipeline: Any, bands: int) -> str | None:
    """Return what a pipeline does to a crop that it must not, if anything."""
    random = np.random.default_rng(0)
    for shape in _TRIALS * _TRIAL_SHAPES:
        image = random.random((*shape, bands), np.float32)
        changed = pipeline(image=image, mask=np.zeros(shape, np.uint8))["image"]
        if not isinstance(changed, np.ndarray) or np.atleast_3d(changed).shape != image.shape:
            return "changes a crop's shape"
        if changed.dtype != np.float32 or not -0.5 < changed.min() <= changed.max() < 1.5:
            return "changes a crop's range"
    return None
