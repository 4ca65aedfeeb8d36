"""Heads: the named outputs of a model, each with its activation, its loss and its statistics.

The training loop, the back ends, the sliding window and export know outputs only through these.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.models.layers import log_softmax, sum_classes
from agriuq.registry import Registry

Tensors = Mapping[str, Tensor]
"""Tensors `(batch, ...)` by name: a model's outputs by head, or the targets of a batch."""
CLASSES = "classes"
"""The name of the class head, and of the target that holds the true labels."""
SOFT_LABELS, UNCERTAINTY = "soft_labels", "uncertainty"
"""The names of a student's two targets. The second is also that of its head."""
LOG_OFFSET = 1e-7
"""The offset that is added before a logarithm. Below it, a teacher's values are rounding error."""
_EPISTEMIC_WEIGHT, _VARIANCE_WEIGHT = 0.1, 0.01

LossWeight = Callable[[Tensor], Tensor | float]
"""The factor on a mean over one process's part of a batch, from the number of its terms.

It may wait for the other processes, so a loss must call it equally often whatever its labels.
"""
Loss = Callable[[Tensor, Tensor, Tensor | None, int], Tensor]
"""A mean over the labelled pixels or photos, from `log_p`, `labels`, `class_weights` and `sets`.

`log_p` is `(sets × batch, classes, ...)` for that many stacked members. `labels` has no class axis,
and is 255 where it is ignored.
"""
_SMOOTHING = 100
"""Dice's smoothing term in pixels, so that an absent class that is not predicted costs nothing."""


class Head(ABC):
    """A named output of a model, which takes some channels of the model's last layer."""

    name: str
    channels: int
    shapes: Mapping[str, tuple[int, ...]]
    """The name of each map that `merge` gives, with its shape for one pixel."""
    overlap: int | None = None
    """The overlap of tiles, in pixels, that is enough for a model with this head."""

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor:
        """Turn its logits `(batch, channels, ...)` into its output."""

    @abstractmethod
    def loss(
        self, outputs: Tensors, targets: Tensors, sets: int, weight: LossWeight
    ) -> Tensor | float:
        """Return its loss on a batch of `sets` stacked members, or 0 without its targets."""

    @abstractmethod
    def merge(self, members: Sequence[Tensors]) -> dict[str, Tensor]:
        """Turn each member's outputs into maps `(batch, *shape, ...)`, as `shapes` names them.

        Overlapping tiles are then merged by a weighted mean of each map. What does not survive
        that, such as an entropy or a peak, must be derived from the merged maps. A map replaces an
        earlier head's of the same name.
        """


def cross_entropy(log_p: Tensor, labels: Tensor, class_weights: Tensor | None, sets: int) -> Tensor:
    """Return the weighted cross-entropy, which is 0 without a label."""
    losses = F.nll_loss(log_p, labels, class_weights, ignore_index=IGNORE, reduction="none")
    return losses.sum() / (labels != IGNORE).sum().clamp(min=1)


def dice_loss(
    log_p: Tensor, labels: Tensor, class_weights: Tensor | None = None, sets: int = 1
) -> Tensor:
    """Return the soft Dice loss of a segmentation, averaged over the classes and the members.

    A rare class counts as much as a common one, whatever the `class_weights`. The probabilities are
    squared in the denominator. Without that the loss is least at 0 or 1, and the model learns to be
    overconfident.
    """
    classes = torch.arange(log_p.shape[1], device=labels.device).view(-1, 1, 1)
    truth = (labels[:, None] == classes).to(log_p.dtype)
    p = log_p.exp() * (labels != IGNORE)[:, None].to(log_p.dtype)
    intersection, predicted, labelled = (
        maps.sum((2, 3)).unflatten(0, (sets, -1)).sum(1) for maps in (p * truth, p.square(), truth)
    )
    scores: Tensor = (2 * intersection + _SMOOTHING) / (predicted + labelled + _SMOOTHING)
    return 1 - scores.mean()


LOSSES = Registry[Loss]("loss", {"cross_entropy": cross_entropy, "dice": dice_loss})
"""The table of losses on class labels."""


@dataclass
class ClassHead(Head):
    """The log-probabilities of the classes, which is every model's first head."""

    name = CLASSES
    channels: int
    losses: dict[str, float] = field(default_factory=lambda: {"cross_entropy": 1})
    """The factor on each loss out of `LOSSES`."""
    class_weights: Tensor | None = None

    def __post_init__(self) -> None:
        self.shapes = {"probabilities": (self.channels,), "epistemic": (), "variance": ()}

    def activate(self, logits: Tensor) -> Tensor:
        """Return the log-probabilities."""
        return log_softmax(logits)

    def loss(
        self, outputs: Tensors, targets: Tensors, sets: int, weight: LossWeight
    ) -> Tensor | float:
        """Return the weighted sum of its `losses` on the true labels."""
        if CLASSES not in targets:
            return 0
        log_p, labels = outputs[CLASSES], targets[CLASSES]
        if self.class_weights is not None:
            self.class_weights = self.class_weights.to(log_p.device)
        total = sum(
            factor * LOSSES[name](log_p, labels, self.class_weights, sets)
            for name, factor in self.losses.items()
        )
        return weight((labels != IGNORE).sum()) * total

    def merge(self, members: Sequence[Tensors]) -> dict[str, Tensor]:
        """Return the mean probabilities p̄, the mutual information and the summed variance.

        The members are taken one at a time, since a tile with many classes is large.
        """
        log_p = [member[CLASSES] for member in members]
        mean = mean_probabilities(members)
        if len(members) == 1:
            epistemic, variance = torch.zeros_like(mean[:, 0]), torch.zeros_like(mean[:, 0])
        else:
            log_mean = mean.clamp(min=1e-30).log()
            # H(p̄) − mean H(p_m), written as mean KL(p_m ‖ p̄), which stays precise near zero.
            divergences = (sum_classes(member.exp() * (member - log_mean)) for member in log_p)
            deviations = (sum_classes((member.exp() - mean).square()) for member in log_p)
            epistemic = _mean(divergences, len(members)).clamp(min=0)
            variance = _mean(deviations, len(members))
        return {"probabilities": mean, "epistemic": epistemic, "variance": variance}


class UncertaintyHead(Head):
    """The epistemic uncertainty and the variance of an ensemble, as its student predicts them.

    The epistemic uncertainty cannot exceed the entropy of the mean probabilities p̄, and the
    variance cannot exceed 1 − Σp̄². The student predicts each as a share of that bound, so its
    outputs are consistent with each other as an ensemble's are, at any temperature.
    """

    name = UNCERTAINTY
    channels = 2
    shapes: Mapping[str, tuple[int, ...]] = {"epistemic": (), "variance": ()}
    overlap = 42
    """A student learns from blended maps, so its uncertainty hardly rises at a tile's edge."""

    def activate(self, logits: Tensor) -> Tensor:
        """Return the two shares."""
        return logits.sigmoid()

    def loss(self, outputs: Tensors, targets: Tensors, sets: int, weight: LossWeight) -> Tensor:
        """Return the distillation loss: KL from the teacher, plus the uncertainties' errors.

        The targets are the logarithms of the teacher's p̄ and of its two uncertainties, which span
        many decades. They are NaN on nodata, which the mean leaves out.
        """
        valid = ~targets[SOFT_LABELS][:, 0].isnan()
        log_teacher, log_taught = (
            targets[name].nan_to_num(math.log(LOG_OFFSET)) for name in (SOFT_LABELS, UNCERTAINTY)
        )
        kl = F.kl_div(
            outputs[CLASSES], log_teacher.log_softmax(1), reduction="none", log_target=True
        ).sum(1)
        log_uncertainty = (self._uncertainties(outputs) + LOG_OFFSET).log()
        errors = F.smooth_l1_loss(log_uncertainty, log_taught, reduction="none")
        losses = kl + _EPISTEMIC_WEIGHT * errors[:, 0] + _VARIANCE_WEIGHT * errors[:, 1]
        return weight(valid.sum()) * ((losses * valid).sum() / valid.sum().clamp(min=1))

    def merge(self, members: Sequence[Tensors]) -> dict[str, Tensor]:
        """Return the student's own uncertainties, in place of a single member's zeros."""
        (student,) = members
        return dict(zip(self.shapes, self._uncertainties(student).unbind(1), strict=True))

    def _uncertainties(self, outputs: Tensors) -> Tensor:
        """Return the epistemic uncertainty and the variance, `(batch, 2, ...)`."""
        log_p = outputs[CLASSES]
        p = log_p.exp()
        entropy = -sum_classes(p * log_p)
        variance_bound = sum_classes(p * (1 - p))
        return torch.stack([entropy, variance_bound], 1) * outputs[UNCERTAINTY]


HEADS = Registry[Head]("head", {UNCERTAINTY: UncertaintyHead()})
"""The heads that a model can have after its classes, by the names that a run saves."""


def activate_heads(heads: Sequence[Head], logits: Tensor) -> dict[str, Tensor]:
    """Return each head's output by its name, from all their logits `(batch, channels, ...)`."""
    widths = [head.channels for head in heads]
    parts = torch.split(logits, widths, 1) if len(widths) > 1 else [logits]
    return {head.name: head.activate(part) for head, part in zip(heads, parts, strict=True)}


def apply_temperature(log_p: Tensor, temperature: float | Tensor) -> Tensor:
    """Return log softmax(log p / T) for one member's log p `(batch, classes, ...)`."""
    return log_softmax(log_p / temperature)


def mean_probabilities(members: Sequence[Tensors]) -> Tensor:
    """Return p̄ `(batch, classes, ...)`, from each member's outputs."""
    return _mean((member[CLASSES].exp() for member in members), len(members))


def _mean(terms: Iterable[Tensor], count: int) -> Tensor:
    total = reduce(torch.add, terms)
    return total / count if count > 1 else total
