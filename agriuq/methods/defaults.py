"""Completing a user's settings with the defaults of their task, model family and method."""

from collections.abc import Mapping
from typing import Any

from agriuq.config.parsing import RawConfig, overlay, validate
from agriuq.config.schema import NO_AUGMENTATION, Config, Task, TrainConfig, widest_overlap
from agriuq.errors import UserError
from agriuq.methods.table import count_sets, find_method
from agriuq.models.families import classifier_family
from agriuq.models.table import find_family

_CLASS_FOLDERS = "class_folders"
_COUNTING_FAMILY = "lite"
"""The default with `data.points`, since seedlings are small beside a transformer's patches."""
_SCRATCH_LR = 1e-3
VARIATION_KEYS = "exposure", "colour_cast", "distortion"
"""The keys of `train` that vary the light, whose defaults `train.augmentation` replaces."""
_SMALL_TILE, _MAX_TILE_VALUES = 256, 2**24


def resolve(settings: Mapping[str, Any], source: object = "the config") -> Config:
    """Validate a user's settings, and return the full config with every default filled in.

    From lowest to highest, the precedence is: the model family's defaults, the method's defaults,
    the user's settings, and the keys that the method fixes. `source` names the settings in errors.
    """
    user_config = validate(settings, source)
    method = find_method(user_config.method.name)
    user_keys = user_config.model_dump(mode="json", exclude_unset=True)
    resolved = overlay(_defaults(user_config), user_keys)
    fixed = dict(method.fixed)
    if not method.bayesian:
        fixed["from_scratch"] = False
    config = validate(overlay(resolved, {"method": fixed}), source)
    if config.method.from_scratch and config.model.weights:
        raise UserError(
            f"method.from_scratch would throw away the weights of {config.model.weights}. "
            "Remove it, or set model.weights to null."
        )
    if config.model.shrink != 1 and config.model.family != "vit":
        raise UserError(
            f"model.shrink is for the family vit, not {config.model.family}. Remove it."
        )
    if config.task == "classification" and config.data.scale is not None:
        raise UserError(
            "data.scale is for segmentation, since a classifier resizes each photo to train.crop. "
            "Remove it."
        )
    _check_training(config.train, config.task)
    count_sets(config.method)  # Raises if the members do not divide among the adapters.
    return config


def _check_training(train: TrainConfig, task: Task) -> None:
    """Raise `UserError` if keys of `train` contradict each other or the task."""
    for key in ("whole_images", "cutmix", "centres") if task == "classification" else ():
        if getattr(train, key):
            raise UserError(f"train.{key} is for segmentation. Remove it.")
    for key in (*VARIATION_KEYS, "cutmix") if train.augmentation == [NO_AUGMENTATION] else ():
        if getattr(train, key):
            raise UserError(
                f"train.augmentation is none, but train.{key}={getattr(train, key):g} would alter "
                f"the images. Set train.{key}=0, or name a policy."
            )
    lowest_peak = min(train.lr, train.head_lr)
    if train.min_lr and train.min_lr > lowest_peak:
        raise UserError(
            f"train.min_lr={train.min_lr:g} is above the peak learning rate of {lowest_peak:g}. "
            "Keep it to train.lr and train.head_lr, or below."
        )


def with_affordable_tile(config: Config, classes: int) -> Config:
    """Return the config with its tile halved for as long as the members' outputs are too large."""
    tile = config.predict.tile
    while tile > _SMALL_TILE and config.method.members * classes * tile**2 > _MAX_TILE_VALUES:
        tile //= 2
    if config.predict.overlap is not None and config.predict.overlap > widest_overlap(tile):
        return config
    return config.model_copy(update={"predict": config.predict.model_copy(update={"tile": tile})})


def _defaults(user_config: Config) -> RawConfig:
    """Return the defaults of the config's task, model family and method."""
    task = _task(user_config)
    model = user_config.model
    method = find_method(user_config.method.name)
    family_name = model.family
    if task == "classification" and "family" not in model.model_fields_set and model.weights:
        family_name = classifier_family(model.weights)
    if user_config.data.points and not model.model_fields_set:
        family_name = _COUNTING_FAMILY
    family = find_family(family_name, task)
    defaults = overlay(family.defaults(task), method.defaults)
    train = defaults["train"]
    family_lr = family.full_lr if method.trains_all else train["lr"]
    lr = min(method.lr * family_lr, method.highest_lr)
    if "weights" in model.model_fields_set and model.weights is None:
        if method.trains_all or method.bayesian:
            lr = _SCRATCH_LR
        if method.bayesian:
            defaults = overlay(defaults, {"method": {"from_scratch": True, "blocks": None}})
    if user_config.train.augmentation:
        defaults = overlay(defaults, {"train": dict.fromkeys(VARIATION_KEYS, 0)})
    by_epochs = "epochs" in user_config.train.model_fields_set or user_config.train.restart_epochs
    derived = {
        "task": task,
        "data": {"format": _CLASS_FOLDERS} if task == "classification" else {"scale": "auto"},
        "model": {"family": family_name},
        "train": {
            "centres": None if task == "classification" else "auto",
            "lr": float(f"{lr:.2g}"),
            "steps": None if by_epochs else round(method.steps * train["steps"]),
        },
    }
    return overlay(defaults, derived)


def _task(user_config: Config) -> Task:
    """Return the task that the config states, or else the one that its label format implies."""
    implied = user_config.data.task
    if "task" not in user_config.model_fields_set:
        return implied
    if "format" in user_config.data.model_fields_set and user_config.task != implied:
        raise UserError(
            f"task is {user_config.task}, but the data.format {user_config.data.format} "
            f"holds labels for {implied}. "
            f"Change one of the two; classification takes {_CLASS_FOLDERS}."
        )
    return user_config.task
