"""The labelled images at the working scale, prepared once so that no step decodes a large photo."""

import threading
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np

from agriuq.datasets.base import Example, Sample
from agriuq.datasets.instances import Instances
from agriuq.digests import digest
from agriuq.geo.resampling import resize_square

CLOSEST_ZOOM = 0.7
"""The smallest share of a photo's sides that a classifier's training view shows."""
MEMORY_BYTES = 2**30
LARGE_PIXELS = 1_000_000
"""The size from which an image that finds no room in memory goes to disk. Others are read again."""


class ImageCache:
    """Prepared images in memory up to a gigabyte, and the large ones beyond that in a folder.

    The files are not compressed, so a crop reads only its own rows. The caller deletes the folder.
    """

    def __init__(self, folder: Path, crop: int) -> None:
        self.folder = folder
        self._photo_side = round(crop / CLOSEST_ZOOM)
        self._free_bytes = MEMORY_BYTES
        self._in_memory: dict[str, Example] = {}
        self._on_disk: dict[str, Path] = {}
        self._lock = threading.Lock()

    def add(self, sample: Sample, example: Example) -> None:
        """Prepare and keep what a sample's `load` returned. Threads may call this at once."""
        prepared = self._prepare(sample, example)
        size = sum(array.nbytes for array in _arrays(prepared).values())
        with self._lock:
            if size <= self._free_bytes:
                self._free_bytes -= size
                self._in_memory[sample.name] = prepared
                return
        if example.valid.size >= LARGE_PIXELS:
            self._on_disk[sample.name] = self._write(sample, prepared)

    def load(self, sample: Sample) -> Example:
        """Return a sample as `add` prepares it, whether or not it was kept."""
        if sample.name in self._in_memory:
            return self._in_memory[sample.name]
        if sample.name not in self._on_disk:
            return self._prepare(sample, sample.load())
        record = np.load(self._on_disk[sample.name], mmap_mode="r")
        pixels, labels, valid, *rest = (np.asarray(record[name][0]) for name in record.dtype.names)
        instances = None
        if rest:
            mask, points, classes, are_clicked, uncounted = rest
            instances = Instances(mask, points, classes, bool(are_clicked), tuple(uncounted))
        return Example(
            pixels, labels, valid, None, sample.task, at_working_scale=True, instances=instances
        )

    def _prepare(self, sample: Sample, example: Example) -> Example:
        """Resample an image, or shrink a classifier's photo to what its closest zoom needs."""
        if example.task == "segmentation":
            return example.resampled(sample.input_spec)
        if example.valid.size <= self._photo_side**2:
            return example
        pixels = resize_square(example.pixels, self._photo_side)
        return replace(example, pixels=pixels, valid=np.ones(pixels.shape[:2], bool))

    def _write(self, sample: Sample, example: Example) -> Path:
        """Save an example under a name that the processes of a distributed training share."""
        arrays = _arrays(example)
        layout = [(key, array.dtype, array.shape) for key, array in arrays.items()]
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{uuid.uuid4().hex}.npy"
        np.save(draft, np.array([tuple(arrays.values())], layout))
        return draft.replace(self.folder / f"{digest(name=sample.name)}.npy")


def _arrays(example: Example) -> dict[str, np.ndarray]:
    """Return all the arrays of an example, by name."""
    arrays = {"pixels": example.pixels, "labels": example.labels, "valid": example.valid}
    parts = vars(example.instances) if example.instances else {}
    return arrays | {name: np.asarray(part) for name, part in parts.items()}
