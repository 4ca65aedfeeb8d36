"""The family `lite`: the early stages of a pretrained MobileNet, under a light decoder.

It is made for orthomosaics on a laptop's CPU, and it is the default student.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agriuq.config.schema import ModelConfig
from agriuq.errors import UserError
from agriuq.models import timm
from agriuq.models.base import Model, PretrainedInfo
from agriuq.models.layers import conv_block

_ARCHITECTURE = "mobilenetv3_large_100"
_STRIDE = 16
"""The stride of the encoder's last stage. The stages at 32 hold most weights, and are dropped."""
_WIDTHS = 16, 16, 32, 48
"""The decoder's channels at the strides 2, 4, 8 and 16."""


class PyramidDecoder(nn.Module):
    """A feature pyramid that goes from the coarsest map to the finest, adding each on the way."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        coarser = [*_WIDTHS[1:], _WIDTHS[-1]]
        self.laterals = nn.ModuleList(
            conv_block(inputs, width, kernel=1)
            for inputs, width in zip(channels, coarser, strict=True)
        )
        self.fusions = nn.ModuleList(
            conv_block(inputs, width) for inputs, width in zip(coarser, _WIDTHS, strict=True)
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Fuse the maps at the strides 2 to 16 into `(batch, 16, height / 2, width / 2)`."""
        x: Tensor = self.fusions[-1](self.laterals[-1](maps[-1]))
        for level in reversed(range(len(maps) - 1)):
            x = F.interpolate(x, scale_factor=2.0) + self.laterals[level](maps[level])
            x = self.fusions[level](x)
        return x


class Lite(Model):
    """The stages of a MobileNet up to a stride of 16, under a `PyramidDecoder`.

    Its logits are `(batch, classes, height / 2, width / 2)`.
    """

    encoder: nn.Sequential
    overlap = 32

    def __init__(self, stages: list[nn.Module], classes: int, origin: PretrainedInfo) -> None:
        channels = [_last_convolution(stage).out_channels for stage in stages]
        head = nn.Conv2d(_WIDTHS[0], classes, 1)
        super().__init__(nn.Sequential(*stages), PyramidDecoder(channels), head, origin, _STRIDE)

    def stages(self) -> list[nn.Module]:
        """Return the four stages, each of which halves the resolution."""
        return list(self.encoder)

    def run_stage(self, stage: nn.Module, x: Tensor) -> Any:
        """Run one stage with the channels innermost, where depthwise convolutions are fastest."""
        return stage(x.contiguous(memory_format=torch.channels_last))


def build(config: ModelConfig, classes: int) -> Model:
    """Build the model on a MobileNet or EfficientNet of timm, by its name or from a folder."""
    named = config.model_copy(update={"architecture": config.architecture or _ARCHITECTURE})
    trunk = timm.build(named, classes)
    network: Any = trunk.encoder
    if not all(hasattr(network, part) for part in ("conv_stem", "bn1", "blocks")):
        raise UserError(
            f"model.weights: the family lite needs a MobileNet or an EfficientNet, which "
            f"{config.weights or config.architecture} is not. Remove the key, or choose smp."
        )
    stages = [nn.Sequential(network.conv_stem, network.bn1)]
    for block in (block for group in network.blocks for block in group):
        if any(getattr(layer, "stride", None) == (2, 2) for layer in block.modules()):
            if 2 ** len(stages) == _STRIDE:
                break
            stages.append(nn.Sequential())
        stages[-1].append(block)
    return Lite(list(stages), classes, trunk.origin)


def _last_convolution(stage: nn.Module) -> nn.Conv2d:
    return [layer for layer in stage.modules() if isinstance(layer, nn.Conv2d)][-1]
