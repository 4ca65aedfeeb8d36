"""Finding a model's layers by their role, whatever their library calls them.

The roles are `mlp`, `attention` (q, k and v), `attention_out` and `decoder`.
"""

import re
from collections.abc import Iterator

from torch import nn

from agriuq.config.schema import Role
from agriuq.models.base import Model

_ATTENTION = re.compile(r"Attention|Attn")
_FEED_FORWARD = re.compile(r"MLP|Mlp|FFN|Intermediate|Output")

Roles = dict[Role, list[list[nn.Module]]]
"""The layers in each role, block by block."""


def encoder_roles(encoder: nn.Module, blocks: int | None = None) -> Roles:
    """Return an encoder's layers by role, in its last `blocks` blocks or in all of them.

    In an encoder without attention, `mlp` means every convolution and linear layer, and each of
    them counts as a block.
    """
    attentions = [linears(module) for module in _outermost(encoder, _ATTENTION)]
    if attentions:
        feed_forwards = [linears(module) for module in _outermost(encoder, _FEED_FORWARD)]
    else:
        layers = encoder.modules()
        feed_forwards = [[layer] for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    last = slice(-blocks if blocks else None, None)
    return {
        "mlp": feed_forwards[last],
        "attention": [block[:-1] for block in attentions[last]],
        "attention_out": [block[-1:] for block in attentions[last]],
    }


def model_roles(model: Model, blocks: int | None = None) -> Roles:
    """Return the roles of a model's encoder, and its decoder's layers as one block."""
    return encoder_roles(model.encoder, blocks) | {"decoder": [model.decoder_targets()]}


def linears(module: nn.Module) -> list[nn.Module]:
    """Return a module's linear layers in the order of their definition.

    That order puts an attention's output projection last.
    """
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def _outermost(module: nn.Module, pattern: re.Pattern[str]) -> Iterator[nn.Module]:
    """Yield the outermost modules that hold linear layers and whose class name fits the pattern.

    The search does not descend into attention modules.
    """
    for child in module.children():
        name = type(child).__name__
        is_block = name.endswith(("Block", "Layer"))
        if pattern.search(name) and not is_block and linears(child):
            yield child
        elif is_block or not _ATTENTION.search(name):
            yield from _outermost(child, pattern)
