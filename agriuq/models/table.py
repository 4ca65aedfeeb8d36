"""The table of model families. It can be read without importing torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from agriuq.config.parsing import RawConfig, overlay
from agriuq.config.schema import ModelConfig, Task
from agriuq.errors import UserError
from agriuq.registry import Registry

if TYPE_CHECKING:
    from agriuq.models.base import Model


def _lazy(function: str) -> Callable[..., Any]:
    """Return `module:function` of this package, whose libraries are imported at its first call."""
    return lambda *arguments: resolve_name(f"agriuq.models.{function}")(*arguments)


@dataclass(frozen=True)
class Family:
    """One model family: how it is built, what it can do, and its default settings."""

    build: Callable[..., "Model"]
    """The function from a config and the number of output channels to a model."""
    weights: str | None
    """The default checkpoint."""
    lr: float
    """The peak learning rate for LoRA factors. Other adapters take a multiple of it."""
    full_lr: float
    """The peak learning rate for pretrained weights in full fine-tuning."""
    segmentation: Mapping[str, Any] | None
    """The config defaults for segmentation, or None for a family without a decoder."""
    classification: Mapping[str, Any] = field(default_factory=dict)
    """The config defaults for classification, where they differ from the common ones."""
    save: Callable[[ModelConfig, Path], None] = field(default=_lazy("pretrained:save"))
    """The function that copies the pretrained checkpoint into a folder."""
    compiles: bool = False
    """Whether one traced graph serves tiles of any size, which the compiled back end needs."""
    same_without_weights: bool = False
    """Whether its model with random weights is that of its default checkpoint."""
    is_plain: bool = False
    """Whether it is a user's whole network, whose `build` also takes the task and the bands."""

    def defaults(self, task: Task) -> RawConfig:
        """Return the family's config defaults for a task, which the user's config overrides."""
        common = {"model": {"weights": self.weights}, "train": {"lr": self.lr, **_VARIATION}}
        if task == "classification":
            return overlay(overlay(common, _CLASSIFICATION), self.classification)
        return overlay(common, self.segmentation or {})


_VARIATION = {"exposure": 1.5, "colour_cast": 0.25, "distortion": 0.1}
"""How far every family's training crops vary in light and sharpness."""
_CLASSIFICATION = {"train": {"steps": 200, "batch_size": 16, "crop": 224, "head_lr": 3e-3}}

_BUILT_IN = {
    "vit": Family(
        _lazy("vit:build"),
        "facebook/dinov2-small",
        lr=3e-4,
        full_lr=1e-5,
        compiles=True,
        same_without_weights=True,
        segmentation={
            "method": {"blocks": 4, "first_cycle": 0.6},
            "train": {"steps": 700, "crop": 224, "head_lr": 3e-3, "dice": 1},
            "predict": {"tile": 224, "overlap_share": 3 / 16},
        },
        classification={
            "method": {"blocks": 6},
            "train": {"batch_size": 8, "crop": 168, "lr": 2e-3},
        },
    ),
    "segformer": Family(
        _lazy("segformer:build"),
        "nvidia/segformer-b2-finetuned-ade-512-512",
        lr=2e-3,
        full_lr=2e-4,
        compiles=True,
        segmentation={"train": {"steps": 1000, "crop": 256, "head_lr": 2e-3}},
    ),
    "mask2former": Family(
        _lazy("mask2former:build"),
        "facebook/mask2former-swin-base-ade-semantic",
        lr=2e-4,
        full_lr=5e-5,
        segmentation={"train": {"steps": 1000, "crop": 256, "head_lr": 1e-3}},
    ),
    "eomt": Family(
        _lazy("eomt:build"),
        "tue-mps/ade20k_semantic_eomt_large_512",
        lr=2e-4,
        full_lr=1e-5,
        segmentation={"train": {"steps": 1000, "crop": 512, "batch_size": 2, "head_lr": 1e-3}},
    ),
    "smp": Family(
        _lazy("smp:build"),
        "tu-resnet18",
        lr=2e-3,
        full_lr=1e-3,
        save=_lazy("smp:save"),
        compiles=True,
        same_without_weights=True,
        segmentation={
            "model": {"architecture": "unet"},
            "train": {"steps": 1000, "crop": 224, "head_lr": 3e-3},
        },
    ),
    "lite": Family(
        _lazy("lite:build"),
        "timm/mobilenetv3_large_100.ra_in1k",
        lr=4e-3,
        full_lr=2e-3,
        save=_lazy("timm:save"),
        compiles=True,
        same_without_weights=True,
        segmentation={
            "method": {"first_cycle": 0.6},
            "train": {"steps": 1000, "batch_size": 8, "crop": 160, "head_lr": 6e-3, "dice": 1},
        },
    ),
    "hf": Family(
        _lazy("hf:build"), "microsoft/resnet-50", lr=1e-3, full_lr=1e-4, segmentation=None
    ),
    "timm": Family(
        _lazy("timm:build"),
        "resnet18.a1_in1k",
        lr=2e-3,
        full_lr=5e-4,
        segmentation=None,
        save=_lazy("timm:save"),
    ),
}
FAMILIES = Registry("family", _BUILT_IN)


def plain_family(build: Callable[..., Any], side: int | None) -> Family:
    """Return the row for a user's network, from the arguments of `agriuq.register_model`."""
    return Family(
        partial(_lazy("plain:build_plain"), build, side),
        weights=None,
        lr=4e-3,
        full_lr=2e-3,
        is_plain=True,
        segmentation={
            "method": {"first_cycle": 0.6},
            "train": {"steps": 1000, "batch_size": 8, "crop": 160, "head_lr": 6e-3, "dice": 1},
        },
    )


def family_names(suits: Callable[[Family], object]) -> str:
    """Return the names of the families that pass a test, for a message."""
    return ", ".join(name for name, family in FAMILIES.items() if suits(family))


def find_family(name: str, task: Task) -> Family:
    """Return the family with this name, or raise `UserError` unless it suits the task."""
    family = FAMILIES.choose(name, "model.family")
    if task == "segmentation" and family.segmentation is None:
        others = family_names(lambda other: other.segmentation is not None)
        raise UserError(
            f"model.family: {name} has no decoder, so it only classifies. To segment, choose one "
            f"of {others}. smp takes timm's encoders as tu-NAME."
        )
    return family
