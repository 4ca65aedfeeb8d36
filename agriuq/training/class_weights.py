"""How much each class counts in the loss."""

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import TrainConfig
from agriuq.datasets.check.checks import DatasetReport
from agriuq.errors import UserError, suggest

_WIDEST_RATIO = 50


def class_weights(config: TrainConfig, report: DatasetReport) -> Tensor | None:
    """Return each class's weight in the loss, `(classes,)`, or None if the config sets none.

    They are scaled so that the training labels' mean weight is 1, and the learning rates still
    suit.
    """
    if config.class_weights is None:
        return None
    names = [entry.name for entry in report.dataset.classes]
    counts = report.counts["train"].sum(0)
    if config.class_weights == "balanced":
        weights = 1 / np.maximum(counts, counts.max() / _WIDEST_RATIO)
    else:
        for name in config.class_weights:
            if name not in names:
                raise UserError(
                    f"train.class_weights: there is no class {name}. {suggest(name, names)}"
                )
        weights = np.array([config.class_weights.get(name, 1) for name in names])
    return torch.tensor(weights / np.average(weights, weights=counts), dtype=torch.float32)
