"""The table of model families, and building a model from a config.

Each family is a module of this package, whose `build` returns a `base.Model`.
"""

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
    """The default checkpoint and the default settings of one model family."""

    weights: str
    """The default checkpoint."""
    lr: float
    """The peak learning rate for LoRA factors. Other adapters take a multiple of it."""
    full_lr: float
    """The peak learning rate for pretrained weights in full fine-tuning."""
    segmentation: Mapping[str, Any] | None
    """The config defaults for segmentation, or None for a family without a decoder."""
    classification: Mapping[str, Any] = field(default_factory=dict)
    """The config defaults for classification, where they differ from the common ones."""

    def defaults(self, task: Task) -> RawConfig:
        """Return the family's config defaults for a task, which the user's config overrides."""
        common = {"model": {"weights": self.weights}, "train": {"lr": self.lr, **_VARIATION}}
        if task == "classification":
            return overlay(overlay(common, _CLASSIFICATION), self.classification)
        return overlay(common, self.segmentation or {})


_VARIATION = {"exposure": 1.5, "colour_cast": 0.25, "distortion": 0.1}
"""How far every family's training crops vary in light and sharpness."""
_CLASSIFICATION = {"train": {"steps": 200, "batch_size": 16, "crop": 224, "head_lr": 3e-3}}

FAMILIES = {
    "vit": Family(
        "facebook/dinov2-small",
        lr=3e-4,
        full_lr=1e-5,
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
    "lite": Family(
        "timm/mobilenetv3_large_100.ra_in1k",
        lr=4e-3,
        full_lr=2e-3,
        segmentation={
            "method": {"first_cycle": 0.6},
            "train": {"steps": 1000, "batch_size": 8, "crop": 160, "head_lr": 6e-3, "dice": 1},
        },
    ),
    "hf": Family("microsoft/resnet-50", lr=1e-3, full_lr=1e-4, segmentation=None),
    "timm": Family("resnet18.a1_in1k", lr=2e-3, full_lr=5e-4, segmentation=None),
}


def find_family(name: str, task: Task) -> Family:
    """Return the family with this name, or raise `UserError` if there is none for the task."""
    if name not in FAMILIES:
        raise UserError(f"model.family: there is no family {name}. {suggest(name, FAMILIES)}")
    if task == "segmentation" and FAMILIES[name].segmentation is None:
        raise UserError(
            f"model.family: {name} has no decoder, so it only classifies. To segment, choose "
            "vit, lite, segformer, mask2former, or smp, which takes timm's encoders as tu-NAME."
        )
    return FAMILIES[name]


def classifier_family(weights: str) -> str:
    """Return the name of the family that loads a checkpoint, for a config that names none."""
    if weights.startswith("tu-"):
        return "smp"
    if weights.startswith("timm/") or not ("/" in weights or Path(weights).is_dir()):
        return "timm"
    with _quiet_libraries():
        model_type = PretrainedCheckpoint.open(weights).config.model_type
    if model_type in VIT_TYPES:
        return "vit"
    families = {"timm_wrapper": "timm", "segformer": "segformer", "mask2former": "mask2former"}
    return families.get(model_type, "hf")


def build_model(
    config: ModelConfig,
    classes: int,
    task: Task = "segmentation",
    bands: int = 3,
    student: bool = False,
) -> Model:
    """Build the model that a config describes, with its pretrained weights and a new head.

    A `student` has the extra uncertainty outputs of knowledge distillation. A family's module is
    imported only when it is needed, so the libraries of other families need not be installed.
    """
    find_family(config.family, task)
    family = import_module(f"agriuq.models.{config.family}")
    outputs = classes + UNCERTAINTY_OUTPUTS if student else classes
    with _quiet_libraries():
        model: Model = family.build(config, outputs)
    if task == "classification":
        model = Classifier(model, outputs)
    if bands != 3:
        model.take_bands(bands)
    if student:
        model.is_student = True
        # A student learns from blended maps, so its uncertainty hardly rises at a tile's edge.
        model.overlap = min(model.overlap, 42)
    return model


def copy_checkpoint(config: ModelConfig, folder: Path) -> None:
    """Copy the pretrained checkpoint into a folder, which `model.weights` can then name."""
    assert config.weights
    with _quiet_libraries():
        family = import_module(f"agriuq.models.{config.family}")
        if hasattr(family, "save"):
            family.save(config, folder)
        else:
            PretrainedCheckpoint.open(config.weights).copy(folder)


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Silence the libraries' load reports and retry notices, which would bury our own message."""
    # This hides only the progress bar for reading weights. A download still shows its own.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        with quiet_logging():
            yield
    finally:
        transformers.logging.set_tqdm_hook(hook)
