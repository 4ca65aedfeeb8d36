"""Moved to `agriuq.models.heads`."""

from agriuq.models.heads import dice_loss

__all__ = ["dice_loss"]
