"""From GeoTIFF to GeoTIFF, each in a process of its own, start-up included."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
import torch
from photo_mosaic import write_mosaic
from safetensors.torch import save_file

from agriuq.run.saved_run import Run
from benchmarks.timing import precisions, print_table

TILE, OVERLAP = 512, 128


def peers(
    run: Path, photos: Path, python: Path = Path(sys.executable), megapixels: float = 83
) -> None:
    """A single U-Net, against geoai-py and MONAI, which --python must have installed."""
    (model,) = Run.open(run).load_members()
    parts = {"encoder": model.encoder, "decoder": model.decoder, "segmentation_head": model.head}
    tensors = dict(torch.nn.ModuleDict(parts).state_dict()) | {"mean": model.mean, "std": model.std}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mosaic = write_mosaic(folder / "field.tif", photos, megapixels)
        save_file(tensors, weights := folder / "unet.safetensors")
        script, results = Path(__file__).with_name("peer.py"), {}
        for peer in ("geoai", "monai"):
            files = weights, mosaic, folder / f"{peer}.tif"
            results[peer] = _measure(python, script, peer, *files, TILE, OVERLAP)
        for precision in precisions():
            for title, overlap in (("the same", ["--overlap", OVERLAP]), ("its own", [])):
                options = "--tile", TILE, "--precision", precision, *overlap
                results[f"agriuq, {precision}, {title} overlap"] = _predict(run, mosaic, *options)
        maps = folder / "maps/field_classes.tif", folder / "geoai.tif", folder / "monai.tif"
        ours, *theirs = (_read(path) for path in maps)
    best = min(results["geoai"][0], results["monai"][0])
    rows = (f"{n} | {s:.0f} | {gb:.2f} | {best / s:.2f}" for n, (s, gb) in results.items())
    print_table("| seconds | peak GB | times the faster peer's speed", rows)
    print(f"\nThe classes agree on at least {min(np.mean(ours == t) for t in theirs):.2%}.")


def scale(run: Path, photos: Path, megapixels: list[float] | None = None) -> None:
    """Time and memory of predict as the mosaic grows."""
    results = {}
    for size in megapixels or [8, 80]:
        with tempfile.TemporaryDirectory() as name:
            seconds, peak = _predict(run, write_mosaic(Path(name, "field.tif"), photos, size))
            disk = sum(path.stat().st_size for path in Path(name).glob("maps/*")) / 1e9
            results[size] = seconds, peak, disk
    first = next(iter(results.values()))
    rows = (
        f"{size:g} | {s:.0f} | {s / first[0]:.1f} | {gb:.2f} | {gb / first[1]:.2f} | {disk:.2f}"
        for size, (s, gb, disk) in results.items()
    )
    print_table("megapixels | seconds | ratio | peak GB | ratio | maps in GB", rows)


def decisions(run: Path, photos: Path, megapixels: float = 83, plots: int = 1000) -> None:
    """What the field commands add to a prediction. The run must be calibrated."""
    with tempfile.TemporaryDirectory() as name:
        mosaic = write_mosaic(Path(name, "field.tif"), photos, megapixels)
        results = {"predict": _predict(run, mosaic)}
        target, side = Run.open(run).class_names[-1], 10 * (megapixels / plots) ** 0.5
        commands: dict[str, list[object]] = {
            "plots": ["--grid", f"{side:.3f}"],
            "spray": ["--class", target, "--cell", 0.4],
            "scout": [],
        }
        for command, options in commands.items():
            arguments = command, run, mosaic, "--out", mosaic.with_name("maps"), *options
            results[command] = _measure(sys.executable, "-m", "agriuq", *arguments)
    first = results["predict"][0]
    rows = (f"{n} | {s:.0f} | {s / first:.2f} | {gb:.2f}" for n, (s, gb) in results.items())
    print_table("| seconds | against predict | peak GB", rows)


def _predict(run: Path, mosaic: Path, *options: object) -> tuple[float, float]:
    shutil.rmtree(out := mosaic.with_name("maps"), ignore_errors=True)
    return _measure(sys.executable, "-m", "agriuq", "predict", run, mosaic, "--out", out, *options)


def _measure(*command: object) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in GB, as Linux counts it."""
    # A child's peak starts at its parent's size, so a small process stands in between.
    watch = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=2)"
    watch += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    os.sync()
    began = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", watch, *map(str, command)])
    return time.perf_counter() - began, int(kilobytes) * 1024 / 1e9


def _read(path: Path) -> np.ndarray:
    with rasterio.open(path) as dataset:
        return np.asarray(dataset.read(1))
