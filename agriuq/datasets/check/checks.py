"""Validation of a dataset, which reads each image once to count classes and find problems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.datasets.band_statistics import is_true_colour, measure_bands
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Example, Sample, median_gsd, read_as
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.index import UNUSED, DatasetIndex, IndexEntry, SampleContent, find_copies
from agriuq.datasets.loading import scan_dataset
from agriuq.datasets.points.exchanged import seems_exchanged
from agriuq.datasets.sparse_labels import find_stroke_masks
from agriuq.datasets.splits import (
    Splits,
    draft_notes,
    roboflow_notes,
    split_seed,
    training_splits,
    unsplit_samples,
    without_drafts,
)
from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import RGB
from agriuq.geo.images import PHOTO_SUFFIXES, image_size, is_photo, open_raster
from agriuq.geo.input_spec import InputSpec
from agriuq.progress import progress
from agriuq.threads import map_ahead, thread_count

Keep = Callable[[Sample, Example], None]
"""A function that is given each training and validation image while it is in memory."""
_THREADED_PIXELS = 1_000_000, 100_000_000
"""The size from which images are read on several threads, and the most that those hold at once."""


@dataclass(frozen=True, eq=False)
class DatasetReport:
    """The result of checking a dataset: its splits, class counts, input spec and problems."""

    dataset: Dataset
    splits: Mapping[str, Sequence[Sample]]
    """The samples that can be read, as training would divide them."""
    counts: Mapping[str, NDArray[np.int64]]
    """Each split's class counts `(samples, classes)`, in pixels or, in classification, photos."""
    plants: Mapping[str, NDArray[np.int64]]
    """Each split's numbers of points `(samples, classes)`, from clicks and from outlines."""
    index: DatasetIndex
    """What those samples hold, with the names of the ones that training would leave unused."""
    input_spec: InputSpec
    errors: Sequence[str]
    """The problems that stop training."""
    warnings: Sequence[str]
    """The problems that allow training but make its scores misleading, such as data leakage."""
    notes: Sequence[str]

    def describe_points(self) -> list[str]:
        """Return a sentence for each class that has clicks, with their number in each split."""
        return [
            f"Points of {self.dataset.classes[label].name}: "
            + ", ".join(f"{table[:, label].sum()} {split}" for split, table in self.plants.items())
            + "."
            for label in self.dataset.clicked
        ]


@dataclass(frozen=True, eq=False)
class _Reading:
    """What one sample holds, with its pixels and its points of each class."""

    content: SampleContent
    pixels: NDArray[np.int64]
    plants: NDArray[np.int64]
    seems_exchanged: bool
    """Whether its points seem to have x and y exchanged."""


@dataclass(frozen=True, eq=False)
class DividedDataset:
    """A dataset that is listed and split, and whose images have not all been read yet."""

    dataset: Dataset
    splits: Splits
    input_spec: InputSpec
    """The bands and the ground sampling distance (GSD), without a working scale."""
    errors: Sequence[str]


def divide_dataset(
    config: Config,
    divide: Callable[[Dataset], Splits] | None = None,
    input_spec: InputSpec | None = None,
) -> DividedDataset:
    """List a dataset, and split it as training would, or else by `divide`.

    It is read with `input_spec`, or else with one that is measured on its training images.
    """
    data = config.data
    dataset = scan_dataset(data)
    if input_spec:
        dataset = dataset.read_as(input_spec)
    errors = list(dataset.problems)
    seed = split_seed(config)
    try:
        splits = divide(dataset) if divide else training_splits(dataset, seed, data.train_images)
    except UserError as error:
        errors.append(str(error))
        splits = dict(dataset.splits)
    train = splits.get("train") or splits.get(UNSPLIT, [])
    if not input_spec:
        input_spec = measure_bands(train, data.bands or dataset.bands, data.band_names)
        errors += _false_colour(train, input_spec)
        if strokes := find_stroke_masks(read_as(train, input_spec), data):
            errors.append(strokes.problem(dataset.classes))
    if not (input_spec.scale and input_spec.ground_resolution):
        gsd = data.ground_resolution or _measure_gsd(train)
        input_spec = replace(input_spec, ground_resolution=gsd)
    return DividedDataset(dataset, splits, input_spec, errors)


def read_dataset(
    config: Config, divided: DividedDataset, keep: Keep | None = None
) -> DatasetReport:
    """Read every sample of the splits once, and report on them."""
    data, dataset, splits = config.data, divided.dataset, divided.splits
    errors = list(divided.errors)
    scale = data.scale if isinstance(data.scale, float) else None
    input_spec = replace(divided.input_spec, scale=scale)
    class_count = len(dataset.classes)
    readable: dict[str, list[Sample]] = {name: [] for name in (*SPLITS, UNSPLIT) if name in splits}
    readings: dict[str, list[_Reading]] = {name: [] for name in readable}
    contents = {}
    with progress("Checking images", sum(map(len, splits.values()))) as advance:
        for name in readable:
            samples = read_as(splits[name], input_spec)
            read = partial(_read, class_count, keep if name in ("train", "val") else None)
            results = map_ahead(read, samples, _count_readers(samples))
            for sample, result in zip(samples, results, strict=True):
                if isinstance(result, str):
                    errors.append(result)
                else:
                    readable[name].append(sample)
                    contents[sample] = result.content
                    readings[name].append(result)
                advance()
    tables, plants = {}, {}
    for name, own in readings.items():
        tables[name] = np.array([each.pixels for each in own], np.int64).reshape(-1, class_count)
        plants[name] = np.array([each.plants for each in own], np.int64).reshape(-1, class_count)
    if readable.get("train") and not tables["train"].any():
        errors.append("Every pixel of the training masks is ignored. Check data.ignore.")
    used = {sample.name for samples in splits.values() for sample in samples}
    unused = [sample for sample in dataset.samples if sample.name not in used]
    entries = [IndexEntry.of(s, name, contents[s]) for name in readable for s in readable[name]]
    entries += [IndexEntry.of(sample, UNUSED) for sample in without_drafts(unused)]
    index = DatasetIndex(entries, split_seed(config))
    warnings = list(_missing_points(plants, dataset))
    if dataset.has_cover:
        warnings += _missing_classes(tables, dataset.classes)
    copies = list(_copies(readable, contents))
    if unsplit_samples(dataset) is None:
        warnings += [f"{copy} Remove one." for copy in copies]
        copy_notes = []
    else:
        # The user did not choose these splits, and scoring deals with the copies.
        copy_notes = [f"{copy} Scoring leaves out copies of training images." for copy in copies]
    return DatasetReport(
        dataset=dataset,
        splits=readable,
        counts=tables,
        plants=plants,
        index=index,
        input_spec=input_spec,
        errors=list(dict.fromkeys(errors)),
        warnings=warnings,
        notes=[
            *dataset.notes,
            *_exchange_notes(readable, readings),
            *draft_notes(unused),
            *copy_notes,
            *roboflow_notes(index.names),
            *_band_notes(readable.get("train", []), input_spec, bool(data.bands)),
        ],
    )


def _false_colour(samples: Sequence[Sample], input_spec: InputSpec) -> Iterator[str]:
    """Yield an error for each raster among RGB images whose bands are described as others."""
    images = sorted({sample.image for sample in samples}) if input_spec.is_rgb else []
    for image in (image for image in images if image.suffix.lower() not in PHOTO_SUFFIXES):
        with suppress(UserError), open_raster(image) as raster:
            if not is_true_colour(raster):
                yield (
                    f"{image} has the bands {abbreviate(raster.descriptions)}, and most training "
                    "images have red, green and blue. Export it in those, or move it away."
                )


def _measure_gsd(samples: Sequence[Sample]) -> float | None:
    """Return the median ground sampling distance (GSD) of the images, if each one has one."""
    resolutions = []
    for image in {sample.image for sample in samples}:
        with suppress(UserError), open_raster(image) as raster:
            if not raster.ground_resolution:
                return None
            resolutions.append(raster.ground_resolution)
    return median_gsd(resolutions)


def _read(classes: int, keep: Keep | None, sample: Sample) -> _Reading | str:
    """Return what a sample holds with its class counts, or else why it cannot be read."""
    try:
        example = sample.load()
    except UserError as error:
        return str(error)
    if keep:
        keep(sample, example)
    points = example.instances.classes if example.instances else np.zeros(0, np.uint8)
    plants = np.bincount(points, minlength=classes)[:classes]
    return _Reading(
        SampleContent.of(sample, example),
        count_labels(example.labels, classes),
        plants,
        not sample.window and seems_exchanged(example),
    )


def _count_readers(samples: Sequence[Sample]) -> int:
    """Return how many threads should read samples of the first one's size."""
    least, most = _THREADED_PIXELS
    with suppress(UserError):
        if samples and not samples[0].window:
            height, width = image_size(samples[0].image)
            return min(thread_count(), most // (height * width)) if height * width >= least else 0
    return 0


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


def _missing_points(plants: Mapping[str, NDArray[np.int64]], dataset: Dataset) -> Iterator[str]:
    """Yield a warning for each split that has no point of a class that is to be counted."""
    counted = dataset.clicked if dataset.has_cover else range(1, len(dataset.classes))
    for split, table in plants.items():
        absent = [dataset.classes[label].name for label in counted if not table[:, label].any()]
        if absent and len(table):
            verb = "learnt" if split == "train" else "scored"
            yield (
                f"The {split} split has no point of {abbreviate(absent)}, so its count cannot be "
                f"{verb}. Click on more plants, or set another data.split_seed."
            )


def _exchange_notes(
    splits: Mapping[str, Sequence[Sample]], readings: Mapping[str, Sequence[_Reading]]
) -> Iterator[str]:
    """Yield a note on the photos whose points would fit them better with x and y exchanged."""
    pairs = (pair for name in splits for pair in zip(splits[name], readings[name], strict=True))
    if photos := [sample.image for sample, reading in pairs if reading.seems_exchanged]:
        yield (
            f"The points of {abbreviate(photos, 3)} lie on much greener pixels with x and y "
            "exchanged. Look at them on the page of agriuq check. If they miss the plants, give x "
            "from the left, and y from the top."
        )


def _copies(
    splits: Mapping[str, Sequence[Sample]], contents: Mapping[Sample, SampleContent]
) -> Iterator[str]:
    """Yield a sentence for each photo that also appears in an earlier split (data leakage).

    Blocks of an orthomosaic are not reported, since none can be removed.
    """
    earlier: list[tuple[str, Sample]] = []
    for split, samples in splits.items():
        photos = [sample for sample in samples if not sample.window]
        positions = find_copies([contents[s] for s in photos], [contents[s] for _, s in earlier])
        for copy, position in zip(photos, positions, strict=True):
            if position is not None:
                original_split, original = earlier[position]
                yield (
                    f"{original.image} in {original_split} and {copy.image} in {split} "
                    "are the same photo (data leakage)."
                )
        earlier += [(split, sample) for sample in photos]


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
