"""From a project's clicks to a run, and count windows on the command line."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
import yaml

from agriuq.config.parsing import read_config, validate
from agriuq.datasets.check.checks import divide_dataset, read_dataset
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.weak.blocks import find_images
from agriuq.datasets.weak.clicks import positions
from agriuq.datasets.weak.windows import list_windows, read_window_dots
from agriuq.hardware import choose_hardware
from agriuq.labelling.edits import make_edit
from agriuq.labelling.window_files import window_files
from agriuq.methods.defaults import resolve
from agriuq.run.saved_run import Run
from agriuq.training.propagation.pseudo_labels import propagate_strokes
from tests import tiny
from tests.labelling.fields import on_ground, write_vectors
from tests.labelling.projects import clicks, open_project, stroke
from tests.labelling.test_clicks import (
    IMAGE,
    PLANTS,
    check_count_window,
    count_square,
    learnt_points,
    name,
    plants_in,
    same_points,
)
from tests.labelling.test_finishing import finish

pytestmark = pytest.mark.usefixtures("few_sampled_blocks")
QUICK = "model.architecture=test_efficientnet method.members=2 train.steps=4 predict.tile=256"


@pytest.fixture
def mosaic(tmp_path):
    return tiny.write_raster(tmp_path / "field.tif", IMAGE[:720, :720])


@pytest.mark.parametrize("has_draft", [True, False])
@pytest.mark.slow
def test_clicks_alone_finish_and_a_further_click_trains_again(mosaic, tmp_path, has_draft):
    project = open_project(mosaic, tmp_path / "project", *QUICK.split(), "data.block=58")
    if not has_draft:
        project = open_project(mosaic, project.folder, "data.draft=null")
    square = count_square(project)
    for number in (1, 2, 3):
        check_count_window(project, number)
    assert finish(project) == ["train", "calibrate", "predict"]
    manifest = Run.open(project.folder / "run").manifest
    assert manifest.has_cover == has_draft and [each.label for each in manifest.centres] == [1]
    assert {"data.scale", "train.crop", "train.centres"} <= set(manifest.plan)
    assert (project.folder / "maps" / "field_points.gpkg").exists()

    def trains_anew():
        return "run_next to run" in finish(project, until="train")

    check_count_window(project, 4)
    clicks(project).add_plant(name(project), square.left - 1, square.top - 1, 1)
    assert not trains_anew()
    clicks(project).remove_plant(name(project), *plants_in(square)[0], 1)
    assert trains_anew()


@pytest.mark.slow
def test_pseudo_labels_keep_the_clicks(mosaic, tmp_path):
    project = open_project(mosaic, tmp_path / "project", *QUICK.split(), "data.draft=null")
    square = count_square(project, 70)
    x, y = plants_in(square)[0]
    project.paint(stroke(project, [(x, y)]))
    project.paint(stroke(project, [(x, y + 24)], "soil"))
    config, kept = resolve(read_config(project.folder / "config.yaml")), []
    report = read_dataset(config, divide_dataset(config))
    report = propagate_strokes(
        report, config, choose_hardware("cpu"), lambda _, example: kept.append(example)
    )
    spread = replace(report.dataset, splits=report.splits)
    assert same_points(learnt_points(spread), plants_in(square))
    assert sum(example.counted_area.sum() for example in kept) == square.area


def test_a_layer_of_points_lies_over_a_draft_inside_its_counted_areas(mosaic, tmp_path):
    box = shapely.box(100, 100, 300, 250)
    points = PLANTS[(PLANTS < 400).all(1)]
    write_vectors(tmp_path / "stand.gpkg", on_ground(shapely.points(points)), layer="stand")
    write_vectors(tmp_path / "stand.gpkg", on_ground([box]), layer="counted_areas")
    data = {"format": "geo", "root": str(tmp_path), "draft": "exg", "points": "stand"}
    dataset = open_dataset(validate({"data": data}, "config").data)
    assert dataset.has_cover and dataset.clicked == [1]
    assert same_points(learnt_points(dataset), points[shapely.contains_xy(box, points)])
    assert "in no counted area, and are left out" in " ".join(dataset.notes)


@pytest.mark.slow
def test_count_windows_calibrate_an_old_run_on_a_new_flight(counting_run, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(counting_run, run)
    (tmp_path / "flight").mkdir()
    tiny.write_raster(tmp_path / "flight" / "field.tif", IMAGE)
    data = {"format": "geo", "root": str(tmp_path / "flight"), "draft": "exg"}
    config = tmp_path / "june.yaml"
    config.write_text(yaml.safe_dump({"data": data | {"ground_resolution": 0.01}}))
    printed = tiny.cli("windows", config, "--dots", "--count", 10, "--run", run).out
    assert "june_windows.counts.gpkg has 10 count windows" in printed

    data = validate(read_config(config), config).data
    windows = list_windows(tmp_path / "flight", data)
    dots = read_window_dots(tmp_path / "flight", data, windows)
    truth = [len(plants_in(window.window)) for window in windows]
    assert 18 <= np.mean(truth) <= 30
    assert np.abs(np.subtract([len(own) for own in dots.values()], truth)).mean() < 2
    drafted = positions(dot for own in dots.values() for dot in own)
    assert np.median(np.linalg.norm(drafted[:, None] - PLANTS, axis=2).min(1)) < 2

    path = tmp_path / "june_windows.gpkg"
    files = window_files(path, data, find_images(tmp_path / "flight", data))
    make_edit(tmp_path, files.dotting({replace(w, checked=True): [] for w in windows}))
    command = shlex.split(printed.splitlines()[-1])[1:]
    assert "10 are still the model's draft" in tiny.cli(*command, expect=2).err
    make_edit(tmp_path, files.dotting({}, [own[0] for own in dots.values()][:2]))
    tiny.cli(*command)
    assert list(Run.open(run).manifest.calibration.centre_thresholds) == [1]


@pytest.mark.slow
def test_count_windows_alone_calibrate_a_copy_of_the_given_run(counting_run, mosaic, tmp_path):
    classes = f"data.classes=[{', '.join(Run.open(counting_run).class_names)}]"
    project = open_project(mosaic, tmp_path / "project", classes, "data.block=58")
    clicks(project).add_count_windows(10, density=len(PLANTS) / IMAGE[..., 0].size)
    for window in project.count_windows:
        check_count_window(project, window.number)
    assert finish(project, counting_run)[1:] == ["calibrate", "predict"]
    assert Run.open(counting_run).manifest.calibration is None
    summary = json.loads((project.folder / "maps" / "field_summary.json").read_text())
    truth = (PLANTS < 720).all(1).sum()
    assert 0.9 * truth < summary["count_low"]["plant"] <= truth
    assert truth <= summary["count_high"]["plant"] < 1.1 * truth
    assert list(Run.open(project.folder / "run").manifest.calibration.centre_thresholds) == [1]
