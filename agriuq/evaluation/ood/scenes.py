"""Labelled images with unknown plants in them. Their labels are the kinds of `pasting`."""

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

_TRIES = 20


def pasted_scene(
    host: Sample, foreign: Sequence[Sample], known: Sequence[Sample], seed: int
) -> Example:
    random, example = named_generator(seed, host.name), host.load()
    others = [sample for sample in known if sample is not host] or known
    pixels, kinds = paste(example, _draw(foreign, random), _draw(others, random), random)
    return replace(example, pixels=pixels, labels=kinds)


def held_out_scene(sample: Sample) -> Example:
    assert sample.read_held_out
    example = sample.load()
    kinds = np.where(example.labels == IGNORE, IGNORE, IN_DISTRIBUTION).astype(np.uint8)
    kinds[sample.read_held_out() & example.valid] = OUT_OF_DISTRIBUTION
    return replace(example, labels=kinds)


def _draw(samples: Sequence[Sample], random: np.random.Generator) -> list[PlantPhoto]:
    """Some photos show bare soil, and are passed over."""
    found: list[PlantPhoto] = []
    for index in np.resize(random.permutation(len(samples)), _TRIES).tolist():
        example = samples[index].load()
        if (mask := (example.labels > 0) & (example.labels != IGNORE)).any():
            found.append(PlantPhoto(example.pixels, mask))
        if len(found) == PIECES:
            break
    return found
