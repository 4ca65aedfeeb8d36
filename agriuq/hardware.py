"""Which device to use, and in which precision."""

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

    def __str__(self) -> str:
        threads = f" ({torch.get_num_threads()} threads)" if self.device.type == "cpu" else ""
        return f"{self.device}{threads} in {self.precision}"


def choose_hardware(device: str = "auto", precision: str = "auto", *, training: bool) -> Hardware:
    """CUDA, else MPS, else the CPU; bf16 only where instructions exist, as emulation is slow.

    Prediction on a CPU stays in float32 unless asked, so that maps are the same on every laptop.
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
        if chosen.type == "cuda":
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            fast = training and chosen.type == "cpu" and _cpu_has_bf16()
        precision = "bf16" if fast else "fp32"
    return Hardware(chosen, precision)


def _cpu_has_bf16() -> bool:
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))
