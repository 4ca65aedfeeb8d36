"""Training batches. Each depends on the seed and its step alone, so resuming is exact."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.check.checks import DatasetReport
from agriuq.geo.resampling import resize_square
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.augmentation import build_policy

_CACHE_BYTES = 2**30
_CLOSEST_ZOOM = 0.7


class TrainingImages:
    """The training split, with as much of it decoded as fits in a gigabyte."""

    def __init__(self, report: DatasetReport, crop: int) -> None:
        self.samples, self.counts = report.splits["train"], report.counts["train"]
        self.bands = report.input_spec.channels
        self.labels = int(self.counts.sum())
        self._largest_side = round(crop / _CLOSEST_ZOOM)
        self._decoded: dict[int, Example] = {}
        room = _CACHE_BYTES
        for index, sample in enumerate(self.samples):
            example = self._load(sample)
            if (room := room - (self.bands + 2) * example.valid.size) < 0:
                break
            self._decoded[index] = example

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Example:
        return self._decoded.get(index) or self._load(self.samples[index])

    def batches(self, config: Config, policy: str, crop: int) -> "LabelledBatches":
        return LabelledBatches(self, config, policy, crop)

    def _load(self, sample: Sample) -> Example:
        """A photo to be classified is kept no larger than the closest view of it needs."""
        example = sample.load()
        if example.task == "segmentation" or example.valid.size <= self._largest_side**2:
            return example
        pixels = resize_square(example.pixels, self._largest_side)
        return replace(example, pixels=pixels, valid=np.ones(pixels.shape[:2], bool))


class StepBatches(torch.utils.data.Dataset[tuple[Tensor, Tensor]], ABC):
    """By step: images in 0–1 `(batch, bands, crop, crop)`, and what is to be learnt of them."""

    def __init__(self, config: Config, crop: int) -> None:
        self.seed, self.size, self.crop = config.seed, config.train.batch_size, crop
        self.slots = range(self.size)
        """This process's part of each batch."""

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        views = [self._view(step * self.size + slot) for slot in self.slots]
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*views, strict=True))
        return images.permute(0, 3, 1, 2), labels if labels.is_floating_point() else labels.long()

    @abstractmethod
    def _view(self, draw: int) -> tuple[np.ndarray, np.ndarray]: ...


class LabelledBatches(StepBatches):
    """With labels `(batch[, crop, crop])`."""

    def __init__(self, images: TrainingImages, config: Config, policy: str, crop: int) -> None:
        super().__init__(config, crop)
        self.images, self.policy = images, build_policy(policy, images.bands)
        self.rare_sampling, self.exposure = config.train.rare_sampling, config.train.exposure

    def _view(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        index, label = self._choose(draw)
        example = self.images[index]
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.CROP, draw))
        cut = (
            self._crop(example, label, random)
            if example.task == "segmentation"
            else self._zoom(example, random)
        )
        self.policy.set_random_seed(int(random.integers(2**31)))
        if self.exposure and random.random() < 0.5:
            # Only half as far up, since glare clips what the labels show.
            gain = 2 ** random.uniform(-self.exposure, self.exposure / 2)
            cut["image"] = np.minimum(cut["image"] * np.float32(gain), 1)
        augmented = self.policy(**cut)
        return np.atleast_3d(augmented["image"]), augmented.get("mask", example.labels)

    def _choose(self, draw: int) -> tuple[int, int | None]:
        """An image and, in a draw for rare classes, the class that the view must show."""
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.RARE, draw))
        if random.random() < self.rare_sampling:
            label = int(random.choice(np.flatnonzero(self.images.counts.any(0))))
            amounts = self.images.counts[:, label]
            return int(random.choice(len(amounts), p=amounts / amounts.sum())), label
        epoch, place = divmod(draw, len(self.images))
        shuffle = np.random.default_rng(derive_seed(self.seed, SeedUse.ORDER, epoch))
        return int(shuffle.permutation(len(self.images))[place]), None

    def _crop(
        self, example: Example, label: int | None, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        top, left = (int(random.integers(max(n - self.crop, 0) + 1)) for n in example.labels.shape)
        part = example.crop_around((top + self.crop // 2, left + self.crop // 2), self.crop)
        if label is not None or (part.labels == IGNORE).all():
            row, column = example.random_label(random, label)
            down, across = random.integers(1 - self.crop // 2, self.crop // 2, 2)
            part = example.crop_around((row + down, column + across), self.crop)
        image, labels = part.pixels / np.float32(255), part.labels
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
        return {"image": resize_square(part, self.crop) / np.float32(255)}
