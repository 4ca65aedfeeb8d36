"""Choosing the device and the floating-point precision that a model runs in."""

import re
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from agriuq.environment import default_variable
from agriuq.errors import UserError, suggest
from agriuq.progress import warn

PRECISIONS = ("auto", "fp32", "bf16")
_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|can't allocate memory|ALLOC(ATION)?_FAILED"
)
_CUDA_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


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


CPU = Hardware(torch.device("cpu"), "fp32")


class _FullFloat32(ContextDecorator):
    """A context in which torch computes float32 with all its bits.

    By default cuDNN rounds a convolution's inputs to TF32, and a program may ask the same of matrix
    products. The settings are the whole process's, so the last thread to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restoring = ExitStack()

    def __enter__(self) -> None:
        backends: Any = torch.backends
        # A setting follows those before it unless it was set itself, and should go on doing so.
        settings = (
            backends,
            backends.cudnn,
            backends.cudnn.conv,
            backends.cuda.matmul,
            backends.mkldnn.conv,
            backends.mkldnn.matmul,
        )
        with self._lock:
            self._users += 1
            for setting in settings:
                before = setting.fp32_precision
                if before != "ieee":
                    self._restoring.callback(setattr, setting, "fp32_precision", before)
                    setting.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restoring.close()


full_float32 = _FullFloat32()
"""The context, or decorator, for all code that runs a network."""


def choose_hardware(
    device: str = "auto", precision: str = "auto", *, bf16_validated: bool | None = True
) -> Hardware:
    """Check the requested device and precision, and resolve `auto` in either.

    The automatic device is a CUDA GPU that torch has kernels for, else MPS, else the CPU. The
    automatic precision is bf16 only where the device has bf16 instructions, since emulation is
    slow, and `bf16_validated` is true. That is None for a run that has had no bf16 check, which
    then gets bf16 on CUDA only.
    """
    if precision not in PRECISIONS:
        raise UserError(f"{precision} is not a precision. {suggest(precision, PRECISIONS)}")
    available = _available_devices()
    if device not in ("auto", *available):
        raise UserError(
            f"This machine has no device {device}. Choose from: {', '.join(available)}."
        )
    chosen = _first_usable(available if device == "auto" else [device])
    if precision == "auto":
        bf16_allowed = chosen.type == "cuda" if bf16_validated is None else bf16_validated
        precision = "bf16" if bf16_allowed and has_bf16(chosen) else "fp32"
    return Hardware(chosen, precision)


def first_device() -> str:
    """Return the type of the device that `auto` means, such as `cuda` or `cpu`."""
    return next(filter(_has_kernels, map(torch.device, _available_devices()))).type


def _available_devices() -> list[str]:
    """Return the names of this machine's devices, with the preferred one first."""
    devices = []
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def _first_usable(names: list[str]) -> torch.device:
    """Return the first of these devices that torch has kernels for, or raise `UserError`."""
    devices = [torch.device(name) for name in names]
    usable = next(filter(_has_kernels, devices), None)
    if usable == devices[0]:
        return usable
    major, minor = torch.cuda.get_device_capability(devices[0])
    cause = (
        f"torch {torch.__version__} has no kernels for the GPU {devices[0]}, of compute capability "
        f"{major}.{minor}"
    )
    fix = "Install a build of torch that has them (https://pytorch.org/get-started/locally/)"
    if usable is None:
        raise UserError(f"{cause}. {fix}, or give --device cpu.")
    warn(f"{cause}, so agriuq runs on {usable}. {fix}, or give --device {usable}.")
    return usable


def _has_kernels(device: torch.device) -> bool:
    """Tell whether the installed torch has code that runs on the device.

    A binary (`sm_86`) runs on the later GPUs of its own major version, and PTX (`compute_86`) on
    all later GPUs. A build that names no such architecture, as ROCm's, is taken to fit.
    """
    if device.type != "cuda" or not torch.cuda.device_count():
        return True
    builds = _CUDA_ARCHITECTURE.findall(" ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability(device)
    for kind, major, minor, variant in builds:
        oldest = newest = int(major), int(minor)
        if variant != "a":  # That marks code for one architecture alone.
            newest = capability if kind == "compute" and not variant else (int(major), 9)
        if oldest <= capability <= newest:
            return True
    return not builds


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has native bf16 instructions."""
    if device.type == "cuda":
        if device.index is None:
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        # torch's own test looks only at the current GPU.
        return torch.cuda.get_device_capability(device) >= (8, 0)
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


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error of torch means that a device's memory ran out.

    Only CUDA's allocator raises `OutOfMemoryError`. Its libraries, MPS and the CPU raise a plain
    `RuntimeError`.
    """
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def training_state(device: torch.device, reproducible: bool) -> Iterator[None]:
    """Set torch's flags for training, and leave them and its generators as they were.

    Running out of memory inside the block raises `UserError`.
    """
    kernels = _deterministic_kernels(device) if reproducible else nullcontext()
    try:
        with kernels, full_float32, keeping_random_state(device), torch.enable_grad():
            yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"Training ran out of memory on {device}. Lower train.batch_size or train.crop, and "
            "train into a new folder. If another program held the memory, end it and add --resume."
        ) from error


@contextmanager
def _deterministic_kernels(device: torch.device) -> Iterator[None]:
    """Use only deterministic kernels inside the block, and raise `UserError` if one is lacking."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmarked = torch.backends.cudnn.benchmark
    # With `warn_only`, fused attention would keep its non-deterministic backward pass.
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    try:
        with default_variable("CUBLAS_WORKSPACE_CONFIG", ":4096:8"):
            yield
    except RuntimeError as error:
        operation, found, _ = str(error).partition(" does not have a deterministic implementation")
        if not found:
            raise
        raise UserError(
            f"train.reproducible: this model needs {operation}, for which torch has no "
            f"deterministic kernel on {device}. Remove the key and train into a new folder, or "
            "add --resume --device cpu."
        ) from error
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        torch.backends.cudnn.benchmark = benchmarked
