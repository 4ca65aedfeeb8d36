"""Benchmarks of whole commands on an orthomosaic, each in its own process, start-up included."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import torch
from photo_mosaic import write_mosaic
from safetensors.torch import save_file

from agriuq.models.base import Model
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from benchmarks.commands import measure, measure_predict
from benchmarks.timing import precisions, print_table

TILE, OVERLAP = 512, 128
PEER_SCRIPT = Path(__file__).with_name("peer.py")


def peers(
    run: Path, photos: Path, python: Path = Path(sys.executable), megapixels: float = 83
) -> None:
    """Compare predict with geoai-py and MONAI, on a run that holds a single U-Net.

    The interpreter that --python names must have both installed.
    """
    (model,) = load_members(Run.open(run))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mosaic = write_mosaic(folder / "field.tif", photos, megapixels)
        weights = folder / "unet.safetensors"
        save_for_peers(model, weights)
        costs = {}
        for peer in ("geoai", "monai"):
            files = weights, mosaic, folder / f"{peer}.tif"
            costs[peer] = measure(python.absolute(), PEER_SCRIPT, peer, *files, TILE, OVERLAP)
        for precision in precisions():
            for title, overlap in (("the same", ["--overlap", OVERLAP]), ("its own", [])):
                options = "--tile", TILE, "--precision", precision, *overlap
                costs[f"agriuq, {precision}, {title} overlap"] = measure_predict(
                    run, mosaic, *options
                )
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


def save_for_peers(model: Model, path: Path) -> None:
    """Write a U-Net's weights as `peer.py` reads them."""
    parts = {"encoder": model.encoder, "decoder": model.decoder, "segmentation_head": model.head}
    tensors = dict(torch.nn.ModuleDict(parts).state_dict()) | {"mean": model.mean, "std": model.std}
    save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, path)


def _read_classes(path: Path) -> np.ndarray:
    with rasterio.open(path) as dataset:
        return np.asarray(dataset.read(1))
