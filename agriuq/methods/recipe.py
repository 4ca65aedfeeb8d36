"""Completing a user's settings with the defaults of their model family and method."""

from collections.abc import Mapping
from typing import Any

from agriuq.config import Config
from agriuq.methods import find_method
from agriuq.models import find_family
from agriuq.settings import overlay, validate


def resolve(settings: Mapping[str, Any], source: object = "the config") -> Config:
    typed = validate(settings, source)
    family, method = find_family(typed.model.family), find_method(typed.method.name)
    defaults = overlay(family.defaults, {"method": method.defaults})
    if method.adapter is None:
        defaults = overlay(defaults, {"train": {"lr": family.full_lr}})
    if "epochs" in typed.train.model_fields_set:
        defaults = overlay(defaults, {"train": {"steps": None}})
    resolved = overlay(defaults, typed.model_dump(mode="json", exclude_unset=True))
    return validate(overlay(resolved, {"method": method.fixed}), source)
