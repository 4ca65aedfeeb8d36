"""The last step of a DDU run: fitting its Gaussians."""

import math

import torch

from agriuq.hardware import Hardware
from agriuq.models.density import GaussianStatistics, labelled_rows, last_features
from agriuq.progress import progress
from agriuq.run.saved_run import DENSITY, Run
from agriuq.run.weights import write_tensors
from agriuq.training.batches import LabelledBatches, TrainingImages

_MIN_VIEWS, _MAX_VIEWS = 64, 10_000


def fit_density(run: Run, images: TrainingImages, hardware: Hardware) -> None:
    """On views of the training images, by the saved member, so a resumed run gets the same."""
    config, model = run.manifest.config, run.load_members()[0].to(hardware.device)
    batches = LabelledBatches(images, config, "basic", model.fit_side(config.train.crop))
    views = min(max(len(images), _MIN_VIEWS), _MAX_VIEWS)
    steps = math.ceil(views / config.train.batch_size)
    gaussians = GaussianStatistics()
    with progress("Fitting the density", steps) as advance, torch.no_grad():
        for step in range(steps):
            pixels, labels = (tensor.to(hardware.device) for tensor in batches[step])
            with last_features(model) as seen:
                model(pixels)
            gaussians.update(*labelled_rows(model, seen[0], labels))
            advance()
    write_tensors(run.path / DENSITY, vars(gaussians.compute()))
