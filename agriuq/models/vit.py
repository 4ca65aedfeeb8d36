"""A plain vision transformer, such as DINOv2, under a light decoder."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo, resize
from agriuq.models.layers import conv_block
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options

VIT_TYPES = ("dinov2", "dinov2_with_registers", "vit")


class DetailDecoder(nn.Module):
    """A light decoder that fuses the ViT's patch tokens with a convolutional stem on the pixels.

    The tokens give the semantics, and the stem gives sharp boundaries. BatchNorm, unlike GroupNorm,
    takes no statistics from the tile at inference, so it leaves no seams between tiles.
    """

    width = 32

    def __init__(self, token_width: int) -> None:
        super().__init__()
        self.stem_half = nn.Sequential(conv_block(3, 16, stride=2), conv_block(16, 32))
        self.stem_quarter = conv_block(32, 64, stride=2)
        self.patches = nn.Sequential(conv_block(token_width, 128, kernel=1), conv_block(128, 64))
        self.fuse_quarter = nn.Sequential(conv_block(64, 64), conv_block(64, 32, kernel=1))
        self.fuse_half = conv_block(32, self.width)

    def forward(self, pixels: Tensor, patches: Tensor) -> Tensor:
        """Return the fused features, `(batch, 32, height / 2, width / 2)`.

        `pixels` is `(batch, bands, height, width)`, and `patches` is
        `(batch, token_width, rows, columns)`.
        """
        half = self.stem_half(pixels.contiguous(memory_format=torch.channels_last))
        quarter = self.stem_quarter(half)
        x = self.fuse_quarter(quarter + resize(self.patches(patches), quarter.shape[-2:]))
        fused: Tensor = self.fuse_half(half + resize(x, half.shape[-2:]))
        return fused


class ViT(Model):
    """A vision transformer under a `DetailDecoder`."""

    encoder: Any

    def __init__(
        self, encoder: Any, classes: int, origin: PretrainedInfo, shrink: float = 1
    ) -> None:
        config = encoder.config
        depth = config.num_hidden_layers
        # The decoder reads the block at the end of each quarter of the encoder.
        self.taps = sorted({math.ceil(depth * quarter / 4) for quarter in (1, 2, 3, 4)})
        self.patch = round(config.patch_size * shrink)
        """A patch's side in image pixels. Images are resized to the encoder's own patch size."""
        decoder = DetailDecoder(config.hidden_size * len(self.taps))
        head = nn.Conv2d(decoder.width, classes, 1)
        super().__init__(encoder, decoder, head, origin, multiple=self.patch)

    def take_bands(self, count: int) -> None:
        """Make the model take `count` bands. The decoder's stem sees all of them, unmixed."""
        self.decoder.set_submodule("stem_half.0", conv_block(count, 16, stride=2))
        super().take_bands(count)

    def stages(self) -> list[nn.Module]:
        """Return the patch embedding, followed by each transformer block."""
        blocks = next(m for m in self.encoder.modules() if isinstance(m, nn.ModuleList))
        return [self.encoder.embeddings, *blocks]

    def run_stage(self, stage: nn.Module, x: Tensor) -> Any:
        """Run one stage, and return its tokens `(batch, tokens, width)`."""
        if stage is not self.encoder.embeddings:
            return stage(x)
        config = self.encoder.config
        x = resize(x, [side // self.patch * config.patch_size for side in x.shape[-2:]])
        return stage(x, interpolate_pos_encoding=True) if config.model_type == "vit" else stage(x)

    def decode(self, features: list[Tensor]) -> Tensor:
        """Return the class logits, `(batch, classes, height / 2, width / 2)`."""
        taps = [self.encoder.layernorm(self._patches(features, tap)) for tap in self.taps]
        patches = torch.cat(taps, dim=-1).permute(0, 3, 1, 2)
        scores: Tensor = self.head(self.decoder(features[0], patches))
        return scores

    def novelty_features(self, features: list[Tensor]) -> list[Tensor]:
        """Return the patch tokens at 1/6, 2/6 and 3/6 of the encoder's depth.

        Each map is `(batch, width, rows, columns)`.
        """
        blocks = sorted({math.ceil(self.taps[-1] * sixth / 6) for sixth in (1, 2, 3)})
        return [self._patches(features, block).permute(0, 3, 1, 2) for block in blocks]

    def semantic_tokens(self, features: list[Tensor]) -> Tensor:
        """Return the normalised patch tokens of the middle and the last block, side by side.

        They are `(batch, 2 × width, rows, columns)`.
        """
        blocks = math.ceil(self.taps[-1] / 2), self.taps[-1]
        tokens = [self.encoder.layernorm(self._patches(features, block)) for block in blocks]
        return torch.cat(tokens, dim=-1).permute(0, 3, 1, 2)

    def pool(self, features: list[Tensor]) -> Tensor:
        """Return the class token concatenated with the mean patch token, `(batch, 2 × width)`."""
        patches = math.prod(side // self.patch for side in features[0].shape[-2:])
        tokens = self.encoder.layernorm(features[-1])
        return torch.cat([tokens[:, 0], tokens[:, -patches:].mean(1)], dim=1)

    def _patches(self, features: list[Tensor], block: int) -> Tensor:
        """Return the patch tokens after that many blocks, `(batch, rows, columns, width)`."""
        rows = features[0].shape[-2] // self.patch
        columns = features[0].shape[-1] // self.patch
        # Class and register tokens come first.
        tokens = features[1 + block][:, -rows * columns :]
        return tokens.reshape(-1, rows, columns, tokens.shape[-1])


def build(config: ModelConfig, classes: int) -> Model:
    """Build the model from a ViT or DINOv2 checkpoint, or as a random DINOv2-small."""
    if config.weights is None:
        small = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6)
        with loading(None):
            encoder = transformers.Dinov2Model(with_options(small, config.options))
        return ViT(encoder, classes, PretrainedInfo(), config.shrink)
    checkpoint = PretrainedCheckpoint.open(config.weights)
    checkpoint.require(config, *VIT_TYPES)
    with_options(checkpoint.config, config.options)
    encoder, _ = checkpoint.load(transformers.AutoModel, optional=("pooler.",))
    encoder.pooler = None
    return ViT(encoder, classes, checkpoint.origin("encoder"), config.shrink)
