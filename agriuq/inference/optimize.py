"""Optimising merged members for inference, so that they give the same results with less work."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from agriuq.hardware import Hardware
from agriuq.inference.ensemble import Ensemble, count_shared_stages, identities
from agriuq.models.base import Model, own_tensors
from agriuq.models.vit import ViT
from agriuq.run.networks import load_density, load_members, load_novelty
from agriuq.run.saved_run import Run

_CONVOLUTIONS = nn.Conv2d, nn.ConvTranspose2d
_RESNETS = ("timm.models.resnet", "torchvision.models.resnet")
_MAX_SCORES = 2**24
_UNMASKED = ("dinov2", "dinov2_with_registers", "vit", "segformer")


def load_ensemble(
    run: Run,
    deterministic: bool,
    hardware: Hardware,
    weights: str | None,
    temperature: float | None,
) -> Ensemble:
    """Load a run's members, optimised for this hardware, with its out-of-distribution scores."""
    members = load_members(run, weights, deterministic=deterministic)
    optimize_for_inference(members, hardware)
    novelty_fit = run.novelty(deterministic)
    return Ensemble(
        members,
        hardware,
        density=load_density(run, hardware.device),
        novelty=load_novelty(run, novelty_fit, hardware.device)[0] if novelty_fit else None,
        temperature=temperature,
    )


@torch.no_grad()
def optimize_for_inference(members: Sequence[Model], hardware: Hardware) -> None:
    """Rewrite merged members in place so that they predict faster on this hardware.

    Batch norms are folded into convolutions, weights get the fastest memory layout and dtype, and a
    CPU gets a faster bf16 attention. A tensor that members share stays one object. A model that
    is not `rewritable` is left as it is.
    """
    if not members[0].rewritable:
        return
    _fold_batch_norms(members)
    for member in members:
        member.fold()
    for member in members:
        for layer in member.modules():
            if type(layer) in _CONVOLUTIONS:
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
            # Autocast would convert a frozen weight again at every call.
            if type(layer) in (*_CONVOLUTIONS, nn.Linear) and hardware.precision == "bf16":
                layer.weight.data = layer.weight.data.bfloat16()
    # A ViT's blocks modify no tensor in place, so a cached output is safe to reuse.
    if isinstance(members[0], ViT):
        _share_attention(members)
    if hardware.device.type == "cpu" and hardware.precision == "bf16":
        for member in members:
            swap_attention(member)


class _CachedLayer(nn.Module):
    """A layer shared by all members, which reuses its output when given the very same tensor."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.last: tuple[object, object] = None, None

    def forward(self, x: Tensor, *more: object, **options: object) -> object:
        """Return the layer's output, computing it only if `x` is not the previous input."""
        if torch.compiler.is_exporting():
            return self.layer(x, *more, **options)
        last_input, result = self.last
        if last_input is not x:
            result = self.layer(x, *more, **options)
            self.last = x, result
        return result


def _share_attention(members: Sequence[Model]) -> None:
    """Cache the layers that members still share in the first block in which they differ.

    That block may have adapters only in its MLP. Its attention then runs once for all members.
    """
    stage = count_shared_stages(members)
    if len(members) == 1 or not 0 < stage < len(members[0].stages()):
        return
    blocks = [member.stages()[stage] for member in members]
    for name, layer in list(blocks[0].named_children()):
        if all(identities(block.get_submodule(name)) == identities(layer) for block in blocks):
            cached = _CachedLayer(layer)
            for block in blocks:
                block.set_submodule(name, cached)


def _fold_batch_norms(members: Sequence[Model]) -> None:
    """Fold each batch norm into the convolution before it, once for weights that are shared."""
    # The keys keep the old tensors alive, so that no new tensor can take the identity of one.
    folded: dict[tuple[Tensor, ...], tuple[nn.Parameter, nn.Parameter]] = {}
    containers = [part for member in members for part in member.modules() if _is_chain(part)]
    for container in containers:
        for (_, conv), (name, norm) in pairwise(container._modules.items()):
            if type(conv) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d:
                continue
            key = *own_tensors(conv).values(), *own_tensors(norm).values()
            if key not in folded:
                mean, variance = norm.running_mean, norm.running_var
                assert mean is not None and variance is not None
                folded[key] = fuse_conv_bn_weights(
                    conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
                )
            conv.weight, conv.bias = folded[key]
            setattr(container, name, nn.Identity())


def _is_chain(module: nn.Module) -> bool:
    """Tell whether nothing but the next layer reads the output of each convolution in a module.

    That is so in sequential containers and ResNets.
    """
    kind = type(module)
    return kind.forward is nn.Sequential.forward or kind.__module__ in _RESNETS


def swap_attention(model: Model) -> None:
    """Give a transformer encoder the faster bf16 attention, where the CPU gains from it.

    It is over twice as fast as torch's on AMD CPUs, in both prediction and training.
    """
    config: Any = getattr(model.encoder, "config", None)
    unmasked = getattr(config, "model_type", None) in _UNMASKED
    cpu = torch.cpu.get_capabilities()
    has_onednn = cpu.get("avx2") and torch.backends.mkldnn.is_available()
    if unmasked and has_onednn and not cpu.get("amx_bf16"):
        transformers.AttentionInterface.register("agriuq", _attend)
        config._attn_implementation = "agriuq"


def _attend(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    """Compute attention on `(batch, heads, tokens, width)` as two plain matrix products.

    Without AMX, torch's fused kernel gains nothing from bf16, and plain products do. Masks, dropout
    and very large score matrices still go to the fused kernel.
    """
    too_large = math.prod(q.shape[:-1]) * k.shape[-2] > _MAX_SCORES
    if too_large or mask is not None or options.get("dropout"):
        return transformers.AttentionInterface()["sdpa"](module, q, k, v, mask, **options)
    scores = (q * options["scaling"]) @ k.mT
    return (scores.softmax(-1) @ v).transpose(1, 2).contiguous(), None
