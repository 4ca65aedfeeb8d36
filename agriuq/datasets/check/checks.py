"""Validation of a dataset, which reads each image once to count classes and find problems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import Config
from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample, median_gsd, read_as
from agriuq.datasets.groups import roboflow_notes
from agriuq.datasets.index import UNUSED, DatasetIndex, IndexEntry, SampleContent, find_copies
from agriuq.datasets.loading import scan_dataset
from agriuq.datasets.splits import (
    Splits,
    draft_notes,
    split_seed,
    training_splits,
    unsplit_samples,
    without_drafts,
)
from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import RGB
from agriuq.geo.images import is_photo, open_raster
from agriuq.geo.input_spec import InputSpec
from agriuq.progress import progress


@dataclass(frozen=True, eq=False)
class DatasetReport:
    """The result of checking a dataset: its splits, class counts, input spec and problems."""

    dataset: Dataset
    splits: Mapping[str, Sequence[Sample]]
    """The samples that can be read, as training would divide them."""
    counts: Mapping[str, NDArray[np.int64]]
    """Each split's class counts `(samples, classes)`, in pixels or, in classification, photos."""
    index: DatasetIndex
    """What those samples hold, with the names of the ones that training would leave unused."""
    input_spec: InputSpec
    errors: Sequence[str]
    """The problems that stop training."""
    warnings: Sequence[str]
    """The problems that allow training but make its scores misleading, such as data leakage."""
    notes: Sequence[str]


def check_dataset(
    config: Config, divide: Callable[[Dataset], Splits] | None = None
) -> DatasetReport:
    """Split the dataset as training would, or else by `divide`, and read and report every sample.

    The report's `input_spec` holds the measured bands and the ground sampling distance (GSD).
    """
    data = config.data
    dataset = scan_dataset(data)
    errors = list(dataset.problems)
    seed = split_seed(config)
    try:
        splits = divide(dataset) if divide else training_splits(dataset, seed, data.train_images)
    except UserError as error:
        errors.append(str(error))
        splits = dict(dataset.splits)
    input_spec = measure_bands(splits.get("train") or splits.get(UNSPLIT, []), data.bands)
    class_count = len(dataset.classes)
    readable: dict[str, list[Sample]] = {name: [] for name in (*SPLITS, UNSPLIT) if name in splits}
    counts: dict[str, list[NDArray[np.int64]]] = {name: [] for name in readable}
    contents = {}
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
                    contents[sample] = SampleContent.of(sample, example)
                    if name == "train":
                        resolutions.append(example.ground_resolution)
                advance()
    tables = {
        name: np.array(rows, np.int64).reshape(-1, class_count) for name, rows in counts.items()
    }
    if readable.get("train") and not tables["train"].any():
        errors.append("Every pixel of the training masks is ignored. Check data.ignore.")
    used = {sample.name for samples in splits.values() for sample in samples}
    unused = [sample for sample in dataset.samples if sample.name not in used]
    entries = [IndexEntry.of(s, name, contents[s]) for name in readable for s in readable[name]]
    entries += [IndexEntry.of(sample, UNUSED) for sample in without_drafts(unused)]
    index = DatasetIndex(entries, seed)
    warnings = list(_missing_classes(tables, dataset.classes))
    copies = list(_copies(readable, contents))
    if unsplit_samples(dataset) is None:
        warnings += [f"{copy} Remove one." for copy in copies]
        copy_notes = []
    else:
        # The user did not choose these splits, and scoring deals with the copies.
        copy_notes = [f"{copy} Scoring leaves out copies of training images." for copy in copies]
    gsd = data.ground_resolution or median_gsd(resolutions)
    return DatasetReport(
        dataset=dataset,
        splits=readable,
        counts=tables,
        index=index,
        input_spec=replace(input_spec, ground_resolution=gsd),
        errors=list(dict.fromkeys(errors)),
        warnings=warnings,
        notes=[
            *dataset.notes,
            *draft_notes(unused),
            *copy_notes,
            *roboflow_notes(index.names),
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
