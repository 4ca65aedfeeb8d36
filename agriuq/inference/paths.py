"""Choosing a path: the back end and the precision with which a run predicts."""

import ctypes.util
import platform
from dataclasses import dataclass
from pathlib import Path

from agriuq.errors import UserError, suggest
from agriuq.models.table import FAMILIES, family_names
from agriuq.run.plugins import naming_missing_plugins
from agriuq.run.saved_run import Run

BACKENDS = "auto", "torch", "onnx"
PRECISIONS = "auto", "fp32", "bf16", "int8"
MIN_COMPILED_PARAMETERS = 300_000
"""The smallest model for which `auto` compiles a graph."""
_MAX_COMPILED_VALUES = 12_000_000
"""The most members × classes × pixels in a tile for that, of which a graph holds nine copies."""
_NVIDIA_AND_AMD_DRIVERS = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"


@dataclass(frozen=True)
class InferencePath:
    """A back end with a precision. For `torch`, the hardware resolves a precision of `auto`."""

    backend: str
    precision: str


def is_compilable(run: Run) -> bool:
    """Tell whether the compiled back end takes this kind of run."""
    with naming_missing_plugins(run):
        family = FAMILIES.choose(run.manifest.config.model.family, "model.family")
    return run.task == "segmentation" and family.compiles


def is_worth_compiling(run: Run) -> bool:
    """Tell whether the run can be compiled, gains from that, and has few enough classes for it."""
    manifest = run.manifest
    values = len(manifest.members) * len(manifest.classes) * manifest.config.predict.tile**2
    is_large = manifest.total_parameters >= MIN_COMPILED_PARAMETERS
    return is_compilable(run) and is_large and values <= _MAX_COMPILED_VALUES


def choose_path(run: Run, backend: str, precision: str, device: str) -> InferencePath:
    """Return the fastest path that the options allow and that passed the run's check.

    torch is imported only where the answer depends on it.
    """
    _check_options(run, backend, precision, device)
    needs_onnx = backend == "onnx" or precision == "int8"
    in_torch = InferencePath("torch", precision)
    if not needs_onnx and (
        backend == "torch" or precision == "bf16" or not is_worth_compiling(run) or _has_gpu(device)
    ):
        return in_torch
    paths = [InferencePath(*path) for path in run.cpu_paths]
    for path in paths:
        allowed = backend in ("auto", path.backend) and precision in ("auto", path.precision)
        if allowed and (path.precision != "bf16" or _cpu_has_bf16()):
            return path
    return InferencePath("onnx", "fp32") if needs_onnx else in_torch


def _check_options(run: Run, backend: str, precision: str, device: str) -> None:
    """Raise `UserError` for a back end or a precision that is unknown, or that does not fit."""
    if backend not in BACKENDS:
        raise UserError(f"{backend} is not a back end. {suggest(backend, BACKENDS)}")
    if precision not in PRECISIONS:
        raise UserError(f"{precision} is not a precision. {suggest(precision, PRECISIONS)}")
    if backend != "onnx" and precision != "int8":
        return
    option = "--backend onnx" if backend == "onnx" else "--precision int8"
    if not is_compilable(run):
        families = family_names(lambda family: family.compiles)
        raise UserError(
            f"{option} is for segmentation runs of the families {families}, and {run.path} is "
            "none. Drop it."
        )
    if backend == "torch" or precision == "bf16" or device not in ("auto", "cpu"):
        raise UserError(
            f"{option} needs ONNX Runtime, which runs on the CPU in fp32 or int8, and this "
            f"command needs torch or has --precision bf16 or another --device. Drop {option}."
        )
    if precision == "int8" and not run.is_validated("int8"):
        raise UserError(
            f"--precision int8 has not passed a check on the validation images of {run.path}. "
            "Drop it. agriuq info shows the check, and agriuq calibrate makes a missing one."
        )


def _has_gpu(device: str) -> bool:
    """Tell whether the value of `--device` means anything but the CPU."""
    if device != "auto":
        return device != "cpu"
    if not _may_have_gpu():
        return False
    from agriuq.hardware import first_device

    return first_device() != "cpu"


def _may_have_gpu() -> bool:
    """Tell, without torch, whether this machine has a driver through which torch could use one."""
    system = platform.system()
    if system == "Linux":
        return any(Path(driver).exists() for driver in _NVIDIA_AND_AMD_DRIVERS)
    return system != "Windows" or ctypes.util.find_library("nvcuda") is not None


def _cpu_has_bf16() -> bool:
    from agriuq.hardware import CPU, has_bf16

    return has_bf16(CPU.device)
