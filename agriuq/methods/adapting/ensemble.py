"""A module of the user's, as an ensemble."""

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
    """What `adapt` returns. It takes the module's arguments, and gives `(members, batch, ...)`."""

    seed: Tensor
    kept: Tensor

    def __init__(
        self, network: AdaptedNetwork, config: MethodConfig, output: Callable[[Any], Tensor]
    ) -> None:
        super().__init__()
        self.network, self._config, self._output = network, config, output
        self._sets, self._fingerprint = count_sets(config), network.fingerprint()
        self._names = list(network.member_tensors())
        self._takes_snapshots = find_method(config.name).cycles is snapshots
        self.register_buffer("seed", torch.randint(2**31, ()))
        self.register_buffer("kept", torch.tensor(0))
        self.snapshots = nn.Module()
        for index, tensor in enumerate(self._tensors() if self._takes_snapshots else []):
            slots = torch.stack(config.members * [tensor.detach()])
            self.snapshots.register_buffer(str(index), slots)

    def forward(self, *args: Any, draws: int | None = None, **kwargs: Any) -> Tensor:
        """`draws` replaces the number of members, for a method whose members are random draws.

        Draws are new in training mode, and repeat in evaluation mode. 0 gives the mean of each
        adapter, without noise. Members run in turn, as any axis of a module may be its batch.
        """
        if self._takes_snapshots:
            return self._run_snapshots(args, kwargs)
        outputs = []
        for member in range(self._config.members if draws is None else draws or self._sets):
            for adapter in adapters_in(self.network):
                adapter.place = member % self._sets
            seed = None if self.training else int(self.seed) + member
            draw(self.network, None if draws == 0 else Noise(seed))
            outputs.append(self._output(self.network(*args, **kwargs)))
        return torch.stack(outputs)

    def extra_loss(self, examples: int, done: float = 1.0) -> Tensor:
        """The weighted KL of the last draw, to add to a mean loss; 0 for a method without one.

        `examples` is the size of the training set. `done` is the share of training that is over,
        from which the weight warms up.
        """
        zero = next(self.parameters()).new_zeros((), dtype=torch.float32)
        return zero + kl_weight(self._config, examples, done) * penalty(self.network)

    @torch.no_grad()
    def snapshot(self) -> None:
        """Keep the present weights as a member. Past the last, the oldest is replaced."""
        if not self._takes_snapshots:
            raise UserError(f"{self._config.name} takes no snapshots. Use st_lora for that.")
        for slots, tensor in zip(self.snapshots.buffers(), self._tensors(), strict=True):
            slots[int(self.kept) % len(slots)] = tensor
        self.kept += 1

    def save(self, path: str | PathLike[str]) -> None:
        """Write what training changed, without the frozen weights, as safetensors."""
        tensors = {name: t.detach().cpu().contiguous() for name, t in self._saved().items()}
        write_bytes(Path(path), save(tensors, self._description()))

    @torch.no_grad()
    def load(self, path: str | PathLike[str]) -> None:
        """Read what `save` wrote from the same module, method and settings."""
        try:
            with safe_open(Path(path), "pt") as file:
                names = file.keys()
                theirs, tensors = file.metadata() or {}, {n: file.get_tensor(n) for n in names}
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{path} cannot be read ({first_line(error)}). Copy it again."
            ) from error
        mine = self._saved()
        for key, value in self._description().items():
            if theirs.get(key) != value:
                raise UserError(
                    f"{path} was saved with the {key} {theirs.get(key)}, not {value}. "
                    "Adapt the same module in the same way before you load it."
                )
        for name in sorted(mine.keys() | tensors.keys()):
            if name not in mine or name not in tensors or mine[name].shape != tensors[name].shape:
                raise UserError(
                    f"{path} does not fit this ensemble at {name}. "
                    "Give adapt the same members, targets and head as when it was saved."
                )
        for name, tensor in mine.items():
            tensor.copy_(tensors[name])

    def _run_snapshots(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        """The present weights stand for all members in training, and later for those not kept."""
        members, outputs = self._config.members, []
        for place in range(0 if self.training else min(int(self.kept), members)):
            slots = zip(self._names, self.snapshots.buffers(), strict=True)
            tensors = {name: slot[place] for name, slot in slots}
            outputs.append(self._output(functional_call(self.network, tensors, args, kwargs)))
        if missing := members - len(outputs):
            outputs += missing * [self._output(self.network(*args, **kwargs))]
        return torch.stack(outputs)

    def _tensors(self) -> list[Tensor]:
        state = self.network.state_dict(keep_vars=True)
        return [state[name] for name in self._names]

    def _saved(self) -> dict[str, Tensor]:
        own = {
            "seed": self.seed,
            "kept": self.kept,
            **dict(self.snapshots.named_buffers("snapshots")),
        }
        return dict(zip(self._names, self._tensors(), strict=True)) | own

    def _description(self) -> dict[str, str]:
        settings = json.dumps(self._config.model_dump(include=_SETTINGS_OF_WEIGHTS))
        return {"format": _FORMAT, "settings": settings, "frozen weights": self._fingerprint}
