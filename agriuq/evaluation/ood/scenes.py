"""Test images with out-of-distribution (OOD) plants in them.

Their labels are not classes. A pixel is in-distribution, OOD, ignored or a decoy, which is a known
plant that was pasted in like the OOD ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.evaluation.ood.pasting import (
    IN_DISTRIBUTION,
    OUT_OF_DISTRIBUTION,
    PIECES,
    PlantPhoto,
    paste,
)
from agriuq.seeds import named_generator

_MAX_DONOR_DRAWS = 20


def pasted_scene(
    host: Sample, foreign: Sequence[Sample], known: Sequence[Sample], seed: int
) -> Example:
    """Return `host` with OOD plants from `foreign`, and decoys from `known`, pasted into it.

    The random choices depend on `seed` and on the host's name.
    """
    random = named_generator(seed, host.name)
    example = host.load()
    others = [sample for sample in known if sample is not host] or known
    ood_donors = _choose_donors(foreign, random)
    decoy_donors = _choose_donors(others, random)
    pixels, kinds = paste(example, ood_donors, decoy_donors, random)
    return replace(example, pixels=pixels, labels=kinds)


def held_out_scene(sample: Sample) -> Example:
    """Return a sample with the pixels of its held-out classes labelled as OOD."""
    assert sample.read_held_out
    example = sample.load()
    kinds = np.where(example.labels == IGNORE, IGNORE, IN_DISTRIBUTION).astype(np.uint8)
    kinds[sample.read_held_out() & example.valid] = OUT_OF_DISTRIBUTION
    return replace(example, labels=kinds)


def _choose_donors(samples: Sequence[Sample], random: np.random.Generator) -> list[PlantPhoto]:
    """Choose up to `PIECES` random photos to cut plants from, skipping those of bare soil."""
    donors: list[PlantPhoto] = []
    for index in np.resize(random.permutation(len(samples)), _MAX_DONOR_DRAWS).tolist():
        example = samples[index].load()
        # Class 0 is the background.
        mask = (example.labels > 0) & (example.labels != IGNORE)
        if mask.any():
            donors.append(PlantPhoto(example.pixels, mask))
        if len(donors) == PIECES:
            break
    return donors
