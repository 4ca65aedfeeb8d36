"""That repeating a command replaces only what it wrote, unchanged and for the same job."""

import re

import numpy as np
import pyogrio
import pyogrio.raw
import pytest
import shapely

from agriuq.mapping.inputs import find_inputs
from tests import gis, tiny
from tests.field.test_plots import write_plots
from tests.labelling.fields import write_vectors

SPRAY = "--class", "weed", "--cell", 0.16
CORNERS = "--corners", "500000,5600000,500002,5600000,500002,5599998,500000,5599998"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def run_on_field(assured, mosaic, out):
    def run(command, *options, expect=0):
        return tiny.cli(command, assured, mosaic, *options, "--out", out, expect=expect).err

    return run


def test_scout_leaves_a_users_photo_and_removes_its_own_surplus(run_on_field, out):
    run_on_field("scout", "--points", 4)
    for name in ("f_scout_2026-06-01.jpg", "f_scout_04.jpg", "f_scout_09.jpg"):
        (out / name).write_text("mine")
    run_on_field("scout", "--points", 2)
    mine = [name for name, content in contents(out).items() if content == b"mine"]
    assert len(mine) == 3 and not (out / "f_scout_03.jpg").exists()
    assert "f_scout_04.jpg would be written over" in run_on_field("scout", "--points", 4, expect=2)


def test_a_second_trial_does_not_replace_the_first(run_on_field, out, tmp_path):
    west, east = [shapely.box(60, 60, 120, 120)], [shapely.box(150, 60, 210, 120)]
    run_on_field("plots", write_plots(tmp_path / "west.gpkg", west))
    before = contents(out)
    other = write_plots(tmp_path / "east.gpkg", east)
    assert "are for the plots in west.gpkg" in run_on_field("plots", other, expect=2)
    (tmp_path / "east.gpkg").replace(tmp_path / "west.gpkg")
    run_on_field("plots", tmp_path / "west.gpkg", expect=2)
    assert contents(out) == before

    run_on_field("plots", write_plots(tmp_path / "renamed.gpkg", west))
    (tmp_path / "renamed.gpkg").unlink()
    run_on_field(
        "plots", write_plots(tmp_path / "renamed.gpkg", [*west, shapely.box(60, 130, 120, 150)])
    )
    assert len(tiny.read_csv(out / "f_plots.csv")) == 2
    assert not list(out.glob("earlier*"))
    run_on_field("plots", "--grid", 1)
    assert len(tiny.read_csv(out / "earlier_1/f_plots.csv")) == 2


def test_the_prescription_for_another_class_is_kept(run_on_field, out):
    run_on_field("spray", *SPRAY)
    before = contents(out)
    assert "kept in" in run_on_field("spray", "--class", "crop", "--cell", 0.16)
    kept = contents(out / "earlier_1")
    assert kept.items() < before.items() and {"f_spray.shp", "f_rates.tif"} < kept.keys()
    photo = tiny.save(out / "mine.png", np.zeros((8, 8, 3), np.uint8))
    assert find_inputs([out]) == [photo]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("f_plots.csv", lambda file: file.write_text(file.read_text() + "yield")),
        ("f_plots.gpkg", lambda file: gis.sql(file, "ALTER TABLE f_plots ADD yield REAL")),
        ("f_plots.gpkg", gis.add_style),
        ("f_plants.gpkg", lambda file: gis.sql(file, "DELETE FROM f_plants WHERE fid = 1")),
    ],
)
def test_a_changed_file_is_not_replaced(run_on_field, out, file, change):
    options = "--grid", 1, "--count", "crop"
    run_on_field("plots", *options)
    change(out / file)
    before = contents(out)
    assert f"{file} has been changed" in run_on_field("plots", *options, expect=2)
    assert contents(out) == before
    (out / file).rename(out / f"my_{file}")
    run_on_field("plots", *options)


@pytest.mark.parametrize("saves", [False, True])
def test_a_table_is_not_replaced_under_a_gis_nor_mixed_with_what_its_crash_left(
    run_on_field, out, saves
):
    file = out / "f_plots.gpkg"
    run_on_field("plots", "--grid", 1)
    with gis.held_open(file) as qgis:
        if saves:
            qgis.run("UPDATE f_plots SET flags = 'mine'")
        assert "is open in another program" in run_on_field("plots", "--grid", 0.5, expect=2)
        qgis.kill()
    assert (out / "f_plots.gpkg-wal").exists()
    if saves:
        log = (out / "f_plots.gpkg-wal").read_bytes()
        assert "has been changed" in run_on_field("plots", "--grid", 0.5, expect=2)
        assert gis.sql(file, "SELECT DISTINCT flags FROM f_plots") == [("mine",)]
        file.unlink()
        (out / "f_plots.gpkg-wal").write_bytes(log)
    run_on_field("plots", "--grid", 0.5)
    flags = [row["flags"] for row in tiny.read_csv(out / "f_plots.csv")]
    assert [flag for (flag,) in gis.sql(file, "SELECT flags FROM f_plots")] == flags
    assert gis.sql(file, "PRAGMA integrity_check") == [("ok",)]


def test_a_users_styles_stay_and_a_stale_index_goes(run_on_field, out):
    run_on_field("spray", *SPRAY)
    ours = (out / "f_uncertainty.qml").read_text()
    styles = {
        "f_spray.qml": "<!DOCTYPE qgis><qgis/>",
        "f_classes.qml": "<!DOCTYPE qgis><qgis/>",
        "f_uncertainty.qml": ours.replace('opacity="1"', 'opacity="0.5"'),
    }
    for name, text in (styles | {"f_spray.qix": "", "f_spray.tif.aux.xml": "<stats/>"}).items():
        (out / name).write_text(text)
    run_on_field("predict", "--tile", 32)
    run_on_field("spray", *SPRAY)
    assert {name: (out / name).read_text() for name in styles} == styles
    assert not (out / "f_spray.qix").exists()


def test_files_from_before_there_was_a_record_are_set_aside(run_on_field, out):
    run_on_field("plots", "--grid", 1)
    page = out / "f_plots.html"
    page.write_bytes(re.sub(rb"<!-- agriuq wrote.*", b"", page.read_bytes()))
    before = {name: content for name, content in contents(out).items() if "_plots" in name}
    assert "kept in" in run_on_field("plots", "--grid", 0.5)
    assert contents(out / "earlier_1") == before


def test_a_layout_keeps_its_field_book_and_the_other_layers(mosaic, tmp_path):
    file, book = tmp_path / "plots.gpkg", tmp_path / "book.csv"

    def lay(rows, *options, expect=0):
        size = "--rows", rows, "--ranges", 2, "--out", file, "--force"
        return tiny.cli("layout", mosaic, *CORNERS, *size, *options, expect=expect).err

    book.write_text("plot,entry\n1,11\n2,12\n3,13\n4,14\n")
    lay(2, "--fieldbook", book)
    write_vectors(file, [shapely.Point(500001, 5599999)], layer="notes", text=["wet"])
    gis.add_style(file)
    gis.sql(file, "ALTER TABLE plots ADD lodged MEDIUMINT")
    gis.sql(file, "UPDATE plots SET lodged = 3 WHERE plot = 2")
    lay(2, "--border", 0.25)
    rows = "SELECT fid, entry, lodged FROM plots"
    assert gis.sql(file, rows) == [(1, 11, None), (2, 12, 3), (3, 13, None), (4, 14, None)]
    areas = shapely.area(shapely.from_wkb(pyogrio.raw.read(file, "plots")[2]))
    assert areas == pytest.approx([0.25] * 4, abs=0.01)
    book.write_text("plot,entry\n1,a\n2,b\n3,c\n4,d\n")
    lay(2, "--fieldbook", book)
    meta, _, _, values = pyogrio.raw.read(file, "plots")
    assert values[list(meta["fields"]).index("entry")].tolist() == list("abcd")

    with gis.held_open(file):
        assert "is open in another program" in lay(10, expect=2)
    lay(10)
    assert pyogrio.read_info(file, "plots")["features"] == 20
    assert gis.sql(file, "SELECT text FROM notes") == [("wet",)]
    assert gis.sql(file, "SELECT styleQML FROM layer_styles") == [("<qgis/>",)]
