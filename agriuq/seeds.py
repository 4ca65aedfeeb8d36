"""Seeds and generators that make every random choice a function of the run's seed."""

import zlib
from enum import IntEnum

import numpy as np


class SeedUse(IntEnum):
    """What a derived seed is for. Each use has an independent random stream."""

    WEIGHTS = 0
    """The initial weights of one independent training run."""
    STEP = 1
    """Torch's draws during one training step, such as dropout."""
    ORDER = 2
    """The order of the training images in one epoch."""
    CROP = 3
    """The position and augmentation of one training crop."""
    MEMBER = 4
    """The noise of one ensemble member's stochastic layers."""
    VIEW = 5
    """The views of the images that the out-of-distribution score is fitted on."""
    RARE = 6
    """The oversampling of rare classes, for one training crop."""
    SOFT_LABELS = 7
    """The choice of the image parts that get soft labels in knowledge distillation."""


def derive_seed(seed: int, use: SeedUse, number: int) -> int:
    """Derive an independent seed for one use from the run's seed.

    `number` tells the seeds of one use apart: it is the run index, step, epoch, crop or member.
    """
    return int(np.random.SeedSequence([seed, use, number]).generate_state(1)[0])


def named_generator(seed: int, *names: str) -> np.random.Generator:
    """Return a generator that depends only on the seed and these names, such as an image's.

    Its draws do not depend on the run, or on which other images are scored.
    """
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])
