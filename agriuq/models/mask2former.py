"""Mask2Former (Cheng et al., 2022), from a whole checkpoint or over a Swin or ResNet backbone."""

from typing import Any

import transformers
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.layers import linears
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options
from agriuq.models.query_masks import QueryMaskModel, QueryOutputs

_NOT_NEEDED = ("criterion.", "swin.layernorm.")
"""Weights that a checkpoint may lack. Swin's last norm is unused, and new in transformers 5."""


class Mask2Former(QueryMaskModel):
    """Mask2Former, whose queries pass through a transformer decoder over a pixel decoder."""

    decoder: Any

    def __init__(self, network: Any, classes: int, origin: PretrainedInfo) -> None:
        config = network.config
        pixel_level = network.model.pixel_level_module
        decoder = nn.ModuleDict(
            {"pixels": pixel_level.decoder, "queries": network.model.transformer_module}
        )
        classifier = nn.Linear(config.hidden_dim, classes + 1)
        super().__init__(
            pixel_level.encoder,
            decoder,
            classifier,
            origin,
            multiple=32,
            network=network,
            mask_width=config.mask_feature_size,
        )
        self.supervise_every_layer = config.use_auxiliary_loss
        self.has_thin_groups = config.feature_size == 32

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the padded size, widened where GroupNorm would get a single value.

        GroupNorm needs two values, which a group of one channel on a 1 × 1 map does not have.
        """
        size = super().padded_size(height, width)
        return (32, 64) if self.has_thin_groups and size == (32, 32) else size

    def run_stage(self, stage: nn.Module, x: Tensor) -> Any:
        """Run the backbone, and return its feature map at each stride."""
        return stage(x).feature_maps

    def last_layer(self) -> nn.Module:
        """Return the mask projection, whose input is the final features of each pixel.

        The head does not serve here, because it classifies queries and not pixels.
        """
        layer: nn.Module = self.decoder.pixels.mask_projection
        return layer

    def decoder_targets(self) -> list[nn.Module]:
        """Return each query layer's self-attention q, k and v, and its two feed-forward layers."""
        targets = []
        for layer in self.decoder.queries.decoder.layers:
            targets += linears(layer.self_attn)[:-1]
            targets += [child for child in layer.children() if isinstance(child, nn.Linear)]
        return targets

    def run_queries(self, features: list[Any], auxiliary: bool) -> QueryOutputs:
        """Run the pixel decoder and the queries' decoder, whose masks have a stride of 4."""
        pixels = self.decoder.pixels(features[1])
        output = self.decoder.queries(pixels.multi_scale_features, pixels.mask_features)
        layers = zip(output.masks_queries_logits, output.intermediate_hidden_states, strict=True)
        *earlier, last = (
            (masks.float(), self.head["classes"](state.transpose(0, 1)).float())
            for masks, state in layers
        )
        supervised = [last, *earlier] if auxiliary and self.supervise_every_layer else [last]
        return QueryOutputs(last, supervised, pixels.mask_features)


def build(config: ModelConfig, classes: int) -> Model:
    """Build Mask2Former from a whole checkpoint, on a pretrained backbone, or at random."""
    cls = transformers.Mask2FormerForUniversalSegmentation
    if config.weights is None:
        with loading(None):
            architecture = with_options(transformers.Mask2FormerConfig(), config.options)
            return Mask2Former(cls(architecture), classes, PretrainedInfo())
    checkpoint = PretrainedCheckpoint.open(config.weights)
    checkpoint.require(config, "mask2former", "swin", "resnet")
    if checkpoint.config.model_type == "mask2former":
        with_options(checkpoint.config, config.options)
        network, _ = checkpoint.load(cls, optional=_NOT_NEEDED)
        return Mask2Former(network, classes, checkpoint.origin("encoder", "decoder"))
    checkpoint.config.out_features = checkpoint.config.stage_names[1:]
    is_swin = checkpoint.config.model_type == "swin"
    backbone_cls = transformers.SwinBackbone if is_swin else transformers.ResNetBackbone
    # A Swin classifier has no norms on its stages' outputs; they start as the identity.
    backbone, _ = checkpoint.load(backbone_cls, optional=("hidden_states_norms.",))
    with loading(None):
        architecture = transformers.Mask2FormerConfig(backbone_config=checkpoint.config)
        network = cls(with_options(architecture, config.options))
    network.model.pixel_level_module.encoder = backbone
    return Mask2Former(network, classes, checkpoint.origin("encoder"))
