"""The points and counts of `predict`, from a made-up centre map and from a run that has learnt."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import scipy
import shapely
from PIL import Image
from rasterio.control import GroundControlPoint
from rio_cogeo import cog_validate
from scipy.spatial.distance import cdist

import agriuq
from agriuq.field.map_reader import open_maps
from agriuq.inference import sliding_window
from agriuq.inference.predictor import Predictor
from agriuq.mapping import mapper, points
from tests import clicks, gis, tiny
from tests.mapping.test_blocks import interrupt

PLACE = rasterio.Affine(0.01, 0, 500_000, 0, -0.01, 5_600_000)
TURNED = PLACE @ rasterio.Affine.rotation(17)
ON_BORDERS = np.array(
    [
        (256, 256),
        (256, 100.5),
        (40.5, 256),
        (255.5, 180),
        (96, 96),
        (88, 170),
        (512, 256),
        (180, 88),
    ]
)
"""Plants on the borders and the corners of chunks, panels, blocks and tiles."""


def read_points(file):
    """Return a layer's CRS, its coordinates and its columns."""
    meta, _, shapes, values = pyogrio.raw.read(file)
    places = shapely.get_coordinates(shapely.from_wkb(shapes))
    return meta["crs"], places, dict(zip(meta["fields"], values, strict=True))


def assert_same_plants(file, expected, within):
    columns = read_points(file)[2]
    distances = cdist(np.column_stack([columns["x"], columns["y"]]), expected)
    assert len(distances) == len(expected) and distances.min(0).max() < within


@pytest.fixture
def glowing(counting_run, monkeypatch):
    """Make the run take an image's red for its centre map, and return a painter of such images."""
    original = Predictor.sliding_window

    def from_red(*arguments):
        job = original(*arguments)

        def run(images):
            red = images[:, None, ..., 0]
            outputs = {
                name: np.full((len(images), *shape, *images.shape[1:3]), 0.5, np.float32)
                for name, shape in job.shapes.items()
            }
            return outputs | {"centres": red, "centres_variance": (red / 4) ** 2}

        return replace(job, run=run, gains=lambda _: (1, 1, 1))

    monkeypatch.setattr(Predictor, "sliding_window", from_red)
    (counted,) = tiny.read_json(counting_run / "agriuq.json")["centres"]

    def paint(shape, plants, zoom=1):
        y, x = (np.indices(np.multiply(shape, zoom))[..., None] + 0.5) / zoom
        squares = (x - plants[:, 0]) ** 2 + (y - plants[:, 1]) ** 2
        red = np.exp(-squares / (2 * counted["sigma"] ** 2)).sum(-1)
        return np.uint8(np.dstack([255 * red.clip(0, 1), red * 0 + 90, red * 0 + 90]).round())

    return paint


@pytest.mark.parametrize(
    ("tile", "overlap", "block", "panel", "zoom"),
    [(96, 8, 1024, 1024, 1), (96, 0, 256, 256, 1), (128, 32, 88, 256, 1), (96, 8, 256, 512, 2)],
)
def test_a_plant_on_a_border_is_counted_once(
    tile, overlap, block, panel, zoom, glowing, counting_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(points, "BLOCK_SIDE", block)
    monkeypatch.setattr(points, "_BLOCKS_AT_ONCE", 2)
    monkeypatch.setattr(sliding_window, "PANEL_WIDTHS", (panel, panel))
    place = TURNED @ rasterio.Affine.scale(1 / zoom)
    image = tiny.write_raster(
        tmp_path / "f.tif", glowing((290, 540), ON_BORDERS, zoom), transform=place
    )
    (summary,) = agriuq.predict(counting_run, image, tmp_path, tile=tile, overlap=overlap)
    assert summary["count"] == {"plant": 8} and summary["scale"] == pytest.approx(1 / zoom, 0.01)
    assert_same_plants(tmp_path / "f_points.gpkg", zoom * ON_BORDERS, within=0.3 * zoom)
    crs, places, columns = read_points(tmp_path / "f_points.gpkg")
    assert crs == "EPSG:32632"
    assert cdist(places, np.column_stack(TURNED @ ON_BORDERS.T)).min(0).max() < 0.003
    assert set(columns["class"]) == {"plant"} and columns["probability"].min() > 0.9
    assert columns["deviation"] == pytest.approx(0.23, abs=0.03)


def test_the_raster_holds_the_density_and_the_members_deviation(glowing, counting_run, tmp_path):
    pixels = glowing((40, 600), np.array([(20.5, 20.5)]))
    agriuq.predict(counting_run, tiny.write_raster(tmp_path / "f.tif", pixels), tmp_path)
    assert cog_validate(tmp_path / "f_centres.tif", strict=True) == (True, [], [])
    red = pixels[..., 0] / 255
    with rasterio.open(tmp_path / "f_centres.tif") as raster:
        assert raster.descriptions == ("plant", "plant_deviation")
        values = raster.read() * np.reshape(raster.scales, (2, 1, 1))
    np.testing.assert_allclose(values, [red, red / 4], atol=0.008)
    with open_maps(tmp_path, "f") as maps:
        np.testing.assert_allclose(maps.centres(0, maps.whole), [red, red**2 / 16], atol=0.008)
    assert (tmp_path / "f_centres.qml").exists()


def test_no_plant_is_on_nodata(glowing, counting_run, tmp_path):
    plants = np.array([(30.5, 30.5), (90.5, 30.5), (160.5, 30.5)])
    alpha = np.full((60, 200), 255, np.uint8)
    alpha[30, 90], alpha[:, 130:] = 0, 0
    image = tiny.write_raster(tmp_path / "f.tif", np.dstack([glowing((60, 200), plants), alpha]))
    agriuq.predict(counting_run, image, tmp_path)
    assert_same_plants(tmp_path / "f_points.gpkg", plants[:2], within=1.5)
    columns = read_points(tmp_path / "f_points.gpkg")[2]
    assert alpha[columns["y"].astype(int), columns["x"].astype(int)].all()


@pytest.mark.parametrize(("nodata", "count"), [(None, 0), (0, None)])
def test_without_plants_the_layer_is_empty(nodata, count, glowing, counting_run, tmp_path):
    pixels = glowing((40, 50), np.zeros((0, 2))) * (nodata is None)
    image = tiny.write_raster(tmp_path / "f.tif", pixels, nodata=nodata)
    (summary,) = agriuq.predict(counting_run, image, tmp_path)
    crs, places, columns = read_points(tmp_path / "f_points.gpkg")
    assert (summary["count"], crs, len(places)) == ({"plant": count}, "EPSG:32632", 0)
    assert list(columns) == ["class", "probability", "deviation", "x", "y"]


def test_points_lie_where_a_gis_shows_a_photo_or_control_points(glowing, counting_run, tmp_path):
    pixels = glowing((60, 80), np.array([(50, 20)]))
    known = [GroundControlPoint(r, c, 5e5 + r, 5e6 + c) for r, c in [(0, 0), (0, 50), (40, 0)]]
    placed = tiny.write_raster(tmp_path / "placed.tif", pixels, transform=None, gcps=known)
    agriuq.predict(counting_run, [tiny.save(tmp_path / "photo.png", pixels), placed], tmp_path)
    for stem, crs, place in (
        ("photo", None, (50, -20)),
        ("placed", "EPSG:32632", (5e5 + 20, 5e6 + 50)),
    ):
        found_crs, (found,), _ = read_points(tmp_path / f"{stem}_points.gpkg")
        assert found_crs == crs and found == pytest.approx(place, abs=0.3)
    lone = tiny.write_raster(tmp_path / "lone.tif", pixels, transform=None, gcps=known[:1])
    with pytest.raises(agriuq.UserError, match=r"lone\.tif cannot place its plants"):
        agriuq.predict(counting_run, lone, tmp_path)


def test_a_resumed_job_has_the_same_plants(glowing, counting_run, tmp_path, monkeypatch):
    plants = np.array([(20, 256), (20, 1024), (20, 1070)])
    image = tiny.write_raster(tmp_path / "f.tif", glowing((1100, 40), plants))
    command = "predict", counting_run, image, "--out", tmp_path / "o"
    interrupt(command, monkeypatch)
    assert not list(tmp_path.glob("o/f_*"))
    assert "going on from" in tiny.cli(*command).err
    assert_same_plants(tmp_path / "o/f_points.gpkg", plants, within=0.3)


@pytest.fixture
def mapped(glowing, counting_run, tmp_path):
    """A command that has mapped one plant, and its layer."""
    image = tiny.save(tmp_path / "f.png", glowing((60, 80), np.array([(50, 20)])))
    tiny.cli(*(command := ("predict", counting_run, image, "--out", tmp_path)))
    return command, tmp_path / "f_points.gpkg"


def test_points_are_reused_made_again_and_replaced_like_the_maps(mapped, run):
    command, layer = mapped
    assert "Reusing" in tiny.cli(*command).err
    layer.unlink()
    assert "Reusing" not in tiny.cli(*command).err and layer.exists()
    assert "Reusing" not in tiny.cli(*command, "--compact").err
    tiny.cli("predict", run, *command[2:])
    assert not layer.exists() and not list(layer.parent.glob("f_centres*"))


@pytest.mark.parametrize(
    "change",
    [
        lambda file: gis.sql(file, "DELETE FROM points"),
        lambda file: gis.sql(file, "ALTER TABLE points ADD remark TEXT"),
        gis.add_style,
        lambda file: file.write_text("another file of that name"),
    ],
)
def test_points_that_a_user_has_changed_are_never_lost(change, mapped, run):
    command, layer = mapped
    change(layer)
    content = layer.read_bytes()
    assert "Reusing" in tiny.cli(*command).err
    assert (
        "f_points.gpkg is not as agriuq wrote it" in tiny.cli(*command, "--compact", expect=2).err
    )
    tiny.cli("predict", run, *command[2:])
    assert layer.read_bytes() == content


def test_points_that_a_gis_opens_during_the_job_stay_and_so_do_the_blocks(mapped, monkeypatch):
    command, layer = mapped
    monkeypatch.setattr(mapper, "_SMALLEST_TO_KEEP", 0)
    monkeypatch.setattr(mapper, "require_own_points", lambda *_: None)
    with gis.held_open(layer) as editor:
        editor.run("UPDATE points SET class = 'mine'")
        said = tiny.cli(*command, "--compact", expect=2).err
    assert "open in another program" in said and "The finished blocks stay" in said
    assert gis.sql(layer, "SELECT class FROM points") == [("mine",)]


def test_the_summary_of_an_earlier_release_is_still_valid(run, data, tmp_path):
    command = "predict", run, next(data.glob("images/test/*")), "--out", tmp_path
    tiny.cli(*command)
    (file,) = tmp_path.glob("*_summary.json")
    file.write_text(json.dumps({k: v for k, v in tiny.read_json(file).items() if "count" not in k}))
    assert "Reusing" in tiny.cli(*command).err


def test_a_run_from_clicks_counts_a_stand_and_reports_no_cover(counting_run, tmp_path):
    run = shutil.copytree(counting_run, tmp_path / "run")
    pixels, plants = clicks.draw_stand(96, 144, seed=500)
    command = "predict", run, tiny.save(tmp_path / "f.png", pixels), "--out", tmp_path
    said = tiny.cli(*command).out
    assert said.endswith(f"f_*: counted: plant {len(plants)}\n")
    assert_same_plants(tmp_path / "f_points.gpkg", plants, within=3)
    preview = np.array(Image.open(tmp_path / "f_preview.png"))
    colour = tiny.read_json(run / "agriuq.json")["classes"][1]["colour"]
    assert scipy.ndimage.label((preview[40:] == colour).all(2))[1] == len(plants)

    tiny.cli("calibrate", run)
    said = tiny.cli(*command).out
    summary = tiny.read_json(tmp_path / "f_summary.json")
    low, count, high = (summary[f"count{end}"]["plant"] for end in ("_low", "", "_high"))
    assert low <= count == len(plants) <= high < low + 8
    assert f"plant {count} ({low} to {high})" in said and "contain the true count." in said
    assert (summary["cover"], summary["cover_low"], summary["level"]) == ({}, None, 0.9)
    assert "plant: centres" in (info := tiny.cli("info", run).out) and "no cover" in info


@pytest.mark.slow
def test_a_cluster_finds_the_same_plants(counting_run, tmp_path):
    from distributed import LocalCluster

    image = tiny.write_raster(tmp_path / "f.tif", clicks.draw_stand(600, 96, seed=1)[0])
    (alone,) = agriuq.predict(counting_run, image, tmp_path / "alone")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster:
        address = cluster.scheduler_address
        (shared,) = agriuq.predict(counting_run, image, tmp_path / "shared", scheduler=address)
    assert shared["count"] == alone["count"] and alone["count"]["plant"] > 30
    columns = read_points(tmp_path / "alone/f_points.gpkg")[2]
    expected = np.column_stack([columns["x"], columns["y"]])
    assert_same_plants(tmp_path / "shared/f_points.gpkg", expected, within=0.05)
