"""A replacement for torch's bf16 attention, which is over twice as fast on AMD CPUs."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from agriuq.models.base import Model

_MAX_SCORES = 2**24
_UNMASKED = ("dinov2", "dinov2_with_registers", "vit", "segformer")


def swap_attention(model: Model) -> None:
    """Give a transformer encoder the faster bf16 attention, where the CPU gains from it.

    This serves both prediction and training.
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
