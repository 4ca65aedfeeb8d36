"""The base class of every model family: an encoder, a decoder and a head."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from agriuq.config.schema import Task
from agriuq.models.heads import CLASSES, ClassHead, Head, LossWeight, Tensors, activate_heads

PARTS = ("encoder", "decoder", "head", "mixer")
"""The submodules of a model, whose names start the keys of its layers."""
STATISTICS = ("running_mean", "running_var")
"""The names of BatchNorm's running statistics."""
KEPT_BUFFERS = "agriuq_kept_buffers"
"""The attribute in which a layer of a user's network names its buffers that a run must save."""
_KINDS = {nn.Linear: "linear", nn.Conv2d: "conv", nn.BatchNorm2d: "norm", nn.LayerNorm: "norm"}


def whole_batch(count: Tensor) -> float:
    """Return the `LossWeight` of a process that has the whole batch, which is 1."""
    return 1.0


@dataclass(frozen=True)
class PretrainedInfo:
    """What a checkpoint provided: the pretrained parts, and their input normalisation.

    The default is a model with random weights and ImageNet's mean and standard deviation.
    """

    parts: tuple[str, ...] = ()
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class Model(nn.Module):
    """A network from images in 0–1 `(batch, bands, ...)` to log-probabilities.

    The result is `(batch, classes, height, width)`, or `(batch, classes)` in classification.

    The encoder is a chain of *stages*, so that members can share the stages in which they agree.
    *Features* are a list: the padded, normalised images, followed by the output of each stage so
    far. `head` is the last layer, which holds the channels of all `heads`, and is never pretrained.
    Nor is the *mixer*, which maps any other number of bands to the encoder's three channels. Images
    are padded so that their sides are multiples of `multiple`.
    """

    task: Task = "segmentation"
    mean: Tensor
    std: Tensor
    class_head: ClassHead
    heads: list[Head]
    """The class head and any others, in the order of their channels. `build_model` sets them."""
    largest_side: int | None = None
    """The input size that a network is fixed to, or pretrained at. Crops and tiles stay in it."""
    overlap = 128
    """The default overlap of large sliding-window tiles, in pixels.

    Uncertainty is raised near a tile's edge, and blending must fade that rim out.
    """
    rewritable = True
    """Whether its code is known, so that inference may fold its layers and change their layout."""

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        head: nn.Module,
        origin: PretrainedInfo,
        multiple: int,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.head = head
        self.mixer: nn.Module = nn.Identity()
        self.origin = origin
        self.pretrained = origin.parts
        self.multiple = multiple
        self.register_buffer("mean", torch.tensor(origin.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(origin.std).view(-1, 1, 1), persistent=False)
        self._paths = self._name_layers()

    @property
    def bands(self) -> int:
        """The number of input bands."""
        return len(self.mean)

    def take_bands(self, count: int) -> None:
        """Make the model take `count` bands, by a 1 × 1 convolution before the encoder.

        This mixer starts by passing on the first three bands, so that the pretrained weights see
        something like a photo. With fewer than three bands, they are repeated.
        """
        mixer = nn.Conv2d(count, 3, 1, bias=False)
        self.mixer = mixer
        with torch.no_grad():
            mixer.weight.copy_(torch.eye(count)[torch.arange(3) % count, :, None, None])
        rgb_index = torch.arange(count) % 3
        self.mean = self.mean[rgb_index]
        self.std = self.std[rgb_index]
        self._paths = self._name_layers()

    def set_heads(self, classes: int, others: Sequence[Head]) -> None:
        """Divide the last layer's channels among the classes and the other heads."""
        self.class_head = ClassHead(classes)
        self.heads = [self.class_head, *others]
        self.overlap = min(head.overlap or self.overlap for head in self.heads)

    def weigh_classes(self, weights: Tensor) -> None:
        """Set each class's weight in the loss, `(classes)`."""
        self.class_head.class_weights = weights

    def stages(self) -> list[nn.Module]:
        """Return the encoder's stages, in the order in which they run."""
        return [self.encoder]

    def run_stage(self, stage: nn.Module, x: Any) -> Any:
        """Run one stage on the previous stage's output or, for the first, on the pixels."""
        return stage(x)

    def decode(self, features: list[Any]) -> Tensor:
        """Return the logits of all heads, from the features of all stages.

        They are `(batch, channels, rows, columns)` over the padded images at any resolution, or
        `(batch, channels)` in classification. By default, the decoder takes every stage's output.
        """
        scores: Tensor = self.head(self.decoder(features[1:]))
        return scores

    def pool(self, features: list[Any]) -> Tensor:
        """Return a classifier's input `(batch, width)`: the mean of the encoder's last map."""
        last: Any = features
        while not isinstance(last, Tensor):
            last = last[-1]
        return last.reshape(*last.shape[:2], -1).mean(2)

    def novelty_features(self, features: list[Any]) -> list[Tensor]:
        """Return the features for out-of-distribution detection, each `(batch, width, ...)`.

        They are the encoder's maps at strides of 4 to 16, or the pooled features if it has none.
        Later maps are semantic, and to those one green crop is much like another.
        """
        side = features[0].shape[-1]
        maps = [x for x in tree_leaves(features[1:]) if isinstance(x, Tensor) and x.ndim == 4]
        maps = [x for x in maps if x.shape[1] and 3 < side / x.shape[-1] < 24]
        return maps or [self.pool(features)]

    def last_layer(self) -> nn.Module:
        """Return the layer whose input is the final features of each pixel or image."""
        return self.head

    def decoder_targets(self) -> list[nn.Module]:
        """Return the layers that the role `decoder` means in a pretrained decoder."""
        return [m for m in self.decoder.modules() if isinstance(m, nn.Linear | nn.Conv2d)]

    def pretrained_modules(self) -> list[nn.Module]:
        """Return the modules whose weights were loaded."""
        return [self.get_submodule(name) for name in self.pretrained]

    def is_new(self, key: str) -> bool:
        """Tell whether a tensor is of a new layer, and so trains at `train.head_lr`."""
        return key.partition(".")[0] not in ("encoder", *self.pretrained)

    def kept_frozen(self, tunes_pretrained: bool) -> list[Tensor]:
        """Return the parameters that a method must not train, besides those that it freezes."""
        return []

    def fold(self) -> None:
        """Replace layers by cheaper equivalents, in place. This default changes nothing.

        Adapters must be merged first. Afterwards, the model is fit only for inference.
        """

    def fit_side(self, side: int) -> int:
        """Return the side of a crop or a tile, limited to what the network takes."""
        return min(side, self.largest_side or side)

    def padded_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width to which images of this size are padded."""
        return height + -height % self.multiple, width + -width % self.multiple

    def features(self, images: Tensor, stages: int | None = None) -> list[Any]:
        """Normalise and pad the images, and return the features of the first `stages` stages.

        With None, all stages run.
        """
        height, width = images.shape[-2:]
        bottom, right = self.padded_size(height, width)
        pixels = (images - self.mean) / self.std
        pixels = F.pad(pixels, (0, right - width, 0, bottom - height), mode="replicate")
        return self._run_stages([pixels], stages)

    def forward(self, images: Tensor, shared: list[Any] | None = None) -> Tensor:
        """Return the log-probabilities of the classes, which are the first of `outputs`."""
        return self.outputs(images, shared)[CLASSES]

    def outputs(self, images: Tensor, shared: list[Any] | None = None) -> dict[str, Tensor]:
        """Return each head's output by its name, for images `(batch, bands, height, width)`.

        `shared` holds early features of the same images, which are then not computed again.
        """
        # Across a handful of classes, torch is several times faster with the pixels innermost.
        scores = self.decode(self.all_features(images, shared)).float().contiguous()
        return activate_heads(self.heads, self.align(scores, images))

    def all_features(self, images: Tensor, shared: list[Any] | None) -> list[Any]:
        """Return the features of all stages, continuing from `shared` if it is given."""
        return self.features(images) if shared is None else self._run_stages(shared)

    def align(self, maps: Tensor, images: Tensor) -> Tensor:
        """Resize maps to the padded images, and crop them to `(batch, channels, height, width)`.

        Values for whole images, `(batch, channels)`, are returned as they are.
        """
        if maps.ndim < images.ndim:
            return maps
        height, width = images.shape[-2:]
        padded = self.padded_size(height, width)
        maps = resize(maps, padded)
        # A graph, whose tiles come padded, would copy its maps to crop nothing.
        return maps if padded == (height, width) else maps[..., :height, :width]

    def loss(
        self,
        images: Tensor,
        targets: Tensors,
        shared: list[Any] | None = None,
        sets: int = 1,
        weight: LossWeight = whole_batch,
    ) -> Tensor:
        """Return the sum of the heads' losses, each on the `targets` that it knows by name.

        `sets` is the number of members whose batches are stacked.
        """
        outputs = self.outputs(images, shared)
        total = images.new_zeros(())
        for head in self.heads:
            # Through views of its own, a head's gradients round alike beside any other head.
            views = {name: output.view_as(output) for name, output in outputs.items()}
            total = total + head.loss(views, targets, sets, weight)
        return total

    def layers(self) -> dict[str, nn.Module]:
        """Return every module that holds tensors, by keys such as `encoder.linear12`.

        Keys count the layers of each kind and use no name from the library, which renames its
        modules between versions. An adapter takes over the key of the layer that it wraps.
        """
        return {key: self.get_submodule(path) for key, path in self._paths.items()}

    def replace_layer(self, key: str, layer: nn.Module) -> None:
        """Put a module in the place of the layer with this key."""
        self.set_submodule(self._paths[key], layer)

    def tensors(self) -> dict[str, Tensor]:
        """Return parameters and BatchNorm statistics, by keys like `encoder.linear12.weight`."""
        return {
            f"{key}.{name}": tensor
            for key, layer in self.layers().items()
            for name, tensor in own_tensors(layer).items()
        }

    def _run_stages(self, features: list[Any], stages: int | None = None) -> list[Any]:
        """Extend the features by the stages that have not run yet, up to `stages` in all."""
        for stage in self.stages()[len(features) - 1 : stages]:
            x = features[-1] if len(features) > 1 else self.mixer(features[0])
            features = [*features, self.run_stage(stage, x)]
        return features

    def _name_layers(self) -> dict[str, str]:
        """Return the module path of each layer, by its key."""
        paths = {}
        counts = Counter[str]()
        for part in PARTS:
            for path, module in self.get_submodule(part).named_modules(prefix=part):
                if own_tensors(module):
                    stem = f"{part}.{layer_kind(module)}"
                    paths[f"{stem}{counts[stem]}"] = path
                    counts[stem] += 1
        return paths


def layer_kind(layer: nn.Module) -> str:
    """Return the word for a layer in its key: `linear`, `conv`, `norm` or `other`."""
    return next((kind for cls, kind in _KINDS.items() if isinstance(layer, cls)), "other")


def own_tensors(layer: nn.Module) -> dict[str, Tensor]:
    """Return a layer's parameters and BatchNorm statistics, without those of its children."""
    kept = vars(layer).get(KEPT_BUFFERS, STATISTICS)
    statistics = {n: b for n, b in layer.named_buffers(recurse=False) if n in kept}
    return dict(layer.named_parameters(recurse=False)) | statistics


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize maps `(batch, channels, rows, columns)` bilinearly to `size`."""
    if maps.shape[-2:] == tuple(size):
        return maps
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)
