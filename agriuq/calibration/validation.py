"""The one pass over the validation images from which a calibration is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from agriuq.calibration.conformal import ConformalCalibration, as_evidence
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.splits import NothingLabelledError, SplitSelection
from agriuq.inference.predictor import Predictor
from agriuq.progress import progress
from agriuq.seeds import named_generator
from agriuq.uncertainty import Floats, apply_temperature

_MAX_PROBABILITIES = 24_000_000


@dataclass(frozen=True, eq=False)
class MemberLogProbs:
    """What each member said of some labelled pixels, in each tile that holds them."""

    log_p: Tensor
    """`(members, 1, classes, votes)`."""
    pixels: Tensor
    """Which of the labels each vote is on."""
    weights: Tensor
    labels: Labels
    conformal: ConformalCalibration | None = None
    """In segmentation, of all their pixels."""

    def mean(self, temperature: float) -> Floats:
        """`(classes, pixels)`, as `predict` would give them: tempered, averaged, then blended."""
        p = sum(apply_temperature(member[None], temperature)[0, 0].exp() for member in self.log_p)
        sums = torch.zeros(self.log_p.shape[2], len(self.labels))
        sums.index_add_(1, self.pixels, p * self.weights)
        return (sums / sums.sum(0)).numpy()


def predict_validation(predictor: Predictor, selection: SplitSelection) -> MemberLogProbs:
    """Of every labelled pixel or, where those are too many to hold, of a seeded sample."""
    labelled = sum(int((s.read_labels() != IGNORE).sum()) for s in selection.samples)
    size = labelled * len(predictor.ensemble.members) * len(predictor.class_names)
    share = _MAX_PROBABILITIES / max(size, 1)
    p, pixels, weights, labels, count = [], [], [], [], 0
    conformal: ConformalCalibration | None = None
    with progress("Calibrating", len(selection.samples)) as advance:
        for sample in selection.samples:
            example = sample.load()
            draws = named_generator(0, sample.name).random(example.labels.shape, np.float32)
            chosen = np.asarray((example.labels != IGNORE) & (draws < share))
            numbers = np.full(chosen.shape, -1, np.int32)
            numbers[chosen] = count + np.arange(chosen.sum())
            labels.append(example.labels[chosen])
            count += len(labels[-1])
            sums = np.zeros((len(predictor.class_names), *chosen.shape), np.float32)
            for tile in predictor.tiles(example.source):
                here = tile.cut(chosen)
                p.append(tile.members[:, :, here])
                pixels.append(tile.cut(numbers)[here])
                weights.append(np.asarray(1 if tile.weights is None else tile.weights)[here])
                if tile.weights is not None:
                    sums[:, *tile.window.slices] += np.nan_to_num(
                        tile.members.mean(0) * tile.weights
                    )
            if chosen.ndim and (example.labels != IGNORE).any():
                sums /= np.where(example.valid, sums.sum(0), np.nan)
                found = ConformalCalibration.of(as_evidence(sums), example.labels)
                conformal = conformal + found if conformal else found
            advance()
    if not count:
        raise NothingLabelledError(selection.split)
    log_p = _joined(p).clamp_(min=torch.finfo(torch.float32).tiny).log_()
    where = _joined(pixels).long(), _joined(weights).float()
    return MemberLogProbs(log_p[:, None], *where, np.concatenate(labels), conformal)


def _joined(parts: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts, axis=-1))
