"""SegFormer (Xie et al., 2021), from a segmentation checkpoint or a bare MiT encoder."""

from typing import Any

import transformers
from torch import Tensor, nn

from agriuq.config import ModelConfig
from agriuq.models.base import Model, Origin
from agriuq.models.checkpoints import Checkpoint, loading, with_options


class SegFormer(Model):
    encoder: Any

    def __init__(self, network: Any, classes: int, origin: Origin) -> None:
        decoder = network.decode_head
        decoder.classifier = nn.Identity()
        head = nn.Conv2d(network.config.decoder_hidden_size, classes, 1)
        super().__init__(network.segformer, decoder, head, origin, multiple=32)

    def stages(self) -> list[nn.Module]:
        return list(self.encoder.stages)

    def decode(self, features: list[Tensor]) -> Tensor:
        scores: Tensor = self.head(self.decoder(features[1:]))
        return scores


def build(config: ModelConfig, classes: int) -> Model:
    cls = transformers.SegformerForSemanticSegmentation
    if config.weights is None:
        with loading(None):
            shape = with_options(transformers.SegformerConfig(), config.options)
            return SegFormer(cls(shape), classes, Origin())
    checkpoint = Checkpoint.open(config.weights)
    checkpoint.require(config, "segformer")
    with_options(checkpoint.config, {"reshape_last_stage": True, **config.options})
    network, has_decoder = checkpoint.load(cls, optional=("decode_head.",))
    parts = ("encoder", "decoder") if has_decoder else ("encoder",)
    return SegFormer(network, classes, checkpoint.origin(*parts))
