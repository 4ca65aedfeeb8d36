"""A dataset's fingerprint: the sizes of its images and of the objects that are labelled in them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels, Sample
from agriuq.errors import UserError

_MOST_IMAGES, _FEWEST_IMAGES, _MOST_PIXELS = 200, 8, 100e6


@dataclass(frozen=True)
class Fingerprint:
    """What the labels of some training images say about a dataset, in the images' own pixels."""

    shape: tuple[int, int]
    """The median of the images' shorter sides, and that of their longer sides."""
    widths: Sequence[float | None]
    """The typical width of each class's objects, or None if no image shows their borders."""

    @classmethod
    def of(cls, samples: Sequence[Sample], classes: int) -> "Fingerprint | None":
        """Measure a seeded subset of the samples, or return None if none of those can be read."""
        shapes: list[list[int]] = []
        widths = []
        for index in np.random.default_rng(0).permutation(len(samples))[:_MOST_IMAGES]:
            with suppress(UserError):  # The check of the dataset names each bad file.
                labels = samples[index].read_labels()
                shapes.append(sorted(labels.shape))
                widths.append(object_widths(labels, classes))
            if len(shapes) >= _FEWEST_IMAGES and np.prod(shapes, 1).sum() > _MOST_PIXELS:
                break
        if not shapes:
            return None
        short, long = np.median(shapes, 0).astype(int).tolist()
        known = [column[np.isfinite(column)] for column in np.transpose(widths)]
        return cls((short, long), [float(np.median(w)) if w.size else None for w in known])


def object_widths(labels: Labels, classes: int) -> NDArray[np.float64]:
    """Return each class's 4 × area / perimeter in pixels, or NaN where it has no border.

    That is a disc's diameter, and twice the width of a long leaf. It needs no outlines, and
    touching plants change it little. Only borders with another class count.
    """
    crossings = np.zeros(IGNORE + 1)
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = one != other
        pairs = np.stack([one[differ], other[differ]])
        crossings += np.bincount(pairs[:, (pairs != IGNORE).all(0)].ravel(), minlength=IGNORE + 1)
    # Steps along rows and columns overstate an outline of random directions by 4/π.
    perimeters = np.where(crossings, crossings * np.pi / 4, np.nan)[:classes]
    return np.asarray(4 * count_labels(labels, classes) / perimeters)


def count_labels(labels: Labels, classes: int) -> NDArray[np.int64]:
    """Return how many pixels, or photos, each class has."""
    # Pillow counts bytes as they are, where NumPy would first widen each to 64 bits.
    return np.array(Image.fromarray(np.atleast_2d(labels)).histogram()[:classes], np.int64)
