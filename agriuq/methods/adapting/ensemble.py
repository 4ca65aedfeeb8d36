"""The ensemble that `adapt` makes of a user's module."""

import hashlib
import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.func import functional_call

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError, first_line
from agriuq.files import write_bytes
from agriuq.methods.adapters.core import Adapter, Noise, adapters_in
from agriuq.methods.objective import draw, penalty
from agriuq.methods.schedules import snapshots
from agriuq.methods.table import count_sets, find_method, kl_weight
from agriuq.models.base import STATISTICS

_FORMAT = "agriuq.adapt 1"
_SETTINGS_OF_WEIGHTS = {"name", "rank", "alpha", "sigma", "adapters", "from_scratch"}


class BareWeight(nn.Linear):
    """A stand-in for a bare weight parameter, so that it can be adapted like a layer.

    It is never called.
    """

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__(weight[0].numel(), len(weight), bias=False, device="meta")
        self.weight = nn.Parameter(weight.detach().flatten(1), weight.requires_grad)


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


class AdaptedEnsemble(nn.Module):
    """The ensemble that `adapt` returns.

    It takes the module's arguments, and returns the members' outputs as `(members, batch, ...)`.
    """

    seed: Tensor
    """The seed of the first member's draw in evaluation mode. Later members count up from it."""
    kept: Tensor
    """The number of snapshots that have been taken."""

    def __init__(
        self, network: AdaptedNetwork, config: MethodConfig, output: Callable[[Any], Tensor]
    ) -> None:
        super().__init__()
        self.network = network
        self._config = config
        self._output = output
        self._sets = count_sets(config)
        self._fingerprint = network.fingerprint()
        self._member_names = list(network.member_tensors())
        self._takes_snapshots = find_method(config.name).cycles is snapshots
        self.register_buffer("seed", torch.randint(2**31, ()))
        self.register_buffer("kept", torch.tensor(0))
        self.snapshots = nn.Module()
        if self._takes_snapshots:
            for index, tensor in enumerate(self._member_tensors().values()):
                slots = torch.stack(config.members * [tensor.detach()])
                self.snapshots.register_buffer(str(index), slots)

    def forward(self, *args: Any, draws: int | None = None, **kwargs: Any) -> Tensor:
        """Run each member on the arguments, and return their outputs as `(members, batch, ...)`.

        For a method whose members are random draws, `draws` replaces the number of members, and 0
        gives the mean of each adapter, without noise. Draws are new in training mode, and repeat in
        evaluation mode. Members run in turn, since any axis of a module may be its batch.
        """
        if self._takes_snapshots:
            return self._run_snapshots(args, kwargs)
        if draws is None:
            passes = self._config.members
        elif draws == 0:
            passes = self._sets
        else:
            passes = draws
        outputs = []
        for member in range(passes):
            for adapter in adapters_in(self.network):
                adapter.place = member % self._sets
            seed = None if self.training else int(self.seed) + member
            draw(self.network, None if draws == 0 else Noise(seed))
            outputs.append(self._output(self.network(*args, **kwargs)))
        return torch.stack(outputs)

    def extra_loss(self, examples: int, done: float = 1.0) -> Tensor:
        """Return the weighted KL term of the last draw, to add to a mean loss.

        It is 0 for a method without one. `examples` is the size of the training set. `done` is the
        share of training that is over, from which the weight warms up.
        """
        zero = next(self.parameters()).new_zeros((), dtype=torch.float32)
        return zero + kl_weight(self._config, examples, done) * penalty(self.network)

    @torch.no_grad()
    def snapshot(self) -> None:
        """Keep the current weights as a member. Once all are kept, the oldest is replaced."""
        if not self._takes_snapshots:
            raise UserError(f"{self._config.name} takes no snapshots. Use st_lora for that.")
        tensors = self._member_tensors().values()
        for slots, tensor in zip(self.snapshots.buffers(), tensors, strict=True):
            slots[int(self.kept) % len(slots)] = tensor
        self.kept += 1

    def save(self, path: str | PathLike[str]) -> None:
        """Write what training changed, without the frozen weights, as safetensors."""
        tensors = {name: t.detach().cpu().contiguous() for name, t in self._saved_tensors().items()}
        write_bytes(Path(path), save(tensors, self._metadata()))

    @torch.no_grad()
    def load(self, path: str | PathLike[str]) -> None:
        """Load a file that `save` wrote for the same module, method and settings."""
        try:
            with safe_open(Path(path), "pt") as file:
                names = file.keys()
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in names}
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{path} cannot be read ({first_line(error)}). Copy it again."
            ) from error
        state = self._saved_tensors()
        for key, value in self._metadata().items():
            if metadata.get(key) != value:
                raise UserError(
                    f"{path} was saved with the {key} {metadata.get(key)}, not {value}. "
                    "Adapt the same module in the same way before you load it."
                )
        for name in sorted(state.keys() | tensors.keys()):
            in_both = name in state and name in tensors
            if not in_both or state[name].shape != tensors[name].shape:
                raise UserError(
                    f"{path} does not fit this ensemble at {name}. "
                    "Give adapt the same members, targets and head as when it was saved."
                )
        for name, tensor in state.items():
            tensor.copy_(tensors[name])

    def _run_snapshots(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        """Run each snapshot, and return the outputs as `(members, batch, ...)`.

        The current weights stand in for all members in training mode, and otherwise for those that
        have no snapshot yet.
        """
        members = self._config.members
        available = 0 if self.training else min(int(self.kept), members)
        outputs = []
        for place in range(available):
            slots = zip(self._member_names, self.snapshots.buffers(), strict=True)
            tensors = {name: slot[place] for name, slot in slots}
            outputs.append(self._output(functional_call(self.network, tensors, args, kwargs)))
        if available < members:
            outputs += (members - available) * [self._output(self.network(*args, **kwargs))]
        return torch.stack(outputs)

    def _member_tensors(self) -> dict[str, Tensor]:
        state = self.network.state_dict(keep_vars=True)
        return {name: state[name] for name in self._member_names}

    def _saved_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that `save` writes and `load` fills, by their names in the file."""
        kept_members = dict(self.snapshots.named_buffers("snapshots"))
        return self._member_tensors() | {"seed": self.seed, "kept": self.kept} | kept_members

    def _metadata(self) -> dict[str, str]:
        """Return the file's metadata, which must match for `load` to accept the file."""
        settings = json.dumps(self._config.model_dump(include=_SETTINGS_OF_WEIGHTS))
        return {"format": _FORMAT, "settings": settings, "frozen weights": self._fingerprint}
