"""Finding a trained run's splits in today's data, and selecting the images that may judge it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample
from agriuq.datasets.duplicates import find_overlaps
from agriuq.datasets.index import UNUSED, DatasetIndex, IndexEntry, SampleContent, find_copies
from agriuq.datasets.sparse_labels import find_sparse
from agriuq.datasets.splits import (
    Splits,
    SplitSelection,
    draft_notes,
    group_of,
    hashed_split,
    roboflow_notes,
    seeded_subset,
    training_splits,
    unsplit_samples,
    without_drafts,
)
from agriuq.datasets.weak.season_reading import flight_of
from agriuq.errors import UserError, abbreviate, suggest
from agriuq.progress import track

CHECK_WINDOWS = "windows"
"""What stands for a split's name where check windows are scored."""
_HELD_OUT_SPLITS = "val", "test"
_FEW_IMAGES = 5
_KEPT_BYTES, _LABEL_BYTES = 2**28, 6
"""The memory for decoded images, and what a pixel's class, mask and instance take of that."""
Located = Mapping[IndexEntry, Sample]


def select(
    dataset: Dataset, split: str, index: DatasetIndex, dense_only: bool = False
) -> SplitSelection:
    """Return the samples of a split on which to score or calibrate the run that has this index.

    Drafts are left out and, unless the split is `train`, so are copies of training images. Sparse
    labels get a note or, with `dense_only`, are left out too. If that leaves too few images, it
    raises `UserError`.
    """
    if split not in SPLITS:
        raise UserError(f"--split: there is no split {split}. {suggest(split, SPLITS)}")
    candidates = _find_split(dataset, split, index)
    samples = without_drafts(candidates.samples)
    drafts = draft_notes(candidates.samples)
    if not samples:
        where = "" if candidates.split == UNSPLIT else f" of the {candidates.split} split"
        raise UserError(" ".join([f"No image{where} remains.", *drafts]))
    contents = _read_contents(samples)
    notes = [*candidates.notes, *drafts]
    if split != "train":
        samples, copy_notes = _without_copies(contents, index)
        notes += copy_notes
    sparse = find_sparse(samples, [contents[sample].kind for sample in samples])
    if sparse:
        cause = (
            f"Images are labelled only in patches (sparse labels), {len(sparse)} of "
            f"{len(samples)}: {abbreviate((sample.name for sample in sparse), 3)}. Patches miss "
            "the borders between classes, where most mistakes are"
        )
        if dense_only:
            left_out = set(sparse)
            samples = [sample for sample in samples if sample not in left_out]
            if _too_few(len(samples), len(sparse)):
                raise UserError(
                    f"{cause}, so they cannot give a guarantee. Label some images or areas "
                    "completely, and give them with --set data.root=FOLDER."
                )
        notes.append(f"{cause}, so {'they are left out' if dense_only else 'scores are too high'}.")
    return SplitSelection(candidates.split, samples, notes)


def select_windows(windows: Dataset, index: DatasetIndex) -> SplitSelection:
    """Return those of the checked windows that the run which has this index did not train on."""
    contents = _read_contents(windows.samples)
    samples, copy_notes = _without_copies(contents, index)
    return SplitSelection(CHECK_WINDOWS, samples, [*windows.notes, *copy_notes])


def _read_contents(samples: Sequence[Sample]) -> dict[Sample, SampleContent]:
    """Return each sample's content. The first ones stay decoded, since they are scored next."""
    contents, room = {}, _KEPT_BYTES
    for sample in track("Checking images", samples):
        example = sample.load()
        contents[sample] = SampleContent.of(sample, example)
        room -= example.pixels.nbytes + _LABEL_BYTES * example.valid.size
        if room >= 0:
            sample.kept[:] = [example]
    return contents


def saved_splits(dataset: Dataset, index: DatasetIndex) -> Splits:
    """Return those of a run's samples that are still in their splits, in the run's own order."""
    on_disk = {sample: split for split, samples in dataset.splits.items() for sample in samples}
    is_drawn = unsplit_samples(dataset) is not None
    located = index.locate(on_disk)
    return _by_split({e: s for e, s in located.items() if is_drawn or on_disk[s] == e.split})


def student_splits(dataset: Dataset, teacher: DatasetIndex, train_images: int | None) -> Splits:
    """Return a student's splits: its teacher's, unless the data is split on disk or is another."""
    samples = unsplit_samples(dataset) or []
    located = teacher.locate(samples)
    splits = _by_split(located)
    if "train" not in splits or not _is_same_data(teacher.within(*SPLITS), located):
        return training_splits(dataset, teacher.seed, train_images)
    for sample, split in _place_new(without_drafts(samples), located, teacher):
        splits[split] = [*splits.get(split, []), sample]
    return splits | {"train": seeded_subset(splits["train"], train_images)}


def grown_splits(dataset: Dataset, parent: DatasetIndex, train_images: int | None) -> Splits:
    """Return the splits of a run that continues another: each sample stays where that one had it.

    A new sample follows its group, and a new group goes where a first training would put it.
    """
    samples = without_drafts(unsplit_samples(dataset) or [])
    located = parent.locate(samples)
    if not (samples and _is_same_data(parent.within(*SPLITS), located)):
        return training_splits(dataset, parent.seed, train_images)
    own_split = {sample: entry.split for entry, sample in located.items() if entry.split != UNUSED}
    split_of_group = {entry.group: "train" for entry in parent.trained_on}
    for sample, split in own_split.items():
        split_of_group.setdefault(group_of(sample), split)
    splits: dict[str, list[Sample]] = {}
    for sample in samples:
        group = group_of(sample)
        as_new = split_of_group.get(group) or hashed_split(group, parent.seed)
        splits.setdefault(own_split.get(sample, as_new), []).append(sample)
    if "train" not in splits:
        raise UserError("data.root holds no image that the run may train on. Restore them.")
    return {**splits, "train": seeded_subset(splits["train"], train_images)}


def _find_split(dataset: Dataset, split: str, index: DatasetIndex) -> SplitSelection:
    """Return a split as it lies on disk or, if the data has none, as the run drew it."""
    samples = unsplit_samples(dataset)
    if samples is not None:
        located = index.locate(samples)
        entries = index.within(split, *_HELD_OUT_SPLITS)
        if not _is_same_data(entries, located):
            note = "These images are new to the run: all are scored."
            return SplitSelection(UNSPLIT, samples, [note])
    splits = index.names if samples is not None else dataset.splits
    notes = []
    if split == "test" and not splits.get("test") and splits.get("val"):
        split = "val"
        notes.append("The data has no test split, so val is scored.")
    if not splits.get(split):
        present = ", ".join(name for name in splits if splits[name])
        raise UserError(f"--split: the data has no {split} split. Choose from: {present}.")
    if samples is None:
        return SplitSelection(split, dataset.splits[split], notes)

    _require_present(split, index, located)
    new = [sample for sample, place in _place_new(samples, located, index) if place == split]
    added = [sample.name for sample in without_drafts(new)]
    if added:
        notes.append(f"{split} gains what was added after training: {abbreviate(added, 3)}.")
    if not index.is_complete and len(located) < len(samples):
        notes.append(
            f"The run does not name {len(samples) - len(located)} of the images, which are left "
            "out: it did not record which ones data.train_images left unused. To use new images, "
            "give a folder of their own with --set data.root=FOLDER."
        )
    return SplitSelection(split, [*_by_split(located).get(split, []), *new], notes)


def _is_same_data(entries: Sequence[IndexEntry], located: Located) -> bool:
    """Tell whether the samples are the dataset that held these entries, and not another one.

    One entry that shows the same picture under the same name decides, and so do most of them under
    other names. A name alone does not, since any camera writes an `IMG_0001.jpg`.
    """
    present = [entry for entry in entries if entry in located]
    renamed = [entry for entry in present if located[entry].name != entry.name]
    if 2 * len(renamed) > len(entries):
        return True
    for entry in present:
        if located[entry].name == entry.name:
            now = SampleContent.read(located[entry])
            if not (entry.content and now) or now.pixels == entry.content.pixels:
                return True
            if find_copies([now], [entry.content]) == [0]:
                return True
    return False


def _by_split(located: Located) -> dict[str, Sequence[Sample]]:
    """Return the located samples of each of train, val and test that has any."""
    splits = {name: [s for entry, s in located.items() if entry.split == name] for name in SPLITS}
    return {name: samples for name, samples in splits.items() if samples}


def _require_present(split: str, index: DatasetIndex, located: Located) -> None:
    """Raise `UserError` if the data has lost a sample that would be scored in that split."""
    lost = [entry for entry in index.within(split) if entry not in located]
    if lost and split != "train":
        copies = _find_originals({e.name: e.content for e in lost if e.content}, index)
        lost = [entry for entry in lost if entry.name not in copies]
    if lost:
        raise UserError(
            f"data.root lacks {abbreviate((entry.name for entry in lost), 3)} of the run's {split} "
            f"split. Restore them or, to score other images, put those in images/{split}/ and "
            f"masks/{split}/."
        )


def _place_new(
    samples: Sequence[Sample], located: Located, index: DatasetIndex
) -> Iterator[tuple[Sample, str]]:
    """Yield the samples that came after training and can judge the run, each with its split.

    A new sample follows its group. A new group gets the split that training would give it, except
    that val takes the place of train, since this run has never seen it.
    """
    if not index.is_complete:
        return
    split_of_group = {}
    # A group may lie in several splits if data.group was set later. Then the last of these counts.
    for entry in [*index.within(*_HELD_OUT_SPLITS, UNUSED), *index.trained_on]:
        split_of_group[entry.group] = entry.split
        if entry in located:
            split_of_group[group_of(located[entry])] = entry.split
    known = set(located.values())
    for sample in samples:
        group = group_of(sample)
        drawn = "test" if hashed_split(group, index.seed) == "test" else "val"
        split = split_of_group.get(group, drawn)
        if sample not in known and split in _HELD_OUT_SPLITS:
            yield sample, split


def _without_copies(
    contents: Mapping[Sample, SampleContent], index: DatasetIndex
) -> tuple[list[Sample], list[str]]:
    """Return the samples that are no copies of training images, and notes on the comparison."""
    originals = _find_originals({s.name: content for s, content in contents.items()}, index)
    originals = _find_overlapped([s for s in contents if s.window], index) | originals
    samples = [sample for sample in contents if sample.name not in originals]
    notes = []
    if originals:
        pairs = (f"{copy} is {original}" for copy, original in originals.items())
        cause = (
            f"Copies of training images (data leakage) are left out, {len(originals)} of "
            f"{len(contents)}: {abbreviate(pairs, 3)}."
        )
        if _too_few(len(samples), len(originals)):
            raise UserError(
                f"{cause} Too few remain. Give labelled images that the run has not seen with "
                "--set data.root=FOLDER."
            )
        notes.append(cause)
    trained_on = index.trained_on
    if unknown := sum(entry.content is None for entry in trained_on):
        notes.append(
            f"Copies of {unknown} training images (data leakage) cannot be recognised: the run "
            "recorded only their names, and they are not where it was trained."
        )
    names = {"train": [e.name for e in trained_on], "the scored images": [s.name for s in samples]}
    return samples, [*notes, *roboflow_notes(names)]


def _find_originals(contents: Mapping[str, SampleContent], index: DatasetIndex) -> dict[str, str]:
    """Return the name of the training image that each image is a copy of, for those that are."""
    training = [(entry.name, entry.content) for entry in index.trained_on if entry.content]
    positions = find_copies(list(contents.values()), [content for _, content in training])
    return {
        name: training[position][0]
        for name, position in zip(contents, positions, strict=True)
        if position is not None
    }


def _find_overlapped(blocks: Sequence[Sample], index: DatasetIndex) -> dict[str, str]:
    """Return the training block that each block shares pixels with, for those that do.

    Two flights of a season share no pixels, even where their footprints overlap.
    """
    names: dict[str, dict[str, str]] = defaultdict(dict)
    thumbnails: dict[str, dict[str, bytes]] = defaultdict(dict)
    for entry in index.trained_on:
        if entry.content and entry.content.footprint:
            names[flight_of(entry.name)][entry.content.footprint] = entry.name
            thumbnails[flight_of(entry.name)][entry.content.footprint] = entry.content.thumbnail
    overlapped = {}
    for own, group in groupby(blocks, lambda block: flight_of(block.name)):
        of_flight = list(group)
        for flight in (flight for flight in names if flight == own or not (flight and own)):
            for block, outline in find_overlaps(of_flight, thumbnails[flight]).items():
                overlapped[block.name] = f"partly {names[flight][outline]}"
    return overlapped


def _too_few(remaining: int, left_out: int) -> bool:
    """Tell whether what remains of a split is both very little and the smaller part of it."""
    return remaining < min(_FEW_IMAGES, left_out)
