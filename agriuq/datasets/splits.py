"""Splitting a dataset into train, val and test, so that no sample moves as the data grows.

Samples are split in groups, such as a date's photos, which prevents data leakage between splits.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np

from agriuq.config.schema import Config, SplitName
from agriuq.datasets.base import SPLIT_NAMES, SPLITS, UNSPLIT, Dataset, Sample
from agriuq.dates import date_group
from agriuq.digests import bytes_digest
from agriuq.errors import UserError, abbreviate

T = TypeVar("T")
Splits = dict[str, Sequence[Sample]]
_VAL_FROM, _TEST_FROM = 0.6, 0.8
"""Where val and test begin, on the scale from 0 to 1 that groups are hashed to."""
_MIN_TRAINING_GROUPS = 3
_ROBOFLOW_VERSION = re.compile(r"((_(jpe?g|png|tiff?|bmp|webp|heic))?\.rf\.[0-9a-z]+)+$")
"""What Roboflow appends to a photo's name, differently for each of its augmented versions."""


@dataclass(frozen=True)
class SplitSelection:
    """The samples chosen for evaluation, with their split's name and notes on the choice."""

    split: str
    samples: Sequence[Sample]
    notes: Sequence[str] = ()

    def at_most(self, count: int | None) -> "SplitSelection":
        """Return the selection cut to a reproducible subset of `count` samples, or all if None."""
        return replace(self, samples=seeded_subset(self.samples, count))


def seeded_subset(items: Sequence[T], count: int | None) -> list[T]:
    """Return a reproducible random subset of `count` items, or all if None, in their order.

    A larger subset contains every smaller one.
    """
    chosen = np.random.default_rng(0).permutation(len(items))[:count]
    return [items[index] for index in sorted(chosen)]


def split_seed(config: Config) -> int:
    """Return the seed from which a config's splits are drawn."""
    return config.seed if config.data.split_seed is None else config.data.split_seed


def training_splits(dataset: Dataset, seed: int, train_images: int | None = None) -> Splits:
    """Return the splits on disk or, if there is no val or test, a seeded 60/20/20 split.

    Drafts are left out. `train_images` limits the number of training samples.
    """
    samples = unsplit_samples(dataset)
    if samples is None:
        kept = {split: without_drafts(listed) for split, listed in dataset.splits.items()}
        splits: Splits = {split: listed for split, listed in kept.items() if listed}
    else:
        splits = _draw_splits(samples, seed, needs_test=not dataset.clicked)
    if "train" not in splits:
        present = ", ".join(splits) or "none"
        cause = f"data.root has no train split (found: {present}). Add one."
        raise UserError(" ".join([cause, *draft_notes(dataset.splits.get("train", []))]))
    return splits | {"train": seeded_subset(splits["train"], train_images)}


def hashed_split(group: str, seed: int) -> str:
    """Return the split that a group belongs to, which depends on no other group."""
    position = hashed_position(group, seed)
    if position < _VAL_FROM:
        return "train"
    return "val" if position < _TEST_FROM else "test"


def hashed_position(group: str, seed: int) -> float:
    """Hash a seed and a group's name to a number from 0 to 1."""
    digest = bytes_digest(f"{seed} {group}".encode(errors="surrogatepass"))
    return int(digest[:12], 16) / 2**48


def _draw_splits(listed: Sequence[Sample], seed: int, needs_test: bool) -> Splits:
    """Give each sample that is no draft its group's `hashed_split`.

    Only where that leaves a split too small do the groups that lie nearest to it move there.
    Without `needs_test`, so few groups that train would suffer for it get no test split.
    """
    samples = without_drafts(listed)
    groups = sorted(set(map(group_of, samples)), key=lambda group: hashed_position(group, seed))
    count = len(groups)
    if count < 3:
        if any(sample.group for sample in samples):
            cause = (
                f"data.group finds only {abbreviate(sorted(groups))}, where a split needs three."
            )
        else:
            versions = f" in {len(samples)} versions" if len(samples) > count else ""
            cause = f"data.root holds {count} images{versions}, too few to split. Label more."
        raise UserError(" ".join([cause, *draft_notes(listed)]))
    positions = [hashed_position(group, seed) for group in groups]
    tested = 1 if needs_test or count >= _MIN_TRAINING_GROUPS + 2 else 0
    first_val = max(bisect_left(positions, _VAL_FROM), _MIN_TRAINING_GROUPS)
    first_val = min(first_val, count - 1 - tested)
    first_test = min(max(bisect_left(positions, _TEST_FROM), first_val + 1), count - tested)
    parts = set(groups[:first_val]), set(groups[first_val:first_test]), set(groups[first_test:])
    return {
        split: [sample for sample in samples if group_of(sample) in part]
        for split, part in zip(SPLITS, parts, strict=True)
        if part
    }


def unsplit_samples(dataset: Dataset) -> Sequence[Sample] | None:
    """Return all samples if splits are to be drawn from them, and None otherwise.

    They are where the files have no val or test split, unless the labels are weak.
    """
    if dataset.strokes is not None:
        return None
    only = next(iter(dataset.splits)) if len(dataset.splits) == 1 else None
    return dataset.splits[only] if only in (UNSPLIT, "train") else None


def without_drafts(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples whose labels a person has drawn or corrected."""
    return [sample for sample in samples if sample.kind != "draft"]


def draft_notes(samples: Iterable[Sample]) -> list[str]:
    """Return a note that the drafts among these samples are left out, if there are any."""
    return uncorrected_notes([sample.name for sample in samples if sample.kind == "draft"])


def uncorrected_notes(names: Sequence[object]) -> list[str]:
    """Return a note that the drafts with these names are left out, if there are any."""
    if not names:
        return []
    return [
        f"Uncorrected drafts are left out: {abbreviate(names, 3)}. Correct and save them, or "
        "untick the flag model-labelled of those that are right."
    ]


class NothingLabelledError(UserError):
    """The error for a split in which every pixel is ignored."""

    def __init__(self, split: str) -> None:
        super().__init__(f"Every pixel of the {split} split is ignored. Check data.ignore.")


def group_of(sample: Sample) -> str:
    """Return a sample's group: that of `data.group`, a block's position, or else its photo."""
    if sample.group:
        return sample.group
    if sample.window:
        return f"x{sample.window.left} y{sample.window.top}"
    return photo_group(sample.name)


def photo_group(name: str) -> str:
    """Return what the names of all versions of a photo share, on any file system."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).lower())
    folders = [part for part in path.parts[:-1] if part not in SPLIT_NAMES]
    return "/".join([*folders, _ROBOFLOW_VERSION.sub("", path.stem)])


def roboflow_notes(splits: Mapping[str, Iterable[str]]) -> list[str]:
    """Return a note if the sample names show Roboflow's versions of a photo in several splits."""
    first_seen: dict[str, tuple[str, str]] = {}
    pairs = []
    for split, names in splits.items():
        for name in names:
            if _ROBOFLOW_VERSION.search(PurePosixPath(name.lower()).stem):
                first_split, first = first_seen.setdefault(photo_group(name), (split, name))
                if first_split != split:
                    pairs.append(f"{first} in {first_split} and {name} in {split}")
    if not pairs:
        return []
    return [
        "By their names, Roboflow's versions of one photo lie in different splits: "
        f"{abbreviate(pairs, 1)}. If so, scores are too high (data leakage). Put all images in "
        "train/, and training keeps each photo's versions in one split."
    ]


def find_group(name: str, rule: str) -> str | None:
    """Return the group that a sample's name belongs to, or None if the rule finds none.

    `rule` is `date`, `folder` or a regular expression. An expression gives its first capture group,
    or its whole match if it has none.
    """
    if rule.lower() == "date":
        return date_group(name)
    if rule.lower() == "folder":
        folders = [part.lower() for part in PurePosixPath(name).parts[:-1]]
        return "/".join(part for part in folders if part not in SPLIT_NAMES) or None
    try:
        match = re.search(rule, name, re.IGNORECASE)
    except re.error as error:
        raise UserError(
            f"data.group: {rule} is not a regular expression ({error}). "
            "Write date, folder, or a pattern such as '(field\\d+)'."
        ) from error
    if not match:
        return None
    text = match[1] if match.re.groups else match[0]
    return text.lower() if text else None


def assign_splits(dataset: Dataset, lists: Mapping[SplitName, Sequence[str]]) -> Dataset:
    """Return the dataset in the fixed split of `data.splits`, without the samples that it omits."""
    samples = dataset.samples
    problems, notes = list(dataset.problems), list(dataset.notes)
    split_of: dict[Sample, str] = {}
    for split, entries in lists.items():
        for entry in entries:
            named = _named_by(entry, samples)
            if not named:
                problems.append(
                    f"data.splits: {entry} in {split} is no image of data.root, which has "
                    f"{abbreviate((sample.name for sample in samples), 3)}. Correct it or, for "
                    "another dataset, set data.splits=null."
                )
            for sample in named:
                if split_of.setdefault(sample, split) != split:
                    problems.append(
                        f"data.splits puts {sample.name} in both {split_of[sample]} and {split} "
                        "(data leakage). Keep it in one."
                    )
    if omitted := [sample.name for sample in samples if sample not in split_of]:
        notes.append(f"Images that data.splits omits are left out: {abbreviate(omitted, 3)}.")
    splits = {split: [s for s in samples if split_of.get(s) == split] for split in SPLITS}
    non_empty = {split: members for split, members in splits.items() if members}
    return replace(dataset, splits=non_empty, problems=problems, notes=notes)


def _named_by(entry: str, samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples that an entry of `data.splits` means.

    A number or a range means ids, where the samples have them. Any other entry matches the end of a
    sample's name from a slash on, with or without its suffix.
    """
    numbers = re.fullmatch(r"(\d+)(?:-(\d+))?", entry)
    if numbers and any(sample.image_id is not None for sample in samples):
        ids = range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1)
        return [s for s in samples if s.image_id is not None and s.image_id in ids]

    def matches(name: str) -> bool:
        return f"/{name}".endswith(f"/{entry}") or fnmatchcase(f"/{name}", f"*/{entry}")

    return [s for s in samples if matches(s.name) or matches(s.name.rpartition(".")[0])]


def regroup(dataset: Dataset, rule: str) -> Dataset:
    """Pool all samples under `UNSPLIT` and give each its group, so that splits are redrawn."""
    samples = [replace(sample, group=find_group(sample.name, rule)) for sample in dataset.samples]
    problems, notes = list(dataset.problems), list(dataset.notes)
    if ungrouped := [sample.name for sample in samples if sample.group is None]:
        problems.append(
            f"data.group is {rule}, but that finds nothing in {abbreviate(ungrouped, 3)}. "
            "Rename the file, or write date, folder or a pattern that fits every name."
        )
    if dataset.splits.keys() - {UNSPLIT, "train"}:
        notes.append("data.group is set, so the splits on disk are pooled and drawn anew.")
    return replace(dataset, splits={UNSPLIT: samples}, problems=problems, notes=notes)
