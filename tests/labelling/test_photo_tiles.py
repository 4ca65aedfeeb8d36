import numpy as np
import pytest

from agriuq.config.schema import DataConfig
from agriuq.datasets.weak.blocks import find_images
from agriuq.labelling.app import photo_tiles
from agriuq.labelling.app.photo_tiles import MapTile, PhotoTiles
from tests import tiny
from tests.labelling.fields import IMAGE


@pytest.mark.parametrize("kind", ["small", "striped", "uint16", "photo"])
def test_tiles_show_their_own_ground_at_any_zoom(tmp_path, monkeypatch, kind):
    alpha = np.full((*IMAGE.shape[:2], 1), 255, np.uint8)
    alpha[:, :64] = 0
    pixels = np.dstack([IMAGE, alpha])
    if kind == "photo":
        tiny.save(tmp_path / "data/a.png", pixels)
    else:
        values = pixels * np.uint16(257) if kind == "uint16" else pixels
        tiny.write_raster(tmp_path / "data/a.tif", values, ["red", "green", "blue", "alpha"])
    if kind == "striped":
        monkeypatch.setattr(photo_tiles, "_QUICK_PIXELS", 0)
    config = DataConfig(root="", format="labelme" if kind == "photo" else "geo")
    (image,), shares = find_images(tmp_path / "data", config), []
    tiles = PhotoTiles(image, config, tmp_path / "cache", shares.append)
    assert shares == sorted(shares) and (len(shares) > 2) == (kind == "striped")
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
    PhotoTiles(image, config, tmp_path / "cache", pytest.fail)
