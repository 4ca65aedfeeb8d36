"""Finding the layers to adapt, and the head, in a user's own module."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError, abbreviate
from agriuq.methods.adapters.core import Layer
from agriuq.methods.table import LayerSite
from agriuq.methods.targets import choose_roles, find_sites
from agriuq.models.roles import Roles, encoder_roles

Pattern = str | re.Pattern[str]
# Modules that keep a linear map as a bare parameter. The last is GPT-2's.
_BARE_WEIGHT_CLASSES = {
    "RNNBase",
    "RNNCellBase",
    "MultiheadAttention",
    "Conv1d",
    "Conv3d",
    "Conv1D",
}


class BareWeight(nn.Linear):
    """A stand-in for a bare weight parameter, so that it can be adapted like a layer.

    It is never called.
    """

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__(weight[0].numel(), len(weight), bias=False, device="meta")
        self.weight = nn.Parameter(weight.detach().flatten(1), weight.requires_grad)


def _known_backbones(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the transformers and timm networks in a module, whose class names tell the roles."""
    if hasattr(module, "base_model") or hasattr(module, "pretrained_cfg"):
        yield getattr(module, "base_model", module)
    else:
        for child in module.children():
            yield from _known_backbones(child)


class LinearLayers:
    """An index by name of a module's linear and convolution layers, and of its bare weights.

    Bare weights are matrices that have no layer of their own, such as those inside an LSTM.
    """

    def __init__(self, module: nn.Module) -> None:
        self.backbones = list(_known_backbones(module))
        self.by_name: dict[str, Layer] = {}
        for path, child in module.named_modules(remove_duplicate=False):
            if isinstance(child, Layer):
                self.by_name[path] = child
            elif _BARE_WEIGHT_CLASSES & {cls.__name__ for cls in type(child).__mro__}:
                for name, weight in child.named_parameters(path, recurse=False):
                    if weight.ndim > 1 and "weight" in name.rpartition(".")[2]:
                        self.by_name[name] = BareWeight(weight)
        if not self.by_name:
            raise UserError(f"The {type(module).__name__} has no linear or convolution layer.")

    def head(self, patterns: Sequence[Pattern] | None) -> list[Layer]:
        """Return the layers that train in full.

        They are those that the patterns match or, without patterns, those that were added to a
        transformers or timm backbone for its task.
        """
        if patterns is not None:
            return [layer for pattern in patterns for layer in self._match(pattern, "head")]
        if not self.backbones:
            return []
        # Compare tensors, since a layer that is tied to an embedding belongs to the backbone.
        backbone_weights = {
            weight.data_ptr() for backbone in self.backbones for weight in backbone.parameters()
        }
        for backbone in self.backbones:
            # A timm model holds its own classifier, which is no part of the backbone.
            classifier: object = getattr(backbone, "get_classifier", lambda: None)()
            if isinstance(classifier, nn.Module):
                backbone_weights -= {weight.data_ptr() for weight in classifier.parameters()}
        layers = dict.fromkeys(self.by_name.values())
        return [layer for layer in layers if layer.weight.data_ptr() not in backbone_weights]

    def targets(
        self, patterns: Sequence[Pattern] | None, config: MethodConfig
    ) -> dict[nn.Module, LayerSite]:
        """Return the layers to adapt, each with its role and group.

        A pattern is a role or matches names. Without patterns, a transformers or timm backbone gets
        the config's roles. Any other module gets its linear layers, or else its convolutions.
        """
        roles = self._roles(config.blocks)
        present = [role for role, blocks in roles.items() if any(blocks)]
        if patterns is None and present:
            return find_sites(roles, choose_roles(roles, config))
        known = find_sites(roles, present)
        chosen: list[nn.Module] = []
        if patterns is None:
            layers = list(self.by_name.values())
            linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
            chosen += linear or layers
        else:
            for pattern in patterns:
                in_role = [layer for layer, site in known.items() if site.role == pattern]
                chosen += in_role or self._match(pattern, "targets")
        # Layers with a role have groups from 0 upwards, so the others get negative ones.
        return {layer: known.get(layer, LayerSite(group=-1 - i)) for i, layer in enumerate(chosen)}

    def _roles(self, blocks: int | None) -> Roles:
        roles: Roles = {}
        for backbone in self.backbones:
            for role, role_blocks in encoder_roles(backbone, blocks).items():
                roles.setdefault(role, []).extend(role_blocks)
        return roles

    def _match(self, pattern: Pattern, option: str) -> list[Layer]:
        """Return the layers that a pattern matches, or raise `UserError` if there are none.

        A name or a wildcard matches whole parts of a path, and takes all the layers below them.
        """
        if isinstance(pattern, re.Pattern):
            names = list(filter(pattern.search, self.by_name))
        else:
            names = [name for name in self.by_name if fnmatchcase(f".{name}.", f"*.{pattern}.*")]
            # A full name means that layer alone: "0" is not also "2.0".
            names = [name for name in names if f"{name}.".startswith(f"{pattern}.")] or names
        if not names:
            raise UserError(
                f"{option}: no linear or convolution layer matches {pattern!r}. "
                f"The module has {abbreviate(self.by_name, 12)}."
            )
        return [self.by_name[name] for name in names]
