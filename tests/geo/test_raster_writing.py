import numpy as np
import pytest

from agriuq.geo.raster_writing import encode_piece, join_pieces
from agriuq.geo.source import RgbArraySource
from tests import tiny

resource = pytest.importorskip("resource")


@pytest.mark.parametrize("place", [{}, tiny.PLACE], ids=["plain", "COG"])
def test_a_raster_that_runs_out_of_room_is_whole_or_an_error(place, tmp_path):
    data = np.random.default_rng(0).random((1, 600, 600), np.float32)
    source = RgbArraySource(np.zeros((600, 600, 3), np.uint8))
    source.georeference = place
    (piece := tmp_path / "piece.tif").write_bytes(encode_piece(data))
    usual, outcomes = resource.getrlimit(resource.RLIMIT_FSIZE), set()
    for room in range(50_000, 1_900_000, 37_000):
        path = tmp_path / f"{room}.tif"
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            join_pieces(path, {source.whole: piece}, source, ["noise"])
        except OSError:
            outcomes.add("error")
            continue
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        np.testing.assert_array_equal(tiny.read_raster(path), data)
        outcomes.add("whole")
    assert outcomes == {"error", "whole"}
