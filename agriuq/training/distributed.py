"""Data-parallel training (DDP) in the processes that `accelerate launch` starts."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from agriuq.errors import UserError
from agriuq.hardware import choose_hardware


@dataclass(frozen=True)
class Processes:
    """This process's place among those that divide each batch."""

    rank: int = 0
    size: int = 1
    accelerator: Any = None
    """accelerate's `Accelerator`, or None for a process that trains alone."""

    @property
    def is_main_process(self) -> bool:
        """Whether this is the one process that writes files and reports progress."""
        return self.rank == 0

    def slots(self, batch_size: int) -> range:
        """Return the places in each batch that this process fills."""
        if batch_size % self.size:
            raise UserError(
                f"train.batch_size: {batch_size} images do not divide among {self.size} "
                "processes. Make it a multiple."
            )
        return range(self.rank, batch_size, self.size)

    def prepare(self, module: nn.Module) -> nn.Module:
        """Wrap a module so that its backward pass averages the gradients of all processes."""
        if self.accelerator is None:
            return module
        self.accelerator.free_memory()  # It would hold on to every earlier member's network.
        # accelerate can only name DDP's `broadcast_buffers`, which torch has deprecated.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            wrapped: nn.Module = self.accelerator.prepare_model(module, device_placement=False)
        return wrapped

    def loss_weight(self, count: Tensor) -> Tensor | float:
        """Return the factor on this process's mean over `count` terms, such as labelled pixels.

        With it, the mean over the processes is the mean over the whole batch's terms.
        """
        if self.accelerator is None:
            return 1.0
        count = count.float().clamp(min=1e-6)
        return count / self.mean(count)

    def mean(self, value: Tensor) -> Tensor:
        """Return the mean of a value over all processes."""
        return self.accelerator.reduce(value, "mean") if self.accelerator else value

    def wait_for_everyone(self) -> None:
        """Return once every process has come this far."""
        if self.accelerator:
            self.accelerator.wait_for_everyone()


SINGLE_PROCESS = Processes()


@contextmanager
def join_processes(device: str) -> Iterator[tuple[Processes, str]]:
    """Join the other processes, if there are any, and yield them with this one's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS, device
        return
    from accelerate import Accelerator, DistributedDataParallelKwargs

    on_cpu = choose_hardware(device).device.type != "cuda"
    # A batch without labels can leave layers without a gradient.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    # The precision is the config's, whatever the launcher was told.
    accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", kwargs_handlers=[ddp])
    processes = Processes(accelerator.process_index, accelerator.num_processes, accelerator)
    with nullcontext() if processes.is_main_process else redirect_stderr(io.StringIO()):
        yield processes, "cpu" if on_cpu else str(accelerator.device)


def leave_processes() -> bool:
    """End the process group, if there is one, and tell whether this was its main process."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return True
    rank = torch.distributed.get_rank()
    torch.distributed.destroy_process_group()
    return rank == 0
