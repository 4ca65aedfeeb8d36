"""The claims about parameter counts and loading time, which need no well-trained model."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from benchmarks.timing import in_turns, print_speeds
from torch import nn

import agriuq


def counts() -> None:
    """Print the methods' parameter counts at the papers' model sizes, with random weights."""
    vit_config = transformers.ViTConfig(patch_size=32)
    vit_config.num_labels = 100
    vit = transformers.ViTForImageClassification(vit_config)
    full = vit.num_parameters()
    lora = _count_trained(vit, "lora_ensemble", 16, rank=8)
    euler = _count_trained(vit, "euler_lora", 8, adapters=2)
    print(f"LoRA-Ensemble, 16 members: {16 * full / (full + lora):.1f} times fewer than 16 ViTs")
    sve = _count_trained(vit, "sve", 4)
    print(f"SVE, 4 members: {sve / full:.2%} more than one")
    print(f"EulerLoRA, 2 adapters: {1 - euler / lora:.0%} fewer trained than 16 of LoRA-Ensemble")
    encoder = nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 512) for _ in range(4)))
    for rank in (8, 15):
        dense = _count_trained(encoder, "mean_field", 4, rank=rank, from_scratch=True)
        low_rank = _count_trained(encoder, "singular_bnn", 4, rank=rank, from_scratch=True)
        print(f"Singular BNN, r = {rank}: {dense / low_rank:.1f} times fewer than mean-field")


def loading(config: Path = Path("configs/peanut.yaml"), repeats: int = 5) -> None:
    """Time agriuq.load plus one tile's prediction, with the files in the system's cache."""

    def first_prediction(run: Path) -> None:
        agriuq.load(run).predict(np.zeros((224, 224, 3), np.uint8))

    with tempfile.TemporaryDirectory() as folder:
        runs = {method: Path(folder, method) for method in ("full_rank", "st_lora")}
        for method, run in runs.items():
            overrides = {"method.name": method, "train.steps": 5, "data.train_images": 4}
            agriuq.train(config, run, overrides=overrides)
        jobs = {method: partial(first_prediction, run) for method, run in runs.items()}
        print_speeds(in_turns(jobs, repeats))


def _count_trained(module: nn.Module, method: str, members: int, **settings: Any) -> int:
    """Return the number of trainable parameters in an ensemble of the module."""
    ensemble = agriuq.adapt(module, method, members, **settings)
    return sum(p.numel() for p in ensemble.parameters() if p.requires_grad)
