"""A copy of the user's module, with adapters in it."""

import hashlib
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from agriuq.methods.adapters.core import Adapter, adapters_in
from agriuq.methods.adapting.layers import BareWeight
from agriuq.models.base import STATISTICS


class AdaptedNetwork(nn.Module):
    """The user's module with its adapters, which runs one member at a time.

    Adapted bare weights are computed once in each pass, so all steps of a sequence see one draw.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.matrices = nn.ModuleList()
        self._matrix_names: list[str] = []

    def insert(self, name: str, adapter: Adapter) -> None:
        """Put an adapter in the place of the layer or the bare weight with this name."""
        if isinstance(adapter.base, BareWeight):
            self.module.get_parameter(name).requires_grad_(False)
            self.matrices.append(adapter)
            self._matrix_names.append(name)
        else:
            self.set_submodule(f"module.{name}".rstrip("."), adapter)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module, with the adapted matrices in place of its bare weights."""
        named = zip(self._matrix_names, adapters_in(self.matrices), strict=True)
        weights = {
            name: adapter.weight.view_as(self.module.get_parameter(name)) for name, adapter in named
        }
        return functional_call(self.module, weights, args, kwargs, tie_weights=False)

    def member_tensors(self) -> dict[str, Tensor]:
        """Return the trainable parameters, BatchNorm statistics and adapter buffers, by name.

        A tensor with several names is listed once.
        """
        adapter_buffers = {
            buffer for adapter in adapters_in(self) for buffer in adapter.buffers(recurse=False)
        }
        names = {
            tensor: name
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or tensor in adapter_buffers or name.endswith(STATISTICS)
        }
        return {name: tensor for tensor, name in names.items()}

    def fingerprint(self) -> str:
        """Return the SHA-256 of the frozen weights, except those that adapters replace."""
        adapters = adapters_in(self)
        digest = hashlib.sha256()
        replaced = (getattr(layer.base, name) for layer in adapters for name in layer.replaces)
        unread = {tensor.data_ptr() for tensor in replaced if tensor is not None}
        for weight in self.parameters():
            if not weight.requires_grad and weight.data_ptr() not in unread:
                digest.update(weight.detach().float().cpu().contiguous().numpy().data)
        return digest.hexdigest()
