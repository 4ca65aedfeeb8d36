"""Intruder dimensions (Shuttleworth et al., 2024): what low-rank updates add to a weight."""

from collections.abc import Sequence
from statistics import mean

import torch
from torch import Tensor

from agriuq.methods.adapters.core import adapters_in
from agriuq.methods.adapters.lora import LowRank
from agriuq.models.base import Model

LEADING, COSINE = 10, 0.5


def singular_vectors(W: Tensor) -> Tensor:
    """Return a weight's left singular vectors as columns `(outputs, rank)`, the strongest first."""
    U: Tensor = torch.linalg.svd(W.flatten(1), full_matrices=False).U
    return U


def count_intruders(pretrained: Tensor, adapted: Tensor) -> int:
    """Count the leading adapted singular vectors that are unlike every pretrained one.

    Both arguments are results of `singular_vectors`. Of the first `LEADING` adapted vectors, one is
    an intruder if its absolute cosine similarity to each pretrained vector is under `COSINE`.
    """
    return int(((adapted[:, :LEADING].T @ pretrained).abs().amax(1) < COSINE).sum())


def mean_intruders(members: Sequence[Model]) -> float | None:
    """Return the mean number of intruder dimensions over all members' low-rank layers.

    The members' adapters must not be merged. The result is None if no layer is a low-rank update.
    """
    counts = []
    for layers in zip(*map(adapters_in, members), strict=True):
        if isinstance(layers[0], LowRank) and not layers[0].replaces:
            before = singular_vectors(layers[0].base.weight)
            counts += [count_intruders(before, singular_vectors(layer.weight)) for layer in layers]
    return mean(counts) if counts else None
