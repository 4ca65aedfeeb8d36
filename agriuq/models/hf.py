"""Any image backbone of transformers, such as ResNet, Swin or ConvNeXt, for classification."""

from typing import Any

import transformers
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.classifier import EncoderOnlyModel
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options


class TransformersEncoder(EncoderOnlyModel):
    """An image backbone of transformers, as the trunk of a classifier."""

    def run_stage(self, stage: nn.Module, x: Tensor) -> Any:
        """Run the backbone, and return its pooled output, its mean token or its last map."""
        output = stage(pixel_values=x)
        pooled = output.get("pooler_output")
        if pooled is not None:
            return pooled
        hidden = output.last_hidden_state
        return hidden.mean(1) if hidden.ndim == 3 else hidden


def build(config: ModelConfig, classes: int) -> Model:
    """Build the backbone from a checkpoint, or with random weights. `classes` is not used."""
    if config.weights is None:
        with loading(None):
            architecture = transformers.AutoConfig.for_model(config.architecture or "resnet")
            encoder = transformers.AutoModel.from_config(with_options(architecture, config.options))
        origin = PretrainedInfo()
    else:
        checkpoint = PretrainedCheckpoint.open(config.weights)
        with_options(checkpoint.config, config.options)
        encoder, has_pooler = checkpoint.load(transformers.AutoModel, optional=("pooler.",))
        if not has_pooler:
            encoder.pooler = None
        origin = checkpoint.origin("encoder")
    # Absolute position embeddings fit one input size. Window attention and convolutions take any.
    has_positions = any("position_embed" in name for name, _ in encoder.named_parameters())
    side = getattr(encoder.config, "image_size", None) if has_positions else None
    return TransformersEncoder(encoder, origin, side if isinstance(side, int) else None)
