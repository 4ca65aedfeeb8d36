import json
import os
import shutil
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.features
import shapely
from rasterio.crs import CRS
from rasterio.warp import transform_geom

from agriuq import load
from agriuq.calibration.conformal import ConformalCalibration, as_evidence
from agriuq.calibration.guarantee import load_errors
from agriuq.demo.field import draw_field
from agriuq.geo.photos import read_photo
from agriuq.inference.predictor import Predictor
from tests import tiny
from tests.margins import largest_use

PLAIN = shapely.box(100, 60, 196, 140)
RING = shapely.box(60, 20, 280, 150).difference(shapely.Point(150, 90).buffer(40))
PARTS = shapely.MultiPolygon(
    [shapely.box(10, 60, 50, 200), shapely.Polygon([(70, 150), (190, 170), (110, 235)])]
)
COVERS = [f"{name}_cover" for name in ("soil", "crop", "weed")]
ENDS = "_low", "_high"


def on_ground(shape, transform=tiny.PLACE["transform"]):
    return shapely.transform(shape, lambda at: np.column_stack(transform @ at.T))


def write_plots(path, shapes, crs="EPSG:32632", layer=None):
    moved = [transform_geom("EPSG:32632", crs, on_ground(shape)) for shape in shapes]
    binary = shapely.to_wkb([shapely.geometry.shape(shape) for shape in moved])
    names = np.array([f"{number:03}" for number in range(len(shapes))], object)
    kind = {"geometry_type": "MultiPolygon", "promote_to_multi": True, "crs": crs, "layer": layer}
    pyogrio.raw.write(str(path), binary, [names], ["plot"], **kind)
    return path


def write_geojson(path, features):
    listed = [
        {"type": "Feature", "properties": own, "geometry": s and on_ground(s).__geo_interface__}
        for s, own in features
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32632"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": listed}))
    return path


def table(run, mosaic, out, *arguments):
    tiny.cli("plots", run, mosaic, *arguments, "--out", out)
    return tiny.read_csv(out / f"{mosaic.stem}_plots.csv")


def numbers(row, columns=COVERS):
    return [float(row[column]) for column in columns]


def count(classes, shape, fine=10):
    """On a finer grid, which weighs the border pixels."""
    size, scale = np.multiply(classes.shape, fine), rasterio.Affine.scale(1 / fine)
    inside = rasterio.features.rasterize([shape], tuple(size), transform=scale) > 0
    counts = np.bincount(classes.repeat(fine, 0).repeat(fine, 1)[inside], minlength=3)[:3]
    return counts / counts.sum()


@pytest.mark.parametrize(
    ("name", "crs"), [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("a.shp", "EPSG:32632")]
)
def test_cover_and_area_agree_with_a_direct_count(assured, mosaic, out, tmp_path, name, crs):
    shapes = [PLAIN, RING, PARTS, shapely.box(120.5, 100.2, 124.3, 131.7)]
    rows = table(assured, mosaic, out, write_plots(tmp_path / name, shapes, crs))
    (classes,) = tiny.read_raster(out / "f_classes.tif")
    assert [row["plot"] for row in rows] == ["000", "001", "002", "003"]
    for row, shape in zip(rows, shapes, strict=True):
        np.testing.assert_allclose(numbers(row), count(classes, shape), atol=2e-4)
        # On its central meridian, UTM is 0.9996 of true.
        assert float(row["area_m2"]) == pytest.approx(shape.area / 1e4 / 0.9996**2, rel=1e-4)
    ends = [[numbers(row, [c + end for c in COVERS]) for row in rows[:3]] for end in ENDS]
    low, high = np.array(ends)
    true = np.array([count(draw_field(240, 300, 500)[1], shape) for shape in shapes[:3]])
    assert ((low <= true) & (true <= high)).all() and largest_use(true, low, high) > 0.5
    assert "size" in rows[3]["flags"] and rows[3]["crop_cover_low"] == ""
    meta, _, saved, columns = pyogrio.raw.read(out / "f_plots.gpkg")
    assert list(meta["fields"]) == list(rows[0]) and CRS.from_user_input(meta["crs"]) == crs
    assert list(saved) == list(pyogrio.raw.read(tmp_path / name)[2]) or name == "a.shp"
    assert list(columns[0]) == [row["plot"] for row in rows]


def test_every_plot_keeps_its_row_and_says_what_is_wrong(assured, mosaic, out, tmp_path):
    cases = {
        "": PLAIN,
        "outside": shapely.box(300, 0, 400, 80),
        "nodata": shapely.box(0, 0, 50, 50),
        "no_geometry": None,
        "partial": shapely.box(0, 0, 100, 100),
        "novel cover": shapely.box(210, 160, 300, 240),
        "size": shapely.box(100, 60, 130, 90),
    }
    file = write_geojson(tmp_path / "a.geojson", [(s, {"is": flag}) for flag, s in cases.items()])
    rows = {row["is"]: row for row in table(assured, mosaic, out, file)}
    assert [row["flags"] for row in rows.values()] == list(cases)
    assert float(rows["partial"]["valid_fraction"]) == 0.75
    for flag in ("outside", "nodata", "no_geometry"):
        assert {value for key, value in rows[flag].items() if "_cover" in key} == {""}
        assert rows[flag]["valid_fraction"] == "0"
    meta, _, _, columns = pyogrio.raw.read(out / "f_plots.gpkg")
    assert np.isnan(columns[list(meta["fields"]).index("weed_cover")][1:4]).all()


def test_a_plot_inside_one_plant_is_flagged_for_its_cover(assured, mosaic, out, tmp_path):
    file = write_plots(tmp_path / "a.geojson", [shapely.box(100, 112, 116, 128)])
    (row,) = table(assured, mosaic, out, file)
    assert float(row["crop_cover"]) > 0.9 and row["flags"] == "size cover"


def test_a_plot_beyond_the_mosaics_crs_stops_no_other(assured, mosaic, out, tmp_path):
    content = tiny.read_json(file := write_plots(tmp_path / "a.geojson", [PLAIN] * 2, "EPSG:4326"))
    content["features"][0]["geometry"] = shapely.box(99, 0, 99.1, 0.1).__geo_interface__
    file.write_text(json.dumps(content))
    assert [row["flags"] for row in table(assured, mosaic, out, file)] == ["no_geometry", ""]


def test_own_columns_stay_as_they_were_typed_and_stay_text(
    assured, mosaic, out, tmp_path, open_page
):
    own = {"id": "007", "n": 123456789012, "x": -5600000.125, "day": "2026/05/01", "fid": "a"}
    risky = {"<b>note</b>": "=1+1", "name": "<b>Müller</b>", "Area_M2": 3, "tags": ["a", "b"]}
    file = write_geojson(tmp_path / "a.geojson", [(PLAIN, own | risky), (RING, {"id": "010"})])
    first, second = table(assured, mosaic, out, file)
    assert {key: first[key] for key in own} == {key: str(value) for key, value in own.items()}
    assert (first["<b>note</b>"], first["name"]) == ("'=1+1", "<b>Müller</b>")
    assert (first["Area_M2_own"], first["tags"]) == ("3", '["a", "b"]')
    assert [second[key] for key in own] == ["010", "", "", "", ""]
    write_geojson(file, [(PLAIN, risky)])
    table(assured, mosaic, out, file)
    page = open_page(out / "f_plots.html")
    assert "&lt;b&gt;Müller" in page and "only for ground like the validation images" in page


def test_a_buffer_and_a_grid_are_the_plots_that_one_would_draw(assured, mosaic, out, tmp_path):
    (classes,) = tiny.read_raster(out / "f_classes.tif")
    file = write_plots(tmp_path / "a.gpkg", [PLAIN, shapely.box(100, 60, 115, 140)])
    shrunk, gone = table(assured, mosaic, out, file, "--buffer", 0.1)
    np.testing.assert_allclose(numbers(shrunk), count(classes, PLAIN.buffer(-10)), atol=2e-4)
    assert float(shrunk["area_m2"]) == pytest.approx(0.76 * 0.6, rel=2e-3)
    assert (gone["flags"], gone["soil_cover"]) == ("no_geometry", "")
    rows = table(assured, mosaic, out, "--grid", "1.2X0.8")
    assert [(row["row"], row["column"]) for row in rows[2:4]] == [("1", "3"), ("2", "1")]
    assert len(rows) == 9 and float(rows[2]["valid_fraction"]) == 0.5
    np.testing.assert_allclose(numbers(rows[4]), count(classes, shapely.box(120, 80, 240, 160)))


def test_a_crossed_outline_and_parts_that_overlap_count_once(assured, mosaic, out, tmp_path):
    bow = shapely.Polygon([(100, 60), (200, 140), (200, 60), (100, 140)])
    twice = shapely.MultiPolygon([PLAIN, shapely.box(120, 60, 196, 100)])
    mixed = shapely.GeometryCollection([PLAIN, shapely.Point(0, 0)])
    file = write_geojson(tmp_path / "a.geojson", [(s, {}) for s in (bow, twice, mixed, PLAIN)])
    rows = table(assured, mosaic, out, file)
    areas = [float(row["area_m2"]) for row in rows]
    assert areas == pytest.approx([0.4, 0.768, 0.768, 0.768], rel=2e-3)
    assert numbers(rows[1]) == numbers(rows[2]) == numbers(rows[3])
    assert ["repaired" in row["flags"].split() for row in rows] == [True, True, False, False]


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"row": [1, 1, 2], "col": [1, 2, 1]}, "fid"),
        ({"block": [1, 1, 2], "PlotName": ["a", "b", "c"]}, "PlotName"),
        ({"plot": [1, 2, 1], "name": ["a", "b", "c"]}, "name"),
        ({"plot": [1, None, 3], "FID": ["a", "a", "b"]}, "fid_"),
        ({"entry": ["a", "b", "c"], "Plot No.": [7, 8, 9]}, "Plot No."),
    ],
)
def test_a_plant_names_one_plot_of_the_table(assured, mosaic, out, tmp_path, columns, key):
    features = [
        (shapely.box(80 * n, 60, 80 * n + 80, 150), {name: own[n] for name, own in columns.items()})
        for n in range(3)
    ]
    file = write_geojson(tmp_path / "a.geojson", features)
    rows = table(assured, mosaic, out, file, "--count", "crop")
    names = list(map(str, pyogrio.raw.read(out / "f_plants.gpkg", columns=["plot"])[3][0]))
    assert [names.count(row[key]) for row in rows] == [int(row["crop_count"]) for row in rows]
    assert len(set(names)) == 3


@pytest.mark.parametrize(
    ("name", "folder"), [("a.shp", ""), ("a.shp", "my trial/v1.2/"), ("a.gpkg", "trial/")]
)
def test_plots_are_found_in_any_folder_of_a_zip(assured, mosaic, out, tmp_path, name, folder):
    write_plots(tmp_path / name, [PLAIN, RING])
    with zipfile.ZipFile(packed := tmp_path / "wow!.ZIP", "w") as archive:
        for file in tmp_path.glob("a.*"):
            archive.write(file, folder + file.name)
            archive.writestr(f"__MACOSX/{folder}._{file.name}", "")
    assert table(assured, mosaic, out, packed) == table(assured, mosaic, out, tmp_path / name)
    with zipfile.ZipFile(packed, "a") as archive:
        archive.write(tmp_path / name, f"{folder}old.gpkg")
    assert "Unpack it" in tiny.cli("plots", assured, mosaic, packed, "--out", out, expect=2).err


def test_plots_narrower_than_a_pixel_are_refused_before_predicting(assured, mosaic, tmp_path):
    def refusal(*arguments, source=mosaic):
        return tiny.cli("plots", assured, source, *arguments, "--out", tmp_path / "o", expect=2).err

    slanted = shapely.LineString([(60, 60), (200, 200)]).buffer(0.4, cap_style="flat")
    file = write_plots(tmp_path / "a.gpkg", [PLAIN, slanted, shapely.box(60, 60, 61, 200)])
    assert ": 001. A plot must be at least one pixel wide" in refusal(file)
    file = write_plots(tmp_path / "b.gpkg", [PLAIN, shapely.box(60, 60, 70.5, 200)])
    assert ": 001. A plot must be" in refusal(file, "--buffer", 0.05)
    assert "leaves nothing of any plot" in refusal(file, "--buffer", 5)
    for size in ("0.009x5", "0.000001"):
        assert "narrower than a pixel, which is 0.01 m" in refusal("--grid", size)
    tiny.write_raster(tmp_path / "season/2026-05-01.tif", draw_field(240, 300, 1)[0])
    coarse = tiny.PLACE["transform"] @ rasterio.Affine.scale(12)
    tiny.write_raster(
        tmp_path / "season/2026-06-01.tif", draw_field(20, 25, 1)[0], transform=coarse
    )
    assert "2026-06-01.tif: 001." in refusal(file, source=tmp_path / "season")
    assert not list(tmp_path.glob("o/*.tif"))


def test_a_trial_in_a_local_crs_is_laid_out_and_measured(assured, tmp_path):
    local = 'LOCAL_CS["Site",LOCAL_DATUM["Peg",0],UNIT["metre",1]]'
    place = {"crs": local, "transform": rasterio.Affine(0.01, 0, 0, 0, -0.01, 0.8)}
    mosaic = tiny.write_raster(tmp_path / "f.tif", draw_field(80, 120, 1)[0], **place)
    lay = "layout", mosaic, "--corners", "0,.8,1.2,.8,1.2,0,0,0", "--rows", 2, "--ranges", 1
    said = tiny.cli(*lay, "--out", tmp_path / "a.geojson", expect=2)
    assert "GeoJSON needs a CRS on the globe" in said.err
    tiny.cli(*lay, "--alley", "0.2,0", "--out", tmp_path / "a.gpkg")
    rows = table(assured, mosaic, tmp_path, tmp_path / "a.gpkg", "--buffer", 0.1)
    assert [float(row["area_m2"]) for row in rows] == pytest.approx([0.3 * 0.6] * 2)
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(0, 0, 1, 1)))
    said = tiny.cli("plots", assured, mosaic, tmp_path / "a.geojson", "--out", tmp_path, expect=2)
    assert "a local CRS has no place on the globe" in said.err


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", rasterio.Affine(0.02, 0, 1e6, 0, -0.02, 8_399_738)),
        ("EPSG:4326", rasterio.Affine(1.8e-7, 0, 9, 0, -0.9e-7, 60)),
    ],
)
def test_a_grid_is_in_true_metres_at_60_degrees_north(assured, tmp_path, crs, transform):
    image = draw_field(70, 90, 1)[0]
    mosaic = tiny.write_raster(tmp_path / "f.tif", image, crs=crs, transform=transform)
    rows = table(assured, mosaic, tmp_path, "--grid", 0.4)
    assert [float(row["area_m2"]) for row in rows] == pytest.approx(6 * [0.16], rel=1e-4)
    assert float(rows[2]["valid_fraction"]) == pytest.approx(0.25, abs=0.01)


def test_predict_gives_a_photo_the_interval_of_a_plot_over_it(assured, mosaic, out, tmp_path):
    (row,) = table(assured, mosaic, out, "--grid", "3x2.4")
    summary = tiny.read_json(out / "f_summary.json")
    for end in ("", "_low", "_high"):
        expected = list(summary[f"cover{end}"].values())
        np.testing.assert_allclose(numbers(row, [c + end for c in COVERS]), expected, atol=1e-6)
    assert summary["level"] == 0.9 and "size" not in summary["flags"]
    tiny.cli("predict", assured, mosaic, "--out", out, "--level", 0.5)
    assert tiny.read_json(out / "f_summary.json")["cover_high"]["weed"] < expected[2]


def test_calibrate_and_predict_score_a_photo_without_the_temperature(assured, validation, tmp_path):
    assert abs(tiny.read_json(assured / "agriuq.json")["calibration"]["temperature"] - 1) > 0.05
    plain, photos = load(assured, calibrated=False), sorted(validation.glob("images/val/*"))
    tiny.cli("predict", assured, photos[0], "--out", tmp_path)
    evidence = tiny.read_raster(tmp_path / "001_evidence.tif")
    expected = as_evidence(plain.predict(read_photo(photos[0]).pixels).probabilities)
    assert np.mean(evidence != expected) < 1e-3
    (labels,) = tiny.read_raster(validation / "masks/val/001.png")
    stored = load_errors(load(assured)).conformal.errors
    np.testing.assert_allclose(
        stored[0], ConformalCalibration.of(evidence, labels).errors[0], atol=0.02
    )


def test_maps_are_reused_until_the_mosaic_or_the_calibration_changes(
    assured, data, tmp_path, monkeypatch
):
    run, block, calls = shutil.copytree(assured, tmp_path / "run"), Predictor.block, []
    monkeypatch.setattr(Predictor, "block", lambda *a: calls.append(1) or block(*a))
    mosaic = tiny.write_raster(tmp_path / "f.tif", draw_field(64, 64, 1)[0])

    def predicts(*more):
        calls.clear()
        tiny.cli("spray", run, mosaic, "--out", tmp_path, *spraying, *more)
        return bool(calls)

    spraying = "--class", "crop", "--cell", 0.2, "--miss", 0.4
    tiny.cli("predict", run, mosaic, "--out", tmp_path, "--probabilities")
    assert not predicts() and (tmp_path / "f_probabilities.tif").exists()
    assert predicts("--bands", "1,2,3") and not predicts()
    os.utime(mosaic, (1, 1))
    assert not predicts()
    size = mosaic.stat().st_size
    os.utime(tiny.write_raster(mosaic, draw_field(64, 64, 2)[0]), (1, 1))
    assert mosaic.stat().st_size == size and predicts()
    tiny.cli("calibrate", run, "--set", f"data.root={data}")
    assert predicts() and len(list(run.glob("conformal*"))) == 1


def test_mistakes_are_refused_before_anything_is_predicted(assured, mosaic, tmp_path):
    def refusal(*arguments):
        said = tiny.cli("plots", assured, mosaic, *arguments, "--out", tmp_path / "o", expect=2).err
        assert not list(tmp_path.glob("o/f_classes.tif"))
        return said

    points = write_geojson(tmp_path / "a.geojson", [(PLAIN, {}), (shapely.Point(9, 9), {})])
    assert "points or lines, which have no cover: feature 2" in refusal(points)
    elsewhere = write_plots(tmp_path / "far.gpkg", [shapely.box(900, 900, 990, 990)])
    assert "Check the layer's CRS" in refusal(elsewhere)
    for layer in ("trial", "border"):
        file = write_plots(tmp_path / "two.gpkg", [PLAIN], layer=layer)
    assert "--layer" in refusal(file) and "Did you mean trial" in refusal(file, "--layer", "trail")
    assert "needs 99 validation images" in refusal("--grid", 1, "--level", 0.99)
    assert "For 90%, write 0.9" in refusal("--grid", 1, "--level", 90)
    assert "either" in refusal() and "is no size" in refusal("--grid", "2,5")
    assert "the limit is 100,000" in refusal("--grid", 0.001)
    (tmp_path / "o").mkdir(exist_ok=True)
    mine = write_plots(tmp_path / "o/f_plots.gpkg", [PLAIN])
    content = mine.read_bytes()
    assert "written over" in refusal(mine) and "written over" in refusal("--grid", 1)
    assert mine.read_bytes() == content


def test_plantcvs_plots(assured, tmp_path):
    folder = tiny.real_data("rasters") / "plantcv"
    file, mosaic = folder / "square_crop_with_plot_ids.geojson", folder / "615.tif"
    rows = table(assured, mosaic, tmp_path, file, "--bands", "3,2,1")
    with rasterio.open(tmp_path / "615_classes.tif") as raster:
        shape = on_ground(shapely.from_wkb(pyogrio.raw.read(file)[2][0]), ~raster.transform)
        np.testing.assert_allclose(numbers(rows[0]), count(raster.read(1), shape), atol=1e-3)
    assert [row["plot_ids"] for row in rows] == ["888", "889"]
    points = folder / "plot_points.geojson"
    assert "points" in tiny.cli("plots", assured, mosaic, points, "--out", tmp_path, expect=2).err
