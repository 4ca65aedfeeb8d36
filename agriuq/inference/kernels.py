"""Replacements for torch's linear and attention kernels, over twice as fast on AMD CPUs."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from agriuq.models.base import Model

_SMALLEST_PRODUCT, _MAX_SCORES = 2**22, 2**24
_UNMASKED = ("dinov2", "dinov2_with_registers", "vit", "segformer")


def swap_kernels(model: Model, precision: str) -> None:
    """Give a merged model the faster CPU kernel for its precision, in place.

    In bf16 that is the attention, and in fp32 the linear layers. Adapters recognise their layer by
    its class, so a model in training must keep `nn.Linear`.
    """
    if precision == "bf16":
        swap_attention(model)
    elif _has_onednn():
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _Linear


def swap_attention(model: Model) -> None:
    """Give a transformer encoder the faster bf16 attention, where the CPU gains from it.

    This serves both prediction and training.
    """
    config: Any = getattr(model.encoder, "config", None)
    unmasked = getattr(config, "model_type", None) in _UNMASKED
    if unmasked and _has_onednn() and not torch.cpu.get_capabilities().get("amx_bf16"):
        transformers.AttentionInterface.register("agriuq", _attend)
        config._attn_implementation = "agriuq"


def _has_onednn() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available())


class _Linear(nn.Linear):
    """A linear layer that computes large products as a 1×1 convolution.

    A convolution goes to oneDNN, whereas a matrix product goes to MKL, which would leave AVX-512
    unused.
    """

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or x.numel() * self.out_features < _SMALLEST_PRODUCT:
            return super().forward(x)
        rows = x.reshape(1, -1, 1, self.in_features).contiguous().permute(0, 3, 1, 2)
        weight = self.weight[:, None, None].permute(0, 3, 1, 2)
        y = torch.mkldnn_convolution(rows, weight, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)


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
