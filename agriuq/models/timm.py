"""Any model of timm, for classification."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.classifier import EncoderOnlyModel
from agriuq.models.pretrained import loading, require_safetensors

NO_PICKLE = {"hf_hub_filename": "model.safetensors", "url": ""}
"""Overrides for a timm model's `pretrained_cfg`, without which it could fall back on a pickle."""


def reset_batch_norms(encoder: nn.Module) -> None:
    """Reset every BatchNorm of a randomly initialised encoder, so that its gain is 1.

    A random ResNet starts with a gain of 0 on each residual branch, and adapters could not learn
    through that.
    """
    for layer in encoder.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()


def fixed_side(card: dict[str, Any], options: dict[str, Any]) -> int | None:
    """Return the only input side that a network takes, or None if it takes any.

    `card` is the network's `pretrained_cfg`, and `options` is `model.options`.
    """
    fixed = card.get("fixed_input_size") and not options.get("dynamic_img_size")
    return options.get("img_size", card["input_size"][-1]) if fixed else None


def build(config: ModelConfig, classes: int) -> Model:
    """Build the backbone from timm's name for it or from a folder. `classes` is not used."""
    name = (config.weights or config.architecture or "resnet18").removeprefix("timm/")
    folder = Path(config.weights).expanduser() if config.weights else None
    if folder is not None and folder.is_dir():
        require_safetensors(folder, shards=False)
        name = f"local-dir:{folder}"
    pretrained = config.weights is not None
    with loading(config.weights):
        encoder: Any = timm.create_model(
            name, pretrained, pretrained_cfg_overlay=NO_PICKLE, num_classes=0, **config.options
        )
    card = encoder.pretrained_cfg
    if pretrained:
        origin = PretrainedInfo(("encoder",), card["mean"], card["std"])
    else:
        reset_batch_norms(encoder)
        origin = PretrainedInfo()
    return EncoderOnlyModel(encoder, origin, fixed_side(card, config.options))


def save(config: ModelConfig, folder: Path) -> None:
    """Write the pretrained backbone into a folder, in timm's own format."""
    timm.models.save_for_hf(build(config, 2).encoder, str(folder), safe_serialization=True)
