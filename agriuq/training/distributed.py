"""The processes of `accelerate launch`, which divide each batch among them."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from agriuq.errors import UserError
from agriuq.hardware import choose_hardware


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the first process writes."""
        return self.rank == 0

    def slots(self, batch_size: int) -> range:
        if batch_size % self.size:
            raise UserError(
                f"train.batch_size: {batch_size} images do not divide among {self.size} "
                "processes. Make it a multiple."
            )
        return range(self.rank, batch_size, self.size)

    def average(self, parameters: Sequence[Tensor], losses: Tensor, weight: float) -> Tensor:
        """The gradients in place, and the losses, weighted by the labels that each process saw."""
        if self.size == 1:
            return losses
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([*(part.flatten() for part in parts), losses, losses.new_ones(1)])
        dist.all_reduce(flat := flat * max(weight, 1e-6))
        *means, losses = (flat[:-1] / flat[-1]).split([*(p.numel() for p in parts), len(losses)])
        for parameter, part, mean in zip(parameters, parts, means, strict=True):
            parameter.grad = part.copy_(mean.view_as(part))
        return losses


SINGLE_PROCESS = Processes()


@contextmanager
def join_processes(device: str) -> Iterator[tuple[Processes, str]]:
    """With this process's own device. Only the leader speaks."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS, device
        return
    from accelerate import PartialState

    state = PartialState(cpu=choose_hardware(device).device.type != "cuda")
    processes = Processes(state.process_index, state.num_processes)
    with nullcontext() if processes.is_main_process else redirect_stderr(io.StringIO()):
        yield processes, str(state.device) if state.device.type == "cuda" else "cpu"
    dist.destroy_process_group()
