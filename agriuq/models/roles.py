"""Finding a model's layers by what they do, whatever their library calls them."""

import re
from collections.abc import Iterator

from torch import nn

from agriuq.config import Role
from agriuq.models.base import Model

_ATTENTION = re.compile(r"Attention|Attn")
_FEED_FORWARD = re.compile(r"MLP|Mlp|FFN|Intermediate|Output")


def find_roles(model: Model, blocks: int | None = None) -> dict[Role, list[str]]:
    """The keys of the layers in each role, with the encoder's from its last `blocks` blocks.

    In an encoder without attention, `mlp` means every convolution and linear layer, and each of
    them counts as a block.
    """
    attentions = [linears(module) for module in _outermost(model.encoder, _ATTENTION)]
    if attentions:
        feed_forwards = [linears(module) for module in _outermost(model.encoder, _FEED_FORWARD)]
    else:
        layers = model.encoder.modules()
        feed_forwards = [[layer] for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    last = slice(-blocks if blocks else None, None)
    found: dict[Role, list[nn.Module]] = {
        "mlp": [layer for block in feed_forwards[last] for layer in block],
        "attention": [layer for block in attentions[last] for layer in block[:-1]],
        "attention_out": [block[-1] for block in attentions[last]],
        "decoder": model.decoder_targets(),
    }
    keys = {layer: key for key, layer in model.layers().items()}
    return {role: [keys[layer] for layer in layers] for role, layers in found.items()}


def linears(module: nn.Module) -> list[nn.Module]:
    """In the order of their definition, which puts an attention's output projection last."""
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def _outermost(module: nn.Module, pattern: re.Pattern[str]) -> Iterator[nn.Module]:
    """The modules of a kind that hold linear layers, without looking into any attention."""
    for child in module.children():
        name = type(child).__name__
        is_block = name.endswith(("Block", "Layer"))
        if pattern.search(name) and not is_block and linears(child):
            yield child
        elif is_block or not _ATTENTION.search(name):
            yield from _outermost(child, pattern)
