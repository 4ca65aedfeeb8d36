"""That ticked check windows which nobody has corrected neither calibrate nor score a run."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pytest
import rasterio.features
import shapely
import shapely.geometry

import agriuq
from agriuq.calibration.uncorrected_windows import _Judge, uncorrected_cause
from agriuq.config.parsing import read_config, validate
from agriuq.datasets.weak.windows import list_windows
from agriuq.demo.field import draw_field
from agriuq.geo.grid import window_box
from tests import tiny
from tests.labelling.fields import TRUTH, on_ground, shorten, write_mosaic, write_vectors


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("draft")
    write_mosaic(folder)
    tiny.cli("init", folder, "--draft", "--out", folder / "a.yaml")
    agriuq.train(shorten(folder / "a.yaml", steps=30), folder / "run")
    return folder


@pytest.fixture
def place(trained, tmp_path):
    """A function that copies the project, and places and ticks ten windows in it."""

    def placed(*options, recorded=True):
        folder = shutil.copytree(trained, tmp_path / "copy")
        config = folder / "a.yaml"
        config.write_text(config.read_text().replace(str(trained), str(folder)))
        tiny.cli("windows", config, "--count", 10, *options)
        file = folder / "a_windows.gpkg"
        meta, _, wkb, values = pyogrio.raw.read(file, "check_windows")
        columns = dict(zip(meta["fields"], map(list, values), strict=True))
        if not recorded:
            columns.pop("draft_digest", None)
        columns["checked"] = [True] * 10
        write_vectors(file, shapely.from_wkb(wkb), layer="check_windows", **columns)
        return folder

    return placed


def relabel(folder, corrected, emptied=0):
    """Put the true plants into the first windows, and empty the next ones."""
    file = folder / "a_windows.gpkg"
    windows = list_windows(folder, validate(read_config(folder / "a.yaml"), "").data)
    boxes = on_ground([window_box(window.window) for window in windows])
    drafts = shapely.from_wkb(pyogrio.raw.read(file, "window_labels")[2])
    kept = drafts[shapely.intersects(drafts, shapely.union_all(boxes[corrected + emptied :]))]
    kept = kept[~shapely.within(kept, shapely.union_all(boxes[: corrected + emptied]).buffer(1e-4))]
    chosen = np.zeros(TRUTH.shape, bool)
    for window in windows[:corrected]:
        chosen[window.window.slices] = True
    traced = rasterio.features.shapes(
        TRUTH, chosen & (TRUTH > 0), transform=tiny.PLACE["transform"]
    )
    polygons = [*kept, *(shapely.geometry.shape(shape) for shape, _ in traced)]
    if polygons:
        write_vectors(file, polygons, layer="window_labels", name=["plant"] * len(polygons))
    else:
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("DELETE FROM window_labels")


def command(name, folder, expect=0):
    out = ("--out", folder / "scores") if name != "calibrate" else ()
    return tiny.cli(name, folder / "run", "--set", f"data.root={folder}", *out, expect=expect)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("drafter", ["colour", "run"])
def test_untouched_drafts_are_refused(place, trained, drafter, recorded):
    folder = place(*(("--run", trained / "run") if drafter == "run" else ()), recorded=recorded)
    for name in ("calibrate", "evaluate", "robustness"):
        said = command(name, folder, expect=2).err
        assert "a_windows.gpkg: Of the 10 windows" in said and "draft, untouched" in said
    assert tiny.read_json(folder / "run/agriuq.json")["calibration"] is None


@pytest.mark.parametrize("is_blind", [False, True])
def test_empty_windows_are_refused_even_if_the_run_sees_no_plants(place, is_blind, monkeypatch):
    folder = place()
    relabel(folder, 0, 10)
    if is_blind:
        monkeypatch.setattr(_Judge, "_predict", lambda _, sample: 0 * sample.read_labels())
    for name in ("calibrate", "evaluate"):
        assert "10 are empty, although plants show" in command(name, folder, expect=2).err


@pytest.mark.parametrize("recorded", [True, False])
def test_some_uncorrected_windows_are_accepted_and_nearly_all_are_not(place, recorded):
    folder = place(recorded=recorded)
    relabel(folder, 1, 2)
    said = command("calibrate", folder, expect=2).err
    assert "7 are still the model's draft, untouched, and 2 are empty" in said
    relabel(folder, 6, 2)
    assert "from 10 images" in command("calibrate", folder).out


def test_a_bare_field_is_scored(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    config = folder / "a.yaml"
    config.write_text(config.read_text().replace(str(trained), str(folder)))
    image = draw_field(640, 700, 7)[0]
    soil = image[TRUTH == 0]
    soil = soil[soil[:, 0] > soil[:, 1] + 15]
    image[TRUTH > 0] = image[TRUTH == 0] = np.median(soil, axis=0)
    tiny.write_raster(
        folder / "field.tif",
        image + np.random.default_rng(0).integers(0, 9, (640, 700, 1), np.uint8),
    )
    tiny.cli("windows", config, "--count", 10)
    meta, _, wkb, values = pyogrio.raw.read(folder / "a_windows.gpkg", "check_windows")
    columns = dict(zip(meta["fields"], map(list, values), strict=True)) | {"checked": [True] * 10}
    write_vectors(
        folder / "a_windows.gpkg", shapely.from_wkb(wkb), layer="check_windows", **columns
    )
    assert agriuq.evaluate(folder / "run", overrides={"data.root": folder})["accuracy"] == 1


@pytest.mark.parametrize("recorded", [True, False])
def test_windows_that_were_only_ticked_in_labelme_are_refused(tmp_path, recorded):
    photos, config = tmp_path / "photos", tmp_path / "photos/a.yaml"
    for seed in range(5):
        tiny.save(photos / f"{seed}.png", draw_field(120, 180, seed)[0])
    tiny.cli("init", photos, "--draft", "--out", config)
    tiny.cli("windows", config, "--count", 4)
    for file in (photos / "a_windows").glob("window_*.json"):
        content = json.loads(file.read_text()) | {"flags": {"checked": True}}
        for value in content.values():
            if isinstance(value, dict) and not recorded:
                value.pop("draft_digest", None)
        file.write_text(json.dumps(content))
    run = agriuq.train(shorten(config), tmp_path / "run")
    assert "are still the model's draft" in tiny.cli("calibrate", run, expect=2).err


@pytest.mark.parametrize(
    ("states", "is_refused"),
    [
        ({"bare": 30}, False),
        ({"bare": 27, "empty": 3}, False),
        ({"bare": 27, "untouched": 3}, True),
        ({"bare": 24, "corrected": 3, "untouched": 3}, False),
        ({"corrected": 4, "untouched": 26}, False),
        ({"corrected": 3, "untouched": 27}, True),
        ({"corrected": 7, "untouched": 1, "empty": 22}, True),
    ],
)
def test_the_share_of_uncorrected_windows_decides(states, is_refused):
    assert bool(uncorrected_cause(states)) == is_refused


def test_a_project_without_checked_windows_has_none_that_are_uncorrected():
    assert uncorrected_cause({}) is None
