"""Classification: any family's encoder, pooled, under a class layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agriuq.errors import UserError, first_line
from agriuq.models.base import Model, PretrainedInfo


class EncoderOnlyModel(Model):
    """A network without a decoder, for a `Classifier` to go on."""

    def __init__(self, encoder: nn.Module, origin: PretrainedInfo, fixed_side: int | None) -> None:
        super().__init__(encoder, nn.Identity(), nn.Identity(), origin, multiple=1)
        self.largest_side = fixed_side

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        return self.largest_side or height, self.largest_side or width

    def decode(self, features: list[Any]) -> Tensor:
        return self.pool(features)


class Classifier(Model):
    """Images to log-probabilities `(batch, classes)`."""

    task = "classification"

    def __init__(self, trunk: Model, classes: int) -> None:
        side = trunk.largest_side or 224  # Patches of 14, 16 and 32 pixels all fit.
        try:
            with torch.no_grad():
                width = trunk.pool(trunk.eval().features(torch.zeros(1, 3, side, side))).shape[1]
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            raise UserError(
                f"model.weights: this network does not turn an image into features "
                f"({first_line(error)}). Choose an image backbone."
            ) from error
        parts = tuple(part for part in trunk.pretrained if part == "encoder")
        origin = PretrainedInfo(parts, trunk.mean.flatten().tolist(), trunk.std.flatten().tolist())
        super().__init__(trunk.encoder, nn.Identity(), nn.Linear(width, classes), origin, 1)
        trunk.decoder = trunk.head = nn.Identity()
        self.trunk, self.largest_side = trunk, trunk.largest_side

    def stages(self) -> list[nn.Module]:
        return self.trunk.stages()

    def run_stage(self, stage: nn.Module, x: Any) -> Any:
        return self.trunk.run_stage(stage, x)

    def fit_side(self, side: int) -> int:
        """Photos are resized anyway, so they get a size that needs no padding."""
        return self.padded_size(side, side)[0]

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        return self.trunk.padded_size(height, width)

    def novelty_features(self, features: list[Any]) -> list[Tensor]:
        return self.trunk.novelty_features(features)

    def decode(self, features: list[Any]) -> Tensor:
        pooled = self.trunk.pool(features)
        # Backbones differ tenfold in the size of their features; normalised, one rate suits all.
        scores: Tensor = self.head(F.layer_norm(pooled, pooled.shape[1:]))
        return scores
