"""Image classification: a linear head on the pooled features of any family's encoder."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from agriuq.errors import UserError, first_line
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.layers import normalise


class EncoderOnlyModel(Model):
    """A network without a decoder or a head, to serve as the trunk of a `Classifier`."""

    def __init__(self, encoder: nn.Module, origin: PretrainedInfo, fixed_side: int | None) -> None:
        super().__init__(encoder, nn.Identity(), nn.Identity(), origin, multiple=1)
        self.largest_side = fixed_side

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the network's fixed input size if it has one, or else the size as it is."""
        return self.largest_side or height, self.largest_side or width


class Classifier(Model):
    """An image classifier on another model's encoder, with outputs `(batch, classes)`."""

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
        origin = replace(trunk.origin, parts=("encoder",) if "encoder" in trunk.pretrained else ())
        head = nn.Linear(width, classes)
        super().__init__(trunk.encoder, nn.Identity(), head, origin, multiple=1)
        trunk.decoder = trunk.head = nn.Identity()
        self.trunk = trunk
        self.largest_side = trunk.largest_side

    def stages(self) -> list[nn.Module]:
        """Return the stages of the trunk's encoder."""
        return self.trunk.stages()

    def run_stage(self, stage: nn.Module, x: Any) -> Any:
        """Run one stage as the trunk does."""
        return self.trunk.run_stage(stage, x)

    def fit_side(self, side: int) -> int:
        """Return a side that needs no padding, since photos are resized anyway."""
        return self.padded_size(side, side)[0]

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the size to which the trunk pads images."""
        return self.trunk.padded_size(height, width)

    def novelty_features(self, features: list[Any]) -> list[Tensor]:
        """Return the trunk's features for out-of-distribution detection."""
        return self.trunk.novelty_features(features)

    def decode(self, features: list[Any]) -> Tensor:
        """Return the class logits `(batch, classes)`, from the normalised pooled features."""
        pooled = self.trunk.pool(features)
        # Backbones differ tenfold in feature magnitude. Normalised, one learning rate suits all.
        scores: Tensor = self.head(normalise(pooled))
        return scores
