"""Validation of a dataset, which reads each image once to count classes and find problems."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Example, Sample, read_as
from agriuq.datasets.loading import scan_dataset
from agriuq.datasets.splits import training_splits
from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import RGB
from agriuq.geo.images import is_photo, open_raster
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.resampling import resize_square
from agriuq.geo.source import visible
from agriuq.progress import progress

_SIGNATURE_SIDE = 24
"""The side, in pixels, of the thumbnails by which images are compared."""
_DUPLICATE_SIMILARITY = 0.98
"""The cosine similarity of edge signatures above which two images are the same photo."""
_COMPARED_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class DatasetReport:
    """The result of checking a dataset: its splits, class counts, input spec and problems."""

    dataset: Dataset
    splits: Mapping[str, Sequence[Sample]]
    """The samples that can be read, as training would divide them."""
    counts: Mapping[str, NDArray[np.int64]]
    """Each split's class counts `(samples, classes)`, in pixels or, in classification, photos."""
    input_spec: InputSpec
    errors: Sequence[str]
    """The problems that stop training."""
    warnings: Sequence[str]
    """The problems that allow training but make its scores misleading, such as data leakage."""
    notes: Sequence[str]


def check_dataset(config: Config) -> DatasetReport:
    """Split the dataset as training would, read every sample, and report on them.

    The report's `input_spec` holds the measured bands and the ground sampling distance (GSD).
    """
    data = config.data
    dataset = scan_dataset(data)
    errors = list(dataset.problems)
    seed = config.seed if data.split_seed is None else data.split_seed
    try:
        splits = training_splits(dataset, seed, data.train_images)
    except UserError as error:
        errors.append(str(error))
        splits = dict(dataset.splits)
    input_spec = measure_bands(splits.get("train") or splits.get(UNSPLIT, []), data.bands)
    class_count = len(dataset.classes)
    readable: dict[str, list[Sample]] = {name: [] for name in (*SPLITS, UNSPLIT) if name in splits}
    counts: dict[str, list[NDArray[np.int64]]] = {name: [] for name in readable}
    signatures = []
    resolutions = []
    with progress("Checking images", sum(map(len, splits.values()))) as advance:
        for name in readable:
            for sample in read_as(splits[name], input_spec):
                try:
                    example = sample.load()
                except UserError as error:
                    errors.append(str(error))
                else:
                    readable[name].append(sample)
                    counts[name].append(
                        np.bincount(example.labels.ravel(), minlength=class_count)[:class_count]
                    )
                    signatures.append(_edge_signature(example))
                    if name == "train":
                        resolutions.append(example.ground_resolution)
                advance()
    tables = {
        name: np.array(rows, np.int64).reshape(-1, class_count) for name, rows in counts.items()
    }
    if readable.get("train") and not tables["train"].any():
        errors.append("Every pixel of the training masks is ignored. Check data.ignore.")
    known_gsds = [metres for metres in resolutions if metres]
    median_gsd = median(known_gsds) if known_gsds and len(known_gsds) == len(resolutions) else None
    return DatasetReport(
        dataset=dataset,
        splits=readable,
        counts=tables,
        input_spec=replace(input_spec, ground_resolution=data.ground_resolution or median_gsd),
        errors=list(dict.fromkeys(errors)),
        warnings=[
            *_missing_classes(tables, dataset.classes),
            *_data_leakage(readable, np.array(signatures)),
        ],
        notes=[
            *dataset.notes,
            *_band_notes(readable.get("train", []), input_spec, bool(data.bands)),
        ],
    )


def _missing_classes(
    counts: Mapping[str, NDArray[np.int64]], classes: Sequence[Class]
) -> Iterator[str]:
    """Yield a warning for each split whose labels lack a class."""
    for split, table in counts.items():
        absent = [c.name for c, count in zip(classes, table.sum(0), strict=True) if not count]
        if absent and len(table):
            where = "training" if split == "train" else split
            verb = "learnt" if split == "train" else "scored"
            yield (
                f"No {where} label has the class {abbreviate(absent)}, so it cannot be {verb}. "
                "Label some there, or take it out of data.classes."
            )


def _edge_signature(example: Example) -> NDArray[np.float32]:
    """Return a grey thumbnail's gradients as a unit vector, or zeros for a flat image.

    The signature survives resizing and recompression, so it finds near-duplicate images.
    """
    grey = resize_square(np.ascontiguousarray(visible(example.pixels)), _SIGNATURE_SIDE).mean(2)
    edges = np.concatenate([np.diff(grey, axis=axis).ravel() for axis in (0, 1)])
    length = np.linalg.norm(edges)
    return np.asarray(edges / length if length > _SIGNATURE_SIDE else 0 * edges, np.float32)


def _data_leakage(
    splits: Mapping[str, Sequence[Sample]], signatures: NDArray[np.float32]
) -> Iterator[str]:
    """Yield a warning for each photo that also appears in an earlier split.

    `signatures` is `(samples, features)`, in the order of `splits`. Blocks of an orthomosaic are
    not reported.
    """
    placed = [(split, sample) for split, samples in splits.items() for sample in samples]
    first = 0
    for samples in splits.values():
        end = first + len(samples)
        # Each split is compared with all the splits before it, so the first split is skipped.
        starts = range(first, end, _COMPARED_AT_ONCE) if first else ()
        for start in starts:
            similarity = (
                signatures[start : min(start + _COMPARED_AT_ONCE, end)] @ signatures[:first].T
            )
            for row in np.flatnonzero(similarity.max(1) > _DUPLICATE_SIMILARITY):
                original_split, original = placed[similarity[row].argmax()]
                copy_split, copy = placed[start + row]
                if not original.window:
                    yield (
                        f"{original.image} in {original_split} and {copy.image} in {copy_split} "
                        "are the same photo (data leakage), so scores would be too high. "
                        "Remove one."
                    )
        first = end


def _band_notes(
    train: Sequence[Sample], input_spec: InputSpec, bands_chosen: bool
) -> Iterator[str]:
    """Yield notes on which bands the model takes, and on a fourth band that it leaves out."""
    if not input_spec.is_rgb:
        bands = input_spec.bands
        names = [bands.names[index] for index in bands.order]
        note = f"The model takes {len(names)} bands of {bands.dtype}."
        if len(names) > 3 and not bands_chosen and tuple(names[:3]) != RGB:
            note += (
                f" Its pretrained weights start with {abbreviate(names[:3])} as red, green and "
                "blue; if those are others, list the bands in data.bands, the three colours first."
            )
        yield note
    elif train:
        with open_raster(train[0].image) as raster:
            if not is_photo(raster) and len(raster.bands) == 4:
                yield "The fourth band is left out. To use it, set data.bands to [1, 2, 3, 4]."
