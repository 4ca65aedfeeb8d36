"""Forecasting the time and the disk space of a long prediction, from a trial on a few tiles."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from agriuq.errors import UserError
from agriuq.geo.images import is_photo, open_image, open_raster
from agriuq.geo.source import ImageSource, MemorySource
from agriuq.geo.windows import Window
from agriuq.inference.sliding_window import blend, predict_tiles
from agriuq.inference.tiling import Tiling
from agriuq.mapping.blocks import encode_chunk
from agriuq.mapping.mapper import Mapper
from agriuq.mapping.preview import blank_thumbnails
from agriuq.progress import duration, say
from agriuq.threads import thread_count

MIN_PIXELS = 8_000_000
"""The least work that gets a forecast, unless the disk is nearly full."""
LONG_SECONDS = 15 * 60
"""The forecast time beyond which a slow ensemble's user is told of the student."""
_TRIAL_TILES = 6
_OVERVIEW_FACTOR, _EVIDENCE_OVERVIEW_FACTOR = 1.45, 1.2
"""What overviews add: a third more pixels, which are noisier and so compress less.

The evidence has none, and is half of compact maps.
"""
_FILE_TIME_FACTOR = 2
"""The time for reading, blending, compressing and joining, over that for compressing alone."""
_SIZE_ERROR = 0.8
"""The share of the forecast size that maps reach even where the trial's tiles were unusual."""


class DiskSpaceError(UserError):
    """A refusal of the whole job, rather than of one input, since its maps will not fit."""


@dataclass(frozen=True)
class _Work:
    """How much there is to predict in one input."""

    path: Path
    pixels: float
    """About the number of valid pixels."""
    tiles: float
    """About the number of tiles that hold any."""
    scale: float
    has_overviews: bool


@dataclass(frozen=True)
class _Rates:
    """What the trial measured."""

    seconds_per_tile: float
    file_seconds_per_pixel: float
    bytes_per_pixel: float


def announce(mapper: Mapper, inputs: Sequence[Path], resumed: Path) -> None:
    """Before a long job, print its time and disk space, or raise `DiskSpaceError`.

    The folder `resumed` may hold blocks of an earlier attempt, whose space counts as free.
    """
    work = _measure_all(mapper, inputs)
    pixels = sum(item.pixels for item in work)
    free = shutil.disk_usage(mapper.out).free + sum(
        file.stat().st_size for file in resumed.rglob("*")
    )
    formats = mapper.formats.values()
    uncompressed = sum(len(raster.bands) * np.dtype(raster.dtype).itemsize for raster in formats)
    if not pixels or (pixels < MIN_PIXELS and free > 3 * uncompressed * pixels):
        return
    largest = max(work, key=lambda item: item.pixels)
    rates = _trial(mapper, largest.path)
    if rates is None:
        return
    is_much_evidence = mapper.compact and "evidence" in mapper.formats
    factor = _EVIDENCE_OVERVIEW_FACTOR if is_much_evidence else _OVERVIEW_FACTOR
    with_overviews = sum(w.pixels * (factor if w.has_overviews else 1) for w in work)
    size = rates.bytes_per_pixel * with_overviews
    peak = size + rates.bytes_per_pixel * largest.pixels
    if free < _SIZE_ERROR * peak:
        smaller = "" if mapper.compact else ", add --compact"
        raise DiskSpaceError(
            f"The maps need about {_bytes(peak)} while they are written, and {mapper.out} has "
            f"{_bytes(free)} free. Make room{smaller}, or give an --out on another disk."
        )
    seconds = rates.seconds_per_tile * sum(item.tiles for item in work)
    seconds += rates.file_seconds_per_pixel * pixels
    time_taken = "" if mapper.cluster else f"{duration(seconds)} and "
    say(
        f"{pixels / 1e6:,.0f} megapixels will take about {time_taken}{_bytes(size)} of maps, with "
        f"{_bytes(peak)} on the way; {_bytes(free)} are free."
        + ("" if mapper.compact else " With --compact, the maps are far smaller.")
    )
    is_slow = mapper.predictor.backend.member_count > 1 and seconds > LONG_SECONDS
    if is_slow and not mapper.lean and mapper.manifest.config.model.family != "lite":
        say("With --student auto, a calibrated run trains a student that maps this much faster.")


def working_megapixels(mapper: Mapper, inputs: Sequence[Path]) -> float:
    """Return about how many valid megapixels the model would see of some inputs."""
    return sum(item.pixels * item.scale**2 for item in _measure_all(mapper, inputs)) / 1e6


def _measure_all(mapper: Mapper, inputs: Sequence[Path]) -> list[_Work]:
    work = []
    for path in inputs:
        with suppress(UserError):  # A bad file is named when its turn comes.
            work.append(_measure_work(mapper, path))
    return work


def _measure_work(mapper: Mapper, path: Path) -> _Work:
    with open_raster(path, mapper.nodata) as raster:
        height, width = raster.whole.shape
        is_small = is_photo(raster) or raster.whole.area < MIN_PIXELS / 8
        valid_share = 1 if is_small else float(raster.sample()[1].mean())
        has_overviews = bool(raster.georeference)
        job = mapper.predictor.sliding_window(raster)
    tiling = job.input_tiling
    # A tile that is cut to a small image costs so much less.
    rows, columns = (
        sum(stop - start for start, stop in tiling.spans(side, 0, side)) / tiling.tile
        for side in (height, width)
    )
    pixels, tiles = valid_share * height * width, valid_share * rows * columns
    return _Work(path, pixels, tiles, job.scale, has_overviews)


def _trial(mapper: Mapper, path: Path) -> _Rates | None:
    """Predict and compress a few tiles of an input, or return None if it gives none."""
    predictor = mapper.predictor
    tile = predictor.settings.tile
    count = max(_TRIAL_TILES, predictor.backend.workers * predictor.batch_size)
    try:
        with open_image(path, mapper.bands, predictor.input_spec, mapper.nodata) as source:
            strip = _random_tiles(source, tile, count)
    except UserError:
        return None
    if strip is None:
        return None
    job = replace(predictor.sliding_window(strip), tiling=Tiling(tile, 0), scale=1)
    next(predict_tiles(job, strip, Window(0, 0, tile, tile)))  # The first call is slow.
    thumbnails = blank_thumbnails(predictor, strip)
    size, file_seconds = 0, 0.0
    began = time.perf_counter()
    for window, outputs in blend(predict_tiles(job, strip, strip.whole), job.shapes, strip.whole):
        if outputs:
            before = time.thread_time()
            chunk = encode_chunk(
                predictor.window_prediction(window, outputs), mapper.formats, thumbnails
            )
            file_seconds += (time.thread_time() - before) / thread_count()
            size += sum(map(len, chunk.bands))
    network_seconds = max(time.perf_counter() - began - file_seconds, 0)
    pixels = int(strip.valid.sum())
    return _Rates(network_seconds / count, _FILE_TIME_FACTOR * file_seconds / pixels, size / pixels)


def _random_tiles(source: ImageSource, tile: int, count: int) -> MemorySource | None:
    """Return seeded tiles of an image's valid ground, one below the other, or None without any."""
    _, sample = source.sample()
    places = np.flatnonzero(sample)
    if not len(places):
        return None
    shape = source.whole.shape
    reach = np.maximum(np.subtract(shape, tile), 0)
    tiles = []
    for place in np.random.default_rng(0).choice(places, count):
        centre = (np.array(divmod(place, sample.shape[1])) + 0.5) / sample.shape * shape
        top, left = (centre - tile / 2).clip(0, reach).astype(int).tolist()
        window = Window(top, left, top + tile, left + tile).intersection(source.whole)
        pixels, valid = source.read_uint8(window)
        padding = [(0, tile - side) for side in valid.shape]
        tiles.append(
            (np.pad(pixels, [*padding, (0, 0)], "symmetric"), np.pad(valid, padding, "symmetric"))
        )
    pixels, valid = (np.concatenate(parts) for parts in zip(*tiles, strict=True))
    return MemorySource(pixels, valid) if valid[:tile].any() else None


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
