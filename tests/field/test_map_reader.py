import numpy as np

from agriuq.field.map_reader import open_maps
from tests import tiny


def test_only_the_blocks_without_any_data_are_left_out(tmp_path):
    classes = np.full((240, 300, 1), 255, np.uint8)
    classes[111, 112], classes[239, 299] = 0, 2
    tiny.write_raster(tmp_path / "f_classes.tif", classes, nodata=255)
    with open_maps(tmp_path, "f") as maps:
        assert [(block.top, block.left) for block in maps.blocks()] == [(0, 112), (224, 224)]
