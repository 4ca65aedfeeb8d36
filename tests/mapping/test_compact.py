"""Compact maps, empty ground, maps that are up to date, and the preview."""

import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

import agriuq
from agriuq.demo.field import draw_field
from agriuq.mapping import blocks
from agriuq.mapping.mapper import Mapper
from agriuq.training.train import train
from tests import tiny

IMAGE = draw_field(90, 300, 1)[0]


@pytest.mark.parametrize("method", ["st_lora", "ddu"])
def test_compact_bands_are_within_half_a_step_of_the_floats(method, run, data, models, tmp_path):
    if method == "ddu":
        run = train(tiny.config(data, models["lite"], "method.name=ddu"), tmp_path / "run").path
    image = np.dstack([IMAGE, np.tri(90, 300, 200, np.uint8) * 255])
    image[:, :40, :3] = 255 - image[:, :40, :3]
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    (full,), (compact,) = (
        agriuq.predict(run, mosaic, tmp_path / str(c), compact=c) for c in (False, True)
    )
    assert compact == full | {"compact": True}
    with rasterio.open(tmp_path / "False/f_uncertainty.tif") as raster:
        names, expected = raster.descriptions, raster.read()
    with rasterio.open(tmp_path / "True/f_uncertainty.tif") as raster:
        assert raster.descriptions == names and set(raster.dtypes) == {"uint8"}
        bands = zip(raster.read(masked=True), raster.scales, raster.offsets, expected, strict=True)
        for name, (codes, scale, offset, values) in zip(names, bands, strict=True):
            found = (offset + scale * codes).filled(np.nan)
            if name in ("novelty", "ddu"):
                assert (codes < 254).mean() > 0.8
                values = np.minimum(values, offset + 254 * scale)
            np.testing.assert_allclose(found, values, atol=0.5001 * scale, rtol=0)
            if name == "novelty":
                np.testing.assert_array_equal(found > 1, values > 1)


def test_empty_ground_is_neither_compressed_nor_stored(run, tmp_path, monkeypatch):
    image = np.zeros((1500, 2100, 3), np.uint8)
    image[1030:1120, 1030:1270] = IMAGE[:, :240].clip(1)
    encoded, encode = [], blocks.encode_chunk
    monkeypatch.setattr(blocks, "encode_chunk", lambda c, **k: encoded.append(c) or encode(c, **k))
    mosaic = tiny.write_raster(tmp_path / "f.tif", image, nodata=0)
    (summary,) = agriuq.predict(run, mosaic, tmp_path / "o", compact=True)
    assert len(encoded) == 1 and summary["valid_pixels"] == 90 * 240
    assert sum(file.stat().st_size for file in tmp_path.glob("o/*.tif")) < 0.1 * 1500 * 2100


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (None, 0),
        ("photo", 1),
        ("a_preview.png", 1),
        ("a_classes.qml", 1),
        ("a_uncertainty.tif", 1),
        ("--compact", 2),
        ("--probabilities", 2),
        ("--tile=48", 2),
        ("--bands=3,2,1", 2),
        ("--precision=bf16", 2),
    ],
)
def test_a_repeated_command_redoes_only_what_has_changed(
    change, redone, run, tmp_path, monkeypatch
):
    for name in "ab":
        tiny.save(tmp_path / f"in/{name}.png", IMAGE[:40, :40])
    command = ["predict", run, tmp_path / "in", "--out", tmp_path]
    first = tiny.cli(*command).out
    if change == "photo":
        tiny.save(tmp_path / "in/a.png", IMAGE[40:, :40])
    elif change and change.startswith("--"):
        command.append(change)
    elif change:
        (tmp_path / change).unlink()
    written, write = [], Mapper.write
    monkeypatch.setattr(Mapper, "write", lambda *a: written.append(a[1]) or write(*a))
    again = tiny.cli(*command).out
    assert len(written) == redone and (change or again == first)


def test_another_level_gives_its_own_intervals(run, tmp_path):
    agriuq.calibrate(run := shutil.copytree(run, tmp_path / "run"))
    photo = tiny.save(tmp_path / "a.png", draw_field(80, 96, 9)[0])  # One of val.
    wide, narrow, none = (
        agriuq.predict(run, photo, tmp_path, level=n)[0] for n in (0.5, 0.3, None)
    )
    assert [summary["level"] for summary in (wide, narrow, none)] == [0.5, 0.3, None]
    assert none["cover_low"] is None
    widths = [s["cover_high"]["crop"] - s["cover_low"]["crop"] for s in (wide, narrow)]
    assert widths[0] > widths[1] > 0


@pytest.mark.parametrize("shape", [(90, 300), (1, 300), (90, 1)])
def test_the_preview_shows_the_image_and_its_classes(shape, run, tmp_path):
    image = IMAGE[: shape[0], : shape[1]]
    agriuq.predict(run, tiny.save(tmp_path / f"$a$ {200 * 'w'}.png", image), tmp_path / "o")
    with Image.open(next(tmp_path.glob("o/*_preview.png"))) as preview:
        colours = {colour for _, colour in preview.getcolors(2**24)}
    predictor = agriuq.load(run)
    classes = [
        predictor.run.manifest.classes[n] for n in np.unique(predictor.predict(image).classes)
    ]
    assert (
        set(map(tuple, image.reshape(-1, 3).tolist())) | {tuple(c.colour) for c in classes}
        <= colours
    )
