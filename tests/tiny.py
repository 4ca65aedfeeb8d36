"""Tiny synthetic data and models, and ways to run the command line."""

import contextlib
import csv
import io
import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
import transformers as hf
from PIL import Image

from agriuq.calibration import tolerance_trials
from agriuq.cli import main
from agriuq.config.parsing import assign
from agriuq.datasets.check.checks import divide_dataset, read_dataset
from agriuq.demo.field import CLASSES, draw_field
from agriuq.methods.defaults import resolve

ROOT = Path(__file__).parent.parent
FAMILIES = ["vit", "segformer", "mask2former", "smp", "lite", "eomt"]
VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 28}
SEGFORMER = {
    "hidden_sizes": [8, 16, 16, 16],
    "depths": [1, 1, 1, 1],
    "num_attention_heads": [1, 1, 2, 2],
    "decoder_hidden_size": 32,
}
SWIN = {"embed_dim": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 2, 2], "window_size": 2}
MASK2FORMER = {
    "feature_size": 32,
    "mask_feature_size": 32,
    "hidden_dim": 32,
    "encoder_feedforward_dim": 32,
    "dim_feedforward": 32,
    "encoder_layers": 1,
    "decoder_layers": 3,
    "num_attention_heads": 2,
    "num_queries": 6,
    "train_num_points": 256,
}
EOMT = {
    "hidden_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "image_size": 64,
    "patch_size": 8,
    "num_blocks": 2,
    "num_queries": 6,
    "train_num_points": 256,
}
SMP = {"encoder_name": "tu-test_resnet", "decoder_channels": [16, 16, 16, 16, 16]}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
COLOURS = np.uint8([[190, 60, 60], [60, 190, 60], [60, 60, 190]])
STAGES = ["stage1", "stage2", "stage3", "stage4"]
PLACE = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.01, 0, 500_000, 0, -0.01, 5_600_000)}


def save_checkpoints(folder):
    """Write a checkpoint for each family that needs one, and return `model_sections`."""
    torch.manual_seed(0)
    swin = hf.SwinConfig(**SWIN, out_features=STAGES)
    networks = {
        "vit": hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        "segformer": hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**SEGFORMER)),
        "mask2former": hf.Mask2FormerForUniversalSegmentation(
            hf.Mask2FormerConfig(backbone_config=swin, **MASK2FORMER)
        ),
        "hf": hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1])),
        "eomt": hf.EomtForUniversalSegmentation(hf.EomtConfig(**EOMT, num_labels=5)),
    }
    networks["eomt"].attn_mask_probs.zero_()  # As at the end of its training's mask annealing.
    for family, network in networks.items():
        network.save_pretrained(folder / family)
    return model_sections(folder)


def model_sections(folder):
    """For each family, the `model` section of a config."""
    saved = "vit", "segformer", "mask2former", "hf", "eomt"
    sections = {family: {"family": family, "weights": str(folder / family)} for family in saved}
    return sections | {
        "smp": {"family": "smp", "weights": None, "options": SMP},
        "lite": {"family": "lite", "weights": None, "architecture": "test_efficientnet"},
        "timm": {"family": "timm", "weights": None, "architecture": "test_resnet"},
    }


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_dataset(root, splits, size=(80, 96)):
    """`splits` gives the number of photos in each folder; "" is no folder.

    A set with nothing to train on gets other photos, so that it holds no copy of a training photo.
    """
    numbers, offset = iter(range(1, 1000)), 0 if splits.keys() & {"", "train"} else 100
    for split, count in splits.items():
        for _ in range(count):
            number = next(numbers)
            image, labels = draw_field(*size, offset + number)
            save(root / "images" / split / f"{number:03}.png", image)
            save(root / "masks" / split / f"{number:03}.png", labels)
    return root


def write_foreign(root, count=5, size=(70, 70)):
    """Fields in inverted colours, with masks of 0 and 255."""
    for seed in range(count):
        image, labels = draw_field(*size, 2000 + seed)
        save(root / "images" / f"{seed}.png", 255 - image)
        save(root / "masks" / f"{seed}.png", np.uint8(255 * (labels > 0)))
    return root


def draw_photo(label, seed, size=(40, 48), spread=50):
    """Noise around the colour of its class."""
    noise = np.random.default_rng(seed).integers(-spread, spread, (*size, 3))
    return np.uint8(COLOURS[label] + noise)


def write_class_folders(root, splits):
    """`splits` gives the number of photos of each class in each folder; "" is no folder."""
    seeds = iter(range(1000))
    for split, count in splits.items():
        for label, name in count * list(enumerate(["blight", "healthy", "rust"])):
            save(root / split / name / f"{(seed := next(seeds)):03}.png", draw_photo(label, seed))
    return root


def write_raster(path, pixels, tags=None, mask=None, **profile):
    """`pixels` are (height, width, bands)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    profile = {"driver": "GTiff", "dtype": pixels.dtype, **PLACE, **profile}
    if tags:
        profile["photometric"] = "minisblack"
    with rasterio.open(path, "w", height=height, width=width, count=count, **profile) as raster:
        if tags:
            raster.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
        raster.write(np.moveaxis(pixels, -1, 0))
        if mask is not None:
            raster.write_mask(mask)
    return path


def read_raster(path):
    with rasterio.open(path) as raster:
        return raster.read()


def read_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


CLASSIFY = "task=classification", "data.classes=null", "train.crop=32"


def settings(root, model, *assignments):
    base = {
        "data": {"root": str(root), "classes": list(CLASSES)},
        "model": model,
        "method": {"members": 2},
        "train": {"steps": 6, "crop": 64, "batch_size": 2, "precision": "fp32"},
        "predict": {"tile": 64},
    }
    return assign(base, assignments)


def config(root, model, *assignments):
    return resolve(settings(root, model, *assignments))


def check_dataset(config):
    return read_dataset(config, divide_dataset(config))


def write_config(path, root, model, *assignments):
    path.write_text(json.dumps(settings(root, model, *assignments)))
    return path


def drop_index(run):
    """Make a run, finished or not, one that knows its images only by name."""
    (run / "dataset_index.json").unlink()
    (path,) = run.glob("**/agriuq.json")
    path.write_text(json.dumps({k: v for k, v in read_json(path).items() if k != "index"}))


@contextlib.contextmanager
def trials(changes, crops):
    """Set the changes of light that `calibrate` tries, and on how many crops."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tolerance_trials, "_CHANGES", changes)
        patch.setattr(tolerance_trials, "_CROPS", crops)
        yield


real_trials = partial(trials, tolerance_trials._CHANGES, tolerance_trials._CROPS)


def real_data(name):
    path = Path(os.environ.get("AGRIUQ_DATA", ROOT / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in data/ or in the folder that AGRIUQ_DATA names")
    return path


@dataclass
class Result:
    code: int
    out: str
    err: str


def cli(*arguments, expect=0):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    assert stop.value.code == expect, err.getvalue()
    return Result(stop.value.code, out.getvalue(), err.getvalue())
