"""Recognising images that are not labelled throughout.

They may be labelled only in patches. Their masks may hold only strokes, with one value for all that
is not painted. Or nothing is drawn on them, since they show no plant or are not labelled yet.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Dataset, Example, LabelKind, Labels, Sample
from agriuq.datasets.formats.table import FORMATS
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, abbreviate

_DENSE_SHARE = 0.9
"""The labelled share of its valid pixels from which an image is dense, whatever its borders."""
_HELD_OUT = IGNORE + 1
_MASKS, _SIDE = 12, 512
"""How many masks are looked at, and the side of the crop that is taken of each."""
_LEAST_UNPAINTED = 0.6
_STEP = 4
"""The distance in pixels over which colours are compared across a border."""
_LEAST_CONTRAST = 0.2
"""The step in colour at a true border, in standard deviations of the image's colour."""
_LEAST_BORDER = 100
_LEAST_LENGTH, _DOT = 3, 7
"""A stroke is that many times as long as it is wide, or is a dot of at most that width."""
_WIDEST = 0.06
"""The width of the widest brush, as a share of the mask's shorter side."""


def label_kind(sample: Sample, example: Example) -> LabelKind:
    """Return the kind of a loaded sample's labels.

    Where the format does not say, they are sparse if much is unlabelled and the labelled regions
    border more on that than on each other. Such patches avoid the borders between classes, where a
    model makes most of its mistakes.
    """
    if sample.kind or example.task == "classification":
        return sample.kind or "dense"
    labels: NDArray[np.integer] = example.labels
    if sample.read_held_out:
        labels = labels.astype(np.uint16)
        labels[sample.read_held_out()] = _HELD_OUT
    labelled = (labels != IGNORE) & example.valid
    if np.count_nonzero(labelled) >= _DENSE_SHARE * np.count_nonzero(example.valid):
        return "dense"
    between_classes = to_ignored = 0
    for values, valid, known in (
        (labels, example.valid, labelled),
        (labels.T, example.valid.T, labelled.T),
    ):
        border = (values[1:] != values[:-1]) & valid[1:] & valid[:-1]
        between_classes += int((border & known[1:] & known[:-1]).sum())
        to_ignored += int((border & (known[1:] != known[:-1])).sum())
    return "sparse" if to_ignored > between_classes else "dense"


def find_sparse(samples: Sequence[Sample], kinds: Sequence[LabelKind]) -> list[Sample]:
    """Return the samples of one split whose labels are sparse, given each one's `label_kind`.

    Where most images with several regions are sparse, an image of one class lies within a patch,
    and so is sparse too.
    """
    sparse = {sample for sample, kind in zip(samples, kinds, strict=True) if kind == "sparse"}
    if sparse:
        one_class = {s for s in samples if s not in sparse and not s.kind and _has_one_class(s)}
        if 2 * len(sparse) > len(samples) - len(one_class):
            sparse |= one_class
    return [sample for sample in samples if sample in sparse]


def _has_one_class(sample: Sample) -> bool:
    labels = sample.read_labels()
    return len(np.unique(labels[labels != IGNORE])) <= 1


@dataclass(frozen=True)
class StrokeMasks:
    """The finding that a dataset's masks hold strokes."""

    unpainted: int
    """The label of what is not painted."""
    ground: int
    """The painted label that looks most like that, and so covers most of the ground."""

    def problem(self, classes: Sequence[Class]) -> str:
        """Return the message for a config in which what is not painted is a class."""
        name = classes[self.unpainted].name
        return (
            f"The masks seem to hold strokes, with {name} for all that is not painted, so the "
            f"model would learn plants as {name}. Move it from data.classes to data.ignore. If "
            "the masks are complete, set data.undrawn to background."
        )


def find_stroke_masks(samples: Sequence[Sample], config: DataConfig) -> StrokeMasks | None:
    """Return the label that is not painted, if the others are strokes.

    They are if one label fills most of the masks, there are at least two more, and one of those is
    drawn in lines that follow no edge in the images. Thin leaves and roots do follow edges.
    """
    label_format = FORMATS[config.format]
    if not label_format.has_masks or label_format.has_own_classes or config.undrawn == "background":
        return None
    masks = {}
    for sample in seeded_subset(samples, _MASKS):
        with suppress(UserError):  # The check of the dataset reports it.
            masks[sample] = sample.read_labels()
    counts = {s: np.bincount(mask.ravel(), minlength=IGNORE + 1) for s, mask in masks.items()}
    total = np.sum([np.zeros(IGNORE + 1), *counts.values()], 0)
    unpainted = int(total[:IGNORE].argmax())
    painted = [label for label in np.flatnonzero(total[:IGNORE]).tolist() if label != unpainted]
    if len(painted) < 2 or total[unpainted] < _LEAST_UNPAINTED * total.sum():
        return None
    in_lines = [label for label in painted if _is_drawn_in_lines(masks.values(), label)]
    if not in_lines:  # No image need be decoded.
        return None
    crops: dict[int, list[Example]] = {label: [] for label in painted}
    random = np.random.default_rng(0)
    for sample, own in counts.items():
        with suppress(UserError):
            example = sample.load()
            for label in (label for label in painted if own[label]):
                crop = example.crop_around(example.random_labelled_pixel(random, label), _SIDE)
                crops[label].append(
                    Example(crop.pixels.copy(), crop.labels.copy(), crop.valid, None)
                )
    contrasts = {label: _contrast(crops[label], label, unpainted) for label in painted}
    ground = min(painted, key=contrasts.__getitem__)
    if contrasts[ground] < _LEAST_CONTRAST and ground in in_lines:
        return StrokeMasks(unpainted, ground)
    return None


def _contrast(crops: Sequence[Example], label: int, other: int) -> float:
    """Return the mean step in colour from `other` into `label`, in the band where it is largest."""
    steps = []
    for crop in crops:
        spread = crop.pixels.std((0, 1)) + 1
        for turns in range(4):
            labels, pixels = np.rot90(crop.labels, turns), np.rot90(crop.pixels, turns)
            crossing = (labels[_STEP:] == label) & (labels[:-_STEP] == other)
            inside, outside = pixels[_STEP:][crossing], pixels[:-_STEP][crossing]
            steps.append((inside.astype(np.float32) - outside) / spread)
    if sum(map(len, steps)) < _LEAST_BORDER:
        return np.inf
    return float(np.abs(np.concatenate(steps).mean(0)).max())


def _is_drawn_in_lines(labels: Iterable[Labels], label: int) -> bool:
    """Tell whether most of a label's pixels lie in lines and dots, in a crop of each mask."""
    in_lines, painted = 0, 0
    for own in (each == label for each in labels):
        if len(places := np.flatnonzero(own)):
            middle = np.unravel_index(places[len(places) // 2], own.shape)
            top, left = (max(int(at) - _SIDE // 2, 0) for at in middle)
            crop = own[top : top + _SIDE, left : left + _SIDE]
            in_lines += _count_in_lines(crop, _WIDEST * min(own.shape))
            painted += int(crop.sum())
    return 2 * in_lines > painted


def _count_in_lines(mask: NDArray[np.bool_], widest: float) -> int:
    regions, count = scipy.ndimage.label(mask, np.ones((3, 3)))
    depth = scipy.ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    widths = 2 * np.array(scipy.ndimage.maximum(depth, regions, range(1, count + 1))) - 1
    areas = np.bincount(regions.ravel())[1:]
    is_line = (areas >= _LEAST_LENGTH * widths**2) & (widths <= widest)
    return int(areas[is_line | (widths <= _DOT)].sum())


def unlabelled_note(images: Sequence[Path], total: int, lack: str) -> str:
    """Return the note that these images count as background. `lack` says what they have not."""
    names = abbreviate((image.name for image in images), 3)
    return (
        f"{len(images)} of {total} photos have no {lack}, and count as all background (bare "
        f"soil): {names}. If they are not labelled yet, set data.unlabelled to skip, which leaves "
        "them out. If they show no plant, set it to background."
    )


def has_blank_mask(sample: Sample) -> bool:
    """Tell whether a sample's labels can be read, and hold no class but the background."""
    try:
        labels = sample.read_labels()
    except UserError:
        return False  # The check of the dataset reports it.
    return not ((labels != 0) & (labels != IGNORE)).any()


def without_blank_masks(dataset: Dataset) -> Dataset:
    """Return the dataset without the samples whose masks hold only the background."""
    splits = {
        split: kept
        for split, samples in dataset.splits.items()
        if (kept := [sample for sample in samples if not has_blank_mask(sample)])
    }
    if not splits:
        raise UserError("data.unlabelled is skip, and every mask is all background. Label some.")
    return replace(dataset, splits=splits)
