import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from pyproj import Geod

from tests import tiny

ORIGIN = np.array([500_020.0, 5_599_970.0])
SQUARE = "500001,5599999,500007,5599999,500007,5599995,500001,5599995"
BOOK = [("1", "007", "Müller €", "1.5"), ("2", "010", "a;b, c", ""), ("6", "3", "=1+1", "-12")]


def write_mosaic(path, crs="EPSG:32632"):
    bounds = rasterio.warp.transform_bounds("EPSG:32632", crs, 5e5, 5_599_940, 500_060, 5_600_000)
    place = rasterio.transform.from_bounds(*bounds, 8, 8)
    return tiny.write_raster(path, np.zeros((8, 8, 3), np.uint8), crs=crs, transform=place)


@pytest.fixture
def lay(tmp_path):
    def lay(*options, corners=SQUARE, crs="EPSG:32632", rows=3, ranges=2, expect=0):
        out = tmp_path / "plots.gpkg"
        out.unlink(missing_ok=True)
        options = "--corners", corners, "--rows", rows, "--ranges", ranges, "--out", out, *options
        said = tiny.cli("layout", write_mosaic(tmp_path / "f.tif", crs), *options, expect=expect)
        if expect:
            assert not out.exists()
            return said.err
        meta, _, binary, values = pyogrio.raw.read(out)
        assert meta["crs"] == crs
        columns = {
            k: [None if v != v else v for v in c.tolist()]
            for k, c in zip(meta["fields"], values, strict=True)
        }
        return shapely.from_wkb(binary), columns, said.err

    return lay


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("degrees", [0, 17, 90])
def test_corners_and_areas_are_the_closed_forms(lay, degrees, crs):
    """Three plots of 2 m with alleys of 0.5 m, by two of 5 m with one of 1 m, less a border."""
    turn = rasterio.Affine.translation(*ORIGIN) @ rasterio.Affine.rotation(degrees)

    def placed(*points):
        return np.transpose(
            rasterio.warp.transform("EPSG:32632", crs, *turn @ np.transpose(points))
        )

    corners = ",".join(map(str, placed((0, 0), (7, 0), (7, 11), (0, 11)).ravel()))
    options = "--alley", "0.5,1", "--border", 0.25, "--serpentine"
    shapes, columns, _ = lay(*options, corners=corners, crs=crs)
    assert columns == {
        "plot": [1, 2, 3, 4, 5, 6],
        "row": [1, 2, 3, 3, 2, 1],
        "range": [1] * 3 + [2] * 3,
    }
    # UTM's metres are 0.9996 of true ones here, and count as metres only in UTM.
    metre, tolerance = (
        (1e-5, 1e-3) if crs == "EPSG:4326" else (1, 1e-6 if crs == "EPSG:32632" else 1e-3)
    )
    for shape, row, range_ in zip(shapes, columns["row"], columns["range"], strict=True):
        x, y = 2.5 * (row - 1) + 0.25, 6 * (range_ - 1) + 0.25
        expected = placed((x, y), (x + 1.5, y), (x + 1.5, y + 4.5), (x, y + 4.5))
        found = shapely.get_coordinates(shape)[:4]
        np.testing.assert_allclose(found, expected, atol=metre * tolerance, rtol=0)
        on_globe = rasterio.warp.transform(crs, "EPSG:4326", *found.T)
        area = abs(Geod(ellps="WGS84").polygon_area_perimeter(*on_globe)[0])
        assert area == pytest.approx(1.5 * 4.5, rel=2e-3)


def test_a_skewed_trial_is_tiled_and_its_alleys_have_their_true_width(lay):
    corners = ORIGIN + np.array([(0, 0), (9, 1), (12, 8), (2, 10)])
    shapes, columns, _ = lay(corners=str(corners.tolist()))
    assert columns["row"] == [1, 2, 3, 1, 2, 3]
    assert shapely.area(shapes).sum() == pytest.approx(shapely.Polygon(corners).area)
    corners[2] = corners[1] + corners[3] - corners[0]
    shapes, _, _ = lay("--alley", "0.4,1", corners=str(corners.tolist()))
    assert shapes[0].distance(shapes[[1, 3]]) == pytest.approx([0.4, 1])


def test_mistakes_are_refused_and_no_file_is_replaced_unasked(lay, tmp_path):
    crossed = "500001,5599999,500007,5599999,500001,5599995,500007,5599995"
    assert "do not go round" in lay(corners=crossed, expect=2)
    assert "spans x from 500000" in lay(corners="9,50,9.1,50,9.1,50.1,9,50.1", expect=2)
    assert "do not lie on" in lay(corners=SQUARE.replace("5599995", "559995"), expect=2)
    assert "is not 8 numbers" in lay(corners=SQUARE + ",5", expect=2)
    assert "is not 2 numbers" in lay("--alley", "0,5,1", expect=2)
    assert "leave nothing of a plot" in lay("--alley", "3,0", expect=2)
    assert "out of range" in lay("--border", -1, expect=2)
    assert "over 100,000 plots" in lay(rows=10**9, expect=2)
    assert "2 plots are not on" in lay(corners=SQUARE.replace("500001", "499996"))[2]
    again = "layout", tmp_path / "f.tif", "--corners", SQUARE, "--rows", 1, "--ranges", 1
    assert "--force" in tiny.cli(*again, "--out", tmp_path / "plots.gpkg", expect=2).err
    assert "has 1 plots" in tiny.cli(*again, "--out", tmp_path / "plots.gpkg", "--force").out


@pytest.mark.parametrize(
    ("delimiter", "encoding", "above", "key"),
    [
        (",", "utf-8", "", "plot"),
        (",", "utf-8-sig", "Plot,\r\n,,,\r\n", " PLOT "),
        (";", "cp1252", "sep=;\r\nField book, 2026;;;\r\n\r\n", "Plot No."),
        ("\t", "utf-16", "", "plot_id"),
    ],
)
def test_a_field_book_is_read_as_spreadsheets_save_it(
    lay, tmp_path, delimiter, encoding, above, key
):
    rows = [(key, "entry", "variety", "yield"), *BOOK, ("",) * 4, ("7", "", "", ""), ("Total",)]
    if delimiter == ";":
        rows[1] = "1,0", *rows[1][1:3], "1,5"
    text = "".join(delimiter.join(f'"{cell}"' for cell in row) + "\r\n" for row in rows)
    (tmp_path / "book.csv").write_bytes((above + text).encode(encoding))
    _, columns, said = lay("--fieldbook", tmp_path / "book.csv")
    assert list(columns) == ["plot", "row", "range", "entry", "variety", "yield"]
    assert columns["entry"] == ["007", "010", None, None, None, "3"]
    assert columns["variety"] == ["Müller €", "a;b, c", None, None, None, "=1+1"]
    assert columns["yield"] == [1.5, None, None, None, None, -12]
    assert "no line for plot 3, plot 4, plot 5." in said and "plot 7 (line" in said
    assert "plot Total" in said


def test_row_and_range_decide_and_ambiguous_numbers_stay_text(lay, tmp_path):
    book = tmp_path / "book.csv"
    book.write_text('Plot,Range,Row,line,seeds,rep\n201,2,1,1.1,"1,250",2\n103,1,3,1.10,900,1\n')
    _, columns, said = lay("--fieldbook", book, "--serpentine")
    assert columns["fieldbook_plot"] == [None, None, 103, None, None, 201]
    assert [columns[key][5] for key in ("line", "seeds", "rep")] == ["1.1", "1,250", 2]
    assert "kept as fieldbook_plot" in said and "no line for row 1 range 1" in said


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"plot,a\n1,x\n01,y\n", "plot 1 twice, in lines 2 and 3"),
        (b"plot,a\n101,x\n", "It has plot 101 (line 2)"),
        (b"id,a\n1,x\n", "no header with a column plot"),
        (b"plot,a\n1,2,5\n", "line 2, has more cells"),
        (b'plot,a\n1,"x\n2,y\n', "quote that is never closed"),
        (b"plot id,Plot No\n1,2\n", "each could be the plot"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00\x81", "save it as CSV"),
    ],
)
def test_a_field_book_that_cannot_be_joined_is_refused(lay, tmp_path, content, message):
    (tmp_path / "book.csv").write_bytes(content)
    assert message in lay("--fieldbook", tmp_path / "book.csv", expect=2)


@pytest.fixture
def join(lay, tmp_path):
    def join(header, line, *options, across=3, deep=2, **layout):
        """Join a serpentine trial's book. `line` may use `n`, `far` and `along`, all from 1."""
        lines = [f"{header},entry"]
        for number in range(across * deep):
            far, along = divmod(number, across)
            along = across - along if far % 2 else along + 1
            lines.append(",".join(map(str, (*line(number + 1, far + 1, along), number + 1))))
        (tmp_path / "book.csv").write_text("\n".join(lines))
        layout = {"rows": across, "ranges": deep} | layout
        result = lay("--fieldbook", tmp_path / "book.csv", *options, **layout)
        return result if layout.get("expect") else result[1]

    return join


@pytest.mark.parametrize("deep", [2, 3])
@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("plot_id,row,column,plot", lambda n, far, along: (f"T{n}", far, along, n)),
        ("row,tier,plot", lambda n, far, along: (far, along, f"0{far}0{(n - 1) % 3 + 1}")),
        ("Plot,Range,Pass", lambda n, far, along: (n, far, along)),
        ("Range,Col", lambda n, far, along: (far, along)),
        ("PLOT,ROW,COLUMN", lambda n, far, along: (100 + n, far, along)),
        ("plot,Field Row,Field Column", lambda n, far, along: (n, far - 1, along - 1)),
        ("range,row", lambda n, far, along: (far + 1, along + 10)),
        ("plotNumber,rowNumber,colNumber", lambda n, far, along: (n, far, along)),
        (
            "plot_id,plot_number,range_number,row_number,col_number",
            lambda n, far, along: (900 - 7 * n, n, "NA", far, along),
        ),
    ],
)
def test_a_book_is_joined_by_position_under_its_usual_names(join, header, line, deep):
    assert join(header, line, deep=deep)["entry"] == [1, 2, 3, 6, 5, 4, 7, 8, 9][: 3 * deep]


def test_the_books_own_numbers_are_kept(join):
    columns = join("PLOT,ROW,COLUMN", lambda n, far, along: (100 + n, far, along), "--serpentine")
    assert columns["fieldbook_plot"] == [101, 102, 103, 104, 105, 106]
    assert columns["fieldbook_row"] == columns["range"] and columns["COLUMN"] == columns["row"]


def test_columns_are_the_ranges_only_if_the_shape_and_the_plot_numbers_say_so(join):
    book = "plot,column,row", lambda n, far, along: (n, far, along)
    assert join(*book)["entry"] == [1, 2, 3, 6, 5, 4]
    assert "fits the layout both with" in join(*book, deep=3, expect=2)
    unnumbered = "row,column", lambda n, far, along: (far, along)
    assert join(*unnumbered)["entry"] == [1, 2, 3, 6, 5, 4]
    assert "fits the layout both with" in join(*unnumbered, deep=3, expect=2)
    for header in ("plot,row,column", "plot,range,row"):
        said = join(header, lambda *place: place, rows=2, ranges=3, expect=2)
        assert "Give --rows 3 --ranges 2" in said


def test_a_range_that_repeats_the_column_is_not_taken_on_trust(join):
    header = "plot_number,row_number,col_number,range_number"
    book = header, lambda n, far, along: (n, far, along, along)
    assert join(*book)["entry"] == [1, 2, 3, 6, 5, 4]
    assert "and also with" in join(*book, deep=3, expect=2)


def test_plot_numbers_alone_may_start_anywhere_if_they_are_consecutive(join):
    columns = join("plot", lambda n, far, along: [n + 2], "--serpentine")
    assert (columns["entry"], columns["fieldbook_plot"]) == ([1, 2, 3, 4, 5, 6], [3, 4, 5, 6, 7, 8])
    assert join("plot,pass", lambda n, far, along: (n, along), "--serpentine")["entry"][3] == 4


@pytest.mark.parametrize(
    ("header", "line", "message"),
    [
        ("plot", lambda n, far, along: [2 * n - 1], "are not the layout's"),
        ("plot", lambda n, far, along: [4 * far + along], "are not the layout's"),
        ("plot,pass", lambda n, far, along: (n, along), "pass of"),
        ("range,row", lambda n, far, along: (far, 2 * along - 1), "do not fit"),
        ("plot,row,column", lambda n, far, along: (n, far, " ABC"[along]), "as whole numbers"),
        ("plot,row,column", lambda n, far, along: (n, 3 - far, along), "lies at row 2 column 1"),
        ("plot,loc,row,col", lambda n, far, along: (n, far, 1, along), "of one location"),
        ("plot,LOCATION", lambda n, far, along: (n + 900 * (far - 1), far), "are not the layout's"),
    ],
)
def test_a_book_that_could_put_an_entry_on_a_wrong_plot_is_refused(join, header, line, message):
    assert message in join(header, line, expect=2)


def test_a_layout_does_not_get_the_first_of_several_locations(join):
    book = "plot,LOCATION", lambda n, far, along: (n, "FARGO" if far < 3 else "MINOT")
    assert "FARGO, MINOT in the column LOCATION" in join(*book, deep=4, ranges=2, expect=2)


def test_missing_numbers_are_empty_and_text_stays(lay, tmp_path):
    book = tmp_path / "book.csv"
    book.write_text("plot,yield,n,origin\n1,1.5,#N/A,NA\n2,NA,4,EU\n3,1e-04,.,\n")
    columns = lay("--fieldbook", book, ranges=1)[1]
    assert (columns["yield"], columns["n"]) == ([1.5, None, 0.0001], [None, 4, None])
    assert columns["origin"] == ["NA", "EU", None]
