"""The layout and the field book that a project keeps."""

import shlex
import shutil
import struct

import numpy as np
import pytest
import shapely

import agriuq
from agriuq import UserError
from agriuq.labelling.project_layout import ClickedLayout, ProjectLayout
from tests import gis, tiny
from tests.labelling.fields import IMAGE, on_ground, write_vectors

CORNERS = [(100, 100), (500, 120), (520, 400), (90, 420)]
BOOK = b"plot,entry\n1,A\n2,B\n3,C\n4,D\n"


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    return tiny.write_raster(tmp_path_factory.mktemp("field") / "field.tif", IMAGE)


@pytest.fixture
def layout(mosaic, tmp_path):
    return ProjectLayout(tmp_path, mosaic)


def save(layout, **changes):
    clicked = ClickedLayout(**{"corners": CORNERS, "rows": 2, "ranges": 2} | changes)
    return layout.lay(clicked, save=True)


def table(file):
    """Return the columns' names and types, and the rows without their ids."""
    columns = gis.sql(file, "SELECT name, type FROM pragma_table_info('plots')")[1:]
    return columns, [row[1:] for row in gis.sql(file, "SELECT * FROM plots")]


def shapes(file):
    return [gis.shape_of(blob) for (blob,) in gis.sql(file, "SELECT geom FROM plots")]


def test_a_saved_layout_comes_back_with_its_nudges(layout, mosaic):
    assert layout.describe() is None
    options = {"alley": [0.1, 0.2], "border": 0.05, "serpentine": True}
    save(layout, **options)
    unmoved = shapes(layout.file)
    answer = save(layout, **options, nudges=[{"row": 1, "range": 2, "shift": (7, 3)}])
    moves = [
        b.centroid.coords[0] - np.array(a.centroid.coords[0])
        for a, b in zip(unmoved, shapes(layout.file), strict=True)
    ]
    np.testing.assert_allclose(moves, [(0, 0), (0, 0), (0, 0), (0.07, -0.03)], atol=1e-6)
    again = ProjectLayout(layout.folder, mosaic).describe()
    (nudge,) = again["nudges"]
    assert options.items() <= again.items() and not again["isEditedElsewhere"]
    assert nudge == {"row": 1, "range": 2, "shift": pytest.approx([7, 3], abs=1e-3)}
    np.testing.assert_allclose(again["corners"], CORNERS, atol=1e-3)
    assert answer["command"] is None and not list(layout.folder.glob("plots_*"))


@pytest.mark.parametrize(
    "book",
    [
        BOOK,
        "Versuch\r\n\r\nPlot;Sorte;Ertrag;Notiz\r\n1;Désirée;1,5;\r\n2;=B;NA;\r\n4;D;2;x\r\n".encode(
            "cp1252"
        ),
        "row\trange\tn\n1\t1\t\n2\t1\t7\n1\t2\t8\n2\t2\t9\n".encode("utf-16"),
    ],
)
def test_an_uploaded_book_gives_the_plots_of_the_command(layout, book):
    options = {"corners": [(-300, 100), (300, 100), (300, 400), (-300, 400)], "border": 0.05}
    save(layout, **options)
    layout.add_fieldbook("earlier.csv", b"plot,n,gone\n1,a,b\n")
    layout.add_fieldbook("my book.csv", book)
    uploaded, answer = table(layout.file), save(layout, **options)
    assert table(layout.file) == uploaded
    layout.file.unlink()
    said = tiny.cli(*shlex.split(answer["command"])[1:])
    assert table(layout.file) == uploaded
    assert len(answer["warnings"]) == len(said.err.splitlines())
    assert answer["warnings"][0] == "2 plots are not on field.tif. Check the corners."


def test_a_book_follows_the_layout_and_one_that_misfits_changes_nothing(layout):
    with pytest.raises(UserError, match="Save the layout"):
        layout.add_fieldbook("book.csv", BOOK)
    save(layout)
    layout.add_fieldbook("book.csv", BOOK)
    for content in (b"plot,entry\n1,A\n1,B\n", b"PK\3\4\0\0", b""):
        with pytest.raises(UserError, match=r"^other\.csv"):
            layout.add_fieldbook("other.csv", content)
    assert save(layout, rows=3)["warnings"] == ["book.csv has no line for plot 5, plot 6."]
    assert gis.sql(layout.file, "SELECT row, range FROM plots WHERE entry = 'C'") == [(3, 1)]
    layout.add_fieldbook("export.csv", b"fid,plot,geom\n9,1,a\n")
    assert layout.describe_fieldbook()["columns"] == ["fieldbook_fid", "fieldbook_geom"]
    layout.remove_fieldbook()
    assert list(layout.plots.columns) == ["plot", "row", "range"]
    assert layout.describe_fieldbook() is None


def test_what_a_user_has_entered_in_qgis_is_never_lost(layout):
    file = layout.file
    save(layout)
    write_vectors(file, on_ground([shapely.Point(9, 9)]), layer="notes", text=["wet"])
    layout.add_fieldbook("book.csv", BOOK)
    gis.sql(file, "ALTER TABLE plots ADD score TEXT")
    gis.sql(file, "UPDATE plots SET score = 'G' || plot")
    gis.sql(file, "UPDATE plots SET entry = 'X' WHERE plot = 1")
    assert "kept as entry_own" in save(layout, border=0.1)["warnings"][0]
    for other in ({"rows": 3}, {"serpentine": True}):
        with pytest.raises(UserError, match="score, which would be lost"):
            save(layout, **other)
    layout.add_fieldbook("scores.csv", b"plot,Score\n1,5\n")
    layout.remove_fieldbook()
    assert list(layout.plots.columns) == ["plot", "row", "range", "entry_own", "score_own"]
    rows = gis.sql(file, "SELECT fid, entry_own, score_own FROM plots")
    assert rows == [(n, entry, f"G{n}") for n, entry in enumerate("XBCD", 1)]
    assert gis.sql(file, "SELECT text FROM notes") == [("wet",)]


def test_a_plot_that_was_moved_in_qgis_stays_there(layout):
    save(layout)
    moved = shapely.affinity.translate(shapes(layout.file)[1], 0.2, 0)
    blob = struct.pack("<2sBBi", b"GP", 0, 1, 32632) + moved.wkb
    gis.sql(layout.file, "UPDATE plots SET geom = ? WHERE plot = 2", blob)
    layout.add_fieldbook("book.csv", BOOK)
    described = layout.describe()
    assert described["isEditedElsewhere"] and shapes(layout.file)[1] == moved
    assert described["nudges"][0]["shift"] == pytest.approx([20, 0], abs=1e-3)
    assert "plots_1.gpkg keeps them" in save(layout)["warnings"][0]
    assert shapes(layout.folder / "plots_1.gpkg")[1] == moved != shapes(layout.file)[1]


def test_the_layout_of_a_command_is_recovered_and_drawn_plots_have_none(layout, mosaic):
    corners = shapely.get_coordinates(on_ground(shapely.points(CORNERS)))
    options = {"rows": 4, "ranges": 3, "alley": [0.1, 0.3], "serpentine": True}
    agriuq.layout(mosaic, corners=corners, out=layout.file, **options)
    described = layout.describe()
    assert (options | {"nudges": [], "isEditedElsewhere": True}).items() <= described.items()
    np.testing.assert_allclose(described["corners"], CORNERS, atol=1e-3)
    layout.file.unlink()
    write_vectors(layout.file, on_ground([shapely.box(9, 9, 99, 99)]), id=["a"])
    assert layout.describe()["corners"] is None
    with pytest.raises(UserError, match="drawn elsewhere"):
        layout.add_fieldbook("book.csv", BOOK)


def test_a_stored_layout_opens_with_its_book(tmp_path):
    folder = shutil.copytree(tiny.ROOT / "tests/stored/jobs", tmp_path / "project")
    layout = ProjectLayout(folder, tiny.ROOT / "tests/stored/format_1/data/field.tif")
    described = layout.describe()
    assert (described["rows"], len(described["nudges"]), described["isEditedElsewhere"]) == (
        2,
        1,
        False,
    )
    assert layout.describe_fieldbook() == {"name": "book.csv", "columns": ["entry"], "warnings": []}
    layout.remove_fieldbook()
    assert "entry" not in layout.plots.columns


def test_a_plot_that_is_nudged_onto_its_neighbour_is_warned_of(layout):
    square = {"corners": [(100, 100), (300, 100), (300, 300), (100, 300)]}
    outwards, inwards = ([{"row": 1, "range": 1, "shift": (x, 0)}] for x in (-5, 5))
    assert save(layout, **square, nudges=outwards)["warnings"] == []
    (warning,) = save(layout, **square, nudges=inwards)["warnings"]
    assert warning.startswith("These plots overlap: 1 and 2. ")
