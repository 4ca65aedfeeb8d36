"""The contract that every model family keeps."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from agriuq.config.schema import IGNORE, Task
from agriuq.models.dice import dice_loss
from agriuq.models.student import activate, distillation_loss

PARTS = ("encoder", "decoder", "head", "mixer")
STATISTICS = ("running_mean", "running_var")
_KINDS = {nn.Linear: "linear", nn.Conv2d: "conv", nn.BatchNorm2d: "norm", nn.LayerNorm: "norm"}


@dataclass(frozen=True)
class PretrainedInfo:
    """What a checkpoint brought: which parts, and the scaling that they were trained with."""

    parts: tuple[str, ...] = ()
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class Model(nn.Module, ABC):
    """Images in 0–1 `(batch, bands, ...)` to log-probabilities `(batch, classes, ...)`.

    The encoder is a chain of stages, so that members can share the ones in which they agree.
    *Features* are the padded, scaled images followed by the output of each stage so far.
    The head is the class layer, and is always new. So is the mixer, which makes the encoder's three
    channels of any other number of bands.
    """

    task: Task = "segmentation"
    mean: Tensor
    std: Tensor
    class_weights: Tensor | None
    dice = 0.0
    """The weight of the Dice loss, beside cross-entropy."""
    largest_side: int | None = None
    """Set where the network takes one size only; crops and tiles are then kept within it."""
    overlap = 128
    """Of large tiles. Uncertainty is raised near a tile's edge, and that rim must fade out."""
    is_student = False
    """If so, two more outputs follow the classes: see `models.student`."""

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        head: nn.Module,
        origin: PretrainedInfo,
        multiple: int,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = encoder, decoder, head
        self.mixer: nn.Module = nn.Identity()
        self.pretrained = origin.parts
        self.multiple = multiple
        self.register_buffer("mean", torch.tensor(origin.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(origin.std).view(-1, 1, 1), persistent=False)
        self.register_buffer("class_weights", None, persistent=False)
        self._paths = self._name_layers()

    @property
    def bands(self) -> int:
        return len(self.mean)

    def take_bands(self, count: int) -> None:
        """The mixer starts by passing the first three on, so pretrained weights meet a photo."""
        self.mixer = mixer = nn.Conv2d(count, 3, 1, bias=False)
        with torch.no_grad():
            mixer.weight.copy_(torch.eye(count)[torch.arange(3) % count, :, None, None])
        like = torch.arange(count) % 3
        self.mean, self.std = self.mean[like], self.std[like]
        self._paths = self._name_layers()

    def weigh_classes(self, weights: Tensor) -> None:
        self.class_weights = weights

    def stages(self) -> list[nn.Module]:
        return [self.encoder]

    def run_stage(self, stage: nn.Module, x: Any) -> Any:
        return stage(x)

    @abstractmethod
    def decode(self, features: list[Any]) -> Tensor:
        """Class scores from all the features: a map over the padded images, or one for each."""

    def pool(self, features: list[Any]) -> Tensor:
        """`(batch, width)` for a classifier: the mean of the encoder's last map."""
        last: Any = features
        while not isinstance(last, Tensor):
            last = last[-1]
        return last.reshape(*last.shape[:2], -1).mean(2)

    def novelty_features(self, features: list[Any]) -> list[Tensor]:
        """`(batch, width, ...)`: the features by which an image is told from the training data.

        They are the encoder's maps at strides of 4 to 16. Later ones say what a thing is, and to
        those one green crop is much like another.
        """
        side = features[0].shape[-1]
        maps = [x for x in tree_leaves(features[1:]) if isinstance(x, Tensor) and x.ndim == 4]
        maps = [x for x in maps if x.shape[1] and 3 < side / x.shape[-1] < 24]
        return maps or [self.pool(features)]

    def last_layer(self) -> nn.Module:
        """Its input is the features of each pixel, or of each image, before they are classified."""
        return self.head

    def decoder_targets(self) -> list[nn.Module]:
        """The layers that the role `decoder` means in a pretrained decoder."""
        return [m for m in self.decoder.modules() if isinstance(m, nn.Linear | nn.Conv2d)]

    def fold(self) -> None:
        """Rearrange merged layers into a cheaper equal. It can then predict, and nothing else."""

    def fit_side(self, side: int) -> int:
        """The side of a crop or a tile, kept within what the network takes."""
        return min(side, self.largest_side or side)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        return height + -height % self.multiple, width + -width % self.multiple

    def features(self, images: Tensor, stages: int | None = None) -> list[Any]:
        """The features after the first `stages` stages, or after all."""
        height, width = images.shape[-2:]
        bottom, right = self.padded_size(height, width)
        pixels = (images - self.mean) / self.std
        pixels = F.pad(pixels, (0, right - width, 0, bottom - height), mode="replicate")
        return self._advance([pixels], stages)

    def forward(self, images: Tensor, shared: list[Any] | None = None) -> Tensor:
        """`shared` are early features of the same images, which are then not computed again."""
        # Across a handful of classes, torch is several times faster with the pixels innermost.
        scores = self.decode(self.all_features(images, shared)).float().contiguous()
        scores = self.align(scores, images)
        return activate(scores) if self.is_student else scores.log_softmax(1)

    def all_features(self, images: Tensor, shared: list[Any] | None) -> list[Any]:
        return self.features(images) if shared is None else self._advance(shared)

    def align(self, maps: Tensor, images: Tensor) -> Tensor:
        """Maps over the padded images, brought onto the images' own pixels."""
        if maps.ndim < images.ndim:
            return maps
        height, width = images.shape[-2:]
        return resize(maps, self.padded_size(height, width))[..., :height, :width]

    def loss(
        self, images: Tensor, labels: Tensor, shared: list[Any] | None = None, sets: int = 1
    ) -> Tensor:
        """Over the labelled pixels; 0 if there are none. `sets` members' batches are stacked."""
        log_p = self(images, shared)
        if self.is_student:
            return distillation_loss(log_p, labels)
        losses = F.nll_loss(
            log_p, labels, self.class_weights, ignore_index=IGNORE, reduction="none"
        )
        loss = losses.sum() / (labels != IGNORE).sum().clamp(min=1)
        if self.dice and self.task == "segmentation":
            loss = loss + self.dice * dice_loss(log_p, labels, sets)
        return loss

    def layers(self) -> dict[str, nn.Module]:
        """Every module that holds tensors, by keys such as `encoder.linear12`.

        Keys count layers of a kind and use no name from the library, which renames its modules
        between versions. An adapter takes over the key of the layer that it wraps.
        """
        return {key: self.get_submodule(path) for key, path in self._paths.items()}

    def replace_layer(self, key: str, layer: nn.Module) -> None:
        self.set_submodule(self._paths[key], layer)

    def tensors(self) -> dict[str, Tensor]:
        """Parameters and BatchNorm statistics, by keys such as `encoder.linear12.weight`."""
        return {
            f"{key}.{name}": tensor
            for key, layer in self.layers().items()
            for name, tensor in own_tensors(layer).items()
        }

    def _advance(self, features: list[Any], stages: int | None = None) -> list[Any]:
        for stage in self.stages()[len(features) - 1 : stages]:
            x = features[-1] if len(features) > 1 else self.mixer(features[0])
            features = [*features, self.run_stage(stage, x)]
        return features

    def _name_layers(self) -> dict[str, str]:
        paths, counts = {}, Counter[str]()
        for part in PARTS:
            for path, module in self.get_submodule(part).named_modules(prefix=part):
                if own_tensors(module):
                    kinds = (kind for cls, kind in _KINDS.items() if isinstance(module, cls))
                    stem = f"{part}.{next(kinds, 'other')}"
                    paths[f"{stem}{counts[stem]}"] = path
                    counts[stem] += 1
        return paths


def own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    statistics = {n: b for n, b in layer.named_buffers(recurse=False) if n in STATISTICS}
    return dict(layer.named_parameters(recurse=False)) | statistics


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    if maps.shape[-2:] == tuple(size):
        return maps
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)
