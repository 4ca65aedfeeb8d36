"""`agriuq.layout`, `plots`, `spray` and `scout` write what their commands do, and return it."""

import json
import pickle
import shutil

import numpy as np
import pytest

import agriuq
from agriuq import UserError
from tests import tiny
from tests.results import require_rows_of, require_same_files

CORNERS = [(500_000.5, 5_599_999.5), (500_002.5, 5_599_999.5), (500_002.5, 5_599_998.5)]
CORNERS.append((500_000.5, 5_599_998.5))


@pytest.fixture
def twin(out, tmp_path):
    """A second folder with the same maps, for the command."""
    return shutil.copytree(out, tmp_path / "twin")


def test_layout_writes_what_its_command_does(mosaic, tmp_path):
    book = tmp_path / "book.csv"
    book.write_text("plot,variety\n1,a\n2,b\n3,c\n")
    typed = ",".join(map(str, np.ravel(CORNERS)))
    options = "--corners", typed, "--rows=2", "--ranges=2", "--alley=0.2,0", "--fieldbook", book
    said = tiny.cli("layout", mosaic, *options, "--out", tmp_path / "command/p.geojson")
    trial = {"rows": np.int64(2), "ranges": 2, "alley": (0.2, 0), "fieldbook": str(book)}
    preview = agriuq.layout(str(mosaic), corners=np.array(CORNERS), **trial)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["book.csv", "command"]
    assert preview.size == pytest.approx((0.9, 0.5))
    assert preview.warnings == [f"{book} has no line for plot 4."] == said.err.splitlines()
    assert [row["variety"] for row in preview.rows] == ["a", "b", "c", None]
    agriuq.layout(mosaic, corners=CORNERS, out=tmp_path / "python/p.geojson", **trial)
    require_same_files(tmp_path / "python", tmp_path / "command")


def test_plots_returns_the_rows_of_its_table(assured, mosaic, out, twin, capsys):
    options = "--grid=1x0.5", "--count=crop", "--index=exg"
    tiny.cli("plots", assured, mosaic, *options, "--out", twin)
    options, events = {"grid": (1, 0.5), "count": "crop", "index": ["exg"]}, []
    rows = agriuq.plots(str(assured), str(mosaic), out=str(out), **options, progress=events.append)
    assert capsys.readouterr().out == ""
    assert [event.share for event in events if event.text == "Measuring plots"][-1] == 1
    require_same_files(out, twin)
    require_rows_of(twin / "f_plots.csv", rows)
    assert {type(row["crop_count"]) for row in rows} == {int}
    assert all("unfitted" in row["flags"] for row in rows) and rows.file == out / "f_plots.csv"
    assert json.loads(json.dumps(rows)) == pickle.loads(pickle.dumps(rows)) == rows
    assert None in [row["flags"] for row in agriuq.plots(assured, mosaic, out=out, grid=(1, 0.5))]


def test_spray_returns_its_summary(assured, mosaic, out, twin, capsys):
    tiny.cli("spray", assured, mosaic, "--class=weed", "--cell=0.25", "--miss=0.2", "--out", twin)
    result = agriuq.spray(assured, mosaic, out=out, classes="weed", cell=np.float32(0.25), miss=0.2)
    assert capsys.readouterr().out == ""
    require_same_files(out, twin)
    assert result == tiny.read_json(twin / "f_spray.json")


def test_scout_returns_its_stops(assured, mosaic, out, twin, capsys):
    tiny.cli("scout", assured, mosaic, "--points=3", "--out", twin)
    stops = agriuq.scout(assured, mosaic, out=out, points=3)
    assert capsys.readouterr().out == ""
    require_same_files(out, twin)
    features = tiny.read_json(twin / "f_scout.geojson")["features"]
    for stop, feature in zip(stops, features, strict=True):
        place = dict(
            zip(("longitude", "latitude"), feature["geometry"]["coordinates"], strict=True)
        )
        assert stop == pytest.approx(feature["properties"] | place, abs=1e-6)


def test_scout_returns_its_ranking_of_photos(run, data, tmp_path):
    rows = agriuq.scout(run, data / "images/val", out=tmp_path, points=1)
    require_rows_of(tmp_path / "scout.csv", rows)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plots", {}, "either a file of plots"),
        ("plots", {"grid": (1, 2, 3)}, "--grid 1x2x3 is no size"),
        ("plots", {"grid": 0}, "above 0"),
        ("plots", {"grid": 1, "band_names": ["red", "gren"]}, "Did you mean green"),
        ("spray", {"classes": [], "cell": 1}, "no class to spray"),
        ("spray", {"classes": "weed", "cell": 1, "miss": 5}, "write 0.05"),
        ("scout", {"points": 0}, "from 1 to 500"),
        ("scout", {"points": 2.5}, "whole number"),
    ],
)
def test_a_mistake_is_refused_before_the_run_is_opened(name, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        getattr(agriuq, name)("no run", "f.tif", out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
