"""Mask2Former (Cheng et al., 2022), from a whole checkpoint or over a Swin or ResNet backbone."""

from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.models.mask2former.modeling_mask2former import Mask2FormerLoss

from agriuq.config.schema import IGNORE, ModelConfig
from agriuq.models.base import Model, PretrainedInfo, resize, whole_batch
from agriuq.models.heads import CLASSES, LossWeight, Tensors
from agriuq.models.layers import linears
from agriuq.models.pretrained import PretrainedCheckpoint, loading, with_options

_EMPTY_MASK_LOGIT = -12.0
_NOT_NEEDED = ("criterion.", "swin.layernorm.")
"""Weights that a checkpoint may lack. Swin's last norm is unused, and new in transformers 5."""


class _SetLoss(Mask2FormerLoss):
    """The library's set prediction loss, over this process's images alone."""

    def get_num_masks(self, class_labels: Tensor, device: torch.device) -> Tensor:
        """Return the number of target masks.

        Under accelerate, the library would wait for the other processes here, and then divide by
        their number twice.
        """
        return torch.tensor(float(sum(map(len, class_labels))), device=device)


class Mask2Former(Model):
    """Mask2Former for semantic segmentation, where each query predicts a mask and a class.

    The head classifies the queries, and has one more output for "no object".
    """

    decoder: Any

    def __init__(self, network: Any, classes: int, origin: PretrainedInfo) -> None:
        config = network.config
        pixel_level = network.model.pixel_level_module
        config.num_labels = classes
        decoder = nn.ModuleDict(
            {"pixels": pixel_level.decoder, "queries": network.model.transformer_module}
        )
        head = nn.Linear(config.hidden_dim, classes + 1)
        super().__init__(pixel_level.encoder, decoder, head, origin, multiple=32)
        self.criterion = _SetLoss(config, network.weight_dict)
        self.supervise_every_layer = config.use_auxiliary_loss
        self.has_thin_groups = config.feature_size == 32

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the padded size, widened where GroupNorm would get a single value.

        GroupNorm needs two values, which a group of one channel on a 1 × 1 map does not have.
        """
        size = super().padded_size(height, width)
        return (32, 64) if self.has_thin_groups and size == (32, 32) else size

    def weigh_classes(self, weights: Tensor) -> None:
        """Set the class weights `(classes)` of the queries' classification loss.

        The mask losses already count each class alike.
        """
        self.criterion.get_buffer("empty_weight")[:-1] = weights / weights.mean()

    def run_stage(self, stage: nn.Module, x: Tensor) -> Any:
        """Run the backbone, and return its feature map at each stride."""
        return stage(x).feature_maps

    def last_layer(self) -> nn.Module:
        """Return the mask projection, whose input is the final features of each pixel.

        The head does not serve here, because it classifies queries and not pixels.
        """
        layer: nn.Module = self.decoder.pixels.mask_projection
        return layer

    def decoder_targets(self) -> list[nn.Module]:
        """Return each query layer's self-attention q, k and v, and its two feed-forward layers."""
        targets = []
        for layer in self.decoder.queries.decoder.layers:
            targets += linears(layer.self_attn)[:-1]
            targets += [child for child in layer.children() if isinstance(child, nn.Linear)]
        return targets

    def queries(self, features: list[Any]) -> list[tuple[Tensor, Tensor]]:
        """Return the mask logits and the class logits after each decoder layer.

        They are `(batch, queries, height / 4, width / 4)` and `(batch, queries, classes + 1)`.
        """
        pixels = self.decoder.pixels(features[1])
        output = self.decoder.queries(pixels.multi_scale_features, pixels.mask_features)
        layers = zip(output.masks_queries_logits, output.intermediate_hidden_states, strict=True)
        return [
            (masks.float(), self.head(state.transpose(0, 1)).float()) for masks, state in layers
        ]

    def decode(self, features: list[Any]) -> Tensor:
        """Return log Σ_queries softmax(class)·sigmoid(mask), without the no-object class.

        The result is `(batch, classes, height, width)`, at the size of the padded images.
        """
        masks, classes = self.queries(features)[-1]
        size = features[0].shape[-2:]
        with torch.autocast(masks.device.type, enabled=False):
            # One image at a time, since a hundred masks at full size take much memory. A traced
            # loop would serve only the batch size that it was traced with.
            parts = [(masks, classes)]
            if not torch.onnx.is_in_onnx_export():
                parts = list(zip(masks.split(1), classes.split(1), strict=True))
            scores = [_semantic_maps(*logits, size) for logits in parts]
        return torch.cat(scores).clamp(min=1e-30).log()

    def loss(
        self,
        images: Tensor,
        targets: Tensors,
        shared: list[Any] | None = None,
        sets: int = 1,
        weight: LossWeight = whole_batch,
    ) -> Tensor:
        """Return the set prediction loss, with one target mask for each class in an image."""
        features = self.all_features(images, shared)
        *earlier, last = self.queries(features)
        layers = [last, *earlier] if self.supervise_every_layer else [last]
        height, width = features[0].shape[-2:]
        labels = targets[CLASSES]
        padding = (0, width - labels.shape[-1], 0, height - labels.shape[-2])
        labels = F.pad(labels, padding, value=IGNORE)
        labelled = (labels != IGNORE).flatten(1).any(1)
        labels = labels[labelled]
        present = [label[label != IGNORE].unique() for label in labels]
        factors = self._loss_factors(present, last[1].shape[1], weight)
        if not present:
            # This zero depends on every output, so that each parameter still gets a gradient.
            return sum((0 * m.sum() + 0 * c.sum() for m, c in layers), images.new_zeros(()))
        true_masks = [
            (label == class_ids[:, None, None]).float()
            for label, class_ids in zip(labels, present, strict=True)
        ]
        # The set loss has no ignore label. The targets are empty there, so a prediction that
        # is forced to be empty too costs nothing and gets no gradient.
        ignored = resize((labels == IGNORE)[:, None].float(), last[0].shape[-2:]) > 0.5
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


def _semantic_maps(mask_logits: Tensor, class_logits: Tensor, size: torch.Size) -> Tensor:
    """Combine each image's queries into class scores `(batch, classes, height, width)`."""
    class_probabilities = class_logits.softmax(-1)[..., :-1]
    mask_probabilities = resize(mask_logits, size).sigmoid()
    return torch.einsum("bqc,bqhw->bchw", class_probabilities, mask_probabilities)


def build(config: ModelConfig, classes: int) -> Model:
    """Build Mask2Former from a whole checkpoint, on a pretrained backbone, or at random."""
    cls = transformers.Mask2FormerForUniversalSegmentation
    if config.weights is None:
        with loading(None):
            architecture = with_options(transformers.Mask2FormerConfig(), config.options)
            return Mask2Former(cls(architecture), classes, PretrainedInfo())
    checkpoint = PretrainedCheckpoint.open(config.weights)
    checkpoint.require(config, "mask2former", "swin", "resnet")
    if checkpoint.config.model_type == "mask2former":
        with_options(checkpoint.config, config.options)
        network, _ = checkpoint.load(cls, optional=_NOT_NEEDED)
        return Mask2Former(network, classes, checkpoint.origin("encoder", "decoder"))
    checkpoint.config.out_features = checkpoint.config.stage_names[1:]
    is_swin = checkpoint.config.model_type == "swin"
    backbone_cls = transformers.SwinBackbone if is_swin else transformers.ResNetBackbone
    # A Swin classifier has no norms on its stages' outputs; they start as the identity.
    backbone, _ = checkpoint.load(backbone_cls, optional=("hidden_states_norms.",))
    with loading(None):
        architecture = transformers.Mask2FormerConfig(backbone_config=checkpoint.config)
        network = cls(with_options(architecture, config.options))
    network.model.pixel_level_module.encoder = backbone
    return Mask2Former(network, classes, checkpoint.origin("encoder"))
