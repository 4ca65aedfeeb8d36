"""Which device to use, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from agriuq.errors import UserError, suggest

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def receive(self, tensor: torch.Tensor) -> torch.Tensor:
        """From pinned memory, a copy to a GPU does not hold the CPU up."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def __str__(self) -> str:
        threads = f" ({torch.get_num_threads()} threads)" if self.device.type == "cpu" else ""
        return f"{self.device}{threads} in {self.precision}"


def choose_hardware(
    device: str = "auto", precision: str = "auto", *, bf16_validated: bool | None = True
) -> Hardware:
    """CUDA, else MPS, else the CPU; bf16 only where instructions exist, as emulation is slow.

    `bf16_validated` is None for a run that has not been tried in it. That gets bf16 on CUDA alone.
    """
    if precision not in PRECISIONS:
        raise UserError(f"{precision} is not a precision. {suggest(precision, PRECISIONS)}")
    gpus = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present = gpus * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()
    present.append("cpu")
    if device not in ("auto", *present):
        raise UserError(f"This machine has no device {device}. Choose from: {', '.join(present)}.")
    chosen = torch.device(present[0] if device == "auto" else device)
    if precision == "auto":
        wanted = chosen.type == "cuda" if bf16_validated is None else bf16_validated
        precision = "bf16" if wanted and has_bf16(chosen) else "fp32"
    return Hardware(chosen, precision)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    found = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(found.get("avx512_bf16") or found.get("amx_bf16"))


@contextmanager
def keeping_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Leave torch's generators as they were: the CPU's, and those of the device's kind.

    Building a model draws random numbers, and training sets seeds. Neither may disturb a program
    that calls agriuq.
    """
    kind = "cpu" if device is None else device.type
    count = 0 if kind == "cpu" else torch.get_device_module(kind).device_count()
    with torch.random.fork_rng(range(count), device_type=kind):
        yield
