"""What a run takes as input: which bands, between which values, and at which scale or GSD."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from agriuq.config.schema import MAX_SCALE, MIN_SCALE
from agriuq.errors import UserError, abbreviate
from agriuq.geo.bands import OTHER, RGB, band_role, described_colours, find_by_role
from agriuq.geo.source import ImageSource, MemorySource, Pixels, RgbArraySource, Valid
from agriuq.geo.windows import Window

_HEADROOM = 1.25
"""The factor by which a band's measured range is widened, so that brighter images still fit."""
_SCALE_TOLERANCE = 8
"""The factor by which an image's values may differ from training before it is reported."""
_SAME_GSD = 1.1
"""The factor within which a ground sampling distance (GSD) counts as the training images'."""


class BandSpec(BaseModel, frozen=True):
    """The bands that a model takes, and the range over which each is stretched to 8 bits.

    Each band is stretched on its own, so that a dark red band is not lost beside near infrared.
    """

    numbers: list[int]
    """The bands' numbers in the training images, from 1. The next three lists are in this order."""
    descriptions: list[str]
    """The bands' descriptions in lower case, each empty if the files gave none."""
    black: list[float]
    """The value of each band that is stretched to 0."""
    white: list[float]
    """The value of each band that is stretched to 255."""
    order: list[int]
    """The order in which the model takes the bands, with red, green and blue first."""
    count: int
    """The number of bands that the training images had, without alpha."""
    dtype: str

    @property
    def names(self) -> list[str]:
        """Each band's description, or `band N` if it has none."""
        pairs = zip(self.descriptions, self.numbers, strict=True)
        return [description or f"band {number}" for description, number in pairs]

    @property
    def indices(self) -> list[int]:
        """The bands' places in the training images, counted from 0."""
        return [number - 1 for number in self.numbers]

    @property
    def is_colour(self) -> bool:
        """Whether there are exactly three bands, which can stand for red, green and blue."""
        return len(self.numbers) == 3

    def require_roles(
        self, path: object, descriptions: Sequence[str], bands: Sequence[int]
    ) -> None:
        """Raise `UserError` if a file describes one of its `bands` as another than the model's."""
        for band, name in zip(bands, self.descriptions, strict=True):
            description = descriptions[band] if band < len(descriptions) else ""
            roles = {band_role(description), band_role(name)}
            is_another = description in filter(None, self.descriptions) and description != name
            if name and (is_another or ("" not in roles and len(roles) > 1)):
                raise UserError(
                    f"{path}: band {band + 1} is {description}, but was {name} in training. "
                    f"{self._advice}"
                )

    @property
    def _advice(self) -> str:
        return f"Give the numbers of {abbreviate(self.names, 12)}, in that order, with --bands."

    def find(
        self, path: object, descriptions: Sequence[str], count: int, asked: Sequence[int] | None
    ) -> list[int]:
        """Return the indices of these bands in a file that has `count` bands besides alpha.

        The band numbers in `asked`, counted from 1, take precedence. Otherwise the bands are
        matched by their descriptions, by the roles that those give or, failing that, by their
        positions in the training images.
        """
        if asked:
            return [number - 1 for number in asked]
        if all(name and descriptions.count(name) == 1 for name in self.descriptions):
            return [descriptions.index(name) for name in self.descriptions]
        if by_role := find_by_role(self.descriptions, descriptions):
            return by_role
        if not any(self.descriptions) and self.is_colour and self.count == count == 3:
            if colours := described_colours(descriptions):
                return colours
            RGB_BANDS.require_roles(path, descriptions, self.indices)
        if count != self.count:
            raise UserError(
                f"{path} has {count} bands where the training images had {self.count}. "
                f"{self._advice}"
            )
        self.require_roles(path, descriptions, self.indices)
        return self.indices

    def scale_mismatch(self, values: Pixels) -> str | None:
        """Return a message if a sample `(pixels, bands)` is not on the training images' scale."""
        if not values.size:
            return None
        bright = np.percentile(values, 99.9, axis=0)
        ratio = np.median((bright - self.black) / np.subtract(self.white, self.black))
        if 1 / _SCALE_TOLERANCE < ratio < _SCALE_TOLERANCE:
            return None
        return (
            f"Its {values.dtype} values reach {bright.max():.4g}, where the training images' "
            f"{self.dtype} reached about {max(self.white):.4g}. Export it on their scale."
        )

    def stretch(self, pixels: Pixels) -> NDArray[np.uint8]:
        """Stretch pixels `(..., bands)` linearly to 8 bits, and put the bands in model order."""
        black, white = np.array([self.black, self.white], np.float32)
        share = np.nan_to_num((pixels.clip(black, white) - black) / (white - black))
        return np.asarray(np.rint(255 * share), np.uint8)[..., self.order]


RGB_BANDS = BandSpec(
    numbers=[1, 2, 3],
    descriptions=list(RGB),
    black=[0, 0, 0],
    white=[255, 255, 255],
    order=[0, 1, 2],
    count=3,
    dtype="uint8",
)


@dataclass(frozen=True)
class InputSpec:
    """How a run reads every input, in training, evaluation, prediction and export alike.

    `InputSpec()` is that of ordinary 8-bit RGB images.
    """

    bands: BandSpec = RGB_BANDS
    is_rgb: bool = True
    """Whether the bands are an ordinary photo's, and were not measured on the training files."""
    ground_resolution: float | None = None
    """The training images' ground sampling distance (GSD) in metres a pixel, if it is known."""
    colours_by_description: bool = True
    """Whether the bands' descriptions, and not only their tags, order an 8-bit RGB raster."""
    scale: float | None = None
    """The working scale: a factor on the training images' size. With None, nothing is resampled."""
    takes_false_colour: bool = False
    """Whether a picture is read as RGB even if its bands are described as others."""

    @classmethod
    def measured(cls, bands: BandSpec) -> "InputSpec":
        """Return the spec of training files that are not 8-bit RGB, such as multispectral ones."""
        return cls(bands, is_rgb=False)

    @property
    def channels(self) -> int:
        """The number of bands that the model takes."""
        return len(self.bands.numbers)

    def scale_for(self, ground_resolution: float | None) -> float:
        """Return the factor that brings an image with that GSD to the working scale.

        Where either GSD is unknown, the image is taken to have the training images'.
        """
        if self.scale is None:
            return 1
        ratio = 1.0
        if ground_resolution and self.ground_resolution:
            ratio = ground_resolution / self.ground_resolution
        if 1 / _SAME_GSD < ratio < _SAME_GSD:
            return self.scale
        return min(max(float(f"{self.scale * ratio:.3g}"), MIN_SCALE), MAX_SCALE)

    def check_band_numbers(self, numbers: Sequence[int] | None) -> list[int] | None:
        """Return a user's choice of a file's bands, refusing one that the model cannot take."""
        if numbers is None:
            return None
        if not all(isinstance(number, Integral) and number >= 1 for number in numbers):
            raise UserError(f"bands={numbers!r} is not band numbers from 1. Write [3, 2, 1].")
        if len(numbers) != self.channels:
            raise UserError(
                f"--bands {','.join(map(str, numbers))} names {len(numbers)} bands, but the model "
                f"takes {self.channels}: {abbreviate(self.bands.names, 12)}. "
                "Give the number of each, in that order."
            )
        return [int(number) for number in numbers]

    def numbers_among(self, band_names: Sequence[str]) -> list[int] | None:
        """Return the numbers of the model's bands in a file whose bands have those names.

        It is None if the model does not know its own bands' roles.
        """
        if any(band_role(name) in ("", OTHER) for name in self.bands.descriptions):
            return None
        bands = find_by_role(self.bands.descriptions, band_names)
        if not bands:
            raise UserError(
                f"The model takes {abbreviate(self.bands.names, 12)}, and --band-names "
                f"{','.join(band_names)} does not have one of each. Mend it, or give the numbers "
                "of the bands that are to stand for those with --bands."
            )
        return [band + 1 for band in bands]

    def require_colours(self, path: object, descriptions: Sequence[str], bands: list[int]) -> None:
        """Raise `UserError` unless a picture's three `bands` may be read as the model's."""
        if self.takes_false_colour:
            return
        # Where only the tags order the bands, the model takes the colours in the file's order.
        if self.colours_by_description or not described_colours(descriptions):
            spec = self.bands if any(self.bands.descriptions) else RGB_BANDS
            spec.require_roles(path, descriptions, [bands[i] for i in np.argsort(spec.order)])

    def takes_as_photo(self, dtype: str, count: int) -> bool:
        """Tell whether an 8-bit colour image with `count` bands of `dtype` is read unstretched.

        A model that learnt three bands from other files still takes an ordinary photo.
        """
        like_training = (dtype, count) == (self.bands.dtype, self.bands.count)
        return self.is_rgb or (self.bands.is_colour and not like_training)

    def read_array(self, image: Any) -> ImageSource:
        """Wrap an array `(height, width, bands)` in which NaN and masked pixels are nodata."""
        bands = self.bands
        pixels = np.atleast_3d(np.asarray(image))
        could_be_photo = self.is_rgb or pixels.dtype == np.uint8
        if could_be_photo and self.takes_as_photo(str(pixels.dtype), pixels.shape[-1]):
            return RgbArraySource(image)
        if pixels.ndim != 3 or pixels.shape[2] != bands.count or not pixels.size:
            raise UserError(
                f"The image has the shape {pixels.shape}. Give height × width × {bands.count}, "
                "with the bands and the values of the training images."
            )
        pixels = pixels[..., bands.indices]
        masked = np.atleast_3d(np.ma.getmaskarray(image))
        empty = masked.all(2) if pixels.dtype == np.uint8 else masked[..., bands.indices].any(2)
        valid = np.isfinite(pixels).all(2) & ~empty
        other_type = np.dtype(bands.dtype).kind != pixels.dtype.kind
        scale_mismatch = bands.scale_mismatch(pixels[valid]) if other_type else None
        if scale_mismatch:
            raise UserError(f"The image does not suit the model. {scale_mismatch}")
        return MemorySource(bands.stretch(pixels), valid)


RGB_INPUT = InputSpec()


class StretchedSource(ImageSource):
    """An image source that stretches another's bands to 8 bits, as a `BandSpec` says."""

    def __init__(self, source: ImageSource, band_spec: BandSpec) -> None:
        super().__init__(
            height=source.height,
            width=source.width,
            files=source.files,
            georeference=source.georeference,
            ground_resolution=source.ground_resolution,
            warnings=source.warnings,
        )
        self.source, self.band_spec = source, band_spec

    def read(self, window: Window) -> tuple[Pixels, Valid]:
        """Return a window's stretched pixels `(height, width, bands)` and its valid-data mask."""
        pixels, valid = self.source.read(window)
        return self.band_spec.stretch(pixels), valid

    def sample(self) -> tuple[Pixels, Valid]:
        """Return the stretched sample of the source."""
        pixels, valid = self.source.sample()
        return self.band_spec.stretch(pixels), valid

    def border_warning(self) -> str | None:
        """Return the warning of the source that is stretched."""
        return self.source.border_warning()


def colours_first(*namings: Sequence[str]) -> list[int]:
    """Return an order of the bands that starts with red, green and blue.

    Each naming has a name for each band. The first naming that has all three colours decides; if
    none has, the order is unchanged.
    """
    named = next((names for names in namings if set(RGB) <= set(names)), None)
    first = [named.index(colour) for colour in RGB] if named else []
    return first + [index for index in range(len(namings[0])) if index not in first]


def measure_range(path: Path, values: Pixels) -> tuple[list[float], list[float]]:
    """Return each band's black level and white level, from a sample `(pixels, bands)`."""
    if not values.size:
        raise UserError(f"{path} and the other training images hold only nodata. Check data.root.")
    if values.dtype == np.uint8:
        return [0.0] * values.shape[1], [255.0] * values.shape[1]
    low, high = np.percentile(values, [0.1, 99.9], axis=0).astype(float)
    # Light starts at 0. An index, a height or a temperature does not.
    black = np.where((low < 0) | (low > 0.8 * high), low - (_HEADROOM - 1) * (high - low), 0)
    span = np.where(high > black, _HEADROOM * (high - black), np.abs(high) + 1)
    return black.tolist(), (black + span).tolist()
