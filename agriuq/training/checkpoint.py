"""The checkpoint from which interrupted training resumes: one file, replaced atomically."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from agriuq.errors import UserError
from agriuq.run.weights import write_tensors
from agriuq.training.history import StepLog


@dataclass
class TrainingCheckpoint:
    """The trained tensors, the optimiser's state and the log of an unfinished training."""

    path: Path
    history: list[StepLog] = field(default_factory=list)
    """A record for each step that is done."""
    _state: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> "TrainingCheckpoint":
        """Read the checkpoint at `path`, or return an empty one if there is no such file."""
        if not path.is_file():
            return cls(path)
        try:
            state = load(path.read_bytes())
        except SafetensorError as error:
            raise UserError(f"{path} is damaged. Delete it, and --resume starts over.") from error
        history = [StepLog(*row) for row in state.pop("history").tolist()]
        return cls(path, history, state)

    def save(self, tensors: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        """Write the tensors, the optimiser's state and the history to the file."""
        moments = {
            f"optimizer/{index}/{name}": value
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        history = torch.tensor(self.history, dtype=torch.float64)
        write_tensors(self.path, tensors | moments | {"history": history})

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        """Copy the state that `open` read into the tensors and the optimiser.

        This uses the state up, so it works only once.
        """
        for key, tensor in tensors.items():
            tensor.copy_(self._state.pop(key))
        moments: dict[int, dict[str, Tensor]] = {}
        while self._state:
            key, value = self._state.popitem()
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
