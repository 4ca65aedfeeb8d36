import os

import rasterio.shutil

from agriuq.demo.field import draw_field
from agriuq.geo.flight import content_digest
from tests import tiny


def test_the_digest_follows_the_bytes_under_a_nested_vrt_and_not_their_times(tmp_path):
    def write(seed):
        path = tiny.write_raster(tmp_path / "a.tif", draw_field(32, 32, seed)[0])
        os.utime(path, (1, 1))
        return path.stat().st_size

    size = write(0)
    inner, outer = tmp_path / "inner.vrt", tmp_path / "outer.vrt"
    rasterio.shutil.copy(tmp_path / "a.tif", inner, driver="VRT")
    outer.write_text(inner.read_text().replace("a.tif", "inner.vrt"))
    files = tmp_path / "a.tif", inner, outer
    before = [content_digest(file) for file in files]
    assert write(1) == size and not {content_digest(file) for file in files} & set(before)
    write(0)
    (tmp_path / "a.tif").touch()
    assert [content_digest(file) for file in files] == before


def test_a_world_file_counts(tmp_path):
    photo, digests = tiny.save(tmp_path / "a.png", draw_field(32, 32, 0)[0]), set()
    for east in (101, 102):
        (tmp_path / "a.pgw").write_text(f"2\n0\n0\n-2\n{east}\n499\n")
        digests.add(content_digest(photo))
    assert len(digests) == 2
