from itertools import permutations
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from rasterio.warp import transform
from scipy.spatial.distance import pdist

from agriuq.config.schema import DataConfig
from agriuq.datasets.loading import open_dataset
from agriuq.demo.field import CLASSES, draw_field
from agriuq.field.scout.drafts import write_draft
from agriuq.field.scout.ranking import ScoutCandidates
from agriuq.field.scout.scouting import short_walk
from tests import tiny


def length(points):
    return np.linalg.norm(np.diff(points, axis=0), axis=1).sum()


def drafted(folder):
    config = DataConfig(format="labelme", root=str(folder), classes=list(CLASSES))
    return [sample.read_labels() for sample in open_dataset(config).splits["all"]]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7])
def test_the_walk_is_nearly_the_shortest(count):
    points = np.random.default_rng(count).random((count, 2))
    order = short_walk(points)
    assert sorted(order) == list(range(count))
    best = min(length(points[list(other)]) for other in permutations(range(count)))
    assert length(points[order]) <= 1.1 * best


def test_a_long_walk_never_crosses_itself():
    points = np.random.default_rng(0).random((80, 2))
    assert shapely.LineString(points[short_walk(points)]).is_simple


def test_places_are_doubtful_spread_out_and_unlike_each_other():
    spots = np.indices((20, 20)).reshape(2, -1).T
    counts, doubts = np.tile([100.0, 0, 0], (400, 1)), np.full((400, 3), 0.01)
    in_a_corner, far, other_kind = (spots < 3).all(1), 399, 19
    for places, label, doubt in ((in_a_corner, 1, 30), (far, 1, 25), (other_kind, 2, 20)):
        counts[places], doubts[places, label] = 100 * np.eye(3)[label], doubt
    found = ScoutCandidates(counts, doubts, np.zeros(400))
    assert found.choose(3, found.pixels, spots) == [0, other_kind, far]
    assert "near weed" in found.reason(other_kind, CLASSES)


def test_a_mosaic_gets_a_walk_with_reasons_and_pictures(run, mosaic, tmp_path, open_page):
    """Without a calibration."""
    tiny.cli("scout", run, mosaic, "--points", 9, "--size", 0.2, "--out", tmp_path)
    tiny.cli("scout", run, mosaic, "--points", 6, "--size", 0.2, "--out", tmp_path)
    features = tiny.read_json(tmp_path / "f_scout.geojson")["features"]
    stops, points = [f["properties"] for f in features], [f["geometry"] for f in features]
    assert [stop["order"] for stop in stops] == [1, 2, 3, 4, 5, 6]
    assert {stop["picture"] for stop in stops} == {p.name for p in tmp_path.glob("*.jpg")}
    degrees = np.array([point["coordinates"] for point in points])
    xs, ys = transform("EPSG:4326", "EPSG:32632", *degrees.T)
    at = np.rint(~tiny.PLACE["transform"] @ (np.array(xs), np.array(ys))).astype(int).T
    assert pdist(at).min() > 30
    bands = tiny.read_raster(tmp_path / "f_uncertainty.tif")
    bands = np.where(bands == 255, np.nan, bands / 254)
    for stop, (x, y) in zip(stops, at, strict=True):
        wrong = np.nanmean(1 - bands[0, y - 10 : y + 10, x - 10 : x + 10])
        assert stop["expected_error"] == pytest.approx(wrong, abs=1e-4)
    foreign = [stop for stop, place in zip(stops, at, strict=True) if (place > (220, 160)).all()]
    best_foreign = min(stop["rank"] for stop in foreign)
    ahead = [stop for stop in stops if stop["rank"] < best_foreign]
    # The tiny model may find one pale weed novel too. Nothing that is merely uncertain comes first.
    assert len(ahead) <= 1 and all(stop["reason"].startswith("Novel") for stop in ahead)
    assert all(stop["reason"].startswith("Novel: 100%") for stop in foreign)
    gpx = ElementTree.parse(tmp_path / "f_scout.gpx")
    for tag in ("wpt", "rtept"):
        listed = gpx.findall(f".//{{http://www.topografix.com/GPX/1/1}}{tag}")
        np.testing.assert_allclose(
            [[float(p.get(k)) for k in ("lon", "lat")] for p in listed], degrees
        )
    assert stops[0]["reason"] in open_page(tmp_path / "f_scout.html")


def test_a_small_mosaic_gives_the_places_that_it_has(assured, mosaic, out):
    said = tiny.cli("scout", assured, mosaic, "--size", 1.5, "--out", out)
    assert "only 4 places" in said.err and "Reusing the maps" in said.err


def test_a_draft_reads_back_as_its_labels_with_their_holes(tmp_path):
    image, labels = draw_field(120, 120, 4)
    labels[20:80, 20:80], labels[30:70, 30:70], labels[40:60, 40:60] = 1, 0, 2
    tiny.save(tmp_path / "a.png", image)
    write_draft(tmp_path / "a.json", "a.png", labels, CLASSES)
    (found,) = drafted(tmp_path)
    assert (found[22:78, 22:78] == labels[22:78, 22:78]).all() and np.mean(found == labels) > 0.98


def test_photos_are_ranked_and_corrected_drafts_are_kept(run, tmp_path):
    for seed in range(3):
        image = draw_field(64, 64, 700 + seed)[0]
        tiny.save(tmp_path / f"{seed}.png", 255 - image if seed == 1 else image)
    command = "scout", run, tmp_path, "--points", 2, "--out", (out := tmp_path / "out")
    tiny.cli(*command)
    rows, draft = tiny.read_csv(out / "scout.csv"), out / "to_label/1.json"
    assert len(rows) == 3 and rows[0]["file"].endswith("/1.png") and "Novel" in rows[0]["reason"]
    content = tiny.read_json(draft)
    assert content["flags"] == {"model-labelled": True} and len(drafted(draft.parent)) == 2
    draft.write_text("corrected")
    assert "left as it is" in tiny.cli(*command).out and draft.read_text() == "corrected"
    assert tiny.read_csv(out / "scout.csv") == rows


def test_a_photo_may_have_the_name_of_the_command(run, tmp_path, monkeypatch):
    """Its maps must not share a lock, or a hidden folder, with the ranking."""
    monkeypatch.setattr("agriuq.mapping.staging.time.sleep", lambda _: pytest.fail("it waits"))
    tiny.save(tmp_path / "photos/scout.png", tiny.draw_field(40, 48, 0)[0])
    tiny.cli("scout", run, tmp_path / "photos", "--out", tmp_path / "out")
    (row,) = tiny.read_csv(tmp_path / "out/scout.csv")
    assert row["file"].endswith("scout.png") and (tmp_path / "out/scout_classes.tif").is_file()


def test_foreign_ground_ranks_first_where_nothing_else_is_novel(run, tmp_path):
    """The rest is a training photo, again and again."""
    image = np.tile(draw_field(80, 96, 1)[0], (2, 2, 1))
    image[100:, 120:] = 255 - image[100:, 120:]
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    tiny.cli("scout", run, mosaic, "--points", 4, "--size", 0.2, "--out", tmp_path)
    features = tiny.read_json(tmp_path / "f_scout.geojson")["features"]
    (best,) = (feature for feature in features if feature["properties"]["rank"] == 1)
    (x,), (y,) = transform("EPSG:4326", "EPSG:32632", *zip(best["geometry"]["coordinates"]))
    assert np.greater(~tiny.PLACE["transform"] @ (x, y), (120, 100)).all()
    assert best["properties"]["reason"].startswith("Novel: 100%")
