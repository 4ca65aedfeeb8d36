"""The synthetic distribution shifts: ways in which a later flight differs from the training set.

Each shift's function takes an image `(height, width, 3)` in 0–1, a level, and a random generator.
The generator's draws are the same at every severity, so that a shadow deepens in place.
"""

import copy
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example
from agriuq.errors import UserError, suggest
from agriuq.registry import Registry

SEVERITIES = (1, 2, 3, 4, 5)
Random = np.random.Generator
Array = NDArray[Any]
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Shift:
    """One kind of distribution shift, with its usual level at each severity."""

    title: str
    change: Callable[[Array, Any, Random], Array]
    """The function that applies the shift to an image at a level."""
    levels: Sequence[Any]
    """The parameter of `change` at each severity."""
    wording: str
    """A format string that puts a level into words. `{percent}` is 100 times the level."""
    moves: bool = False
    """Whether `change` returns an affine matrix `(2, 3)` instead of an image.

    The matrix acts about the image's centre, and moves the labels and the instances too.
    """
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The lowest and the highest number that a user may give as a level."""
    whole: bool = False
    """Whether a level is a whole number."""
    by_default: bool = True
    """Whether a study that names no shifts applies this one."""

    def describe(self, severity: int) -> str:
        """Return the level at a severity, counted from 1, in words such as `σ 3 px`."""
        level = self.levels[severity - 1]
        if isinstance(level, float):  # One wording for 1 and 1.0, or 0.3 and 0.30000000000000004.
            level = int(level) if level.is_integer() else round(level, 10)
        return self.wording.format(level, percent=100 * level if _is_number(level) else None)

    def at(self, levels: Sequence[Any], key: str) -> "Shift":
        """Return this shift with other levels, or raise a `UserError` that begins with `key`."""
        if not levels:
            raise UserError(f"{key} has no levels. Give some, such as {self.levels[0]}.")
        for number, level in enumerate(levels):
            if problem := self._problem(level):
                raise UserError(f"{key} has the level {level!r}. {problem}")
            if level in levels[:number]:
                raise UserError(f"{key} has the level {level!r} twice. Remove one.")
        return replace(self, levels=[int(level) if self.whole else level for level in levels])

    def _problem(self, level: Any) -> str | None:
        """Return how to mend a level that is not of the usual ones' kind, or is out of range."""
        if all(isinstance(usual, str) for usual in self.levels):
            return None if level in self.levels else suggest(str(level), self.levels)
        if not all(map(_is_number, self.levels)):
            return None
        low, high = self.limits
        if _is_number(level) and low <= level <= high and not (self.whole and level % 1):
            return None
        kind = "whole numbers" if self.whole else "numbers"
        span = f" from {low:g} to {high:g}" if math.isfinite(high - low) else ""
        return f"For {self.title}, give {kind}{span}, such as {self.levels[0]}."


def _is_number(level: Any) -> bool:
    return isinstance(level, int | float) and not isinstance(level, bool) and abs(level) < math.inf


def _blur(image: Array, sigma: float, _: Random) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _truncated_blur(image: Array, sigma: float, _: Random) -> Array:
    """Blur with a kernel that ends at 2σ, which is milder than the whole Gaussian."""
    side = 2 * round(2 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)


def _noise(image: Array, sigma: float, random: Random) -> Array:
    return np.asarray(image + sigma * random.standard_normal(image.shape, np.float32))


def _brightness(image: Array, factor: float, _: Random) -> Array:
    return factor * image


def _contrast(image: Array, factor: float, _: Random) -> Array:
    return factor * image + (1 - factor) * float((image @ _LUMA).mean())


def _saturation(image: Array, factor: float, _: Random) -> Array:
    return np.asarray(factor * image + (1 - factor) * (image @ _LUMA)[..., None])


def _shadows(image: Array, light: float, random: Random) -> Array:
    """Cast soft-edged shadows on two fifths of the image."""
    height, width = image.shape[:2]
    coarse = random.standard_normal((height // 80 + 3, width // 80 + 3), np.float32)
    field = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    depth = cv2.GaussianBlur((field > np.quantile(field, 0.6)).astype(np.float32), (0, 0), 1.5)
    return shade(image, depth, light)


def shade(image: Array, depth: Array, light: float) -> Array:
    """Leave the share `light` where `depth` `(height, width)` is 1, and dim blue the least."""
    exponents = np.array([1.1, 1, 0.85] if image.shape[2] == 3 else [1])
    return np.asarray(image * (1 + depth[..., None] * (light**exponents - 1)))


def _motion_blur(image: Array, length: int, random: Random) -> Array:
    line = np.zeros((length, length), np.float32)
    line[length // 2] = 1
    rotation = cv2.getRotationMatrix2D((length // 2, length // 2), random.uniform(0, 180), 1)
    kernel = cv2.warpAffine(line, rotation, line.shape)
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def warm_cast(image: Array, gain: float, sign: int = 1) -> Array:
    """Multiply red by a gain and divide blue by it, or the reverse with a `sign` of -1."""
    return np.asarray(image * gain ** (sign * np.array([1, 0, -1])))


def green_cast(image: Array, share: float) -> Array:
    """Raise green and lower red and blue by a share. A negative one gives a magenta cast."""
    return np.asarray(image * (1 + share * np.array([-1, 1, -1])))


def _white_balance(image: Array, gain: float, random: Random) -> Array:
    """Make the image too warm or too cool at random, by opposite gains on red and blue."""
    return warm_cast(image, float(gain), random.choice([-1, 1]))


def _tint(image: Array, share: float, random: Random) -> Array:
    """Give the image a green or a magenta cast at random, by green against red and blue."""
    return green_cast(image, share * random.choice([-1, 1]))


def compress_as_jpeg(image: Array, quality: int, _: Random | None = None) -> Array:
    """Return an RGB image in 0–1 as a JPEG file of that quality holds it."""
    file = io.BytesIO()
    Image.fromarray(_to_uint8(image)).save(file, "jpeg", quality=quality)
    return np.asarray(np.asarray(Image.open(file)) / 255)


def _resolution(image: Array, factor: float, _: Random) -> Array:
    """Simulate a coarser ground sampling distance (GSD) by downsampling and upsampling again.

    Detail is lost, but the image stays on the labels' grid and plants keep their size.
    """
    height, width = image.shape[:2]
    size = max(1, round(width / factor)), max(1, round(height / factor))
    return cv2.resize(cv2.resize(image, size, interpolation=cv2.INTER_AREA), (width, height))


def _translation(image: Array, share: float, random: Random) -> Array:
    direction = random.choice([(1, 0), (-1, 0), (0, 1), (0, -1)])
    return np.column_stack([np.eye(2), np.rint(share * direction * image.shape[1::-1])])


def _translation_right(image: Array, share: float, _: Random) -> Array:
    return np.array([[1, 0, round(share * image.shape[1])], [0, 1, 0]])


def _unaligned_translation(image: Array, share: float, _: Random) -> Array:
    """Move the image to the left, away from its labels, and fill the rest with black."""
    columns = int(share * image.shape[1])
    return np.pad(image[:, columns:], [(0, 0), (0, columns), (0, 0)])


_TURNS = {
    "top to bottom": Image.Transpose.FLIP_TOP_BOTTOM,
    "90°": Image.Transpose.ROTATE_90,
    "180°": Image.Transpose.ROTATE_180,
    "270°": Image.Transpose.ROTATE_270,
    "one diagonal": Image.Transpose.TRANSPOSE,
}


def _unaligned_turn(image: Array, name: str, _: Random) -> Array:
    """Flip the image or turn it anticlockwise, away from its labels, and stretch it to its size."""
    picture = Image.fromarray(_to_uint8(image))
    turned = picture.transpose(_TURNS[name]).resize(picture.size, Image.Resampling.BILINEAR)
    return np.asarray(np.asarray(turned) / 255)


def _zoom(image: Array, factor: float, _: Random) -> Array:
    return factor * np.eye(2, 3)


def _rotation(image: Array, degrees: float, random: Random) -> Array:
    return cv2.getRotationMatrix2D((0, 0), degrees * random.choice([-1, 1]), 1)


_FLIPS = {
    "left to right": [[-1, 0, 0], [0, 1, 0]],
    "top to bottom": [[1, 0, 0], [0, -1, 0]],
    "both ways": [[-1, 0, 0], [0, -1, 0]],
    "one diagonal": [[0, 1, 0], [1, 0, 0]],
    "other diagonal": [[0, -1, 0], [-1, 0, 0]],
}

_DIMMED, _RAISED = (0.6, 0.4, 0.25, 0.1, 0.05), (1.2, 1.4, 1.6, 1.8, 2)
_BLUR = Shift("blur", _blur, (1.5, 3, 5, 7, 10), "σ {} px", limits=(0.1, 100))
_TRANSLATION = Shift(
    "translation",
    _translation,
    (0.2, 0.3, 0.4, 0.5, 0.6),
    "{percent:g}% of the side",
    moves=True,
    limits=(0, 0.9),
)

BUILT_IN_SHIFTS = {
    "blur": _BLUR,
    "noise": Shift("noise", _noise, (0.04, 0.08, 0.12, 0.18, 0.25), "σ {}", limits=(0, 1)),
    "darker": Shift("less light", _brightness, _DIMMED, "× {}", limits=(0, 1)),
    "contrast": Shift("lower contrast", _contrast, _DIMMED, "× {}", limits=(0, 1)),
    "brighter": Shift("more light", _brightness, _RAISED, "× {}", limits=(1, 100)),
    "saturation": Shift(
        "faded colour", _saturation, (0.8, 0.6, 0.4, 0.15, 0), "× {}", limits=(0, 1)
    ),
    "translation": _TRANSLATION,
    "zoom": Shift("zoom", _zoom, (1.1, 1.2, 1.3, 1.4, 1.5), "× {}", moves=True, limits=(0.1, 10)),
    "rotation": Shift(
        "rotation", _rotation, (9, 18, 27, 36, 45), "{}°", moves=True, limits=(0, 180)
    ),
    "flips": Shift(
        "flips", lambda _, name, __: np.array(_FLIPS[name]), list(_FLIPS), "{}", moves=True
    ),
    "shadows": Shift(
        "cast shadows", _shadows, (0.7, 0.55, 0.4, 0.28, 0.18), "light × {}", limits=(0, 1)
    ),
    "motion_blur": Shift(
        "motion blur", _motion_blur, (5, 9, 15, 21, 31), "{} px", limits=(1, 500), whole=True
    ),
    "white_balance": Shift(
        "white balance",
        _white_balance,
        (1.08, 1.16, 1.25, 1.4, 1.6),
        "red and blue by {}",
        limits=(1, 10),
    ),
    "tint": Shift(
        "green or magenta cast",
        _tint,
        (0.04, 0.07, 0.11, 0.15, 0.25),
        "each band by {percent:g}%",
        limits=(0, 1),
    ),
    "jpeg": Shift(
        "JPEG compression",
        compress_as_jpeg,
        (50, 30, 18, 10, 5),
        "quality {}",
        limits=(1, 100),
        whole=True,
    ),
    "resolution": Shift(
        "coarser resolution", _resolution, (1.5, 2, 3, 4, 6), "{}× coarser", limits=(1, 100)
    ),
    # The others are the variants that the ST-LoRA paper's experiments apply.
    "higher_contrast": Shift(
        "higher contrast", _contrast, _RAISED, "× {}", limits=(1, 100), by_default=False
    ),
    "truncated_blur": replace(
        _BLUR, title="blur truncated at 2σ", change=_truncated_blur, by_default=False
    ),
    "translation_right": replace(
        _TRANSLATION, title="translation to the right", change=_translation_right, by_default=False
    ),
    "unaligned_translation": replace(
        _TRANSLATION,
        title="translation without the labels",
        change=_unaligned_translation,
        moves=False,
        by_default=False,
    ),
    "unaligned_turns": Shift(
        "turns without the labels", _unaligned_turn, list(_TURNS), "{}", by_default=False
    ),
}
SHIFTS = Registry("shift", BUILT_IN_SHIFTS)


def default_shifts() -> list[str]:
    """Return the names of the shifts that a study applies if it is given none."""
    return [name for name, shift in SHIFTS.items() if shift.by_default]


def apply_shift(example: Example, name: str, severity: int, random: Random) -> Example:
    """Return the example under the shift called `name`, at a severity from 1 to 5."""
    return shifted(example, SHIFTS[name], SHIFTS[name].levels[severity - 1], random)


def shifted(example: Example, shift: Shift, level: Any, random: Random) -> Example:
    """Return the example under a shift at any level.

    A multispectral image is shifted three bands at a time, as if they were red, green and blue, and
    with the same random draws for each three.
    """
    count = example.pixels.shape[2]
    triples = (np.arange(first, first + 3) % count for first in range(0, count, 3))
    parts = [replace(example, pixels=example.pixels.take(bands, 2)) for bands in triples]
    parts = [_apply(part, shift, level, copy.deepcopy(random)) for part in parts]
    return replace(parts[0], pixels=np.dstack([part.pixels for part in parts])[..., :count])


def _apply(example: Example, shift: Shift, level: Any, random: Random) -> Example:
    """Apply a shift to an example with three bands, and keep its nodata pixels black."""
    image = example.pixels / np.float32(255)
    # Black nodata would bleed into a blur, and darken the mean.
    image[~example.valid] = image[example.valid].mean(0) if example.valid.any() else 0
    changed = shift.change(image, level, random)
    if not shift.moves:
        return replace(example, pixels=_to_uint8(changed) * example.valid[..., None])
    size = np.array(example.valid.shape[::-1])
    new_size = size if changed[0, 0] else size[::-1]  # A diagonal flip swaps the sides.
    matrix = changed.astype(np.float64)
    matrix[:, 2] += (new_size - 1) / 2 - matrix[:, :2] @ (size - 1) / 2

    def move(values: Array, outside: int) -> Array:
        """Warp a mask by nearest neighbour, with `outside` where the image does not reach."""
        return cv2.warpAffine(
            values,
            matrix,
            new_size.tolist(),
            flags=cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_CONSTANT,
            borderValue=(outside,),
        )

    valid = move(example.valid.astype(np.uint8), 0) > 0
    moved = cv2.warpAffine(image, matrix, new_size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    labels = move(example.labels, IGNORE) if example.task == "segmentation" else example.labels
    instances = example.instances
    if instances:
        # OpenCV counts from the first pixel's centre.
        points = (instances.points - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5
        # Byte by byte, since it rounds a tie differently for other types than the labels'.
        planes = np.moveaxis(instances.mask[..., None].view(np.uint8), 2, 0)
        mask = np.dstack([move(plane, 0) for plane in planes]).view(instances.mask.dtype)
        instances = instances.moved(mask[..., 0], points)
    pixels = _to_uint8(moved) * valid[..., None]
    return replace(example, pixels=pixels, labels=labels, valid=valid, instances=instances)


def _to_uint8(image: Array) -> NDArray[np.uint8]:
    return np.asarray(np.rint(255 * image.clip(0, 1)), np.uint8)
