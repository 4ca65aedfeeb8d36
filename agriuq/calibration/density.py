"""Fitting the feature density of a deep deterministic uncertainty (DDU) run."""

from collections.abc import Iterable

import torch
from torch import Tensor

from agriuq.hardware import Hardware
from agriuq.models.density import GaussianStatistics, labelled_rows, last_features
from agriuq.run.networks import load_members
from agriuq.run.saved_run import DENSITY, Run
from agriuq.run.weights import describe_weights, write_tensors


@torch.no_grad()
def fit_density(run: Run, batches: Iterable[tuple[Tensor, Tensor]], hardware: Hardware) -> Run:
    """Fit a Gaussian to each class, write the file, and return the run with it in its manifest.

    `batches` are training images with their labels. The features are the saved member's, so a
    resumed run gets the same density.
    """
    model = load_members(run)[0].to(hardware.device)
    statistics = GaussianStatistics()
    for images, labels in batches:
        with last_features(model) as captured:
            model(images.to(hardware.device))
        statistics.update(*labelled_rows(model, captured[0], labels.to(hardware.device)))
    write_tensors(run.path / DENSITY, vars(statistics.compute()))
    return run.updated(density=describe_weights(run.path, DENSITY))
