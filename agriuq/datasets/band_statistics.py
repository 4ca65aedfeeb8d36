"""Finding out which bands the training images have, and their range."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from agriuq.datasets.base import Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError
from agriuq.geo.bands import RGB
from agriuq.geo.images import holds_colour, open_raster
from agriuq.geo.input_spec import RGB_INPUT, BandSpec, InputSpec, colours_first, measure_range
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.source import Pixels

_IMAGES, _VALUES = 32, 200_000
_Kind = tuple[int, str] | None
"""A file's number of bands and their type; None for 8-bit RGB."""


def measure_bands(train: Sequence[Sample], asked: Sequence[int] | None) -> InputSpec:
    """Return the `InputSpec` for the kind of file that most training images are."""
    kinds: dict[Sample, _Kind] = {}
    for sample in seeded_subset(train, _IMAGES):
        # A file that cannot be read is named by the check, along with every other problem.
        with suppress(UserError), open_raster(sample.image) as mosaic:
            plain = holds_colour(mosaic) and not asked
            kinds[sample] = None if plain else (len(mosaic.bands), mosaic.dtype)
    if not kinds or not (usual := Counter(kinds.values()).most_common(1)[0][0]):
        return RGB_INPUT
    samples = [sample for sample, kind in kinds.items() if kind == usual]
    with open_raster(samples[0].image) as mosaic:
        mosaic.use(bands := _choose_bands(mosaic, asked))
        descriptions = [mosaic.descriptions[band] for band in bands]
        tags = [mosaic.tags[band] for band in bands]
    black, white = measure_range(samples[0].image, _values(samples, bands))
    spec = BandSpec(
        numbers=[band + 1 for band in bands],
        descriptions=descriptions,
        black=black,
        white=white,
        order=list(range(len(bands))) if asked else colours_first(descriptions, tags),
        count=usual[0],
        dtype=usual[1],
    )
    return InputSpec.measured(spec)


def _choose_bands(mosaic: RasterSource, asked: Sequence[int] | None) -> list[int]:
    """Three bands are put in the order that --bands means."""
    if asked:
        return [number - 1 for number in asked]
    namings = (
        [names[band] for band in mosaic.bands] for names in (mosaic.descriptions, mosaic.tags)
    )
    if len(mosaic.bands) == len(RGB):
        return [mosaic.bands[index] for index in colours_first(*namings)]
    return mosaic.bands


def _values(samples: Sequence[Sample], bands: Sequence[int]) -> Pixels:
    found = [np.zeros((0, len(bands)), np.uint8)]
    for sample in samples:
        with suppress(UserError), open_raster(sample.image) as mosaic:
            mosaic.use(bands)
            if sample.window:
                pixels, valid = mosaic.read(sample.window)
            values = pixels[valid] if sample.window else mosaic.values()
            found.append(values[:: 1 + values.size // _VALUES].copy())
    return np.concatenate(found)
