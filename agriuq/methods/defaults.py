"""Completing a user's settings with the defaults of their task, model family and method."""

from collections.abc import Mapping
from typing import Any

from agriuq.config.parsing import RawConfig, overlay, validate
from agriuq.config.schema import Config, Task
from agriuq.errors import UserError
from agriuq.methods.table import count_sets, find_method
from agriuq.models.families import classifier_family, find_family

_CLASS_FOLDERS = "class_folders"
_SCRATCH_LR = 1e-3


def resolve(settings: Mapping[str, Any], source: object = "the config") -> Config:
    typed = validate(settings, source)
    method = find_method(typed.method.name)
    resolved = overlay(_defaults(typed), typed.model_dump(mode="json", exclude_unset=True))
    fixed = {**method.fixed} if method.bayesian else {**method.fixed, "from_scratch": False}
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
    count_sets(config.method)
    return config


def _defaults(typed: Config) -> RawConfig:
    task, model, method = _task(typed), typed.model, find_method(typed.method.name)
    name = model.family
    if task == "classification" and "family" not in model.model_fields_set and model.weights:
        name = classifier_family(model.weights)
    family = find_family(name, task)
    defaults = overlay(family.defaults(task), method.defaults)
    train = defaults["train"]
    lr = min(method.lr * (family.full_lr if method.trains_all else train["lr"]), method.highest_lr)
    if "weights" in model.model_fields_set and model.weights is None:
        lr = _SCRATCH_LR if method.trains_all or method.bayesian else lr
        if method.bayesian:
            defaults = overlay(defaults, {"method": {"from_scratch": True, "blocks": None}})
    by_epochs = "epochs" in typed.train.model_fields_set
    derived = {
        "task": task,
        "data": {"format": _CLASS_FOLDERS} if task == "classification" else {},
        "model": {"family": name},
        "train": {
            "lr": float(f"{lr:.2g}"),
            "steps": None if by_epochs else round(method.steps * train["steps"]),
        },
    }
    return overlay(defaults, derived)


def _task(typed: Config) -> Task:
    """As stated, or else as the format of the labels implies."""
    implied = typed.data.task
    if "task" not in typed.model_fields_set:
        return implied
    if "format" in typed.data.model_fields_set and typed.task != implied:
        raise UserError(
            f"task is {typed.task}, but the data.format {typed.data.format} holds labels for "
            f"{implied}. Change one of the two; classification takes {_CLASS_FOLDERS}."
        )
    return typed.task
