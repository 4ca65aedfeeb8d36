"""smp's U-Net blocks, folded for prediction."""

from typing import Any

import torch
from torch import Tensor, nn

_SUMS = torch.tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
"""Along one axis, the taps of a 3 × 3 kernel that fall on the two copies of a pixel."""


class FoldedBlock(nn.Module):
    """Doubling each pixel and convolving with 3 × 3 is one transposed convolution with 4 × 4.

    That takes 4/9 of the products, and neither the doubled map nor its join with the skip.
    """

    def __init__(self, block: Any, inputs: int) -> None:
        super().__init__()
        conv, *rest = block.conv1
        doubled, skipped = conv.weight[:, :inputs], conv.weight[:, inputs:]
        sums = _SUMS.to(doubled)
        self.block, self.rest = block, nn.Sequential(*rest, block.conv2)
        self.up = nn.ConvTranspose2d(inputs, conv.out_channels, 4, stride=2, padding=1)
        self.up.weight.data, self.up.bias = (sums @ doubled @ sums.T).transpose(0, 1), conv.bias
        if skipped.numel():
            self.skip = nn.Conv2d(skipped.shape[1], conv.out_channels, 3, padding=1, bias=False)
            self.skip.weight.data = skipped.clone()
        self.requires_grad_(False)

    def forward(self, x: Tensor, height: int, width: int, skip_connection: Tensor | None) -> Any:
        if (height, width) != (2 * x.shape[2], 2 * x.shape[3]):
            return self.block(x, height, width, skip_connection)
        x = self.up(x)
        return self.rest(x.add_(self.skip(skip_connection)) if hasattr(self, "skip") else x)


def fold_blocks(blocks: Any, channels: int) -> None:
    """`channels` are those of the encoder's last map."""
    for index, block in enumerate(list(blocks)):
        if block.interpolation_mode == "nearest" and not list(block.attention1.parameters()):
            blocks[index] = FoldedBlock(block, channels)
        channels = block.conv2[0].out_channels
