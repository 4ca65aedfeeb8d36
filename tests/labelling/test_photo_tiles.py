import numpy as np
import pytest

from agriuq.config.schema import DataConfig
from agriuq.datasets.weak.blocks import find_images
from agriuq.labelling.app import photo_tiles
from agriuq.labelling.app.photo_tiles import MapTile, PhotoTiles
from tests import tiny
from tests.labelling.fields import IMAGE


@pytest.mark.parametrize("kind", ["small", "striped", "not yet sharp", "uint16", "photo"])
def test_tiles_show_their_own_ground_at_any_zoom(tmp_path, monkeypatch, kind):
    alpha = np.full((*IMAGE.shape[:2], 1), 255, np.uint8)
    alpha[:, :64] = 0
    pixels = np.dstack([IMAGE, alpha])
    if kind == "photo":
        tiny.save(tmp_path / "data/a.png", pixels)
    else:
        values = pixels * np.uint16(257) if kind == "uint16" else pixels
        tiny.write_raster(tmp_path / "data/a.tif", values, ["red", "green", "blue", "alpha"])
    if kind in ("striped", "not yet sharp"):
        monkeypatch.setattr(photo_tiles, "_QUICK_PIXELS", 0)
    config = DataConfig(root="", format="labelme" if kind == "photo" else "geo")
    (image,) = find_images(tmp_path / "data", config)
    tiles = PhotoTiles(image, config, tmp_path / "cache")
    assert (tiles.sharpened < 1) == (kind in ("striped", "not yet sharp"))
    tiles.sharpen(lambda: kind == "striped")
    assert (tiles.sharpened < 1) == (kind == "not yet sharp")
    assert len([file for file in tmp_path.glob("cache/**/*") if file.is_file()]) == (
        kind == "striped"
    )
    for zoom, column, row in [(0, 0, 0), (0, 2, 1), (-1, 1, 0), (-1, 0, 1)]:
        tile, step = MapTile.at(image, zoom, column, row), 2**-zoom
        shown = tile.padded(tiles.read(image, tile)).astype(int)
        expected = np.zeros((256, 256, 4))
        reduced = pixels.reshape(640 // step, step, -1, step, 4).mean((1, 3))
        part = reduced[row * 256 :, column * 256 :][:256, :256]
        expected[: len(part), : part.shape[1]] = part
        assert (shown[..., 3] == expected[..., 3]).all()
        assert np.abs(shown - expected)[expected[..., 3] > 0].mean() < 5
    assert MapTile.at(image, 0, 3, 0) is None
    if kind == "striped":
        PhotoTiles(image, config, tmp_path / "cache").sharpen(pytest.fail)


def test_a_far_tile_is_cut_from_the_coarse_picture_until_the_copy_is_made(tmp_path, monkeypatch):
    rows, columns = np.mgrid[:1500, :3000]
    stripes = 100 * (columns // 4 % 2)[..., None]
    pixels = (np.dstack([rows / 12, columns / 24, 0 * rows]) + stripes).astype(np.uint8)
    tiny.write_raster(tmp_path / "data/a.tif", pixels, ["red", "green", "blue"])
    monkeypatch.setattr(photo_tiles, "_QUICK_PIXELS", 0)
    config = DataConfig(root="", format="geo")
    (image,) = find_images(tmp_path / "data", config)
    tiles, tile = PhotoTiles(image, config, tmp_path / "cache"), MapTile.at(image, -2, 2, 1)
    assert tiles.coarse.size == (1024, 512)
    expected = pixels[1024:, 2048:].reshape(119, 4, 238, 4, 3).mean((1, 3))
    with monkeypatch.context() as patch:
        patch.setattr(photo_tiles, "open_raster", pytest.fail)
        coarse = tiles.read(image, tile)[..., :3] - expected
    assert np.abs(coarse[..., :2] - coarse[..., 2:]).mean() < 1 < 10 < np.abs(coarse).mean()
    tiles.sharpen(lambda: True)
    assert np.abs(tiles.read(image, tile)[..., :3] - expected).mean() < 3
