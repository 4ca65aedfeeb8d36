"""SegFormer (Xie et al., 2021), from a segmentation checkpoint or a bare MiT encoder."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo, resize
from agriuq.models.layers import channels_first, channels_last, is_tracing
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options

_AT_ONCE = 128
"""The number of channels that the folded decoder upsamples at a time."""


class FoldedDecoder(nn.Module):
    """SegFormer's decoder, folded into one small matrix for each stage, for fast inference.

    The projections, the fusing convolution and BatchNorm are linear, and commute with upsampling.
    So their product can be applied at each stage's own resolution.
    """

    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        modules = list(decoder.modules())
        projections = [m for m in modules if isinstance(m, nn.Linear)]
        (fuse,) = (m for m in modules if isinstance(m, nn.Conv2d))
        (norm,) = (m for m in modules if isinstance(m, nn.BatchNorm2d))
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight.double() / (norm.running_var + norm.eps).sqrt()
        bias = norm.bias - gain * (norm.running_mean - (0 if fuse.bias is None else fuse.bias))
        # The fuse layer takes the last stage first.
        blocks = (gain[:, None] * fuse.weight.flatten(1)).chunk(len(projections), 1)[::-1]
        self.stages = nn.ModuleList()
        for block, projection in zip(blocks, projections, strict=True):
            layer = nn.Linear(projection.in_features, len(gain), bias=False)
            self.stages.append(layer)
            layer.weight.data = (block @ projection.weight.double()).float()
            bias = bias + block @ projection.bias.double()
        self.stages[0].bias = nn.Parameter(bias.float())
        self.requires_grad_(False)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Fuse the stages' maps into one, `(batch, channels, height / 4, width / 4)`."""
        pairs = zip(self.stages, maps, strict=True)
        projected = [channels_first(layer(channels_last(x))) for layer, x in pairs]
        total = projected[0]
        for coarse in projected[1:]:
            if is_tracing():
                total = total + resize(coarse, total.shape[-2:])  # A trace misses writes to views.
                continue
            # A few channels at a time stay in the CPU's cache.
            chunks = zip(total.split(_AT_ONCE, 1), coarse.split(_AT_ONCE, 1), strict=True)
            for target, chunk in chunks:
                packed = chunk.contiguous(memory_format=torch.channels_last)
                target += resize(packed, target.shape[-2:])
        fused: Tensor = total.relu_()
        return fused


class SegFormer(Model):
    """A hierarchical MiT encoder under an all-MLP decoder, with logits at a stride of 4."""

    encoder: Any

    def __init__(self, network: Any, classes: int, origin: PretrainedInfo) -> None:
        decoder = network.decode_head
        decoder.classifier = nn.Identity()
        head = nn.Conv2d(network.config.decoder_hidden_size, classes, 1)
        super().__init__(network.segformer, decoder, head, origin, multiple=32)

    def stages(self) -> list[nn.Module]:
        """Return the encoder's stages, one for each resolution."""
        return list(self.encoder.stages)

    def fold(self) -> None:
        """Replace the decoder by a `FoldedDecoder`."""
        self.decoder = FoldedDecoder(self.decoder)


def build(config: ModelConfig, classes: int) -> Model:
    """Build SegFormer from a checkpoint, with or without a decoder, or with random weights."""
    cls = transformers.SegformerForSemanticSegmentation
    if config.weights is None:
        with loading(None):
            architecture = with_options(transformers.SegformerConfig(), config.options)
            return SegFormer(cls(architecture), classes, PretrainedInfo())
    checkpoint = PretrainedCheckpoint.open(config.weights)
    checkpoint.require(config, "segformer")
    with_options(checkpoint.config, {"reshape_last_stage": True, **config.options})
    network, has_decoder = checkpoint.load(cls, optional=("decode_head.",))
    parts = ("encoder", "decoder") if has_decoder else ("encoder",)
    return SegFormer(network, classes, checkpoint.origin(*parts))
