"""Faster equivalents of smp's U-Net decoder blocks, for inference."""

from typing import Any

import torch
from torch import Tensor, nn

_TAP_SUMS = torch.tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
"""Along one axis, the taps of a 3 × 3 kernel that each tap of the 4 × 4 kernel sums.

They are the taps that fall on the two copies of an upsampled pixel.
"""


class FoldedBlock(nn.Module):
    """A U-Net decoder block whose upsampling is folded into its first convolution.

    Nearest-neighbour upsampling by 2 and a 3 × 3 convolution equal one 4 × 4 transposed
    convolution. That takes 4/9 of the multiplications, and never builds the upsampled map or its
    concatenation with the skip connection.
    """

    def __init__(self, block: Any, inputs: int) -> None:
        super().__init__()
        conv, *rest = block.conv1
        up_weight = conv.weight[:, :inputs]
        skip_weight = conv.weight[:, inputs:]
        sums = _TAP_SUMS.to(up_weight)
        self.block = block
        self.rest = nn.Sequential(*rest, block.conv2)
        self.up = nn.ConvTranspose2d(inputs, conv.out_channels, 4, stride=2, padding=1)
        self.up.weight.data = (sums @ up_weight @ sums.T).transpose(0, 1)
        self.up.bias = conv.bias
        if skip_weight.numel():
            self.skip = nn.Conv2d(skip_weight.shape[1], conv.out_channels, 3, padding=1, bias=False)
            self.skip.weight.data = skip_weight.clone()
        self.requires_grad_(False)

    def forward(self, x: Tensor, height: int, width: int, skip_connection: Tensor | None) -> Any:
        """Upsample `x` to `(batch, channels, height, width)`, and fuse the skip connection.

        If that size is not exactly twice the input's, the original block runs instead.
        """
        if (height, width) != (2 * x.shape[2], 2 * x.shape[3]):
            return self.block(x, height, width, skip_connection)
        x = self.up(x)
        if hasattr(self, "skip"):
            x.add_(self.skip(skip_connection))
        return self.rest(x)


def fold_blocks(blocks: Any, channels: int) -> None:
    """Replace each decoder block that can be folded by a `FoldedBlock`, in place.

    `channels` is the width of the encoder's last map.
    """
    for index, block in enumerate(list(blocks)):
        if block.interpolation_mode == "nearest" and not list(block.attention1.parameters()):
            blocks[index] = FoldedBlock(block, channels)
        channels = block.conv2[0].out_channels
