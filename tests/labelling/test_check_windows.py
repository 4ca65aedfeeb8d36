"""`agriuq windows`, and what its windows do for training, calibrating and scoring."""

import json
import shlex
import shutil
from itertools import combinations

import numpy as np
import pyogrio.raw
import pytest
import rasterio.features
import shapely
import shapely.geometry
import yaml
from scipy import stats

import agriuq
from agriuq.config.parsing import read_config, validate
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.windows import list_windows, read_windows
from agriuq.demo.field import CLASSES, draw_field
from agriuq.labelling.check_windows import place_windows
from tests import tiny
from tests.labelling.fields import (
    IMAGE,
    TRUTH,
    shorten,
    write_mosaic,
    write_strokes,
    write_vectors,
)


def data_of(config):
    return validate(read_config(config), config).data


def windows_of(config):
    data = data_of(config)
    return list_windows(tiny.ROOT / data.root, data)


def correct(file, checked, truth=TRUTH):
    """Edit the file as a GIS would: put the true polygons in, and set the column `checked`."""
    meta, _, wkb, values = pyogrio.raw.read(file, "check_windows")
    columns = dict(zip(meta["fields"], map(list, values), strict=True)) | {"checked": checked}
    write_vectors(file, shapely.from_wkb(wkb), layer="check_windows", **columns)
    traced = list(rasterio.features.shapes(truth, truth > 0, transform=tiny.PLACE["transform"]))
    polygons = [shapely.geometry.shape(shape) for shape, _ in traced]
    write_vectors(file, polygons, layer="window_labels", name=[CLASSES[int(v)] for _, v in traced])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on strokes, whose twelve windows were placed after it was trained."""
    folder = tmp_path_factory.mktemp("strokes")
    write_strokes(write_mosaic(folder).with_name("strokes.gpkg"))
    tiny.cli("init", folder, "--draft", "--out", folder / "a.yaml")
    agriuq.train(shorten(folder / "a.yaml", steps=30), folder / "run")
    tiny.cli("windows", folder / "a.yaml", "--count", 12)
    return folder


@pytest.fixture
def moved(trained, tmp_path):
    """A copy of that project, and the options that lead its run to it."""
    copy = shutil.copytree(trained, tmp_path / "copy")
    config = copy / "a.yaml"
    config.write_text(config.read_text().replace(str(trained), str(copy)))
    return copy, ["--set", f"data.root={copy}"]


def test_windows_are_drafted_apart_from_each_other_and_from_all_that_was_learnt(trained):
    windows = windows_of(trained / "a.yaml")
    assert [w.number for w in windows] == list(range(1, 13))
    assert not any(w.checked for w in windows)
    assert not any(a.window.intersects(b.window) for a, b in combinations(windows, 2))
    learnt = tiny.read_json(trained / "run/agriuq.json")["splits"]
    assert list(learnt) == ["train"]
    assert not {f"field.tif x{w.window.left} y{w.window.top}" for w in windows} & {*learnt["train"]}
    drafts = read_windows(trained, data_of(trained / "a.yaml"), windows).samples
    assert np.mean([(s.read_labels() == TRUTH[s.window.slices]).mean() for s in drafts]) > 0.93
    meta, _, _, values = pyogrio.raw.read(trained / "a_windows.gpkg", "window_labels")
    assert set(values[list(meta["fields"]).index("source")]) == {"model-labelled"}
    assert "None of the 12 check windows" in tiny.cli("calibrate", trained / "run", expect=2).err
    again = "--out", trained.with_suffix(".yaml"), "--set", "data.images=field.tif"
    assert "36 strokes" in tiny.cli("init", trained, *again).out


def test_every_block_is_as_likely_to_become_a_window(trained):
    config, chosen = data_of(trained / "a.yaml"), []
    for seed in range(40):
        field = WeakField.open(
            trained, config.model_copy(update={"split_seed": seed, "block": 175})
        )
        chosen += [w.window for w in place_windows(field.images, field.blocks, [], [], 4)]
    counts = [chosen.count(block.window) for block in field.blocks]
    assert len(counts) == 16 and sum(counts) == 160 and stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("yes", "no"), [(True, False), (1, 0), ("Yes", ""), ("x", "FALSE")])
def test_only_checked_windows_score_a_run(moved, yes, no):
    folder, _ = moved
    correct(folder / "a_windows.gpkg", [yes] * 10 + [no] * 2)
    metrics = agriuq.evaluate(folder / "run", overrides={"data.root": folder})
    predictor = agriuq.load(folder / "run")
    cuts = [window.window.slices for window in windows_of(folder / "a.yaml")[:10]]
    right = np.concatenate(
        [(predictor.predict(IMAGE[c]).classes == TRUTH[c]).ravel() for c in cuts]
    )
    assert (metrics["images"], metrics["pixels"]) == (10, right.size)
    assert metrics["accuracy"] == pytest.approx(right.mean(), abs=1e-3)


def test_checked_windows_calibrate_and_survive_more_windows(moved):
    folder, there = moved
    correct(folder / "a_windows.gpkg", [True] * 2 + [False] + [True] * 9)
    before = windows_of(folder / "a.yaml")
    assert "3 are new" in tiny.cli("windows", folder / "a.yaml", "--count", 15).out
    assert windows_of(folder / "a.yaml")[:12] == before
    kept = read_windows(folder, data_of(folder / "a.yaml"), before).samples
    assert all((s.read_labels() == TRUTH[s.window.slices]).all() for s in kept)
    assert "plots has enough" in tiny.cli("check", folder / "a.yaml").out
    result = tiny.cli("calibrate", folder / "run", *there)
    assert "from 11 images" in result.out and "windows 3 were passed over" in result.err
    (summary,) = agriuq.predict(folder / "run", folder / "field.tif", folder / "maps")
    assert summary["cover_low"]["crop"] < (TRUTH == 1).mean() < summary["cover_high"]["crop"]
    # With 11 windows the worst one sets the margin, and a whole field's is about that or less.
    (classes,) = tiny.read_raster(folder / "maps/field_classes.tif")
    errors = [
        np.mean(classes[w.window.slices] == 1) - np.mean(TRUTH[w.window.slices] == 1)
        for w in before
    ]
    margin = (summary["cover_high"]["crop"] - summary["cover_low"]["crop"]) / 2
    assert margin < 1.5 * np.abs(errors).max()


def test_a_word_that_is_neither_yes_nor_no_is_refused(moved):
    folder, there = moved
    correct(folder / "a_windows.gpkg", ["later"] * 12)
    assert (
        "later in the column checked" in tiny.cli("calibrate", folder / "run", *there, expect=2).err
    )


def test_strokes_in_a_window_are_not_learnt(moved):
    folder, _ = moved
    window = windows_of(folder / "a.yaml")[0].window
    write_strokes(folder / "strokes.gpkg", each=200)
    dataset = open_dataset(data_of(folder / "a.yaml"))
    assert not any(sample.window.intersects(window) for sample in dataset.samples)
    assert "check windows, and are left out" in dataset.notes[0]


def test_windows_calibrate_an_old_run_on_a_new_flight_and_on_no_other(run, trained, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    image, truth = draw_field(500, 500, 9)
    mosaic = tiny.write_raster(tmp_path / "june/field.tif", image)
    tiny.cli("init", mosaic, "--draft", "--out", tmp_path / "june.yaml")
    told = tiny.cli("windows", tmp_path / "june.yaml", "--count", 9, "--run", old).out
    correct(tmp_path / "june_windows.gpkg", [True] * 9, truth)
    _, *command = shlex.split(told.splitlines()[-1])
    assert "from 9 images" in tiny.cli(*command).out
    other = f"data.images={trained / 'field.tif'}"
    assert "is not the image that" in tiny.cli(*command, "--set", other, expect=2).err


def test_a_fully_labelled_orthomosaic_gains_the_key_and_keeps_its_training_blocks(tmp_path):
    folder, config = write_mosaic(tmp_path / "field").parent, tmp_path / "a.yaml"
    traced = list(rasterio.features.shapes(TRUTH, TRUTH > 0, transform=tiny.PLACE["transform"]))
    polygons = [shapely.geometry.shape(shape) for shape, _ in traced]
    write_vectors(folder / "labels.gpkg", polygons, name=[CLASSES[int(v)] for _, v in traced])
    tiny.cli("init", folder, "--out", config)
    config.write_text(config.read_text() + "model: {family: lite, weights: null}\n")
    lines, blocks = config.read_text().splitlines(), len(open_dataset(data_of(config)).samples)
    assert "data.windows=" in tiny.cli("windows", config, "--count", 5).out
    assert [line for line in config.read_text().splitlines() if "windows" not in line] == lines
    assert yaml.safe_load(config.read_text())["data"]["windows"].endswith("a_windows.gpkg")
    assert blocks - 5 <= len(open_dataset(data_of(config)).samples) < blocks


def test_windows_on_photos_are_labelme_files(tmp_path):
    photos, config = tmp_path / "photos", tmp_path / "photos/a.yaml"
    for seed in range(5):
        tiny.save(photos / f"{seed}.png", draw_field(120, 180, seed)[0])
    tiny.cli("init", photos, "--draft", "--out", config)
    tiny.cli("windows", config, "--count", 4)
    files = sorted((photos / "a_windows").glob("*.json"))
    assert len(files) == 4
    for file, window in zip(files[:3], windows_of(config), strict=False):
        content = json.loads(file.read_text())
        assert content["flags"] == {"checked": False, "model-labelled": True}
        cut = np.asarray(tiny.Image.open(file.with_name(content["imagePath"])))[..., :3]
        assert (cut == draw_field(120, 180, int(window.image[0]))[0][window.window.slices]).all()
        plant = {"label": "plant", "shape_type": "polygon", "points": [[0, 0], [20, 0], [0, 20]]}
        edited = {"flags": {"checked": True}, "shapes": [*content["shapes"], plant]}
        file.write_text(json.dumps(content | edited))
    run = agriuq.train(shorten(config), tmp_path / "run")
    learnt = tiny.read_json(run / "agriuq.json")["splits"]["train"]
    assert not any("window" in name for name in learnt)
    assert agriuq.calibrate(run)["images"] == 3
