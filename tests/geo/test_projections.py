"""Rasters whose CRS lies in a `.prj`, or is local."""

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.crs import CRS

import agriuq
from agriuq.demo.field import draw_field
from agriuq.errors import UserError
from agriuq.geo.flight import content_digest
from agriuq.geo.grid import WGS84, GeoGrid, reproject
from agriuq.geo.images import open_raster
from tests import tiny

IMAGE = draw_field(40, 60, 0)[0]
METRES = CRS.from_wkt('LOCAL_CS["Site",LOCAL_DATUM["Peg",0],UNIT["metre",1]]')
FEET = CRS.from_wkt('LOCAL_CS["Site",UNIT["foot",0.3048]]')


def esri(code):
    return CRS.from_epsg(code).to_wkt(version="WKT1_ESRI")


def with_world_file(path):
    path.with_suffix(".wld").write_text("0.01\n0\n0\n-0.01\n500000.005\n5599999.995\n")
    return tiny.save(path, IMAGE)


def local(path, crs):
    transform = rasterio.Affine(0.02, 0, 0, 0, -0.02, 1)
    return tiny.write_raster(path, IMAGE, crs=crs, transform=transform)


@pytest.mark.parametrize(
    ("name", "prj"), [("a.tif", "a.prj"), ("a.jpg", "a.PRJ"), ("a.png", "a.png.prj")]
)
def test_a_prj_gives_the_crs_and_counts_as_content(name, prj, tmp_path):
    path, digests = with_world_file(tmp_path / name), set()
    for code in 32632, 25833:
        (tmp_path / prj).write_text(esri(code))
        with open_raster(path) as raster:
            assert raster.georeference["crs"] == raster.dataset.crs == CRS.from_epsg(code)
            assert raster.ground_resolution == pytest.approx(0.01, rel=1e-3)
        digests.add(content_digest(path))
    assert len(digests) == 2


def test_maps_get_the_crs_of_the_prj(run, tmp_path):
    (tmp_path / "a.prj").write_text(esri(32632))
    agriuq.predict(run, with_world_file(tmp_path / "a.tif"), tmp_path / "o")
    with rasterio.open(tmp_path / "o/a_classes.tif") as classes:
        assert classes.crs == tiny.PLACE["crs"]


def test_a_prj_neither_overrides_a_crs_nor_places_a_photo(tmp_path):
    (tmp_path / "a.prj").write_text(esri(25833))
    with open_raster(tiny.write_raster(tmp_path / "a.tif", IMAGE)) as raster:
        assert raster.dataset.crs == tiny.PLACE["crs"]
    with open_raster(tiny.save(tmp_path / "a.png", IMAGE)) as raster:
        assert not raster.georeference


@pytest.mark.parametrize(("text", "fault"), [("UTM", "holds no CRS"), (esri(4326), "in degrees")])
def test_a_prj_that_does_not_fit_is_refused_unless_it_is_a_shapefiles(text, fault, tmp_path):
    path = with_world_file(tmp_path / "a.tif")
    (tmp_path / "a.prj").write_text(text)
    with pytest.raises(UserError, match=rf"a\.prj.*{fault}"), open_raster(path):
        pass
    (tmp_path / "a.shp").touch()
    with open_raster(path) as raster:
        assert not raster.dataset.crs


@pytest.mark.parametrize(("crs", "size"), [(METRES, 0.02), (FEET, 0.02 * 0.3048)])
def test_a_local_crs_gives_sizes_on_the_ground(crs, size, tmp_path):
    with open_raster(local(tmp_path / "a.tif", crs)) as raster:
        grid = GeoGrid(raster.dataset.crs, raster.dataset.transform, *raster.dataset.shape)
        assert raster.ground_resolution == pytest.approx(size)
    assert grid.pixel_size == pytest.approx([size, size])
    assert grid.is_in_metres == (crs is METRES)
    (box,) = grid.to_crs(np.array([shapely.box(0, 0, 10, 20)]), grid.metric_crs)
    assert box.area == pytest.approx(200 * size**2)


def test_local_crss_differ_only_in_their_unit_and_do_not_reach_the_globe():
    points = shapely.points([[10, 20]])
    assert reproject(points, FEET, METRES)[0].coords[0] == pytest.approx((3.048, 6.096))
    assert reproject(points, METRES, WGS84)[0].is_empty
    assert reproject(points, WGS84, METRES)[0].is_empty


def test_a_walk_in_a_local_crs_is_refused(run, tmp_path):
    mosaic = local(tmp_path / "a.tif", METRES)
    said = tiny.cli("scout", run, mosaic, "--out", tmp_path / "o", expect=2)
    assert "is in a local CRS, and a walk needs a CRS on the globe" in said.err
