"""Training batches. Each depends on the seed and its step alone, so resuming is exact."""

from collections.abc import Mapping, Sequence
from statistics import median

import numpy as np
import torch
from torch import Tensor

from agriuq.classes import Class
from agriuq.config import IGNORE, Config
from agriuq.datasets.base import Example, Sample
from agriuq.errors import UserError, some
from agriuq.methods.cycles import Cycle
from agriuq.progress import progress, say
from agriuq.training.policies import build_policy
from agriuq.training.seeds import Use, derive_seed

_CACHE_BYTES = 2**30


class TrainingImages:
    """The training split, with as much of it decoded as fits in a gigabyte.

    Every split is read once here, so that a bad file stops the run before it starts.
    """

    def __init__(self, splits: Mapping[str, Sequence[Sample]], classes: Sequence[Class]) -> None:
        self.samples = splits["train"]
        self._decoded: dict[int, Example] = {}
        held_back = [s for name, samples in splits.items() if name != "train" for s in samples]
        everything = [*self.samples, *held_back]
        counts, resolutions, room = np.zeros(IGNORE + 1, np.int64), [], _CACHE_BYTES
        with progress("Checking images", len(everything)) as advance:
            for index, sample in enumerate(everything):
                example = sample.load()
                if index < len(self.samples):
                    counts += np.bincount(example.labels.ravel(), minlength=len(counts))
                    resolutions.append(example.ground_resolution)
                    if (room := room - 5 * example.labels.size) > 0:
                        self._decoded[index] = example
                advance()
        if not counts[:IGNORE].any():
            raise UserError("Every pixel of the training masks is ignored. Check data.ignore.")
        if absent := [entry.name for index, entry in enumerate(classes) if not counts[index]]:
            say(f"No training pixel has the class {some(absent)}, so it cannot be learnt.")
        known = [metres for metres in resolutions if metres]
        self.ground_resolution = median(known) if len(known) == len(resolutions) else None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Example:
        return self._decoded.get(index) or self.samples[index].load()


class Batches(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Indexed by step: images in 0–1 `(batch, 3, crop, crop)` and labels `(batch, crop, crop)`."""

    def __init__(self, images: TrainingImages, config: Config, cycle: Cycle, crop: int) -> None:
        self.images, self.crop = images, crop
        self.seed, self.size = config.seed, config.train.batch_size
        self.policy, self.copies = build_policy(cycle.policy), cycle.copies

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        crops = self.copies * [self._crop(step * self.size + slot) for slot in range(self.size)]
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        return images.permute(0, 3, 1, 2), labels.long()

    def _crop(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, place = divmod(draw, len(self.images))
        shuffle = np.random.default_rng(derive_seed(self.seed, Use.ORDER, epoch))
        example = self.images[int(shuffle.permutation(len(self.images))[place])]
        random = np.random.default_rng(derive_seed(self.seed, Use.CROP, draw))
        top, left = (random.integers(max(n - self.crop, 0) + 1) for n in example.labels.shape)
        cut = slice(top, top + self.crop), slice(left, left + self.crop)
        image, labels = example.pixels[cut] / np.float32(255), example.labels[cut]
        padding = [(0, self.crop - side) for side in labels.shape]
        # Mirrored rather than blank: blank padding would skew BatchNorm's statistics.
        image = np.pad(image, [*padding, (0, 0)], mode="symmetric")
        labels = np.pad(labels, padding, mode="symmetric")
        self.policy.set_random_seed(int(random.integers(2**31)))
        augmented = self.policy(image=image, mask=labels)
        return augmented["image"], augmented["mask"]
