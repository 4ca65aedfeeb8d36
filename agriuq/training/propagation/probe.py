"""The probe: a small classifier on colours and a frozen ViT's tokens, which learns from strokes.

A stroke gives its pixels a class. The draft gives a *partial label*: a plant is of any class but
soil. The draft thus teaches the edges, and the strokes teach which plant is which.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from agriuq.config.schema import IGNORE, ModelConfig
from agriuq.datasets.base import Example, WeakLabels
from agriuq.digests import bytes_digest, digest
from agriuq.files import publishing_path
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.source import Pixels, visible
from agriuq.geo.vegetation import PLANT, SOIL, excess_green
from agriuq.hardware import Hardware, full_float32, keeping_random_state
from agriuq.models.base import resize
from agriuq.models.families import build_model
from agriuq.models.table import FAMILIES
from agriuq.models.vit import ViT
from agriuq.run.networks import fingerprint
from agriuq.seeds import named_generator
from agriuq.uncertainty import Floats

_MOST_BANDS = 12
_BAND_BLUR, _GREEN_BLURS, _BRIGHTNESS_BLUR = 0.7, (1, 2.5, 6), 3
"""The σ in pixels of the blurs that give a pixel's colour some context."""
_GROUND_POINTS, _NEAR_PLANT_WEIGHT, _NEAR = 200, 4, 6
"""The pixels drawn all over a block, and how much likelier those this near a plant are."""
_STROKE_POINTS, _MOST_STROKE_POINTS = 24, 480
_REACH = 15
"""How many pixels a stroke's class spreads through the drafted plant that it lies on."""
_HIDDEN, _STEPS, _LR, _WEIGHT_DECAY = 32, 250, 0.01, 2.0
_GROUND_BATCH, _STROKE_BATCH = 384, 128
_STROKE_WEIGHT = 0.2
_CROP_PRIOR, _HALVING_STROKES = 0.03, 3
"""How far a drafted plant leans to the first plant class, and its strokes that halve this."""
_Q = 0.7
"""The exponent of the generalised cross-entropy, which lets the probe overrule a wrong draft."""
_COLOUR_GAIN, _TOKEN_GAIN = 2, 1 / 3
"""The spreads of the standardised features, which keep many tokens from drowning few colours."""


@dataclass(frozen=True, eq=False)
class BlockFeatures:
    """The features of one block: sharp colours for the edges, and coarse tokens for the kind."""

    pixels: Pixels
    """The block as uint8 `(height, width, bands)`."""
    tokens: Tensor
    """The patch tokens `(width, rows, columns)` in float16, whose width is 0 without a backbone."""
    extent: tuple[int, int]
    """The height and width that the tokens span, which padding makes larger than the block's."""

    def colours(self) -> Tensor:
        """Return the bands, excess green at several scales and the brightness, as maps.

        They are `(features, height, width)`, and quicker to compute again than to keep.
        """
        bands = self.pixels / np.float32(255)
        green = excess_green(visible(bands))
        blurred = [
            *((band, _BAND_BLUR) for band in np.moveaxis(bands, 2, 0)[:_MOST_BANDS]),
            *((green, sigma) for sigma in _GREEN_BLURS),
            (bands.mean(2), _BRIGHTNESS_BLUR),
        ]
        maps = [cv2.GaussianBlur(np.ascontiguousarray(x), (0, 0), sigma) for x, sigma in blurred]
        return torch.from_numpy(np.stack([green, *maps]))

    def at(self, places: NDArray[np.integer]) -> Tensor:
        """Return the colours and then the tokens `(places, features)` at flat pixel indices."""
        rows, columns = np.divmod(places, self.pixels.shape[1])
        colours = self.colours()[:, rows, columns].T
        if not len(self.tokens):
            return colours
        centres = np.column_stack([columns, rows]) + 0.5
        grid = torch.from_numpy(2 * centres / self.extent[::-1] - 1).float()[None, None]
        tokens = F.grid_sample(self.tokens[None].float(), grid, "bilinear", "border", False)
        return torch.cat([colours, tokens[0, :, 0].T], dim=1)


class FeatureExtractor:
    """A frozen backbone that gives blocks their features.

    It is the config's own if that is a ViT, and otherwise DINOv2-small, whose tokens tell crop from
    weed far better than a small CNN's maps. A config without pretrained weights gets colours alone.
    Tokens that `keep` has left in the `folder` are not computed again.
    """

    @keeping_random_state()
    def __init__(self, config: ModelConfig, hardware: Hardware, folder: Path | None = None) -> None:
        self.device, self._folder = hardware.device, folder
        self.backbone: ViT | None = None
        if config.weights:
            if config.family != "vit":
                config = ModelConfig(family="vit", weights=FAMILIES["vit"].weights)
            model = build_model(config, classes=2)
            assert isinstance(model, ViT)
            self._fingerprint = fingerprint(model)
            self.backbone = model.eval().to(self.device)

    @full_float32
    @torch.no_grad()
    def extract(self, example: Example) -> BlockFeatures:
        """Return the features of a block, whose nodata is filled as it is in prediction."""
        pixels = fill_nodata(example.pixels, example.valid)
        height, width = pixels.shape[:2]
        model = self.backbone
        if model is None:
            return BlockFeatures(pixels, torch.zeros(0, 1, 1), (height, width))
        extent = model.padded_size(height, width)
        if file := self._file(pixels):
            with suppress(OSError, ValueError, EOFError):
                return BlockFeatures(pixels, torch.from_numpy(np.load(file)), extent)
        image = torch.from_numpy(visible(pixels) / np.float32(255)).permute(2, 0, 1)
        tokens = model.semantic_tokens(model.features(image[None].to(self.device)))
        return BlockFeatures(pixels, tokens[0].half().cpu(), extent)

    def keep(self, features: BlockFeatures) -> None:
        """Save a block's tokens in the folder, if there is one and it has room."""
        file = self._file(features.pixels)
        if file and not file.exists():
            with suppress(OSError), publishing_path(file) as staged:
                np.save(staged, features.tokens.numpy())

    def _file(self, pixels: Pixels) -> Path | None:
        if not (self._folder and self.backbone):
            return None
        content = bytes_digest(pixels.tobytes())
        name = digest(backbone=self._fingerprint, shape=pixels.shape, pixels=content)
        return self._folder / f"{name[:24]}.npy"


@dataclass(frozen=True, eq=False)
class BlockPoints:
    """The pixels of one block that a probe learns from, each with its features."""

    ground: Tensor
    """The features `(points, features)` of pixels all over the block."""
    draft: Tensor
    """Their labels in the draft, `(points,)`."""
    strokes: Tensor
    """The features `(points, features)` of pixels on the strokes."""
    classes: Tensor
    """Their classes, `(points,)`."""
    colour_count: int

    @classmethod
    def draw(
        cls, name: str, features: BlockFeatures, weak: WeakLabels, valid: NDArray[np.bool_]
    ) -> "BlockPoints":
        """Draw the points of the block with that name, the same ones each time."""
        near_plant = ndimage.maximum_filter(weak.draft == PLANT, 2 * _NEAR + 1)
        chances = (np.where(near_plant, _NEAR_PLANT_WEIGHT, 1) * valid).ravel()
        ground = np.zeros(0, int)
        if chances.any():
            random = named_generator(0, name)
            ground = random.choice(chances.size, _GROUND_POINTS, p=chances / chances.sum())
        places, classes = _stroke_points(weak, valid, named_generator(1, name))
        values = features.at(np.concatenate([ground, places]))
        draft = np.where(weak.painted, IGNORE, weak.draft).ravel()[ground]
        return cls(
            ground=values[: len(ground)].half(),
            draft=torch.from_numpy(draft).long(),
            strokes=values[len(ground) :].half(),
            classes=torch.from_numpy(classes),
            colour_count=values.shape[1] - len(features.tokens),
        )


def _stroke_points(
    weak: WeakLabels, valid: NDArray[np.bool_], random: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return flat pixel indices and their classes, as many for a short stroke as for a long one.

    Half of those of a plant's stroke lie around it, within the same drafted plant.
    """
    places, classes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    strokes = np.where(valid, weak.strokes, IGNORE)
    unpainted_plants = (weak.draft == PLANT) & ~weak.painted
    for label in np.unique(strokes[strokes != IGNORE]):
        regions, count = ndimage.label(strokes == label, np.ones((3, 3)))
        for number in 1 + random.permutation(count)[: _MOST_STROKE_POINTS // _STROKE_POINTS]:
            stroke = around = regions == number
            if label != SOIL:
                around = ndimage.binary_dilation(stroke, iterations=_REACH, mask=unpainted_plants)
            places += [
                random.choice(np.flatnonzero(area), _STROKE_POINTS // 2)
                for area in (stroke, around)
            ]
            classes.append(np.full(_STROKE_POINTS, label, np.int64))
    return np.concatenate(places), np.concatenate(classes)


@dataclass(frozen=True, eq=False)
class Probe:
    """A perceptron with one hidden layer, from a pixel's features to its class."""

    hidden_weight: Tensor
    """`(hidden, features)`."""
    hidden_bias: Tensor
    head_weight: Tensor
    """`(classes, hidden)`."""
    head_bias: Tensor

    def log_probabilities(self, points: Tensor) -> Tensor:
        """Return the log-probabilities `(points, classes)` of features `(points, features)`."""
        hidden = F.linear(points.float(), self.hidden_weight, self.hidden_bias).relu()
        return F.linear(hidden, self.head_weight, self.head_bias).log_softmax(1)

    def predict(self, features: BlockFeatures) -> Floats:
        """Return a block's probabilities `(classes, height, width)`.

        The first layer is linear, so the tokens pass it before they are enlarged to the pixels.
        """
        colours = features.colours()
        count, height, width = colours.shape
        hidden = torch.tensordot(self.hidden_weight[:, :count], colours, 1)
        coarse = torch.tensordot(self.hidden_weight[:, count:], features.tokens.float(), 1)
        coarse += self.hidden_bias[:, None, None]
        hidden += resize(coarse[None], features.extent)[0, :, :height, :width]
        logits = torch.tensordot(self.head_weight, hidden.relu_(), 1)
        return np.asarray((logits + self.head_bias[:, None, None]).softmax(0))


@torch.enable_grad()
def fit_probe(blocks: Sequence[BlockPoints], class_count: int) -> Probe | None:
    """Fit a probe, or return None if neither strokes nor a draft label any of the points."""
    ground, draft = torch.cat([b.ground for b in blocks]), torch.cat([b.draft for b in blocks])
    strokes, classes = (torch.cat([getattr(b, n) for b in blocks]) for n in ("strokes", "classes"))
    drafted = torch.nonzero(draft != IGNORE)[:, 0]
    if not (len(drafted) or len(classes)):
        return None
    mean, scale = _standardisation(ground, blocks[0].colour_count)
    # Row `label` says which classes a pixel with that label in the draft may have.
    allowed = torch.zeros(2, class_count, dtype=torch.bool)
    if len(drafted):
        allowed[SOIL, SOIL] = True
        allowed[PLANT, sorted({PLANT, *classes.tolist()} - {SOIL})] = True
    painted = torch.bincount(classes, minlength=class_count)
    never = torch.where(allowed.any(0) | (painted > 0), 0.0, -100.0)
    # Users paint what is wrong, so at first only weeds. The prior keeps the crop from turning into
    # weed, and is weak so that those strokes still spread to other weeds.
    prior = _CROP_PRIOR / (1 + painted[PLANT] / (_HALVING_STROKES * _STROKE_POINTS))
    chances = painted[classes] ** -0.5

    random = torch.Generator().manual_seed(0)
    hidden_weight, head_weight = (
        ((2 * torch.rand(outputs, inputs, generator=random) - 1) / math.sqrt(inputs))
        for outputs, inputs in ((_HIDDEN, len(mean)), (class_count, _HIDDEN))
    )
    tensors = hidden_weight, torch.zeros(_HIDDEN), head_weight, torch.zeros(class_count)
    probe = Probe(*(tensor.requires_grad_() for tensor in tensors))
    optimizer = torch.optim.AdamW(tensors, _LR, weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)

    def log_p(points: Tensor) -> Tensor:
        return (probe.log_probabilities((points - mean) * scale) + never).log_softmax(1)

    for _ in range(_STEPS):
        loss = torch.zeros(())
        if len(drafted):
            batch = drafted[torch.randint(len(drafted), (_GROUND_BATCH,), generator=random)]
            found, labels = log_p(ground[batch]), draft[batch]
            agreeing = found.masked_fill(~allowed[labels], -math.inf).logsumexp(1)
            loss = loss + (1 - prior) * _generalised_cross_entropy(agreeing)
            loss = loss + prior * _generalised_cross_entropy(found.gather(1, labels[:, None]))
        if len(classes):
            batch = torch.multinomial(chances, _STROKE_BATCH, replacement=True, generator=random)
            loss = loss + _STROKE_WEIGHT * F.nll_loss(log_p(strokes[batch]), classes[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    weight = probe.hidden_weight.detach() * scale
    bias = probe.hidden_bias.detach() - weight @ mean
    return Probe(weight, bias, probe.head_weight.detach(), probe.head_bias.detach() + never)


def _generalised_cross_entropy(log_p: Tensor) -> Tensor:
    return ((1 - (_Q * log_p).exp()) / _Q).mean()


def _standardisation(points: Tensor, colour_count: int) -> tuple[Tensor, Tensor]:
    """Return each feature's mean, and the factor that gives it its spread."""
    sample = points[:: 1 + len(points) // 4000].float()
    gains = torch.full((points.shape[1],), _TOKEN_GAIN)
    gains[:colour_count] = _COLOUR_GAIN
    return sample.mean(0), gains / (sample.std(0, correction=0) + 1e-3)
