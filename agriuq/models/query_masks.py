"""Mask classification (Cheng et al., 2021), which Mask2Former and EoMT share.

Each of a fixed number of queries predicts a mask and a class. Their sum is the segmentation, and
training matches queries to the true masks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.mask2former.modeling_mask2former import Mask2FormerLoss

from agriuq.config.schema import IGNORE
from agriuq.models.base import Model, PretrainedInfo, resize, whole_batch
from agriuq.models.heads import CLASSES, SOFT_LABELS, Head, LossWeight, Tensors, activate_heads

Queries = tuple[Tensor, Tensor]
"""The logits of masks `(batch, queries, rows, columns)`, and of their classes.

The latter are `(batch, queries, classes + 1)`.
"""
_EMPTY_MASK_LOGIT = -12.0
_MAP_WIDTH = 64
"""The hidden channels between the mask features and the maps of the heads besides the classes."""


@dataclass(frozen=True, eq=False)
class QueryOutputs:
    """What one pass through a decoder with queries gives."""

    last: Queries
    """The queries after the last layer, which are the prediction."""
    supervised: list[Queries]
    """The queries of each layer that has a loss, the last layer included."""
    mask_features: Tensor
    """The features `(batch, width, rows, columns)` whose product with a query is its mask."""


class _SetLoss(Mask2FormerLoss):
    """The library's set prediction loss, over this process's images alone."""

    def get_num_masks(self, class_labels: Tensor, device: torch.device) -> Tensor:
        """Return the number of target masks.

        Under accelerate, the library would wait for the other processes here, and then divide by
        their number twice.
        """
        return torch.tensor(float(sum(map(len, class_labels))), device=device)


class QueryMaskModel(Model, ABC):
    """A model for semantic segmentation in which each query predicts a mask and a class.

    `head.classes` classifies the queries, and has one more output for "no object". Any other head,
    such as that for centres, is a map and has no queries: `head.maps` reads it from the mask
    features. `network` is the library's model, which gives the settings of the loss.
    """

    head: nn.ModuleDict

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        classifier: nn.Linear,
        origin: PretrainedInfo,
        multiple: int,
        network: Any,
        mask_width: int,
    ) -> None:
        super().__init__(encoder, decoder, nn.ModuleDict({"classes": classifier}), origin, multiple)
        self.network_config, self.mask_width = network.config, mask_width
        self.query_width = classifier.in_features
        self.network_config.num_labels = classifier.out_features - 1
        self.criterion = _SetLoss(network.config, network.weight_dict)

    @abstractmethod
    def run_queries(self, features: list[Any], auxiliary: bool) -> QueryOutputs:
        """Run the decoder. Without `auxiliary`, only the last layer is supervised."""

    def set_heads(self, classes: int, others: Sequence[Head]) -> None:
        """Leave the classes to the queries, and give the other heads' channels to `head.maps`."""
        super().set_heads(classes, others)
        if not others:
            return
        self.head["classes"] = nn.Linear(self.query_width, classes + 1)
        self.head["maps"] = nn.Sequential(
            nn.Conv2d(self.mask_width, _MAP_WIDTH, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(_MAP_WIDTH, sum(head.channels for head in others), 1),
        )
        self.network_config.num_labels = classes
        self.criterion = _SetLoss(self.network_config, self.criterion.weight_dict)
        self._paths = self._name_layers()

    def weigh_classes(self, weights: Tensor) -> None:
        """Set the class weights `(classes)` of the queries' classification loss.

        The mask losses already count each class alike.
        """
        self.criterion.get_buffer("empty_weight")[:-1] = weights / weights.mean()

    def decode(self, features: list[Any]) -> Tensor:
        """Return the logits of all heads `(batch, channels, height, width)`, at the padded size."""
        found = self.run_queries(features, auxiliary=False)
        size = features[0].shape[-2:]
        scores = _class_scores(found.last, size)
        if "maps" not in self.head:
            return scores
        return torch.cat([scores, resize(self.head["maps"](found.mask_features).float(), size)], 1)

    def loss(
        self,
        images: Tensor,
        targets: Tensors,
        shared: list[Any] | None = None,
        sets: int = 1,
        weight: LossWeight = whole_batch,
    ) -> Tensor:
        """Return the set prediction loss of the classes, plus the losses of the other heads.

        Soft labels have no masks to match, so a student learns them pixel by pixel.
        """
        if SOFT_LABELS in targets:
            return super().loss(images, targets, shared, sets, weight)
        features = self.all_features(images, shared)
        found = self.run_queries(features, auxiliary=True)
        total = self._set_loss(found.supervised, targets[CLASSES], features[0], weight)
        if "maps" in self.head:
            others = self.heads[1:]
            logits = self.align(self.head["maps"](found.mask_features).float(), images)
            outputs = activate_heads(others, logits)
            total = total + sum(head.loss(outputs, targets, sets, weight) for head in others)
        return total

    def _set_loss(
        self, layers: list[Queries], labels: Tensor, images: Tensor, weight: LossWeight
    ) -> Tensor:
        """Return the set prediction loss, with one target mask for each class in a padded image."""
        queries, *mask_size = layers[0][0].shape[1:]
        height, width = images.shape[-2:]
        padding = (0, width - labels.shape[-1], 0, height - labels.shape[-2])
        labels = F.pad(labels, padding, value=IGNORE)
        labelled = (labels != IGNORE).flatten(1).any(1)
        labels = labels[labelled]
        present = [label[label != IGNORE].unique() for label in labels]
        factors = self._loss_factors(present, queries, weight)
        if not present:
            # This zero depends on every output, so that each parameter still gets a gradient.
            return sum((0 * m.sum() + 0 * c.sum() for m, c in layers), images.new_zeros(()))
        true_masks = [
            (label == class_ids[:, None, None]).float()
            for label, class_ids in zip(labels, present, strict=True)
        ]
        # The set loss has no ignore label. The targets are empty there, so a prediction that
        # is forced to be empty too costs nothing and gets no gradient.
        ignored = resize((labels == IGNORE)[:, None].float(), mask_size) > 0.5
        total = images.new_zeros(())
        with torch.autocast(images.device.type, enabled=False):
            for masks, classes in layers:
                masks = masks[labelled].masked_fill(ignored, _EMPTY_MASK_LOGIT)
                terms = self.criterion(masks, classes[labelled], true_masks, present)
                total = total + sum(factors[name] * term for name, term in terms.items())
        return total

    def _loss_factors(
        self, present: list[Tensor], queries: int, weight: LossWeight
    ) -> dict[str, Tensor | float]:
        """Return the factor on each term of the set loss, from the classes in each labelled image.

        The mask losses are means over the target masks. The class loss is a mean over the queries,
        each of which counts by the weight of its target class, or of "no object".
        """
        class_weights = self.criterion.get_buffer("empty_weight")
        none = class_weights.new_zeros(())
        masks = none + sum(map(len, present))
        matched = sum((class_weights[class_ids].sum() for class_ids in present), none)
        unmatched = (len(present) * queries - masks).clamp(min=0) * class_weights[-1]
        mask_weight = weight(masks)
        class_weight = weight(matched + unmatched)
        return {
            name: factor * (class_weight if name == "loss_cross_entropy" else mask_weight)
            for name, factor in self.criterion.weight_dict.items()
        }


def _class_scores(queries: Queries, size: torch.Size) -> Tensor:
    """Return log Σ_queries softmax(class)·sigmoid(mask), without the no-object class."""
    masks, classes = queries
    with torch.autocast(masks.device.type, enabled=False):
        # One image at a time, since a hundred masks at full size take much memory. A traced
        # loop would serve only the batch size that it was traced with.
        parts = [(masks, classes)]
        if not torch.onnx.is_in_onnx_export():
            parts = list(zip(masks.split(1), classes.split(1), strict=True))
        scores = [_semantic_maps(*logits, size) for logits in parts]
    return torch.cat(scores).clamp(min=1e-30).log()


def _semantic_maps(mask_logits: Tensor, class_logits: Tensor, size: torch.Size) -> Tensor:
    """Combine each image's queries into class scores `(batch, classes, height, width)`."""
    class_probabilities = class_logits.softmax(-1)[..., :-1]
    mask_probabilities = resize(mask_logits, size).sigmoid()
    return torch.einsum("bqc,bqhw->bchw", class_probabilities, mask_probabilities)
