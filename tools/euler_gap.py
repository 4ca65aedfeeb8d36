"""Measure how far EulerLoRA's deterministic logits lie from the mean of its stochastic passes.

python tools/euler_gap.py runs/euler data/beans/test
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from agriuq.geo.images import list_images
from agriuq.geo.photos import read_photo
from agriuq.inference.loading import load
from agriuq.methods.adapters.core import Noise
from agriuq.methods.objective import draw
from agriuq.run.networks import load_members


@torch.no_grad()
def main() -> None:
    """Print the distance between the two modes' logits, relative to the passes' spread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--passes", type=int, default=100)
    parser.add_argument("--every", type=int, default=4, help="Use only every n-th photo.")
    arguments = parser.parse_args()

    predictor = load(arguments.run, device="cpu")
    assert predictor.task == "classification", "give a classification run"
    paths = list_images(arguments.photos)[:: arguments.every]
    squares = np.stack([predictor.square(read_photo(path)) for path in paths])
    images = torch.from_numpy(squares).permute(0, 3, 1, 2) / 255
    model = load_members(predictor.run, merge=False)[0]
    shared = model.features(images, predictor.ensemble.shared_stages)

    def logits(noise: Noise | None) -> torch.Tensor:
        draw(model, noise)
        return model.decode(model.all_features(images, shared))

    passes = torch.stack([logits(Noise(seed)) for seed in range(arguments.passes)])
    distance = (passes.mean(0) - logits(None)).square().sum(1).mean().sqrt()
    spread = passes.var(0).sum(1).mean().sqrt()
    print(
        f"{len(paths)} photos: distance {distance:.3f}, spread {spread:.3f}, "
        f"share {distance / spread:.0%}. Sampling alone gives {arguments.passes**-0.5:.0%}."
    )


if __name__ == "__main__":
    main()
