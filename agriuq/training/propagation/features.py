"""The features from which a probe tells classes apart: colours, and a frozen ViT's patch tokens."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from agriuq.config.schema import ModelConfig
from agriuq.datasets.base import Example
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.source import Pixels, visible
from agriuq.geo.vegetation import excess_green
from agriuq.hardware import Hardware, full_float32, keeping_random_state
from agriuq.models.families import build_model
from agriuq.models.table import FAMILIES
from agriuq.models.vit import ViT

_MOST_BANDS = 12
_BAND_BLUR, _GREEN_BLURS, _BRIGHTNESS_BLUR = 0.7, (1, 2.5, 6), 3
"""The σ in pixels of the blurs that give a pixel's colour some context."""


@dataclass(frozen=True, eq=False)
class BlockFeatures:
    """The features of one block: sharp colours for the edges, and coarse tokens for the kind."""

    pixels: Pixels
    """The block as uint8 `(height, width, bands)`."""
    tokens: Tensor
    """The patch tokens `(width, rows, columns)` in float16, whose width is 0 without a backbone."""
    extent: tuple[int, int]
    """The height and width that the tokens span, which padding makes larger than the block's."""

    def colours(self) -> Tensor:
        """Return the bands, excess green at several scales and the brightness, as maps.

        They are `(features, height, width)`, and quicker to compute again than to keep.
        """
        bands = self.pixels / np.float32(255)
        green = excess_green(visible(bands))
        blurred = [
            *((band, _BAND_BLUR) for band in np.moveaxis(bands, 2, 0)[:_MOST_BANDS]),
            *((green, sigma) for sigma in _GREEN_BLURS),
            (bands.mean(2), _BRIGHTNESS_BLUR),
        ]
        maps = [cv2.GaussianBlur(np.ascontiguousarray(x), (0, 0), sigma) for x, sigma in blurred]
        return torch.from_numpy(np.stack([green, *maps]))

    def at(self, places: NDArray[np.integer]) -> Tensor:
        """Return the colours and then the tokens `(places, features)` at flat pixel indices."""
        rows, columns = np.divmod(places, self.pixels.shape[1])
        colours = self.colours()[:, rows, columns].T
        if not len(self.tokens):
            return colours
        centres = np.column_stack([columns, rows]) + 0.5
        grid = torch.from_numpy(2 * centres / self.extent[::-1] - 1).float()[None, None]
        tokens = F.grid_sample(self.tokens[None].float(), grid, "bilinear", "border", False)
        return torch.cat([colours, tokens[0, :, 0].T], dim=1)


class FeatureExtractor:
    """A frozen backbone that gives blocks their features.

    It is the config's own if that is a ViT, and otherwise DINOv2-small, whose tokens tell crop from
    weed far better than a small CNN's maps. A config without pretrained weights gets colours alone.
    """

    @keeping_random_state()
    def __init__(self, config: ModelConfig, hardware: Hardware) -> None:
        self.device = hardware.device
        self.backbone: ViT | None = None
        if config.weights:
            if config.family != "vit":
                config = ModelConfig(family="vit", weights=FAMILIES["vit"].weights)
            model = build_model(config, classes=2)
            assert isinstance(model, ViT)
            self.backbone = model.eval().to(self.device)

    @full_float32
    @torch.no_grad()
    def extract(self, example: Example) -> BlockFeatures:
        """Return the features of a block, whose nodata is filled as it is in prediction."""
        pixels = fill_nodata(example.pixels, example.valid)
        height, width = pixels.shape[:2]
        model = self.backbone
        if model is None:
            return BlockFeatures(pixels, torch.zeros(0, 1, 1), (height, width))
        image = torch.from_numpy(visible(pixels) / np.float32(255)).permute(2, 0, 1)
        tokens = model.semantic_tokens(model.features(image[None].to(self.device)))
        return BlockFeatures(pixels, tokens[0].half().cpu(), model.padded_size(height, width))
