"""Training batches, and their loader.

Each batch depends on the seed and its step alone, so resuming is exact.
"""

import math
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from agriuq.config.schema import IGNORE, MAX_SIDE, Config, TrainConfig
from agriuq.datasets.base import Example, random_pixel
from agriuq.datasets.check.checks import DatasetReport
from agriuq.datasets.instances import CROWD
from agriuq.errors import UserError, first_line
from agriuq.geo.resampling import resize_square
from agriuq.hardware import Hardware
from agriuq.models.base import Model
from agriuq.models.centres import CENTRES
from agriuq.models.heads import CLASSES
from agriuq.seeds import SeedUse, derive_seed
from agriuq.shifts.variation import vary
from agriuq.threads import available_cores
from agriuq.training.augmentation import LabelledCrop, augment, build_policy, cutmix, seed_policy
from agriuq.training.centres import centre_maps, centre_sigmas
from agriuq.training.image_cache import CLOSEST_ZOOM, ImageCache

Batch = tuple[Tensor, dict[str, Tensor]]
"""Images `(batch, bands, height, width)` in 0–1, and what the model's heads learn from, by name."""
View = tuple[np.ndarray, dict[str, np.ndarray]]
"""One image `(height, width, bands)` of a batch, and its targets by name."""
_NEW_SHARE, _MOST_REPEATS = 1 / 3, 5
"""The share of an epoch that a continued run's new images are repeated to fill, and the limit."""
_COUNTED_SHARE = 2 / 3
"""The share of the crops that are taken from clicked ground, where there is cover to learn too."""
_AIMED_SHARE, _AIM_OFFSET = 0.8, 0.4
"""The share of those that lie around a point, and how far off their middle it may be, in sides."""
_MOST_WORKERS = 8
_BATCHES_PER_WORKER = 2
_BATCHES_IN_USE = 2
"""The training process still holds one step's batch while it takes the next."""
_SHARED_MEMORY = Path("/dev/shm")


def view_side(model: Model, config: TrainConfig) -> int:
    """Return the side of a training crop, or the longest side at which an image stays whole."""
    return model.fit_side(MAX_SIDE if config.whole_images else config.crop)


class TrainingImages:
    """The training split at the working scale.

    `new` holds the places of the images that a continued run has not learnt yet.
    """

    def __init__(self, report: DatasetReport, cache: ImageCache, new: Sequence[int] = ()) -> None:
        self.samples = report.splits["train"]
        self.cache = cache
        self.counts = report.counts["train"]
        """The number of labels of each class in each image, `(images, classes)`."""
        self.bands = report.input_spec.channels
        self.labels = max(round(self.counts.sum() * (report.input_spec.scale or 1) ** 2), 1)
        """The number of labelled pixels or photos, by which the KL term is divided."""
        wanted = (len(self) - len(new)) * _NEW_SHARE / (1 - _NEW_SHARE)
        repeats = min(max(round(wanted / max(len(new), 1)), 1), _MOST_REPEATS)
        self.epoch = np.array([*range(len(self)), *(repeats - 1) * list(new)])
        """The place of each image that one epoch takes."""
        self.dataset = report.dataset
        self.clicks = np.zeros(len(self))
        """Each image's number of clicked points."""
        self.counted_pixels = np.zeros(len(self))
        """Each image's number of pixels in which those points are complete."""
        for index in range(len(self)) if self.dataset.clicked else ():
            example = self[index]
            if example.instances and example.instances.are_clicked:
                self.clicks[index] = len(example.instances.points)
                self.counted_pixels[index] = example.counted_area.sum()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Example:
        return self.cache.load(self.samples[index])

    def batches(self, config: Config, policy: str, crop: int) -> "LabelledBatches":
        """Return the batches under one augmentation policy. `crop` is the `view_side`."""
        kind = WholeImageBatches if config.train.whole_images else LabelledBatches
        return kind(self, config, policy, crop)


class StepBatches(torch.utils.data.Dataset[Batch], ABC):
    """A dataset whose item at each training step is that step's whole batch."""

    def __init__(self, config: Config, crop: int) -> None:
        self.seed = config.seed
        self.size = config.train.batch_size
        self.crop = crop
        self.config = config.train
        self.slots = range(self.size)
        """This process's part of each batch."""

    def __getitem__(self, step: int) -> Batch:
        views = self._views(step)
        images = torch.from_numpy(np.stack([image for image, _ in views]))
        return images.permute(0, 3, 1, 2), default_collate([targets for _, targets in views])

    def _views(self, step: int) -> list[View]:
        """Return this process's views of a step, which all have one shape."""
        return [self._view(step * self.size + slot) for slot in self.slots]

    @abstractmethod
    def _view(self, draw: int) -> View:
        """Return training's sample number `draw`."""


class LabelledBatches(StepBatches):
    """Augmented batches with labels `(batch, crop, crop)` or, in classification, `(batch,)`."""

    def __init__(self, images: TrainingImages, config: Config, policy: str, crop: int) -> None:
        super().__init__(config, crop)
        self.images = images
        self.policy = build_policy(policy, images.bands, config.train)
        self.sigmas = centre_sigmas(config.train, images.dataset.classes)

    def _view(self, draw: int) -> View:
        crop = self.labelled_crop(draw)
        targets: dict[str, np.ndarray] = {CLASSES: np.array(crop.labels, np.int64)}
        if self.sigmas:
            targets[CENTRES] = centre_maps(crop.instances, self.sigmas, crop.labels.shape)
        return crop.image, targets

    def labelled_crop(self, draw: int) -> LabelledCrop:
        """Return training's sample number `draw`, cropped and augmented."""
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.CROP, draw))
        if self._takes_clicked_ground(random):
            crop = self._augmented(self._clicked_ground(random), None, random)
        else:
            index, label = self._choose(draw)
            crop = self._augmented(self.images[index], label, random)
        if random.random() < self.config.cutmix:
            other = self.images[int(random.integers(len(self.images)))]
            crop = cutmix(crop, self._augmented(other, None, random), random)
        return crop

    def _augmented(
        self, example: Example, label: int | None, random: np.random.Generator
    ) -> LabelledCrop:
        """Return a random view of an image, varied in light and passed through the policy."""
        if example.task == "segmentation":
            example = self._crop(example, label, random)
            pixels = example.pixels
        else:
            pixels = self._zoom(example, random)
        seed_policy(self.policy, int(random.integers(2**31)), self.config)
        image = vary(pixels / np.float32(255), self.config, random)
        instances = example.instances
        if instances and self.sigmas:
            known = np.where(example.counted_area, instances.mask, CROWD)
            instances = replace(instances, mask=known)
        return augment(self.policy, LabelledCrop(image, example.labels, instances))

    def _takes_clicked_ground(self, random: np.random.Generator) -> bool:
        """Tell whether a crop is taken from where plants were clicked, which may be little."""
        if self.config.whole_images or not (self.sigmas and self.images.clicks.any()):
            return False
        return not self.images.dataset.has_cover or random.random() < _COUNTED_SHARE

    def _clicked_ground(self, random: np.random.Generator) -> Example:
        """Return a crop of clicked ground. Most lie around a plant, since plants are sparse."""
        is_aimed = random.random() < _AIMED_SHARE
        amounts = self.images.clicks if is_aimed else self.images.counted_pixels
        example = self.images[int(random.choice(len(amounts), p=amounts / amounts.sum()))]
        assert example.instances
        if is_aimed:
            place = random.choice(example.instances.points)[::-1]
        else:
            place = np.array(random_pixel(example.counted_area, random))
        row, column = place + random.uniform(-_AIM_OFFSET, _AIM_OFFSET, 2) * self.crop
        return example.crop_around((int(row), int(column)), self.crop)

    def _choose(self, draw: int) -> tuple[int, int | None]:
        """Return an image's index and, for rare-class sampling, the class its view must show."""
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.RARE, draw))
        if random.random() < self.config.rare_sampling:
            label = int(random.choice(np.flatnonzero(self.images.counts.any(0))))
            amounts = self.images.counts[:, label]
            return int(random.choice(len(amounts), p=amounts / amounts.sum())), label
        epoch, place = divmod(draw, len(self.images.epoch))
        shuffle = np.random.default_rng(derive_seed(self.seed, SeedUse.ORDER, epoch))
        return int(shuffle.permutation(self.images.epoch)[place]), None

    def _crop(self, example: Example, label: int | None, random: np.random.Generator) -> Example:
        """Return a random crop, moved onto a label if it has none or needs `label`."""
        height, width = example.labels.shape
        top = int(random.integers(max(height - self.crop, 0) + 1))
        left = int(random.integers(max(width - self.crop, 0) + 1))
        part = example.crop_around((top + self.crop // 2, left + self.crop // 2), self.crop)
        if label is not None or (part.labels == IGNORE).all():
            row, column = example.random_labelled_pixel(random, label)
            down, across = random.integers(1 - self.crop // 2, self.crop // 2, 2)
            part = example.crop_around((row + down, column + across), self.crop)
        return part.mirrored_to(self.crop)

    def _zoom(self, example: Example, random: np.random.Generator) -> np.ndarray:
        """Return a random part of a photo, resized to the crop.

        The part is most of the photo, since a small one could miss what gives it its class.
        """
        whole = np.array(example.valid.shape)
        share = random.uniform(CLOSEST_ZOOM, 1) if self.config.has_basic_augmentation else 1
        size = np.ceil(whole * share).astype(int)
        top, left = random.integers(whole - size + 1)
        part = example.pixels[top : top + size[0], left : left + size[1]]
        return resize_square(part, self.crop)


class WholeImageBatches(LabelledBatches):
    """Batches of whole images, of which the smaller are padded with mirrored, ignored pixels.

    An image that is longer than `crop` is cut into the fewest tiles that cover it. All of them join
    the batch.
    """

    def _crop(self, example: Example, label: int | None, random: np.random.Generator) -> Example:
        return example

    def _views(self, step: int) -> list[View]:
        tiles = [
            (image[rows, columns], {name: own[..., rows, columns] for name, own in targets.items()})
            for image, targets in super()._views(step)
            for rows, columns in product(*map(self._spans, image.shape[:2]))
        ]
        shape = np.max([image.shape[:2] for image, _ in tiles], axis=0)
        views = []
        for image, targets in tiles:
            padding = [(0, missing) for missing in shape - image.shape[:2]]
            padded = {CLASSES: np.pad(targets[CLASSES], padding, constant_values=IGNORE)}
            if CENTRES in targets:
                unknown = np.pad(targets[CENTRES], [(0, 0), *padding], constant_values=np.nan)
                padded[CENTRES] = unknown
            views.append((np.pad(image, [*padding, (0, 0)], "symmetric"), padded))
        return views

    def _spans(self, length: int) -> list[slice]:
        """Return the fewest spans of at most `crop` pixels that cover a side, evenly spread."""
        starts = np.linspace(0, max(length - self.crop, 0), math.ceil(length / self.crop))
        return [slice(start, start + self.crop) for start in starts.astype(int)]


def make_loader(batches: StepBatches, steps: range, workers: int) -> DataLoader[Batch]:
    """Return a loader of the batches of those steps, which are the same with any workers."""
    return DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        prefetch_factor=_BATCHES_PER_WORKER if workers else None,
        # Forked workers share the decoded images, where others would each need a copy.
        multiprocessing_context="fork" if workers else None,
    )


def count_workers(
    wanted: int | None, hardware: Hardware, processes: int, batches: StepBatches
) -> tuple[int, str | None]:
    """Return the number of workers for each training process, and a warning if it was lowered.

    `wanted` is `train.workers`. With None, only CUDA gets workers, since on a CPU the model needs
    every core.
    """
    if sys.platform != "linux":
        return 0, "train.workers has no effect here: workers need Linux." if wanted else None
    if wanted is None:
        spare_cores = available_cores() // processes - 1 if hardware.device.type == "cuda" else 0
        wanted = min(spare_cores, _MOST_WORKERS)
    if wanted <= 0:
        return 0, None
    images, targets = batches[0]
    batch_bytes = sum(tensor.nbytes for tensor in (images, *targets.values()))
    free = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0
    room = free // (processes * batch_bytes) - _BATCHES_IN_USE
    workers = max(0, min(wanted, room // _BATCHES_PER_WORKER))
    if workers == wanted:
        return workers, None
    needed = processes * batch_bytes * (wanted * _BATCHES_PER_WORKER + _BATCHES_IN_USE)
    return workers, (
        f"{_SHARED_MEMORY} has room for {workers} of {wanted} loader workers, so training may "
        f"wait for its batches. In Docker, give --shm-size={math.ceil(needed / 2**30)}g. "
        f"To silence this, set train.workers={workers}."
    )


@contextmanager
def explaining_dead_workers() -> Iterator[None]:
    """Turn the death of a loader worker, or its lack of shared memory, into a `UserError`."""
    try:
        yield
    except RuntimeError as error:
        signs = "DataLoader worker (pid", "shared memory", "</torch_"
        if not any(sign in str(error) for sign in signs):
            raise
        raise UserError(
            f"A loader worker failed ({first_line(error)}), most likely for lack of memory or of "
            f"room in {_SHARED_MEMORY}. Add --resume --set train.workers=0."
        ) from error
