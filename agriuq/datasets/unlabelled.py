"""Photos on which nothing is drawn, which either show no plant or are not labelled yet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Dataset, Sample
from agriuq.errors import UserError, abbreviate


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
