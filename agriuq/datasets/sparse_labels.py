"""Telling images that are labelled throughout from those that are labelled only in patches."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, LabelKind, Sample

_DENSE_SHARE = 0.9
"""The labelled share of its valid pixels from which an image is dense, whatever its borders."""
_HELD_OUT = IGNORE + 1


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
