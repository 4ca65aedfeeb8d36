"""The ensemble that `adapt` makes of a user's module."""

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
from agriuq.methods.adapters.core import adapters_in
from agriuq.methods.adapters.noise import Noise
from agriuq.methods.adapting.network import AdaptedNetwork
from agriuq.methods.objective import draw, penalty
from agriuq.methods.schedules import snapshots
from agriuq.methods.table import count_sets, find_method, kl_weight

_FORMAT = "agriuq.adapt 1"
_SETTINGS_OF_WEIGHTS = {"name", "rank", "alpha", "sigma", "adapters", "from_scratch"}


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
            for index, tensor in enumerate(self._member_tensors()):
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
        for slots, tensor in zip(self.snapshots.buffers(), self._member_tensors(), strict=True):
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
        missing = members - len(outputs)
        if missing:
            outputs += missing * [self._output(self.network(*args, **kwargs))]
        return torch.stack(outputs)

    def _member_tensors(self) -> list[Tensor]:
        state = self.network.state_dict(keep_vars=True)
        return [state[name] for name in self._member_names]

    def _saved_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that `save` writes and `load` fills, by their names in the file."""
        own = {
            "seed": self.seed,
            "kept": self.kept,
            **dict(self.snapshots.named_buffers("snapshots")),
        }
        return dict(zip(self._member_names, self._member_tensors(), strict=True)) | own

    def _metadata(self) -> dict[str, str]:
        """Return the file's metadata, which must match for `load` to accept the file."""
        settings = json.dumps(self._config.model_dump(include=_SETTINGS_OF_WEIGHTS))
        return {"format": _FORMAT, "settings": settings, "frozen weights": self._fingerprint}
