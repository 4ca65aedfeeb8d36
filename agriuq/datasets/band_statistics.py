"""Measurement of which bands the training images have, and of each band's range."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from agriuq.datasets.base import Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError
from agriuq.geo.band_roles import BandRoles
from agriuq.geo.bands import RGB, band_role, described_colours
from agriuq.geo.images import holds_colour, open_raster
from agriuq.geo.input_spec import RGB_INPUT, BandSpec, InputSpec, colours_first, measure_range
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.source import Pixels

_MAX_IMAGES = 32
_MAX_VALUES_PER_IMAGE = 200_000
_Kind = tuple[int, str] | None
"""A file's number of bands and their type; None for 8-bit RGB."""


def measure_bands(
    train: Sequence[Sample], asked: Sequence[int] | None, band_names: Sequence[str] | None = None
) -> InputSpec:
    """Return the `InputSpec` for the kind of file that most training images are.

    `band_names` stand for the descriptions that the files lack.
    """
    kinds: dict[Sample, _Kind] = {}
    for sample in seeded_subset(train, _MAX_IMAGES):
        # A file that cannot be read is named by the check, along with every other problem.
        with suppress(UserError), open_raster(sample.image, sample.nodata) as raster:
            is_rgb = holds_colour(raster) and not asked and is_true_colour(raster, band_names)
            kinds[sample] = None if is_rgb else (len(raster.bands), raster.dtype)
    commonest = Counter(kinds.values()).most_common(1)[0][0] if kinds else None
    if commonest is None:
        return RGB_INPUT
    band_count, dtype = commonest
    samples = [sample for sample, kind in kinds.items() if kind == commonest]
    with open_raster(samples[0].image) as raster:
        names = _describe(raster, band_names)
        bands = _choose_bands(raster, asked, names)
        raster.use(bands)
        descriptions = [names[band] for band in bands]
        tags = [raster.tags[band] for band in bands]
    black, white = measure_range(samples[0].image, _sample_values(samples, bands))
    spec = BandSpec(
        numbers=[band + 1 for band in bands],
        descriptions=descriptions,
        black=black,
        white=white,
        order=list(range(len(bands))) if asked else colours_first(descriptions, tags),
        count=band_count,
        dtype=dtype,
    )
    return InputSpec.measured(spec)


def is_true_colour(raster: RasterSource, band_names: Sequence[str] | None = None) -> bool:
    """Tell whether nothing says that an 8-bit picture has other bands than red, green and blue."""
    if described_colours(raster.descriptions):
        return True
    names = band_names or raster.descriptions
    return all(band_role(name) in ("", colour) for name, colour in zip(names, RGB, strict=False))


def _describe(raster: RasterSource, band_names: Sequence[str] | None) -> list[str]:
    """Return the bands' descriptions, with the user's name for each one that gives no role."""
    if not band_names:
        return raster.descriptions
    pairs = zip(raster.descriptions, BandRoles.of(raster, band_names).names, strict=True)
    return [described if band_role(described) else name for described, name in pairs]


def _choose_bands(raster: RasterSource, asked: Sequence[int] | None, names: list[str]) -> list[int]:
    """Return the indices of the bands to train on: those asked for, or all but alpha.

    Exactly three bands are ordered as red, green and blue, which is the order that `--bands` means.
    """
    if asked:
        return [number - 1 for number in asked]
    if len(raster.bands) == len(RGB):
        descriptions = [names[band] for band in raster.bands]
        tags = [raster.tags[band] for band in raster.bands]
        return [raster.bands[index] for index in colours_first(descriptions, tags)]
    return raster.bands


def _sample_values(samples: Sequence[Sample], bands: Sequence[int]) -> Pixels:
    """Return a subsample `(pixels, bands)` of the samples' valid pixels."""
    parts = [np.zeros((0, len(bands)), np.uint8)]
    for sample in samples:
        with suppress(UserError), open_raster(sample.image, sample.nodata) as raster:
            raster.use(bands)
            if sample.window:
                pixels, valid = raster.read(sample.window)
                values = pixels[valid]
            else:
                values = raster.values()
            parts.append(values[:: 1 + values.size // _MAX_VALUES_PER_IMAGE].copy())
    return np.concatenate(parts)
