"""Taking a colour cast out of a flight, by the colours of its ground and its plants."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel, Field

from agriuq.geo.source import ImageSource, Valid
from agriuq.geo.vegetation import excess_green, two_medians
from agriuq.uncertainty import Floats

_WINDOW_SIDE, _MOST_WINDOWS, _MOST_COLOURS = 128, 100, 20_000
_SPOT = 3
"""The side in pixels of the squares whose colours are averaged, against noise."""
_STRONGEST_CAST = 0.42
"""The furthest that the ground's `green` can be from soil's, and still be soil under a cast."""
_LEAST_GREENER, _DARKEST_PLANTS = 0.24, 0.6
"""By how much plants exceed their soil in `green`, and the least share of its light they have."""
_USUAL_DEVIATIONS, _LEAST_MARGIN = 2, 0.05
_WIDEST_SOIL_MARGIN = 0.15
"""Training grounds that vary more than this include canopies, which then pass for soil."""
_BLIND_SHARE = 0.8
"""The share of training's strongest cast that a model is taken to bear."""
_WARMEST_CAST = 0.55
"""The same as `_STRONGEST_CAST`, for the logarithm of red over blue."""
_NEUTRAL_MARGIN = 0.1
"""The `green` within which any soil lies under a right white balance."""

Gains = tuple[float, float, float]
"""The factors on red, green and blue."""
NO_GAINS: Gains = 1, 1, 1


@dataclass(frozen=True)
class Ground:
    """The less green of the two groups into which an image's pixels fall."""

    green: float
    """The logarithm of its green over the mean of its red and blue."""
    warmths: tuple[float, float]
    """The logarithm of red over blue, in it and in the other group."""
    bears_plants: bool
    """Whether the other group is clearly greener. If not, this may be bare soil or a canopy."""

    @classmethod
    def of(cls, images: Iterable[tuple[Floats, Valid]]) -> "Ground | None":
        """Return the ground of RGB images in 0–1 with their masks, or None without enough data."""
        colours = np.concatenate([spot_colours(rgb, valid) for rgb, valid in images])
        colours = colours[:: 1 + len(colours) // _MOST_COLOURS]
        if not len(colours):
            return None
        ground = plants = np.median(colours, 0)
        for _ in range(2):  # Under a cast, bright soil has more excess green than dark plants.
            values = excess_green(with_gains(colours, (1, math.exp(-_log_green(ground)), 1)))
            is_plant = values > sum(two_medians(values)) / 2
            if not is_plant.any():
                break
            ground, plants = np.median(colours[~is_plant], 0), np.median(colours[is_plant], 0)
        stands_out = _log_green(plants) - _log_green(ground) >= _LEAST_GREENER
        is_shade = plants.sum() < _DARKEST_PLANTS * ground.sum()  # Leaves look greener in shade.
        warmths = _log_warmth(ground), _log_warmth(plants)
        return cls(_log_green(ground), warmths, bears_plants=bool(stands_out and not is_shade))


_GROUNDS: WeakKeyDictionary[ImageSource, Ground | None] = WeakKeyDictionary()


def ground_of(source: ImageSource) -> Ground | None:
    """Return the ground of an RGB image. It is measured once, in windows all over the image."""
    if source not in _GROUNDS:
        windows = source.whole.spread(_WINDOW_SIDE, _MOST_WINDOWS)
        parts = ((source.scaled(pixels), valid) for pixels, valid in map(source.read, windows))
        _GROUNDS[source] = Ground.of(parts)
    return _GROUNDS[source]


class WhiteBalance(BaseModel, frozen=True):
    """The ground that a model knows, and how far another flight's is corrected towards it."""

    green: float
    """The `Ground.green` of the training images."""
    green_margin: float = Field(ge=0)
    """The distance from that within which an image is left as it is."""
    blind_limit: float = Field(ge=0)
    """The most of that to correct without plants in view. The model has learnt to bear it."""
    warmths: tuple[float, float]
    """The `Ground.warmths` of the training images."""
    warmth_margin: float = Field(ge=0)

    @classmethod
    def of(cls, grounds: Sequence[Ground], colour_cast: float) -> "WhiteBalance":
        """Return the balance of a model that was trained on those grounds, with such casts."""
        greens = [ground.green for ground in grounds]
        planted = [ground for ground in grounds if ground.bears_plants] or grounds
        return cls(
            green=np.median(greens),
            green_margin=_margin(greens),
            blind_limit=_BLIND_SHARE * math.log1p(colour_cast),
            warmths=np.median([ground.warmths for ground in planted], 0).tolist(),
            warmth_margin=_margin([ground.warmths[0] for ground in grounds]),
        )

    def gains(self, ground: Ground | None) -> Gains:
        """Return the factors that take the cast out of an image with that ground.

        A ground that no light could give is left as it is, and so stays out-of-distribution.
        """
        if ground is None:
            return NO_GAINS
        warmth = self._warm_cast(ground)
        if math.hypot((ground.green - self.green) / _STRONGEST_CAST, warmth / _WARMEST_CAST) > 1:
            return NO_GAINS
        green = self._green_cast(ground)
        red, green, blue = np.exp([-warmth / 2, -green, warmth / 2]).round(3).tolist()
        return red, green, blue

    def _green_cast(self, ground: Ground) -> float:
        """Return the cast of green against red and blue, in which soils hardly differ.

        A closed canopy looks like soil under a green cast. It keeps its colour as far as the model
        can tell, since no more than `blind_limit` is taken from it.
        """
        cast = ground.green - self.green
        if abs(cast) <= self.green_margin:
            return 0
        is_soil = ground.bears_plants and self.green_margin < _WIDEST_SOIL_MARGIN
        return cast if is_soil else float(np.clip(cast, -self.blind_limit, self.blind_limit))

    def _warm_cast(self, ground: Ground) -> float:
        """Return the cast of red against blue, as far as both the soil and the plants show it.

        Another soil changes only the one, and a ripening crop only the other.
        """
        changes = np.subtract(ground.warmths, self.warmths)
        cast = float(np.median([0, *changes]))
        return cast if abs(cast) > self.warmth_margin else 0


def find_green_gain(images: Iterable[tuple[Floats, Valid]]) -> float:
    """Return the gain on green that makes the soil of some images neutral, for a draft.

    Each is RGB `(height, width, 3)` in 0–1, with its valid-data mask. The gain is 1 unless plants
    show that the rest is soil.
    """
    ground = Ground.of(images)
    if ground and ground.bears_plants and _NEUTRAL_MARGIN < abs(ground.green) < _STRONGEST_CAST:
        return round(math.exp(-ground.green), 3)
    return 1


def with_gains(colours: Floats, gains: Gains) -> Floats:
    """Return colours `(..., 3)` in 0–1 with their bands multiplied by those factors."""
    return colours if gains == NO_GAINS else np.minimum(colours * np.array(gains, np.float32), 1)


def spot_colours(rgb: Floats, valid: Valid) -> Floats:
    """Return the mean colours `(spots, 3)` of the small squares of an image that have only data."""
    rows, columns = (length - length % _SPOT for length in valid.shape)
    parts = [np.s_[y:rows:_SPOT, x:columns:_SPOT] for y, x in np.ndindex(_SPOT, _SPOT)]
    has_data = np.all([valid[part] for part in parts], axis=0)
    return np.asarray(np.mean([rgb[part] for part in parts], axis=0)[has_data], np.float32)


def _log_green(rgb: Floats) -> float:
    red, green, blue = np.maximum(rgb, 1e-3)
    return math.log(2 * green / (red + blue))


def _log_warmth(rgb: Floats) -> float:
    red, _, blue = np.maximum(rgb, 1e-3)
    return math.log(red / blue)


def _margin(values: Sequence[float]) -> float:
    return max(_USUAL_DEVIATIONS * float(np.std(values)), _LEAST_MARGIN)
