"""The table of model families. Each one keeps the contract in `base.Model`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import transformers

from agriuq.config.parsing import RawConfig, overlay
from agriuq.config.schema import ModelConfig, Task
from agriuq.environment import quiet_logging
from agriuq.errors import UserError, suggest
from agriuq.models.base import Model
from agriuq.models.classifier import Classifier
from agriuq.models.pretrained import PretrainedCheckpoint
from agriuq.models.student import UNCERTAINTY_OUTPUTS
from agriuq.models.vit import VIT_TYPES


@dataclass(frozen=True)
class Family:
    weights: str
    lr: float
    """The peak rate for LoRA factors. Other adapters take a multiple of it."""
    full_lr: float
    """The peak rate for pretrained weights when a method trains them all."""
    segmentation: Mapping[str, Any] | None
    """Defaults for the task; None in a family without a decoder."""
    classification: Mapping[str, Any] = field(default_factory=dict)

    def defaults(self, task: Task) -> RawConfig:
        """Laid under the user's config."""
        common = {"model": {"weights": self.weights}, "train": {"lr": self.lr}}
        if task == "classification":
            return overlay(overlay(common, _CLASSIFICATION), self.classification)
        return overlay(common, self.segmentation or {})


_CLASSIFICATION = {"train": {"steps": 200, "batch_size": 16, "crop": 224, "head_lr": 3e-3}}

FAMILIES = {
    "vit": Family(
        "facebook/dinov2-small",
        lr=3e-4,
        full_lr=1e-5,
        segmentation={
            "method": {"blocks": 4},
            "train": {"steps": 700, "crop": 224, "head_lr": 3e-3, "dice": 1, "exposure": 1.5},
            "predict": {"tile": 224},
        },
        classification={
            "method": {"blocks": 6},
            "train": {"batch_size": 8, "crop": 168, "lr": 2e-3},
        },
    ),
    "segformer": Family(
        "nvidia/segformer-b2-finetuned-ade-512-512",
        lr=2e-3,
        full_lr=2e-4,
        segmentation={"train": {"steps": 1000, "crop": 256, "head_lr": 2e-3}},
    ),
    "mask2former": Family(
        "facebook/mask2former-swin-base-ade-semantic",
        lr=2e-4,
        full_lr=5e-5,
        segmentation={"train": {"steps": 1000, "crop": 256, "head_lr": 1e-3}},
    ),
    "smp": Family(
        "tu-resnet18",
        lr=2e-3,
        full_lr=1e-3,
        segmentation={
            "model": {"architecture": "unet"},
            "train": {"steps": 1000, "crop": 224, "head_lr": 3e-3},
        },
    ),
    "hf": Family("microsoft/resnet-50", lr=1e-3, full_lr=1e-4, segmentation=None),
    "timm": Family("resnet18.a1_in1k", lr=2e-3, full_lr=5e-4, segmentation=None),
}


def find_family(name: str, task: Task) -> Family:
    if name not in FAMILIES:
        raise UserError(f"model.family: there is no family {name}. {suggest(name, FAMILIES)}")
    if task == "segmentation" and FAMILIES[name].segmentation is None:
        raise UserError(
            f"model.family: {name} has no decoder, so it only classifies. To segment, choose "
            "vit, segformer, mask2former, or smp, which takes timm's encoders as tu-NAME."
        )
    return FAMILIES[name]


def classifier_family(weights: str) -> str:
    """The family that takes a checkpoint, for a config that names none."""
    if weights.startswith("tu-"):
        return "smp"
    if weights.startswith("timm/") or not ("/" in weights or Path(weights).is_dir()):
        return "timm"
    with _quiet_libraries():
        kind = PretrainedCheckpoint.open(weights).config.model_type
    special = {"timm_wrapper": "timm", "segformer": "segformer", "mask2former": "mask2former"}
    return "vit" if kind in VIT_TYPES else special.get(kind, "hf")


def build_model(
    config: ModelConfig,
    classes: int,
    task: Task = "segmentation",
    bands: int = 3,
    student: bool = False,
) -> Model:
    """Only the family in use is imported, so the others' libraries need not be there."""
    find_family(config.family, task)
    family = import_module(f"agriuq.models.{config.family}")
    classes += UNCERTAINTY_OUTPUTS * student
    with _quiet_libraries():
        model: Model = family.build(config, classes)
    if task == "classification":
        model = Classifier(model, classes)
    if bands != 3:
        model.take_bands(bands)
    if student:
        # It learnt blended maps, so its uncertainty hardly rises at a tile's edge.
        model.is_student, model.overlap = True, min(model.overlap, 42)
    return model


def copy_checkpoint(config: ModelConfig, folder: Path) -> None:
    """Into a folder that `model.weights` can name."""
    assert config.weights
    with _quiet_libraries():
        if save := getattr(import_module(f"agriuq.models.{config.family}"), "save", None):
            save(config, folder)
        else:
            PretrainedCheckpoint.open(config.weights).copy(folder)


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their load reports and retry notices would bury our own message about the same thing."""
    # Only the bar for reading weights goes; a download keeps its own.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        with quiet_logging():
            yield
    finally:
        transformers.logging.set_tqdm_hook(hook)
