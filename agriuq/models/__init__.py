"""The table of model families. Each one keeps the contract in `base.Model`."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import transformers

from agriuq.config import ModelConfig
from agriuq.errors import UserError, suggest

if TYPE_CHECKING:
    from agriuq.models.base import Model


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, Any]
    """Laid under the user's config."""
    full_lr: float
    """The peak rate for pretrained weights when a method trains them all."""


FAMILIES = {
    "vit": Family(
        {
            "model": {"weights": "facebook/dinov2-small"},
            "method": {"blocks": 6},
            "train": {"steps": 700, "crop": 224, "lr": 3e-4, "head_lr": 3e-3},
            "predict": {"tile": 224},
        },
        full_lr=2e-5,
    ),
    "segformer": Family(
        {
            "model": {"weights": "nvidia/segformer-b2-finetuned-ade-512-512"},
            "train": {"steps": 1000, "crop": 256, "lr": 2e-3, "head_lr": 2e-3},
        },
        full_lr=2e-4,
    ),
    "mask2former": Family(
        {
            "model": {"weights": "facebook/mask2former-swin-base-ade-semantic"},
            "train": {"steps": 1000, "crop": 256, "lr": 2e-4, "head_lr": 1e-3},
        },
        full_lr=5e-5,
    ),
    "smp": Family(
        {
            "model": {"weights": "tu-resnet18", "architecture": "unet"},
            "train": {"steps": 1000, "crop": 224, "lr": 2e-3, "head_lr": 3e-3},
        },
        full_lr=1e-3,
    ),
}


def find_family(name: str) -> Family:
    if name not in FAMILIES:
        raise UserError(f"model.family: there is no family {name}. {suggest(name, FAMILIES)}")
    return FAMILIES[name]


def build_model(config: ModelConfig, classes: int) -> "Model":
    """Only the family in use is imported, so the others' libraries need not be there."""
    find_family(config.family)
    family = import_module(f"{__name__}.{config.family}")
    with _quiet_libraries():
        model: Model = family.build(config, classes)
    return model


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their load reports and retry notices would bury our own message about the same thing."""
    before = logging.root.manager.disable
    # Only the bar for reading weights goes; a download keeps its own.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
        transformers.logging.set_tqdm_hook(hook)
