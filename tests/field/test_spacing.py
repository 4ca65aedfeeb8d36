"""`plots` with a run that has learnt points: its counts, `--spacing`, and no cover."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely

import agriuq
from agriuq.counting.centres import Candidates
from agriuq.field.plots import measuring
from agriuq.field.plots.gaps import PlantSpacing
from agriuq.field.plots.stand_counts import StandCount
from agriuq.geo.grid import GeoGrid
from agriuq.geo.windows import Window
from tests import clicks, gis, tiny
from tests.counting.stands import turned
from tests.field.test_plots import on_ground, table, write_geojson, write_plots

SPACING = 40
PLACES = [
    [0, 1, 2, 4, 5, 6, 7, 7.4, 8, 9],
    [0, 1, 2, 3, 7, 8, 9],
    [0, 1, 1.4, 2, 3, 4, 5, 6, 7, 8, 9],
    [2, 3, 4, 5, 6, 7, 8],
]
"""Two plots of two rows, in spacings. The first has gaps of 2 and 4, and each has one double."""
COLUMNS = ["plant_gaps", "plant_gap_m", "plant_doubles", "plant_spacing_cv"]


def write_trial(folder, degrees=0, name="f.tif"):
    """Return the orthomosaic, of 1 cm a pixel, and its plots, of which the third is bare."""
    points = [(SPACING * x, 60 * y) for y, row in enumerate(PLACES) for x in row]
    boxes = shapely.box(-20, [-30, 90, 210], 380, [90, 210, 230])
    start = turned(shapely.get_coordinates(boxes), degrees).min(0) - 4
    boxes = shapely.transform(boxes, lambda at: turned(at, degrees) - start)
    width, height = (shapely.get_coordinates(boxes).max(0) + 4).astype(int)
    image = clicks.draw_seedlings((height, width), turned(np.array(points), degrees) - start)
    return tiny.write_raster(folder / name, image), write_plots(folder / "plots.gpkg", boxes)


def read_layer(path):
    meta, _, binary, values = pyogrio.raw.read(path)
    return shapely.from_wkb(binary), dict(zip(meta["fields"], values, strict=True))


@pytest.mark.parametrize("degrees", [0, 17, 90])
def test_gaps_and_doubles_equal_the_closed_form(counting_run, tmp_path, degrees):
    mosaic, plots = write_trial(tmp_path, degrees)
    rows = agriuq.plots(counting_run, mosaic, plots, out=tmp_path, count="plant", spacing=True)
    assert [row["plant_count"] for row in rows] == [17, 18, 0]
    expected = [2, 2.4, 1, np.std([0.6] + 11 * [1], ddof=1)], [0, 0, 1, 0.4 / 15**0.5]
    for row, figures in zip(rows, expected, strict=False):
        assert [row[column] for column in COLUMNS] == pytest.approx(figures, abs=0.02)
        assert "no_rows" not in (row["flags"] or "")
    assert [rows[2][column] for column in COLUMNS] == [None] * 4 and "no_rows" in rows[2]["flags"]
    lines, gaps = read_layer(tmp_path / "f_gaps.gpkg")
    order = np.argsort(gaps["length_m"])
    assert gaps["missing"][order].tolist() == [1, 3] and set(gaps["plot"]) == {"000"}
    for lengths in (gaps["length_m"], shapely.length(lines)):
        assert lengths[order] == pytest.approx([0.8, 1.6], abs=0.02)
    assert gaps["spacing_m"] == pytest.approx([0.4, 0.4], abs=0.01)
    assert read_layer(plots)[0][0].contains(lines).all()
    assert ElementTree.parse(tmp_path / "f_gaps.qml").find(".//symbol").get("type") == "line"


def test_a_season_has_gaps_by_date_and_they_are_replaced_like_other_outputs(counting_run, tmp_path):
    for day in ("2026-05-01", "2026-05-09"):
        _, plots = write_trial(tmp_path, name=f"s/{day}.tif")
    out = tmp_path / "out"
    command = "plots", counting_run, tmp_path / "s", plots, "--out", out
    tiny.cli(*command, "--spacing")
    dates = read_layer(out / "s_gaps.gpkg")[1]["date"].tolist()
    assert dates == 2 * ["2026-05-01"] + 2 * ["2026-05-09"]
    (out / "s_gaps.qml").write_text("mine")
    tiny.cli(*command, "--spacing")
    assert (out / "s_gaps.qml").read_text() == "mine"
    untouched = shutil.copy(out / "s_gaps.gpkg", tmp_path)
    gis.sql(out / "s_gaps.gpkg", "DELETE FROM s_gaps WHERE fid = 1")
    assert "s_gaps.gpkg has been changed" in tiny.cli(*command, "--spacing", expect=2).err
    shutil.copy(untouched, out)
    tiny.cli(*command)
    assert not (out / "s_gaps.gpkg").exists()


def test_bare_ground_and_plots_without_data_have_empty_spacing(counting_run, tmp_path):
    mosaic = tiny.write_raster(tmp_path / "f.tif", clicks.draw_seedlings((96, 96), []))
    shapes = shapely.box(0, 0, 90, 90), shapely.box(200, 0, 300, 90), None
    plots = write_geojson(tmp_path / "a.geojson", [(shape, {}) for shape in shapes])
    rows = table(counting_run, mosaic, tmp_path, plots, "--spacing")
    assert [row["flags"].split()[-1] for row in rows] == ["no_rows", "outside", "no_geometry"]
    assert {row[column] for row in rows for column in COLUMNS} == {""}
    assert not len(read_layer(tmp_path / "f_gaps.gpkg")[0])
    assert "No rows found (no_rows): 1 of" in (tmp_path / "f_plots.html").read_text("utf-8")


def test_a_class_without_rows_flags_no_plot_in_which_another_has_them(
    counting_run, tmp_path, monkeypatch
):
    mosaic, plots = write_trial(tmp_path)
    # The background stands in for weeds, as a second class that has no rows.
    monkeypatch.setattr(measuring, "_counted_classes", lambda *_: {1: "plant", 0: "background"})
    rows = agriuq.plots(counting_run, mosaic, plots, out=tmp_path, spacing=True)
    assert [row["plant_gaps"] for row in rows] == [2, 0, None]
    assert [row["background_gaps"] for row in rows] == [None] * 3
    assert ["no_rows" in (row["flags"] or "") for row in rows] == [False, False, True]


def test_spacing_needs_a_counted_class(run, tmp_path):
    mosaic, plots = write_trial(tmp_path)
    said = tiny.cli("plots", run, mosaic, plots, "--spacing", "--out", tmp_path, expect=2)
    assert "Add --count" in said.err and not list(tmp_path.glob("f_*"))


def test_a_grids_counts_add_up_to_the_points_of_predict_and_no_cover_is_told(
    counting_run, tmp_path
):
    image, points = clicks.draw_stand(200, 260, 3)
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    # The borders at 0.36 m and at 0.2 m run through plants.
    said = tiny.cli("plots", counting_run, mosaic, "--grid", "0.36x0.2", "--out", tmp_path)
    rows = tiny.read_csv(tmp_path / "f_plots.csv")
    plants, columns = read_layer(tmp_path / "f_plants.gpkg")
    predicted, _ = read_layer(tmp_path / "f_points.gpkg")
    assert sum(int(row["plant_count"]) for row in rows) == len(predicted) == len(points)
    places = [sorted(shapely.get_coordinates(p).round(6).tolist()) for p in (plants, predicted)]
    assert places[0] == places[1] and np.isnan(columns["area_m2"]).all()
    assert (
        shapely.distance(shapely.multipoints(plants), on_ground(shapely.points(points))).max()
        < 0.03
    )
    page = (tmp_path / "f_plots.html").read_text("utf-8")
    assert '"plant count"' in page and "plant cover" not in page and "Classes:" not in page
    assert "cover" not in said.out + "".join(rows[0]) and "mapped as" not in said.out
    assert not (tmp_path / "f_plots_field.csv").exists()


def test_a_calibration_on_points_gives_the_counts_intervals(counting_run, tmp_path):
    run = shutil.copytree(counting_run, tmp_path / "run")
    tiny.cli("calibrate", run)
    image, points = clicks.draw_stand(192, 288, 50)
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    rows = agriuq.plots(run, mosaic, out=tmp_path, grid=(1.44, 0.96))
    true = np.bincount((points // [144, 96] @ [1, 2]).astype(int))
    for row, plants in zip(rows, true, strict=True):
        assert (
            plants - 2 <= row["plant_count_low"] <= plants <= row["plant_count_high"] <= plants + 2
        )
    assert "intervals hold the true count." in rows.findings[0]


def test_what_needs_cover_is_refused_and_scout_drafts_points(counting_run, tmp_path):
    image, points = clicks.draw_stand(96, 144, 3)
    mosaic = tiny.write_raster(tmp_path / "photos/f.tif", image)
    given = counting_run, mosaic, "--out", tmp_path
    for command, *options in (
        ("plots", "--grid", 1, "--index", "exg"),
        ("plots", "--grid", 1, "--mean", mosaic),
        ("spray", "--class", "plant", "--cell", 0.2),
    ):
        assert "from points alone" in tiny.cli(command, *given, *options, expect=2).err
    background = agriuq.load(counting_run).class_names[0]
    said = tiny.cli("plots", *given, "--grid", 1, "--count", background, expect=2)
    assert "--count plant" in said.err
    assert len(agriuq.scout(counting_run, mosaic, out=tmp_path, points=2)) == 2
    agriuq.scout(counting_run, mosaic.parent, out=tmp_path)
    shapes = tiny.read_json(tmp_path / "to_label/f.json")["shapes"]
    assert [(s["shape_type"], s["label"]) for s in shapes] == [("point", "plant")] * len(points)


class FlatMaps:
    """Made-up maps of 400 by 400 pixels, with nodata in a rectangle."""

    def __init__(self, nodata=np.s_[:0]):
        self.labels = np.zeros((400, 400), np.uint8)
        self.labels[nodata] = 255
        self.whole = Window(0, 0, 400, 400)

    def classes(self, window):
        return self.labels[window.slices]


def stand_of(points, outlines, scores=None):
    scores = np.ones(len(points)) if scores is None else np.array(scores)
    found = Candidates(np.array(points, float), scores, scores, 0 * scores)
    return StandCount.of_centres(found, 0.5, np.array(outlines))


def spacing_of(points, outlines, maps=None, grid=None):
    stand = stand_of(points, outlines)
    return PlantSpacing.measure(stand, np.array(outlines), maps or FlatMaps(), grid)


ROWS = [(x, y) for y in (100, 160) for x in range(20, 390, 20) if x not in (100, 220, 240)]
WHOLE = shapely.box(0, 60, 400, 200)


def test_a_plant_on_a_corner_of_four_plots_counts_once_and_so_does_its_doubt():
    plots = shapely.box([0, 10, 0, 10], [0, 0, 10, 10], [10, 20, 10, 20], [10, 10, 20, 20])
    stand = stand_of([(10, 10), (10, 5), (3, 10), (3, 3)], plots, [0.9, 1, 1, 0.2])
    assert stand.counts.sum() == 3 and stand.variances.sum() == pytest.approx(0.09 + 0.16)


def test_no_gap_crosses_nodata_or_leaves_its_plot():
    assert sorted(spacing_of(ROWS, [WHOLE]).missing) == [1, 1, 2, 2]
    # The hole lies beyond a border of two blocks, which the gap crosses.
    assert sorted(spacing_of(ROWS, [WHOLE], FlatMaps(np.s_[90:110, 230:233])).missing) == [1, 1, 2]
    parts = WHOLE.difference(shapely.box(215, 0, 245, 400))
    assert spacing_of(ROWS, [parts]).missing.tolist() == [1, 1]


def test_a_plant_just_beyond_a_plots_border_leaves_no_gap():
    spacing = spacing_of([*ROWS, (100, 163)], [shapely.box(0, 60, 400, 162)])
    assert sorted(spacing.missing) == [1, 2, 2]


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:3857", rasterio.Affine(0.02, 0, 0, 0, -0.02, 8399738), 0.01),  # At 60° north.
        ("EPSG:4326", rasterio.Affine(1e-7, 0, 9, 0, -1e-7, 60), 0.00558),
        ("EPSG:2263", rasterio.Affine(0.1, 0, 1e6, 0, -0.1, 2e5), 0.03048),  # In feet.
        (None, None, None),
    ],
)
def test_lengths_are_metres_on_the_ground(crs, transform, metres):
    grid = crs and GeoGrid(rasterio.CRS.from_string(crs), transform, 400, 400)
    columns = spacing_of(ROWS, [WHOLE], grid=grid).columns("a", bool(crs))
    assert columns["a_gaps"].tolist() == [4]
    assert columns["a_gap_m"].tolist() == [metres and pytest.approx(200 * metres, rel=0.004)]
