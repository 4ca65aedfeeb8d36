"""Knowledge distillation: choosing a student's config, and training it on soft labels."""

from pathlib import Path

from agriuq.config.parsing import (
    Overrides,
    RawConfig,
    apply_overrides,
    flatten,
    is_within,
    overlay,
    validate,
)
from agriuq.config.schema import MAX_SIDE, Config
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor
from agriuq.methods.defaults import resolve
from agriuq.run.data import reconfigure
from agriuq.run.saved_run import Run
from agriuq.training.distillation.soft_labels import DistillationDataset
from agriuq.training.train import train

_SMALL_UNET = {"options": {"encoder_depth": 4, "decoder_channels": [64, 32, 16, 16]}}
_HARD_LABEL_KEYS = "class_weights", "rare_sampling", "loss", "dice"
_LABELLED_BATCH_KEYS = "augmentation", "cutmix", "whole_images"
_NOT_FOR_STUDENTS = (
    "task",
    "method",
    "data.scale",
    "train.centres",
    *(f"train.{key}" for key in _HARD_LABEL_KEYS + _LABELLED_BATCH_KEYS),
)
_LORA_KEYS = {"rank", "alpha", "targets", "target_modules", "full_modules", "blocks"}


def distill(
    soft_labels: DistillationDataset,
    out: Path,
    overrides: Overrides,
    resume: bool,
    device: str,
    weights: str | None,
) -> Run:
    """Train a student into `out` on an ensemble teacher's soft labels, and return its run."""
    teacher = soft_labels.teacher
    if teacher.backend.member_count == 1:
        raise UserError(
            f"{teacher.run.path} has one member, so there is no disagreement to learn. "
            "Distil an ensemble."
        )
    config = student_config(teacher, overrides, weights)
    # The data is the teacher's, so it counts as the user's choice too.
    chosen = apply_overrides(config.model_dump(include={"task", "seed", "data"}), overrides)
    return train(config, out, resume, device, soft_labels, user_keys=flatten(chosen))


def student_config(teacher: Predictor, overrides: Overrides, weights: str | None) -> Config:
    """Return the student's config: the teacher's data, a small model, and the overrides.

    `weights` is the folder of the teacher's backbone, if it has moved since training.
    """
    for key, _ in overrides:
        if is_within(key, _NOT_FOR_STUDENTS):
            raise UserError(
                f"--set {key} does not apply to a student, which is one network that learns from "
                "its teacher. Set model.*, train.*, predict.*, data.root or seed."
            )
    config = reconfigure(teacher.run)
    data = config.data.model_dump(mode="json")
    if config.data.split_seed is None:
        data["split_seed"] = config.seed
    settings: RawConfig = {"task": config.task, "seed": config.seed, "data": data}
    model = validate(apply_overrides(settings, overrides), "--set").model
    family = model.family
    steps = 3 * teacher.run.manifest.members[-1].step
    if config.task == "segmentation" and (family == "lite" or not model.model_fields_set):
        lite = overlay(_small_network(config, steps), {"model": {"family": "lite"}})
        if teacher.run.manifest.centres and config.model.family == "lite":
            lite["train"] |= config.train.model_dump(include={"crop", "batch_size"})
        return resolve(apply_overrides(overlay(settings, lite), overrides), "--set")
    settings["train"] = {"dice": 0}
    keeps_vit = config.model.family == family == "vit"
    defaults = _coarse_vit(config, steps, weights) if keeps_vit else _small_network(config, steps)
    if config.task == "classification":
        defaults["train"]["crop"] = teacher.settings.tile
    settings = apply_overrides(overlay(settings, defaults), overrides)
    student = resolve(settings, "--set")
    if (student.model.architecture, student.model.options) == ("unet", {}):
        return resolve(overlay(settings, {"model": _SMALL_UNET}), "--set")
    return student


def _coarse_vit(teacher: Config, steps: int, weights: str | None) -> RawConfig:
    """Return the settings of a ViT student with the teacher's backbone and larger patches.

    It saves time by seeing fewer patches and keeps all its blocks, since a truncated ViT mistakes
    weed for crop.
    """
    lora = teacher.method.model_dump(include=_LORA_KEYS)
    model = {"weights": weights or teacher.model.weights, "shrink": 1.5}
    # A view of 224 pixels becomes 252, or 12 of the larger patches.
    crop = min(teacher.train.crop * 9 // 8, MAX_SIDE)
    # A student learns from crops, so it cannot take over a tile that holds a whole image.
    tile = crop if teacher.train.whole_images else min(teacher.predict.tile * 9 // 8, MAX_SIDE)
    return {
        "model": teacher.model.model_dump() | model,
        "method": {
            "name": "lora",
            "dropout": 0,
            **(lora if teacher.method.name == "st_lora" else {}),
        },
        "train": {"steps": min(steps, 1500), "crop": crop, "head_lr": 2e-3},
        "predict": {"tile": tile},
    }


def _small_network(teacher: Config, steps: int) -> RawConfig:
    """Return the settings of a single small network: `smp` for segmentation, or else `timm`."""
    model: RawConfig = {"family": "smp" if teacher.task == "segmentation" else "timm"}
    if teacher.model.weights is None:  # The teacher needed no download, so neither does this.
        model["weights"] = None
    return {"model": model, "method": {"name": "single"}, "train": {"steps": min(steps, 2000)}}
