"""Grouping of photos by date, folder or pattern, to prevent data leakage between splits."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, Dataset, Sample
from agriuq.dates import date_group
from agriuq.errors import UserError, abbreviate

_ROBOFLOW_VERSION = re.compile(r"((_(jpe?g|png|tiff?|bmp|webp|heic))?\.rf\.[0-9a-z]+)+$")
"""What Roboflow appends to a photo's name, differently for each of its augmented versions."""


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


def group(dataset: Dataset, rule: str) -> Dataset:
    """Pool all samples under `UNSPLIT` and give each its group, so that splits are redrawn."""
    samples = [
        replace(sample, group=find_group(sample.name, rule))
        for samples in dataset.splits.values()
        for sample in samples
    ]
    problems, notes = list(dataset.problems), list(dataset.notes)
    if ungrouped := [sample.name for sample in samples if sample.group is None]:
        problems.append(
            f"data.group is {rule}, but that finds nothing in {abbreviate(ungrouped, 3)}. "
            "Rename the file, or write date, folder or a pattern that fits every name."
        )
    if dataset.splits.keys() - {UNSPLIT, "train"}:
        notes.append("data.group is set, so the splits on disk are pooled and drawn anew.")
    return replace(dataset, splits={UNSPLIT: samples}, problems=problems, notes=notes)
