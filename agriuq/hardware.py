"""Choosing the device and the floating-point precision that a model runs in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from agriuq.errors import UserError, suggest

PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True)
class Hardware:
    """A torch device, and the precision to compute in: `fp32` or `bf16`."""

    device: torch.device
    precision: str

    def autocast(self) -> torch.autocast:
        """Return a context that runs operations in bf16, or has no effect in fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        """Move a CPU tensor to the device.

        A copy to a CUDA device goes through pinned memory, so that it does not block the CPU.
        """
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def __str__(self) -> str:
        threads = f" ({torch.get_num_threads()} threads)" if self.device.type == "cpu" else ""
        return f"{self.device}{threads} in {self.precision}"


def choose_hardware(
    device: str = "auto", precision: str = "auto", *, bf16_validated: bool | None = True
) -> Hardware:
    """Check the requested device and precision, and resolve `auto` in either.

    The automatic device is CUDA, else MPS, else the CPU. The automatic precision is bf16 only where
    the device has bf16 instructions, since emulation is slow, and `bf16_validated` is true. That is
    None for a run that has had no bf16 check, which then gets bf16 on CUDA only.
    """
    if precision not in PRECISIONS:
        raise UserError(f"{precision} is not a precision. {suggest(precision, PRECISIONS)}")
    available = _available_devices()
    if device not in ("auto", *available):
        raise UserError(
            f"This machine has no device {device}. Choose from: {', '.join(available)}."
        )
    chosen = torch.device(available[0] if device == "auto" else device)
    if precision == "auto":
        bf16_allowed = chosen.type == "cuda" if bf16_validated is None else bf16_validated
        precision = "bf16" if bf16_allowed and has_bf16(chosen) else "fp32"
    return Hardware(chosen, precision)


def _available_devices() -> list[str]:
    """Return the names of this machine's devices, with the preferred one first."""
    devices = []
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has native bf16 instructions."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cpu_flags = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(cpu_flags.get("avx512_bf16") or cpu_flags.get("amx_bf16"))


@contextmanager
def keeping_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Restore torch's random generators after the block: the CPU's, and the device type's.

    Building a model draws random numbers, and training sets seeds. Neither may disturb a program
    that calls agriuq.
    """
    kind = "cpu" if device is None else device.type
    count = 0 if kind == "cpu" else torch.get_device_module(kind).device_count()
    with torch.random.fork_rng(range(count), device_type=kind):
        yield


@contextmanager
def training_state(device: torch.device, reproducible: bool) -> Iterator[None]:
    """Set torch's flags for training, and leave them and its generators as they were."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if reproducible and device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with keeping_random_state(device), torch.enable_grad():
            yield
    finally:
        if reproducible and device.type == "cuda":
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
