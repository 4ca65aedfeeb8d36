"""A copy of the user's module, with adapters in it."""

import hashlib
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from agriuq.methods.adapters.core import Adapter, adapters_in
from agriuq.methods.adapting.layers import BareWeight
from agriuq.models.base import STATISTICS


class AdaptedNetwork(nn.Module):
    """The adapted copy. Its bare matrices are computed once a pass, so a sequence has one draw."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.matrices = module, nn.ModuleList()
        self._matrix_names: list[str] = []

    def insert(self, name: str, adapter: Adapter) -> None:
        if isinstance(adapter.base, BareWeight):
            self.module.get_parameter(name).requires_grad_(False)
            self.matrices.append(adapter)
            self._matrix_names.append(name)
        else:
            self.set_submodule(f"module.{name}".rstrip("."), adapter)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        named = zip(self._matrix_names, adapters_in(self.matrices), strict=True)
        weights = {name: a.weight.view_as(self.module.get_parameter(name)) for name, a in named}
        return functional_call(self.module, weights, args, kwargs, tie_weights=False)

    def member_tensors(self) -> dict[str, Tensor]:
        """Trainable parameters, BatchNorm statistics, and the adapters' own state."""
        own = {b for adapter in adapters_in(self) for b in adapter.buffers(recurse=False)}
        names = {
            tensor: name
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or tensor in own or name.endswith(STATISTICS)
        }
        return {name: tensor for tensor, name in names.items()}

    def fingerprint(self) -> str:
        """Of the frozen weights that the adapters build on."""
        adapters, digest = adapters_in(self), hashlib.sha256()
        replaced = (getattr(layer.base, name) for layer in adapters for name in layer.replaces)
        unread = {tensor.data_ptr() for tensor in replaced if tensor is not None}
        for weight in self.parameters():
            if not weight.requires_grad and weight.data_ptr() not in unread:
                digest.update(weight.detach().float().cpu().contiguous().numpy().data)
        return digest.hexdigest()
