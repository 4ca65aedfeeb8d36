"""Training batches. Each depends on the seed and its step alone, so resuming is exact."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from torch import Tensor

from agriuq.classes import Class
from agriuq.config import IGNORE, Config
from agriuq.datasets.base import Example, Sample
from agriuq.errors import UserError, some
from agriuq.progress import progress, say
from agriuq.rasters.squares import squeeze
from agriuq.training.policies import build_policy
from agriuq.training.seeds import Use, derive_seed

_CACHE_BYTES = 2**30
_CLOSEST_ZOOM = 0.7


class TrainingImages:
    """The training split, with as much of it decoded as fits in a gigabyte.

    Every split is read once here, so that a bad file stops the run before it starts.
    """

    def __init__(
        self, splits: Mapping[str, Sequence[Sample]], classes: Sequence[Class], crop: int
    ) -> None:
        self.samples, self._largest_side = splits["train"], round(crop / _CLOSEST_ZOOM)
        self._decoded: dict[int, Example] = {}
        held_back = [s for name, samples in splits.items() if name != "train" for s in samples]
        everything = [*self.samples, *held_back]
        counts, resolutions, room = np.zeros(IGNORE + 1, np.int64), [], _CACHE_BYTES
        with progress("Checking images", len(everything)) as advance:
            for index, sample in enumerate(everything):
                example = self._load(sample)
                if index < len(self.samples):
                    counts += np.bincount(example.labels.ravel(), minlength=len(counts))
                    resolutions.append(example.ground_resolution)
                    if (room := room - 5 * example.valid.size) > 0:
                        self._decoded[index] = example
                advance()
        self.labels = int(counts[:IGNORE].sum())
        if not self.labels:
            raise UserError("Every pixel of the training masks is ignored. Check data.ignore.")
        if absent := [entry.name for index, entry in enumerate(classes) if not counts[index]]:
            say(f"No training label has the class {some(absent)}, so it cannot be learnt.")
        known = [metres for metres in resolutions if metres]
        self.ground_resolution = median(known) if len(known) == len(resolutions) else None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Example:
        return self._decoded.get(index) or self._load(self.samples[index])

    def _load(self, sample: Sample) -> Example:
        """A photo to be classified is kept no larger than the closest view of it needs."""
        example = sample.load()
        if example.labels.ndim or example.valid.size <= self._largest_side**2:
            return example
        pixels = squeeze(example.pixels, self._largest_side)
        return replace(example, pixels=pixels, valid=np.ones(pixels.shape[:2], bool))


class Batches(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """By step: images in 0–1 `(batch, 3, crop, crop)`, and labels `(batch[, crop, crop])`."""

    def __init__(self, images: TrainingImages, config: Config, policy: str, crop: int) -> None:
        self.images, self.crop, self.policy = images, crop, build_policy(policy)
        self.seed, self.size = config.seed, config.train.batch_size

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        views = [self._view(step * self.size + slot) for slot in range(self.size)]
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*views, strict=True))
        return images.permute(0, 3, 1, 2), labels.long()

    def _view(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, place = divmod(draw, len(self.images))
        shuffle = np.random.default_rng(derive_seed(self.seed, Use.ORDER, epoch))
        example = self.images[int(shuffle.permutation(len(self.images))[place])]
        random = np.random.default_rng(derive_seed(self.seed, Use.CROP, draw))
        cut = self._crop(example, random) if example.labels.ndim else self._zoom(example, random)
        self.policy.set_random_seed(int(random.integers(2**31)))
        augmented = self.policy(**cut)
        return augmented["image"], augmented.get("mask", example.labels)

    def _crop(self, example: Example, random: np.random.Generator) -> dict[str, np.ndarray]:
        top, left = (random.integers(max(n - self.crop, 0) + 1) for n in example.labels.shape)
        cut = slice(top, top + self.crop), slice(left, left + self.crop)
        image, labels = example.pixels[cut] / np.float32(255), example.labels[cut]
        padding = [(0, self.crop - side) for side in labels.shape]
        # Mirrored rather than blank: blank padding would skew BatchNorm's statistics.
        image = np.pad(image, [*padding, (0, 0)], mode="symmetric")
        return {"image": image, "mask": np.pad(labels, padding, mode="symmetric")}

    def _zoom(self, example: Example, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Most of the photo, since a small crop could miss what gives it its class."""
        whole = np.array(example.valid.shape)
        size = np.ceil(whole * random.uniform(_CLOSEST_ZOOM, 1)).astype(int)
        top, left = random.integers(whole - size + 1)
        part = example.pixels[top : top + size[0], left : left + size[1]]
        return {"image": squeeze(part, self.crop) / np.float32(255)}
