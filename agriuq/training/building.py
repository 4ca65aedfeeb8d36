"""Building the model that training starts with, and timing a step of it."""

import copy
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import Config, MethodConfig, TrainConfig
from agriuq.datasets.check.checks import DatasetReport
from agriuq.errors import UserError, first_line, suggest
from agriuq.hardware import Hardware, choose_hardware, is_out_of_memory, keeping_random_state
from agriuq.inference.optimize import swap_attention
from agriuq.methods.adapters.core import Noise, OwnWeights, adapters_in
from agriuq.methods.members import prepare
from agriuq.methods.objective import data_loss, draw, mean_prediction, penalty
from agriuq.methods.roles import full_modules
from agriuq.methods.table import METHODS, find_method
from agriuq.models.base import Model
from agriuq.models.families import build_model
from agriuq.models.heads import CLASSES, LOSSES
from agriuq.models.losses import UserLoss
from agriuq.models.table import FAMILIES
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.centres import centre_sigmas

_WIDEST_RATIO = 50
_TRIAL_SIDE = 64


def training_hardware(config: Config, device: str) -> Hardware:
    """Return the device and the precision to train a config with."""
    # On a CPU, the gradient of a strided depthwise convolution is far slower in bf16.
    bf16_pays = None if config.model.family == "lite" else True
    return choose_hardware(device, config.train.precision, bf16_validated=bf16_pays)


def check_loss(config: Config) -> None:
    """Raise `UserError` for a loss that is not known, or that the task cannot use."""
    LOSSES.choose(config.train.loss, "train.loss")
    if config.train.loss == "dice" and config.task == "classification":
        raise UserError("train.loss: dice is for segmentation. Remove it.")


def new_model(
    config: Config, report: DatasetReport, run_index: int, heads: Sequence[str] = ()
) -> Model:
    """Build the seeded model of one independent run, with its loss settings and no adapters."""
    # Runs that train only adapters share their frozen weights, which may be random.
    shares_weights = run_index > 0 and not find_method(config.method.name).trains_all
    torch.manual_seed(derive_seed(config.seed, SeedUse.WEIGHTS, 0 if shares_weights else run_index))
    weights = class_weights(config.train, report)
    classes = len(report.dataset.classes)
    sigmas = list(centre_sigmas(config.train, report.dataset.classes).values())
    bands = report.input_spec.channels
    model = build_model(config.model, classes, config.task, bands, heads, sigmas)
    if shares_weights:
        torch.manual_seed(derive_seed(config.seed, SeedUse.WEIGHTS, run_index))
    _set_losses(model, config, weights)
    return model


def _set_losses(model: Model, config: Config, weights: Tensor | None) -> None:
    """Give a model `train.loss`, with `train.dice` times the Dice loss beside it."""
    train, segments = config.train, config.task == "segmentation"
    check_loss(config)
    if train.loss != "cross_entropy" and type(model).loss is not Model.loss:
        raise UserError(
            f"train.loss: the family {config.model.family} has a loss of its own, on its queries. "
            "Remove train.loss, or choose another family."
        )
    loss = LOSSES[train.loss]
    if isinstance(loss, UserLoss):
        loss.check(model.class_head.channels, segments, weights)
    losses = {train.loss: 1.0}
    if train.dice and segments:
        losses["dice"] = losses.get("dice", 0) + train.dice
    model.class_head.losses = losses
    if weights is not None:
        model.weigh_classes(weights)


def apply_method(model: Model, config: Config) -> Model:
    """Apply the method to a model in place, which adds its adapters, and return the model.

    Where the network or the method is a plugin, a trial step must show that the two suit.
    """
    crop = model.fit_side(config.train.crop)
    example = torch.rand(min(2, config.train.batch_size), model.bands, crop, crop)
    family, name = config.model.family, config.method.name
    if not (FAMILIES.is_plugin(family) or METHODS.is_plugin(name)):
        prepare(model, config.method, example)
        return model
    untouched = copy.deepcopy(model)
    if problem := _try_method(model, config.method, example):
        side = model.fit_side(min(crop, _TRIAL_SIDE))
        suited = [
            other
            for other in METHODS
            if other != name
            and not _try_method(
                copy.deepcopy(untouched), _default_config(other), example[..., :side, :side]
            )
        ]
        others = f" These methods suit it: {', '.join(suited)}." if suited else ""
        raise UserError(
            f"method.name: {name} does not suit the network {family}. {problem}{others}"
        )
    return model


def _default_config(name: str) -> MethodConfig:
    method = find_method(name)
    return MethodConfig(name=name, **{**method.defaults.get("method", {}), **method.fixed})


def _try_method(model: Model, config: MethodConfig, example: Tensor) -> str | None:
    """Apply a method to a model, try a step on a copy, and return what stands in its way."""
    method = find_method(config.name)
    frozen = {*model.kept_frozen(method.trains_all or config.from_scratch)}
    frozen -= {p for module in full_modules(model, config) for p in module.parameters()}
    try:
        prepare(model, config, example)
        for parameter in frozen:
            parameter.requires_grad_(False)
        adapters = [layer for layer in adapters_in(model) if not isinstance(layer, OwnWeights)]
        if method.adapter and not adapters:
            return (
                "It adapts nn.Linear and nn.Conv2d layers, and finds none before the class layer "
                "among its method.targets and method.blocks."
            )
        return _trial_step(copy.deepcopy(model), example)
    except UserError as error:
        return str(error)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return f"A trial step fails ({type(error).__name__}: {first_line(error)})."


def _trial_step(model: Model, images: Tensor) -> str | None:
    """Take a gradient and a prediction, and return any problem that raises no error."""
    draw(model, Noise())
    mean_prediction(model, images).square().sum().backward()
    for adapter in adapters_in(model):
        trained = [p for p in adapter.parameters() if p.requires_grad]
        if trained and all(p.grad is None for p in trained):
            return (
                "An adapter gets no gradient. The network must reach each layer by its attribute, "
                "and not through a plain list."
            )
    with torch.no_grad():
        mean_prediction(model.eval(), images)
    return None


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
    sides: Sequence[int] = config.train.crop, config.train.crop
    if config.train.whole_images:
        sides = report.splits["train"][0].load_resampled().valid.shape
    sides, size = [model.fit_side(side) for side in sides], config.train.batch_size
    images = hardware.to_device(torch.rand(size, *sides, model.bands).permute(0, 3, 1, 2))
    shape = (size, *sides) if config.task == "segmentation" else (size,)
    labels = hardware.to_device(torch.zeros(shape, dtype=torch.int64))
    for _ in range(2):  # The first step is slow.
        began = time.perf_counter()
        draw(model, Noise())
        with hardware.autocast():
            loss = data_loss(model, images, {CLASSES: labels})
        (loss + penalty(model)).backward()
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
