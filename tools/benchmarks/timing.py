"""Timing several jobs fairly, and printing the results as Markdown tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch

from agriuq.hardware import choose_hardware, has_bf16


def precisions() -> list[str]:
    """Return the precisions that this machine's default device runs natively."""
    return ["fp32", "bf16"] if has_bf16(choose_hardware().device) else ["fp32"]


def in_turns(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Return each job's median time in seconds, after one warm-up round.

    The jobs take turns, so that a slow spell of the machine affects all of them alike.
    """
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def describe_hardware() -> str:
    """Return the names of the CPU and the device, and the number of threads."""
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    return f"{cpu}, {torch.get_num_threads()} threads, device {choose_hardware().device}"


def print_table(header: str, rows: Iterable[str]) -> None:
    """Print a Markdown table under a line that names the hardware.

    The header and each row hold their cells separated by `|`, without the outer bars.
    """
    print(f"\n{describe_hardware()}\n")
    print(f"| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {row} |", flush=True)


def print_speeds(seconds: Mapping[str, float]) -> None:
    """Print a table of each job's time and its speed-up over the first job."""
    baseline = next(iter(seconds.values()))
    rows = (f"{name} | {took:.3f} | {baseline / took:.1f}" for name, took in seconds.items())
    print_table("| seconds | times faster", rows)
