"""Rasters joined from chunks, with GDAL as the oracle."""

import re

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import Resampling
from rio_cogeo import cog_validate

from agriuq.geo import raster_writing
from agriuq.geo.raster_writing import RasterFormat, StoredChunk, write_raster
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.source import RgbArraySource
from tests import tiny

FORMATS = {
    "floats": RasterFormat(["maïs", "b & <c>"], "float32"),
    "bytes": RasterFormat(list("abcd"), scales=4 * [ByteScale(0.25, -3)]),
    "classes": RasterFormat(["class"], colours=[(9, 8, 7), (0, 200, 0), (200, 0, 0)]),
}


def noise(raster, shape, seed=0):
    """Values with scattered nodata, and an empty corner."""
    random = np.random.default_rng(seed)
    data = random.uniform(0, len(raster.colours) or 255, (len(raster.bands), *shape))
    data[:, random.random(shape) < 0.2] = data[:, :300, :600] = raster.nodata
    data[:, 512:768, 256:512] = 1 + (random.random(data[0, 512:768, 256:512].shape) < 0.5)
    return data.astype(raster.dtype)


def store(folder, raster, data, place):
    source = RgbArraySource(np.zeros((*data.shape[1:], 3), np.uint8))
    source.georeference = place
    chunks = {}
    with (folder / "chunks").open("wb") as file:
        for window in reversed(source.whole.chunks()):
            bands = [raster.encode(band[window.slices]) for band in data]
            if set(bands) != {raster.blank}:
                stored = StoredChunk(folder / "chunks", file.tell(), list(map(len, bands)))
                chunks[window.top // 256, window.left // 256] = stored
                file.writelines(bands)
    return chunks, source


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("shape", "big"), [((1, 700), 0), ((515, 1031), 0), ((800, 600), 1)])
def test_gdal_reads_a_valid_cog_with_the_same_values(kind, shape, big, tmp_path, monkeypatch):
    if big:
        monkeypatch.setattr(raster_writing, "_CLASSIC_BYTES", 0)
    raster, path = FORMATS[kind], tmp_path / "a.tif"
    data = noise(raster, shape)
    write_raster(path, raster, *store(tmp_path, raster, data, tiny.PLACE))
    assert path.read_bytes()[2] == 42 + big
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.tif", "chunks"]
    assert cog_validate(path, strict=True) == (True, [], [])
    with rasterio.open(path) as found:
        np.testing.assert_array_equal(found.read(), data)
        assert (found.crs, found.transform) == tuple(tiny.PLACE.values())
        assert found.descriptions == tuple(raster.bands)
        assert found.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (found.scales[0], found.offsets[0]) == ((0.25, -3) if raster.scales else (1, 0))
        assert "alpha" not in [tag.name for tag in found.colorinterp]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("shape", "big"), [((40, 60), 0), ((515, 1031), 0), ((800, 600), 1)])
def test_the_layout_is_what_gdals_validator_demands(kind, shape, big, tmp_path, monkeypatch):
    """These are the rules of validate_cloud_optimized_geotiff.py that rio-cogeo does not check."""
    if big:
        monkeypatch.setattr(raster_writing, "_CLASSIC_BYTES", 0)
    raster, path = FORMATS[kind], tmp_path / "a.tif"
    write_raster(path, raster, *store(tmp_path, raster, noise(raster, shape), tiny.PLACE))
    content = path.read_bytes()
    ghost = re.match(rb"GDAL_STRUCTURAL_METADATA_SIZE=(\d{6}) bytes\n", content[8 + 8 * big :])
    ghost_end = 8 + 8 * big + ghost.end() + int(ghost[1])
    with tifffile.TiffFile(path) as file:
        pages = list(file.pages)
        metadata = pages[0].tags["GDAL_METADATA"].value
    assert pages[0].offset == ghost_end + ghost_end % 2
    places = [tag.valueoffset for page in pages for tag in page.tags]
    assert not any(place % 2 for place in [*places, *(page.offset for page in pages)])
    declared = '<Item name="INTERLEAVE" domain="IMAGE_STRUCTURE">TILE</Item>' in metadata
    assert declared == (len(raster.bands) > 1)
    end = max(places)
    for page in reversed(pages):
        tiles = np.reshape([page.dataoffsets, page.databytecounts], (2, len(raster.bands), -1))
        for start, size in tiles.T.reshape(-1, 2):  # Tile by tile, and in each band by band.
            assert start > end and int.from_bytes(content[start - 4 : start], "little") == size
            end = start + size
            assert content[end - 4 : end] == content[end : end + 4]


@pytest.mark.parametrize("kind", FORMATS)
def test_overviews_are_those_that_gdal_makes(kind, tmp_path):
    raster = FORMATS[kind]
    data = noise(raster, (776, 1100))
    write_raster(tmp_path / "a.tif", raster, *store(tmp_path, raster, data, tiny.PLACE))
    profile = {"nodata": raster.nodata, "photometric": "minisblack"}
    oracle = tiny.write_raster(tmp_path / "b.tif", np.moveaxis(data, 0, -1), **profile)
    with rasterio.open(oracle, "r+") as file:
        file.build_overviews([2], Resampling.mode if raster.colours else Resampling.average)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.overviews(1) == [2, 4]
    with rasterio.open(tmp_path / "a.tif", overview_level=0) as file:
        found = file.read()
    with rasterio.open(oracle, overview_level=0) as file:
        expected = file.read()
    if raster.colours:  # A tie may go either way, so compare how often each choice occurs.
        blocks = data[0].reshape(388, 2, 550, 2)
        found, expected = (
            (blocks == x[0, :, None, :, None]).sum((1, 3)) for x in (found, expected)
        )
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_photos_class_map_opens_without_gdal(tmp_path):
    raster = FORMATS["classes"]
    data = noise(raster, (600, 700))
    write_raster(tmp_path / "a.tif", raster, *store(tmp_path, raster, data, {}))
    with Image.open(tmp_path / "a.tif") as picture:
        np.testing.assert_array_equal(picture, data[0])
        assert picture.getpalette()[:3] == [9, 8, 7] and picture.n_frames == 1


def test_a_damaged_chunk_is_named(tmp_path):
    raster = FORMATS["floats"]
    chunks, source = store(tmp_path, raster, noise(raster, (600, 600)), tiny.PLACE)
    with (tmp_path / "chunks").open("rb+") as file:
        file.seek(1000)
        file.write(bytes(50))
    with pytest.raises(OSError, match=r"damaged.*chunks"):
        write_raster(tmp_path / "a.tif", raster, chunks, source)


@pytest.mark.parametrize("place", [{}, tiny.PLACE], ids=["plain", "COG"])
def test_a_raster_that_runs_out_of_room_is_whole_or_an_error(place, tmp_path):
    resource = pytest.importorskip("resource")
    data = np.random.default_rng(0).random((1, 600, 600), np.float32)
    raster = RasterFormat(["noise"], "float32")
    chunks, source = store(tmp_path, raster, data, place)
    usual, outcomes = resource.getrlimit(resource.RLIMIT_FSIZE), set()
    for room in [5, 200, *range(50_000, 1_900_000, 137_000)]:
        path = tmp_path / f"{room}.tif"
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            write_raster(path, raster, chunks, source)
        except OSError:
            outcomes.add("error")
            continue
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        np.testing.assert_array_equal(tiny.read_raster(path), data)
        outcomes.add("whole")
    assert outcomes == {"error", "whole"}


def test_scaled_bytes_are_within_half_a_step_and_keep_nodata():
    values = np.float32([np.nan, -9, 9, *np.random.default_rng(0).uniform(-1, 2, 1000)])
    scale = ByteScale.between(-1, 2)
    found = scale.decode(scale.encode(values), nodata=np.nan)
    np.testing.assert_allclose(found, values.clip(-1, 2), atol=scale.scale / 2 + 1e-6, rtol=0)
