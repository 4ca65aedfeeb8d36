"""Any model of timm, for classification."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.classifier import EncoderOnlyModel
from agriuq.models.pretrained import loading

NO_PICKLE = {"hf_hub_filename": "model.safetensors", "url": ""}
"""Laid over a model's card, or timm would fall back on a pickle."""


def open_branches(encoder: nn.Module) -> None:
    """A random ResNet starts with its residual branches shut, and adapters cannot open them."""
    for layer in encoder.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()


def fixed_side(card: dict[str, Any], options: dict[str, Any]) -> int | None:
    """The one size that a network takes, if it takes no other."""
    fixed = card.get("fixed_input_size") and not options.get("dynamic_img_size")
    return options.get("img_size", card["input_size"][-1]) if fixed else None


def build(config: ModelConfig, classes: int) -> Model:
    name = (config.weights or config.architecture or "resnet18").removeprefix("timm/")
    if config.weights and (folder := Path(config.weights).expanduser()).is_dir():
        if not (folder / "model.safetensors").is_file():
            raise UserError(f"model.weights: {folder} has no model.safetensors. Save it as that.")
        name = f"local-dir:{folder}"
    pretrained = config.weights is not None
    with loading(config.weights):
        encoder: Any = timm.create_model(
            name, pretrained, pretrained_cfg_overlay=NO_PICKLE, num_classes=0, **config.options
        )
    card = encoder.pretrained_cfg
    if not pretrained:
        open_branches(encoder)
    origin = (
        PretrainedInfo(("encoder",), card["mean"], card["std"]) if pretrained else PretrainedInfo()
    )
    return EncoderOnlyModel(encoder, origin, fixed_side(card, config.options))


def save(config: ModelConfig, folder: Path) -> None:
    timm.models.save_for_hf(build(config, 2).encoder, str(folder), safe_serialization=True)
