"""The data loader, with as many worker processes as the machine has cores and shared memory for."""

import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torch.utils.data import DataLoader

from agriuq.errors import UserError, first_line
from agriuq.hardware import Hardware
from agriuq.threads import available_cores
from agriuq.training.batches import Batch, StepBatches

_MOST_WORKERS = 8
_BATCHES_PER_WORKER = 2
_BATCHES_IN_USE = 2
"""The training process still holds one step's batch while it takes the next."""
_SHARED_MEMORY = Path("/dev/shm")


def make_loader(batches: StepBatches, steps: range, workers: int) -> DataLoader[Batch]:
    """Return a loader of the batches of those steps, which are the same with any workers."""
    return DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        prefetch_factor=_BATCHES_PER_WORKER if workers else None,
        # Forked workers share the decoded images, where others would each need a copy.
        multiprocessing_context="fork" if workers else None,
    )


def count_workers(
    wanted: int | None, hardware: Hardware, processes: int, batches: StepBatches
) -> tuple[int, str | None]:
    """Return the number of workers for each training process, and a warning if it was lowered.

    `wanted` is `train.workers`. With None, only CUDA gets workers, since on a CPU the model needs
    every core.
    """
    if sys.platform != "linux":
        return 0, "train.workers has no effect here: workers need Linux." if wanted else None
    if wanted is None:
        spare_cores = available_cores() // processes - 1 if hardware.device.type == "cuda" else 0
        wanted = min(spare_cores, _MOST_WORKERS)
    if wanted <= 0:
        return 0, None
    images, targets = batches[0]
    batch_bytes = sum(tensor.nbytes for tensor in (images, *targets.values()))
    free = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0
    room = free // (processes * batch_bytes) - _BATCHES_IN_USE
    workers = max(0, min(wanted, room // _BATCHES_PER_WORKER))
    if workers == wanted:
        return workers, None
    needed = processes * batch_bytes * (wanted * _BATCHES_PER_WORKER + _BATCHES_IN_USE)
    return workers, (
        f"{_SHARED_MEMORY} has room for {workers} of {wanted} loader workers, so training may "
        f"wait for its batches. In Docker, give --shm-size={math.ceil(needed / 2**30)}g. "
        f"To silence this, set train.workers={workers}."
    )


@contextmanager
def explaining_dead_workers() -> Iterator[None]:
    """Turn the death of a loader worker, or its lack of shared memory, into a `UserError`."""
    try:
        yield
    except RuntimeError as error:
        signs = "DataLoader worker (pid", "shared memory", "</torch_"
        if not any(sign in str(error) for sign in signs):
            raise
        raise UserError(
            f"A loader worker failed ({first_line(error)}), most likely for lack of memory or of "
            f"room in {_SHARED_MEMORY}. Add --resume --set train.workers=0."
        ) from error
