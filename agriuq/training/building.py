"""Building the model that training starts with, and timing a step of it."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import Config, TrainConfig
from agriuq.datasets.check.checks import DatasetReport
from agriuq.errors import UserError, suggest
from agriuq.hardware import Hardware, choose_hardware, keeping_random_state
from agriuq.inference.optimize import swap_attention
from agriuq.methods.members import prepare
from agriuq.methods.objective import data_loss
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.models.heads import CLASSES
from agriuq.models.table import FAMILIES
from agriuq.seeds import SeedUse, derive_seed

_WIDEST_RATIO = 50


def training_hardware(config: Config, device: str) -> Hardware:
    """Return the device and the precision to train a config with."""
    # On a CPU, the gradient of a strided depthwise convolution is far slower in bf16.
    bf16_pays = None if config.model.family == "lite" else True
    return choose_hardware(device, config.train.precision, bf16_validated=bf16_pays)


def new_model(
    config: Config, report: DatasetReport, run_index: int, heads: Sequence[str] = ()
) -> Model:
    """Build the seeded model of one independent run, with its loss settings and no adapters."""
    torch.manual_seed(derive_seed(config.seed, SeedUse.WEIGHTS, run_index))
    weights = class_weights(config.train, report)
    classes = len(report.dataset.classes)
    model = build_model(config.model, classes, config.task, report.input_spec.channels, heads)
    if config.train.dice and config.task == "segmentation":
        model.class_head.losses["dice"] = config.train.dice
    if weights is not None:
        model.weigh_classes(weights)
    return model


def apply_method(model: Model, config: Config) -> Model:
    """Apply the method to a model in place, which adds its adapters, and return the model."""
    crop = model.fit_side(config.train.crop)
    example = torch.rand(min(2, config.train.batch_size), model.bands, crop, crop)
    prepare(model, config.method, example)
    return model


def move_for_training(model: Model, hardware: Hardware) -> None:
    """Move a model to the device, with the attention that is fastest there."""
    model.to(hardware.device)
    if hardware.device.type == "cpu" and hardware.precision == "bf16":
        swap_attention(model)


@keeping_random_state()
def seconds_per_step(config: Config, report: DatasetReport, hardware: Hardware) -> float:
    """Time a training step on random images. A default checkpoint is not downloaded for that."""
    family = FAMILIES[config.model.family]
    if family.same_without_weights and config.model.weights == family.weights:
        untrained = config.model.model_copy(update={"weights": None})
        config = config.model_copy(update={"model": untrained})
    model = apply_method(new_model(config, report, run_index=0), config)
    move_for_training(model, hardware)
    crop, size = model.fit_side(config.train.crop), config.train.batch_size
    images = hardware.to_device(torch.rand(size, crop, crop, model.bands).permute(0, 3, 1, 2))
    shape = (size, crop, crop) if config.task == "segmentation" else (size,)
    labels = hardware.to_device(torch.zeros(shape, dtype=torch.int64))
    for _ in range(2):  # The first step is slow.
        began = time.perf_counter()
        with hardware.autocast():
            loss = data_loss(model, images, {CLASSES: labels})
        loss.backward()
        loss.item()  # This waits for a GPU.
    return time.perf_counter() - began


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
