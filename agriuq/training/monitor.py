"""Validation while training, on a few fixed crops that add little to its time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Load, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.geo.resampling import resize_square
from agriuq.hardware import Hardware
from agriuq.methods.objective import draw, mean_prediction
from agriuq.metrics.scores import Scorer
from agriuq.models.base import Model

_MOST_VIEWS = {"segmentation": 16, "classification": 64}
_TRAINING_VIEWS_PER_VIEW = 100
_TIMES, _FEWEST_STEPS_BETWEEN = 10, 50


class ValidationMonitor:
    """A scorer of the model in training, on the same seeded views of `val` each time."""

    def __init__(
        self,
        samples: Sequence[Sample],
        load: Load,
        classes: int,
        crop: int,
        steps: int,
        batch_size: int,
    ) -> None:
        self.classes, self.batch_size = classes, batch_size
        self.interval = max(steps // _TIMES, _FEWEST_STEPS_BETWEEN)
        """The steps between two validations, besides those at the end of each cycle."""
        self.task = samples[0].task
        affordable = max(steps * batch_size // _TRAINING_VIEWS_PER_VIEW, 1)
        count = min(affordable, _MOST_VIEWS[self.task])
        chosen = seeded_subset(samples, count)
        if self.task == "segmentation":
            chosen = list(islice(cycle(chosen), count))
        random = np.random.default_rng(0)
        views = [_view(load(sample), crop, random) for sample in chosen]
        self.pixels, self.labels = map(np.stack, zip(*views, strict=True))

    @torch.no_grad()
    def score(self, model: Model, hardware: Hardware) -> tuple[float, float]:
        """Return the NLL, and the mIoU or a classifier's accuracy. Both are NaN without labels.

        Random layers are held at their means, and members that train together are averaged.
        """
        scorer = Scorer(self.classes)
        draw(model, None)
        with _evaluating(model):
            for start in range(0, len(self.pixels), self.batch_size):
                batch = slice(start, start + self.batch_size)
                with hardware.autocast():
                    p = mean_prediction(model, hardware.to_device(_as_images(self.pixels[batch])))
                p = p.transpose(0, 1).float().cpu()
                if p.isfinite().all():
                    scorer.update(p.numpy(), self.labels[batch])
        scores = scorer.compute()
        if scores is None:
            return np.nan, np.nan
        is_segmentation = self.task == "segmentation"
        quality = scores.segmentation.miou if is_segmentation else scores.everything.accuracy
        return scores.everything.nll, quality


def _view(
    example: Example, crop: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return one view's pixels `(crop, crop, bands)` and its labels, with any padding ignored."""
    if example.task == "classification":
        return resize_square(example.pixels, crop), example.labels
    part = example.crop_around(example.random_labelled_pixel(random), crop)
    padding = [(0, crop - side) for side in part.labels.shape]
    return part.mirrored_to(crop).pixels, np.pad(part.labels, padding, constant_values=IGNORE)


def _as_images(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels / np.float32(255)).permute(0, 3, 1, 2)


@contextmanager
def _evaluating(model: Model) -> Iterator[None]:
    """Put a model in evaluation mode, and afterwards give each module its own mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
