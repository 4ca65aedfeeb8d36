"""Every random choice of a run, as a function of the run's seed."""

import zlib
from enum import IntEnum

import numpy as np


class SeedUse(IntEnum):
    WEIGHTS = 0
    STEP = 1
    ORDER = 2
    CROP = 3
    MEMBER = 4
    VIEW = 5
    RARE = 6
    LESSON = 7


def derive_seed(seed: int, use: SeedUse, number: int) -> int:
    """For the lineage, step, epoch, crop or member of that number."""
    return int(np.random.SeedSequence([seed, use, number]).generate_state(1)[0])


def named_generator(seed: int, *names: str) -> np.random.Generator:
    """Draws that depend on these names alone, and not on the run or on what else is scored."""
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])
