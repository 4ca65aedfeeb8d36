"""Finding the layers of a module that is not one of our models."""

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
_HOLDERS = {"RNNBase", "RNNCellBase", "MultiheadAttention", "Conv1d", "Conv3d", "Conv1D"}


class BareWeight(nn.Linear):
    """Stands for a bare weight, so that it can be adapted like a layer. It is never called."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__(weight[0].numel(), len(weight), bias=False, device="meta")
        self.weight = nn.Parameter(weight.detach().flatten(1), weight.requires_grad)


def _known_bodies(module: nn.Module) -> Iterator[nn.Module]:
    """The networks of transformers and timm, whose class names tell what a layer does."""
    if hasattr(module, "base_model") or hasattr(module, "pretrained_cfg"):
        yield getattr(module, "base_model", module)
    else:
        for child in module.children():
            yield from _known_bodies(child)


class LinearLayers:
    """Every linear map of a module by its name: layers, and the matrices inside an LSTM or such."""

    def __init__(self, module: nn.Module) -> None:
        self.bodies = list(_known_bodies(module))
        self.by_name: dict[str, Layer] = {}
        for path, child in module.named_modules(remove_duplicate=False):
            if isinstance(child, Layer):
                self.by_name[path] = child
            elif _HOLDERS & {cls.__name__ for cls in type(child).__mro__}:
                for name, weight in child.named_parameters(path, recurse=False):
                    if weight.ndim > 1 and "weight" in name.rpartition(".")[2]:
                        self.by_name[name] = BareWeight(weight)
        if not self.by_name:
            raise UserError(f"The {type(module).__name__} has no linear or convolution layer.")

    def head(self, patterns: Sequence[Pattern] | None) -> list[Layer]:
        """Those named or else, where there is a known network, those that a task added to it."""
        if patterns is not None:
            return [layer for pattern in patterns for layer in self._match(pattern, "head")]
        # By their tensors, since a layer that is tied to an embedding belongs to the body.
        inside = {weight.data_ptr() for body in self.bodies for weight in body.parameters()}
        for body in self.bodies:
            classifier: object = getattr(body, "get_classifier", lambda: None)()
            if isinstance(classifier, nn.Module):
                inside -= {weight.data_ptr() for weight in classifier.parameters()}
        layers = dict.fromkeys(self.by_name.values() if self.bodies else [])
        return [layer for layer in layers if layer.weight.data_ptr() not in inside]

    def targets(
        self, patterns: Sequence[Pattern] | None, config: MethodConfig
    ) -> dict[nn.Module, LayerSite]:
        roles = self._roles(config.blocks)
        present = [role for role, blocks in roles.items() if any(blocks)]
        if patterns is None and present:
            return find_sites(roles, choose_roles(roles, config))
        known = find_sites(roles, present)
        if patterns is None:
            layers = list(self.by_name.values())
            chosen: list[nn.Module] = [a for a in layers if isinstance(a, nn.Linear)] or [*layers]
        else:
            chosen = []
            for pattern in patterns:
                in_role = [layer for layer, site in known.items() if site.role == pattern]
                chosen += in_role or self._match(pattern, "targets")
        # The groups of known layers count up from 0.
        return {layer: known.get(layer, LayerSite(group=-1 - i)) for i, layer in enumerate(chosen)}

    def _roles(self, blocks: int | None) -> Roles:
        roles: Roles = {}
        for body in self.bodies:
            for role, found in encoder_roles(body, blocks).items():
                roles.setdefault(role, []).extend(found)
        return roles

    def _match(self, pattern: Pattern, option: str) -> list[Layer]:
        """A name or a wildcard fits whole parts of a path, and takes all the layers below them."""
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
