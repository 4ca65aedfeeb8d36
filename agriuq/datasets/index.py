"""The dataset index: which images a run has used, in which split, and what they held."""

import base64
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from agriuq.datasets.base import SPLITS, Example, LabelKind, Sample
from agriuq.datasets.duplicates import find_similar, footprint, is_blank, thumbnail
from agriuq.datasets.instances import CROWD, Instances
from agriuq.datasets.sparse_labels import label_kind
from agriuq.datasets.splits import group_of
from agriuq.digests import bytes_digest
from agriuq.errors import UserError
from agriuq.geo.source import Pixels

UNUSED = "unused"
"""The split of a sample that was there at training, but was left out, as by `data.train_images`."""
TEACHER = "teacher"
"""The split of a sample that only a student's teacher, or a continued run's parent, trained on."""
NO_INSTANCES = "none"
"""What stands for the digest of the instances where the labels do not tell single plants apart."""
_MARKERS = "markers"
"""What stands for the digest of markers, whose size changes as points are added to other images."""
_STEPS_PER_PIXEL = 16


@dataclass(frozen=True)
class SampleContent:
    """What a sample holds, by which it is recognised under any name and in any file format."""

    pixels: str
    """A digest of the decoded image."""
    labels: str
    """A digest of the class indices."""
    kind: LabelKind
    thumbnail: bytes
    footprint: str | None = None
    """The outline on the ground of an orthomosaic's block, as WKT in WGS 84."""
    strokes: str | None = None
    """A digest of the strokes on a weakly labelled block, which may agree with its draft."""
    instances: str | None = None
    """A digest of the instances, or `NO_INSTANCES`. None means that they were not measured."""

    @classmethod
    def of(cls, sample: Sample, example: Example) -> "SampleContent":
        """Describe a sample, given what its `load` returned."""
        return cls(
            pixels=_digest(example.pixels),
            labels=_MARKERS if sample.has_markers else _digest(example.labels),
            kind=label_kind(sample, example),
            thumbnail=thumbnail(example.pixels),
            footprint=footprint(sample),
            strokes=_digest(sample.read_strokes()) if sample.read_strokes else None,
            instances=_instances_digest(example.instances) if example.instances else NO_INSTANCES,
        )

    @classmethod
    def read(cls, sample: Sample) -> "SampleContent | None":
        """Load and describe a sample, or return None if it cannot be read."""
        with suppress(UserError):
            return cls.of(sample, sample.load())
        return None


def _digest(values: Pixels) -> str:
    return bytes_digest(str(values.shape).encode(), np.ascontiguousarray(values).data)


def _instances_digest(instances: Instances) -> str:
    """Return a digest of the points and of the outlines, whatever their order and numbers."""
    places = np.rint(_STEPS_PER_PIXEL * instances.points)
    rows = np.column_stack([places, instances.classes]).astype("<i8")
    mask = instances.mask
    borders = np.packbits(mask[1:] != mask[:-1]), np.packbits(mask[:, 1:] != mask[:, :-1])
    counted = [np.packbits(mask != CROWD)] if instances.are_clicked else []
    parts = rows[np.lexsort(rows.T)], *borders, *counted
    return bytes_digest(*(part.tobytes() for part in parts))


def find_copies(
    contents: Sequence[SampleContent], originals: Sequence[SampleContent]
) -> list[int | None]:
    """Return for each image the position of an original that is the same photo, if one is."""
    identical = {
        original.pixels: position
        for position, original in enumerate(originals)
        if not is_blank(original.thumbnail)
    }
    similar = find_similar([c.thumbnail for c in contents], [o.thumbnail for o in originals])
    return [identical.get(c.pixels, other) for c, other in zip(contents, similar, strict=True)]


@dataclass(frozen=True)
class IndexEntry:
    """One sample in a `DatasetIndex`."""

    name: str
    split: str
    """`train`, `val`, `test`, `UNUSED` or `TEACHER`."""
    group: str
    content: SampleContent | None = None
    """What it held, or None if that was not measured."""

    @classmethod
    def of(cls, sample: Sample, split: str, content: SampleContent | None = None) -> "IndexEntry":
        """Return the entry for a sample."""
        return cls(sample.name, split, group_of(sample), content)


@dataclass(frozen=True)
class DatasetIndex:
    """The samples of a run, by which its splits stay, and data leakage and changes are noticed."""

    entries: Sequence[IndexEntry]
    """The samples, with those of each split in the order in which the run took them."""
    seed: int
    """The seed from which the split of a new sample is drawn."""
    is_complete: bool = True
    """Whether it lists every sample that was there at training, so that any other one is new."""

    @classmethod
    def from_json(cls, text: bytes) -> "DatasetIndex":
        """Read an index from what `to_json` returned."""
        saved = json.loads(text)
        entries = []
        for entry in saved["entries"]:
            content = entry.pop("content")
            if content:
                content["thumbnail"] = base64.b64decode(content["thumbnail"])
            entries.append(IndexEntry(**entry, content=content and SampleContent(**content)))
        return cls(entries, saved["seed"], saved["is_complete"])

    def to_json(self) -> bytes:
        """Return the index as JSON, with its thumbnails in Base64."""
        text = json.dumps(asdict(self), indent=1, default=lambda b: base64.b64encode(b).decode())
        return f"{text}\n".encode()

    def within(self, *splits: str) -> list[IndexEntry]:
        """Return the entries of those splits."""
        return [entry for entry in self.entries if entry.split in splits]

    @property
    def trained_on(self) -> list[IndexEntry]:
        """The samples that the run learnt from, itself or through its teacher or parent."""
        return self.within("train", TEACHER)

    @property
    def names(self) -> dict[str, list[str]]:
        """The names in each of train, val and test that has any."""
        names = {split: [entry.name for entry in self.within(split)] for split in SPLITS}
        return {split: listed for split, listed in names.items() if listed}

    def taught_by(self, teacher: "DatasetIndex") -> "DatasetIndex":
        """Return this index, with the training images that only a teacher or a parent has seen."""
        own = self.within("train")
        names = {entry.name for entry in own}
        digests = {entry.content.pixels for entry in own if entry.content}
        inherited = [
            replace(entry, split=TEACHER)
            for entry in teacher.trained_on
            if (entry.content.pixels not in digests if entry.content else entry.name not in names)
        ]
        return replace(self, entries=[*self.entries, *inherited])

    def locate(self, samples: Collection[Sample]) -> dict[IndexEntry, Sample]:
        """Find the entries among the samples: by name or, if the name is gone, by their pixels.

        Identical pixels come first, and then a copy, such as the photo in another file format.
        """
        unclaimed = {sample.name: sample for sample in samples}
        located = {}
        lost: dict[str, list[IndexEntry]] = {}
        for entry in self.within(*SPLITS, UNUSED):
            if entry.name in unclaimed:
                located[entry] = unclaimed.pop(entry.name)
            elif entry.content:
                lost.setdefault(entry.content.pixels, []).append(entry)
        unknown = {}
        for sample in unclaimed.values() if lost else ():
            content = SampleContent.read(sample)
            if content and lost.get(content.pixels):
                located[lost[content.pixels].pop(0)] = sample
            elif content:
                unknown[sample] = content
        missing = {e: e.content for entries in lost.values() for e in entries if e.content}
        positions = find_copies(list(unknown.values()), list(missing.values()))
        entries = list(missing)
        for sample, position in zip(unknown, positions, strict=True):
            if position is not None:
                located.setdefault(entries[position], sample)
        return {entry: located[entry] for entry in self.entries if entry in located}
