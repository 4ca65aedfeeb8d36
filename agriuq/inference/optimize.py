"""The fast path: merged members, rearranged to give the same results with less work."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from agriuq.hardware import Hardware
from agriuq.inference.ensemble import count_shared_stages, identities
from agriuq.inference.kernels import swap_kernels
from agriuq.models.base import Model, own_tensors
from agriuq.models.vit import ViT

_CONVOLUTIONS = nn.Conv2d, nn.ConvTranspose2d
_RESNETS = ("timm.models.resnet", "torchvision.models.resnet")


@torch.no_grad()
def optimize_for_inference(members: Sequence[Model], hardware: Hardware) -> None:
    """In place. A tensor that members share stays one object."""
    _fold_norms(members)
    for member in members:
        member.fold()
    for layer in (layer for member in members for layer in member.modules()):
        if type(layer) in _CONVOLUTIONS:
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        # Autocast would convert a frozen weight again at every call.
        if type(layer) in (*_CONVOLUTIONS, nn.Linear) and hardware.precision == "bf16":
            layer.weight.data = layer.weight.data.bfloat16()
    if isinstance(members[0], ViT):  # Its blocks change no result in place.
        _share_attention(members)
    for member in members if hardware.device.type == "cpu" else []:
        swap_kernels(member, hardware.precision)


class _Once(nn.Module):
    """A layer of all members, which runs once while they give it the very same tensor."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.last: tuple[object, object] = None, None

    def forward(self, x: Tensor, *more: object, **options: object) -> object:
        if torch.compiler.is_exporting():
            return self.layer(x, *more, **options)
        seen, result = self.last
        if seen is not x:
            self.last = x, (result := self.layer(x, *more, **options))
        return result


def _share_attention(members: Sequence[Model]) -> None:
    """The first block with adapters may have them in its second half alone."""
    stage = count_shared_stages(members)
    if len(members) == 1 or not 0 < stage < len(members[0].stages()):
        return
    blocks = [member.stages()[stage] for member in members]
    for name, layer in list(blocks[0].named_children()):
        if all(identities(block.get_submodule(name)) == identities(layer) for block in blocks):
            once = _Once(layer)
            for block in blocks:
                block.set_submodule(name, once)


def _fold_norms(members: Sequence[Model]) -> None:
    pairs = [pair for member in members for pair in _normed_convolutions(member)]
    # The old tensors are held, so that their identities last.
    sources = [[*own_tensors(c).values(), *own_tensors(n).values()] for c, n, *_ in pairs]
    folded: dict[tuple[int, ...], tuple[nn.Parameter, nn.Parameter]] = {}
    for (conv, norm, parent, name), tensors in zip(pairs, sources, strict=True):
        if (key := tuple(map(id, tensors))) not in folded:
            mean, variance = norm.running_mean, norm.running_var
            assert mean is not None and variance is not None
            folded[key] = fuse_conv_bn_weights(
                conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
            )
        conv.weight, conv.bias = folded[key]
        setattr(parent, name, nn.Identity())


def _normed_convolutions(
    model: Model,
) -> Iterator[tuple[nn.Conv2d, nn.BatchNorm2d, nn.Module, str]]:
    """With the norm's parent and name. Only where nothing else can read the convolution."""
    for parent in model.modules():
        kind = type(parent)
        if kind.forward is nn.Sequential.forward or kind.__module__ in _RESNETS:
            for (_, conv), (name, norm) in pairwise(parent._modules.items()):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    yield conv, norm, parent, name
