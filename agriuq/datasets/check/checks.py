"""Reading every labelled image once, to count the classes and find all that is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Example, Sample, read_as
from agriuq.datasets.loading import list_dataset
from agriuq.datasets.splits import training_splits
from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import RGB
from agriuq.geo.images import is_photo, open_raster
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.resampling import resize_square
from agriuq.geo.source import visible
from agriuq.progress import progress

_SIGNATURE_SIDE, _DUPLICATE_SIMILARITY = 24, 0.98


@dataclass(frozen=True, eq=False)
class DatasetReport:
    dataset: Dataset
    splits: Mapping[str, Sequence[Sample]]
    """The samples that can be read, as training would divide them."""
    counts: Mapping[str, NDArray[np.int64]]
    """In each split, `(samples, classes)`: pixels or, in classification, photos."""
    input_spec: InputSpec
    errors: Sequence[str]
    """What stops training."""
    warnings: Sequence[str]
    """What would let it run, and mislead."""
    notes: Sequence[str]


def check_dataset(config: Config) -> DatasetReport:
    data = config.data
    dataset = list_dataset(data)
    errors, seed = (
        list(dataset.problems),
        config.seed if data.split_seed is None else data.split_seed,
    )
    try:
        splits = training_splits(dataset, seed, data.train_images)
    except UserError as error:
        errors.append(str(error))
        splits = dict(dataset.splits)
    input_spec = measure_bands(splits.get("train") or splits.get(UNSPLIT, []), data.bands)
    size = len(dataset.classes)
    read: dict[str, list[Sample]] = {name: [] for name in (*SPLITS, UNSPLIT) if name in splits}
    counts: dict[str, list[NDArray[np.int64]]] = {name: [] for name in read}
    looks, resolutions = [], []
    with progress("Checking images", sum(map(len, splits.values()))) as advance:
        for name in read:
            for sample in read_as(splits[name], input_spec):
                try:
                    example = sample.load()
                except UserError as error:
                    errors.append(str(error))
                else:
                    read[name].append(sample)
                    counts[name].append(np.bincount(example.labels.ravel(), minlength=size)[:size])
                    looks.append(_edge_signature(example))
                    resolutions += [example.ground_resolution] if name == "train" else []
                advance()
    tables = {name: np.array(rows, np.int64).reshape(-1, size) for name, rows in counts.items()}
    if read.get("train") and not tables["train"].any():
        errors.append("Every pixel of the training masks is ignored. Check data.ignore.")
    known = [metres for metres in resolutions if metres]
    measured = median(known) if known and len(known) == len(resolutions) else None
    return DatasetReport(
        dataset,
        read,
        tables,
        replace(input_spec, ground_resolution=data.ground_resolution or measured),
        list(dict.fromkeys(errors)),
        [*_missing_classes(tables, dataset.classes), *_data_leakage(read, np.array(looks))],
        [*dataset.notes, *_band_notes(read.get("train", []), input_spec, bool(data.bands))],
    )


def _missing_classes(
    counts: Mapping[str, NDArray[np.int64]], classes: Sequence[Class]
) -> Iterator[str]:
    for split, table in counts.items():
        absent = [c.name for c, count in zip(classes, table.sum(0), strict=True) if not count]
        if absent and len(table):
            yield (
                f"No {'training' if split == 'train' else split} label has the class "
                f"{abbreviate(absent)}, so it cannot be {'learnt' if split == 'train' else 'scored'}. "
                "Label some there, or take it out of data.classes."
            )


def _edge_signature(example: Example) -> NDArray[np.float32]:
    """A thumbnail's edges, at unit length. They outlast resizing and saving again."""
    grey = resize_square(np.ascontiguousarray(visible(example.pixels)), _SIGNATURE_SIDE).mean(2)
    edges = np.concatenate([np.diff(grey, axis=axis).ravel() for axis in (0, 1)])
    length = np.linalg.norm(edges)
    return np.asarray(edges / length if length > _SIGNATURE_SIDE else 0 * edges, np.float32)


def _data_leakage(
    splits: Mapping[str, Sequence[Sample]], looks: NDArray[np.float32]
) -> Iterator[str]:
    placed = [(split, sample) for split, samples in splits.items() for sample in samples]
    first = 0
    for samples in splits.values():
        for start in range(first, first + len(samples), 256) if first else ():
            likeness = looks[start : min(start + 256, first + len(samples))] @ looks[:first].T
            for row in np.flatnonzero(likeness.max(1) > _DUPLICATE_SIMILARITY):
                (a, one), (b, other) = placed[likeness[row].argmax()], placed[start + row]
                if not one.window:
                    yield (
                        f"{one.image} in {a} and {other.image} in {b} are the same photo, so "
                        "scores would flatter. Remove one."
                    )
        first += len(samples)


def _band_notes(train: Sequence[Sample], input_spec: InputSpec, chosen: bool) -> Iterator[str]:
    if not input_spec.is_rgb:
        bands = input_spec.bands
        names = [bands.names[index] for index in bands.order]
        note = f"The model takes {len(names)} bands of {bands.dtype}."
        if len(names) > 3 and not chosen and tuple(names[:3]) != RGB:
            note += (
                f" Its pretrained weights start with {abbreviate(names[:3])} as red, green and blue; if "
                "those are others, list the bands in data.bands, the three colours first."
            )
        yield note
    elif train:
        with open_raster(train[0].image) as mosaic:
            if not is_photo(mosaic) and len(mosaic.bands) == 4:
                yield "The fourth band is left out. To use it, set data.bands to [1, 2, 3, 4]."
