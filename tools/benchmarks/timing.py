"""Timing in turns, and printing the result."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch

from agriuq.hardware import choose_hardware, has_bf16


def precisions() -> list[str]:
    return ["fp32", "bf16"] if has_bf16(choose_hardware().device) else ["fp32"]


def in_turns(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median seconds, after a warm-up. In turns, a slow spell of the machine hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for name, job in (1 + repeats) * list(jobs.items()):
        began = time.perf_counter()
        job()
        seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(header: str, rows: Iterable[str]) -> None:
    """Cells are divided by bars."""
    hardware, cpu = choose_hardware(), torch.cpu.get_capabilities().get("cpu_name")
    print(f"\n{cpu}, {torch.get_num_threads()} threads, device {hardware.device}\n")
    print(f"| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {row} |", flush=True)


def print_speeds(seconds: Mapping[str, float]) -> None:
    """Against the first."""
    baseline = next(iter(seconds.values()))
    rows = (f"{name} | {took:.3f} | {baseline / took:.1f}" for name, took in seconds.items())
    print_table("| seconds | times faster", rows)
