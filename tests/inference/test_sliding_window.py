from dataclasses import replace

import numpy as np
import pytest

from agriuq.geo import windows
from agriuq.geo.source import RgbArraySource
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.windows import Window
from agriuq.inference import sliding_window
from agriuq.inference.sliding_window import SlidingWindow, blend, predict_tiles
from agriuq.inference.tiling import Tiling


def pixelwise(tiles):
    return np.moveaxis(tiles, -1, 1) ** 2


def tile_mean(tiles):
    return np.broadcast_to(tiles.mean((1, 2))[:, :, None, None], pixelwise(tiles).shape)


def job_of(function, tiling, batch_size=1, workers=1):
    def run(tiles):
        return {"probabilities": function(tiles)}

    return SlidingWindow(run, {"probabilities": (3,)}, tiling, batch_size, workers)


def assemble(job, source, blocks):
    result = np.full((3, source.height, source.width), -1, np.float32)
    for block in blocks:
        for window, outputs in blend(predict_tiles(job, source, block), job.shapes, block):
            assert (result[:, *window.slices] == -1).all(), "written twice"
            result[:, *window.slices] = outputs["probabilities"] if outputs else np.nan
    return result


@pytest.mark.parametrize("seed", range(40))
def test_any_size_tile_and_overlap_gives_each_pixel_once(seed, monkeypatch):
    monkeypatch.setattr(windows, "CHUNK_SIDE", 16)
    monkeypatch.setattr(sliding_window, "CHUNK_SIDE", 16)
    monkeypatch.setattr(sliding_window, "PANEL_WIDTHS", (16, 48))
    random = np.random.default_rng(seed)
    (height, width), tile = random.integers(1, 130, 2), int(random.integers(4, 70))
    tiling = Tiling(tile, int(random.integers(tile * 3 // 4 + 1)))
    image = random.random((height, width, 3), np.float32)
    image[random.random((height, width)) < 0.1] = image[: height // 2, : width // 3] = np.nan
    source = RgbArraySource(image)

    job = job_of(pixelwise, tiling, 1 + seed % 3, workers=1 + seed % 4)
    found = assemble(job, source, job.panels(source))
    np.testing.assert_allclose(found, pixelwise(image[None])[0], atol=1e-6)

    job, middle = job_of(tile_mean, tiling), int(height) // 2
    halves = [Window(middle, 0, height, width), Window(0, 0, middle, width)][: 1 + bool(middle)]
    whole = assemble(job, source, [source.whole])
    for blocks in (job.panels(source), halves):
        np.testing.assert_array_equal(assemble(job, source, blocks), whole)


def test_tiles_that_disagree_fade_into_each_other():
    image = np.broadcast_to(np.linspace(0, 1, 400, dtype=np.float32)[:, None], (64, 400, 3))

    def largest_step(overlap):
        source = RgbArraySource(image)
        blended = assemble(job_of(tile_mean, Tiling(64, overlap)), source, [source.whole])
        return np.abs(np.diff(blended[0, 0])).max()

    assert largest_step(16) < largest_step(0) / 10


def test_empty_tiles_are_skipped_and_the_rest_come_in_batches():
    image = np.full((32, 320, 3), np.nan, np.float32)
    image[:, :160] = 0.5
    batches = []

    def run(tiles):
        batches.append(len(tiles))
        return pixelwise(tiles)

    source = RgbArraySource(image)
    assemble(job_of(run, Tiling(32, 0), batch_size=3), source, [source.whole])
    assert batches == [3, 2]


def test_a_thumbnail_gathered_in_parts_is_the_strided_whole():
    values = np.arange(103 * 77).reshape(103, 77)
    thumbnails = Thumbnails(RgbArraySource(np.zeros((103, 77, 3))), 20)
    for window in (Window(0, 0, 50, 31), Window(50, 0, 103, 31), Window(0, 31, 103, 77)):
        thumbnails.add(window, values=values[window.slices])
    np.testing.assert_array_equal(thumbnails["values"], values[::6, ::6])


def test_many_classes_get_narrower_panels_and_fewer_tiles_at_once():
    source = RgbArraySource(np.zeros((8, 30_000, 3), np.uint8))
    few, many = (SlidingWindow(None, {"probabilities": (n,)}, Tiling(224, 42)) for n in (3, 400))
    assert len(few.panels(source)) == 3 and few.tiles_at_once > 100
    assert {panel.shape[1] for panel in many.panels(source)[:-1]} == {256}
    assert many.tiles_at_once == 1
    assert replace(few, members=128).tiles_at_once < few.tiles_at_once / 20
