"""The Encoder-only Mask Transformer (EoMT; Kerssies et al., 2025), from a whole checkpoint."""

import math
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.models.base import Model, PretrainedInfo, resize
from agriuq.models.layers import linears
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options
from agriuq.models.query_masks import Queries, QueryMaskModel, QueryOutputs


class EoMT(QueryMaskModel):
    """A ViT whose last blocks take queries beside the patch tokens.

    Those *query blocks* belong to the encoder, but are no stages: they read the decoder, which
    holds the queries, their mask head and the block that upscales the patches. Tiles stay within
    the checkpoint's image size, and its position grid is resized to any other shape.
    """

    encoder: Any
    decoder: Any

    def __init__(self, network: Any, classes: int, origin: PretrainedInfo) -> None:
        config = network.config
        encoder, decoder = (
            nn.ModuleDict({name: network.get_submodule(name) for name in names})
            for names in (
                ("embeddings", "layers", "layernorm"),
                ("query", "mask_head", "upscale_block"),
            )
        )
        width = config.hidden_size
        classifier = nn.Linear(width, classes + 1)
        super().__init__(encoder, decoder, classifier, origin, config.patch_size, network, width)
        self.largest_side = config.image_size
        self.grid: tuple[int, int] = network.grid_size
        """The rows and columns of patches for which the checkpoint has positions."""
        self.plain_blocks: int = config.num_hidden_layers - config.num_blocks
        self.masked_shares: list[float] = network.attn_mask_probs.tolist()
        """For each query block, the share of the queries that see only their own mask.

        EoMT's pretraining anneals them from 1 to 0. They stay where the checkpoint has them.
        """
        self.last_patches = nn.Identity()

    def stages(self) -> list[nn.Module]:
        """Return the patch embedding, followed by each block before the query blocks."""
        return [self.encoder.embeddings, *self.encoder.layers[: self.plain_blocks]]

    def run_stage(self, stage: Any, x: Tensor) -> Any:
        """Run one stage, and return its tokens `(batch, tokens, width)`, the patches last."""
        if stage is not self.encoder.embeddings:
            return stage(x)
        positions = stage.position_embeddings.weight.t().reshape(1, -1, *self.grid)
        grid = self._grid_of(x)
        if grid != self.grid:
            positions = F.interpolate(positions, grid, mode="bicubic")
        patches = stage.patch_embeddings(x) + positions.flatten(2).transpose(1, 2)
        prefix = torch.cat([stage.cls_token, stage.register_tokens], 1)
        return stage.dropout(torch.cat([prefix.expand(x.shape[0], -1, -1), patches], 1))

    def last_layer(self) -> nn.Module:
        """Return a layer whose input is the last block's patches, before they are upscaled."""
        return self.last_patches

    def decoder_targets(self) -> list[nn.Module]:
        """Return the three layers of the mask head."""
        return linears(self.decoder.mask_head)

    def novelty_features(self, features: list[Tensor]) -> list[Tensor]:
        """Return the patch tokens at 1/6, 2/6 and 3/6 of the depth, but before any query block.

        Each map is `(batch, width, rows, columns)`.
        """
        depths = (math.ceil(len(self.encoder.layers) * sixth / 6) for sixth in (1, 2, 3))
        blocks = sorted({min(depth, self.plain_blocks) for depth in depths})
        return [_patches(features[1 + block], self._grid_of(features[0])) for block in blocks]

    def pool(self, features: list[Tensor]) -> Tensor:
        """Return the class token and the mean patch token of the ViT without its queries."""
        tokens = features[-1]
        for block in self.encoder.layers[self.plain_blocks :]:
            tokens = block(tokens)
        tokens = self.encoder.layernorm(tokens)
        return torch.cat(
            [tokens[:, 0], _patches(tokens, self._grid_of(features[0])).mean((2, 3))], 1
        )

    def run_queries(self, features: list[Tensor], auxiliary: bool) -> QueryOutputs:
        """Run the query blocks. With `auxiliary`, the queries before each are supervised too.

        Masked attention needs those queries as well. Prediction draws no random number: a block
        masks all queries if it did so with at least half of them in training.
        """
        grid = self._grid_of(features[0])
        queries = self.decoder.query.weight.expand(features[0].shape[0], -1, -1)
        tokens = torch.cat([queries, features[-1]], 1)
        layers = []
        blocks = self.encoder.layers[self.plain_blocks :]
        for block, trained_share in zip(blocks, self.masked_shares, strict=True):
            share = trained_share if self.training else float(trained_share >= 0.5)
            if auxiliary or share:
                layers.append(self._read_queries(tokens, grid, is_last=False)[0])
            bias = _attention_bias(layers[-1][0], grid, tokens.shape[1], share) if share else None
            tokens = block(tokens, bias)
        last, mask_features = self._read_queries(tokens, grid, is_last=True)
        return QueryOutputs(last, [*layers, last] if auxiliary else [last], mask_features)

    def _read_queries(
        self, tokens: Tensor, grid: tuple[int, int], is_last: bool
    ) -> tuple[Queries, Tensor]:
        """Return the queries' masks and classes, and the upscaled patches that give the masks."""
        tokens = self.encoder.layernorm(tokens)
        queries, patches = tokens[:, : self.decoder.query.num_embeddings], _patches(tokens, grid)
        pixels = self.decoder.upscale_block(self.last_patches(patches) if is_last else patches)
        masks = torch.einsum("bqc,bchw->bqhw", self.decoder.mask_head(queries), pixels)
        return (masks.float(), self.head["classes"](queries).float()), pixels

    def _grid_of(self, pixels: Tensor) -> tuple[int, int]:
        """Return the rows and columns of patches in padded images."""
        return pixels.shape[-2] // self.multiple, pixels.shape[-1] // self.multiple


def _patches(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return the patches among `(batch, tokens, width)` as `(batch, width, rows, columns)`."""
    return tokens[:, -grid[0] * grid[1] :].transpose(1, 2).reshape(-1, tokens.shape[-1], *grid)


def _attention_bias(masks: Tensor, grid: tuple[int, int], tokens: int, share: float) -> Tensor:
    """Return a bias `(batch, 1, tokens, tokens)` that keeps queries to the patches in their masks.

    It does so for a random `share` of the queries.
    """
    outside = resize(masks, grid).flatten(2) <= 0
    if share < 1:
        outside &= torch.rand(outside.shape[:2], device=masks.device)[..., None] <= share
    _, queries, patches = outside.shape
    bias = torch.where(outside, -math.inf, 0.0)
    return F.pad(bias, (tokens - patches, 0, 0, tokens - queries))[:, None]


def build(config: ModelConfig, classes: int) -> Model:
    """Build EoMT from a checkpoint, or at random."""
    cls = transformers.EomtForUniversalSegmentation
    if config.weights is None:
        with loading(None):
            architecture = with_options(transformers.EomtConfig(), config.options)
            return EoMT(cls(architecture), classes, PretrainedInfo())
    checkpoint = PretrainedCheckpoint.open(config.weights)
    checkpoint.require(config, "eomt")
    with_options(checkpoint.config, config.options)
    network, _ = checkpoint.load(cls, optional=("criterion.",))
    return EoMT(network, classes, checkpoint.origin("encoder", "decoder"))
