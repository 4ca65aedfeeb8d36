"""Benchmarks of whole commands on an orthomosaic, each in its own process, start-up included."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import torch
from photo_mosaic import write_mosaic
from safetensors.torch import save_file

from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from benchmarks.timing import precisions, print_table

TILE, OVERLAP = 512, 128
_PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class _Cost(NamedTuple):
    """A command's wall-clock time and peak resident memory."""

    seconds: float
    peak_gb: float


def peers(
    run: Path, photos: Path, python: Path = Path(sys.executable), megapixels: float = 83
) -> None:
    """Compare predict with geoai-py and MONAI, on a run that holds a single U-Net.

    The interpreter that --python names must have both installed.
    """
    (model,) = load_members(Run.open(run))
    parts = {"encoder": model.encoder, "decoder": model.decoder, "segmentation_head": model.head}
    tensors = dict(torch.nn.ModuleDict(parts).state_dict()) | {"mean": model.mean, "std": model.std}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mosaic = write_mosaic(folder / "field.tif", photos, megapixels)
        weights = folder / "unet.safetensors"
        save_file(tensors, weights)
        script = Path(__file__).with_name("peer.py")
        costs = {}
        for peer in ("geoai", "monai"):
            files = weights, mosaic, folder / f"{peer}.tif"
            costs[peer] = _measure(python, script, peer, *files, TILE, OVERLAP)
        for precision in precisions():
            for title, overlap in (("the same", ["--overlap", OVERLAP]), ("its own", [])):
                options = "--tile", TILE, "--precision", precision, *overlap
                costs[f"agriuq, {precision}, {title} overlap"] = _predict(run, mosaic, *options)
        our_classes = _read_classes(folder / "maps/field_classes.tif")
        peer_classes = [_read_classes(folder / f"{peer}.tif") for peer in ("geoai", "monai")]
    fastest_peer = min(costs["geoai"].seconds, costs["monai"].seconds)
    rows = (
        f"{title} | {cost.seconds:.0f} | {cost.peak_gb:.2f} | {fastest_peer / cost.seconds:.2f}"
        for title, cost in costs.items()
    )
    print_table("| seconds | peak GB | times the faster peer's speed", rows)
    agreement = min(np.mean(our_classes == classes) for classes in peer_classes)
    print(f"\nThe classes agree on at least {agreement:.2%}.")


def scale(run: Path, photos: Path, megapixels: list[float] | None = None) -> None:
    """Measure the time, memory and disk space of predict as the orthomosaic grows."""
    results = {}
    for size in megapixels or [8, 80]:
        with tempfile.TemporaryDirectory() as name:
            cost = _predict(run, write_mosaic(Path(name, "field.tif"), photos, size))
            disk_gb = sum(path.stat().st_size for path in Path(name).glob("maps/*")) / 1e9
            results[size] = cost, disk_gb
    first, _ = next(iter(results.values()))
    rows = (
        f"{size:g} | {cost.seconds:.0f} | {cost.seconds / first.seconds:.1f} | "
        f"{cost.peak_gb:.2f} | {cost.peak_gb / first.peak_gb:.2f} | {disk_gb:.2f}"
        for size, (cost, disk_gb) in results.items()
    )
    print_table("megapixels | seconds | ratio | peak GB | ratio | maps in GB", rows)


def decisions(run: Path, photos: Path, megapixels: float = 83, plots: int = 1000) -> None:
    """Measure what plots, spray and scout cost after a prediction. The run must be calibrated."""
    with tempfile.TemporaryDirectory() as name:
        mosaic = write_mosaic(Path(name, "field.tif"), photos, megapixels)
        costs = {"predict": _predict(run, mosaic)}
        target = Run.open(run).class_names[-1]
        side = 10 * (megapixels / plots) ** 0.5  # A plot's side in metres, at a GSD of 1 cm.
        commands: dict[str, list[object]] = {
            "plots": ["--grid", f"{side:.3f}"],
            "spray": ["--class", target, "--cell", 0.4],
            "scout": [],
        }
        for command, options in commands.items():
            arguments = command, run, mosaic, "--out", mosaic.with_name("maps"), *options
            costs[command] = _measure(sys.executable, "-m", "agriuq", *arguments)
    baseline = costs["predict"].seconds
    rows = (
        f"{command} | {cost.seconds:.0f} | {cost.seconds / baseline:.2f} | {cost.peak_gb:.2f}"
        for command, cost in costs.items()
    )
    print_table("| seconds | against predict | peak GB", rows)


def _predict(run: Path, mosaic: Path, *options: object) -> _Cost:
    """Measure `agriuq predict` into an empty folder `maps` beside the orthomosaic."""
    out = mosaic.with_name("maps")
    shutil.rmtree(out, ignore_errors=True)
    return _measure(sys.executable, "-m", "agriuq", "predict", run, mosaic, "--out", out, *options)


def _measure(*command: object) -> _Cost:
    """Run a command, and return its time and its peak resident memory as Linux counts it."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    watcher = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT]
    os.sync()
    began = time.perf_counter()
    kilobytes = subprocess.check_output([*watcher, *map(str, command)])
    return _Cost(seconds=time.perf_counter() - began, peak_gb=int(kilobytes) * 1024 / 1e9)


def _read_classes(path: Path) -> np.ndarray:
    with rasterio.open(path) as dataset:
        return np.asarray(dataset.read(1))
