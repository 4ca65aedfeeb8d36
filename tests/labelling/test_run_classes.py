"""The classes of a given run and of finished maps, after those of the project have changed."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from agriuq import UserError
from agriuq.config.parsing import read_config
from agriuq.demo.field import draw_field
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import project_settings
from agriuq.labelling.run_classes import require_known_classes, run_misfit, run_to_copy
from agriuq.run.saved_run import Run
from agriuq.training.resuming import compare_training
from tests import tiny
from tests.labelling.projects import classes, open_project, reopened

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """A released project with a run and maps of soil, crop and weed."""
    monkeypatch.chdir(shutil.copytree(STORED / "format_1", tmp_path / "trial"))
    return Project(Path("project"), project_settings(Path("data/field.tif"), Path("project"), []))


def test_finished_maps_are_shown_under_what_their_classes_have_become(finished):
    image = finished.field.images[0]

    def shown():
        maps = ProjectMaps(finished, None)
        return maps.classes("finished", image, image.whole) if "finished" in maps.versions else None

    first = shown()
    assert set(first.flat) == {0, 1, 2}
    for index, name in ((1, "maize"), (2, "crop"), (1, "weed")):
        classes(finished).name(index, name)
    assert (shown() == first).all()
    classes(finished).merge(1, 2)
    assert (shown() == first.clip(0, 1)).all()
    finished.history.undo()
    classes(finished).remove(2)
    classes(finished).name(2, "crop")
    assert shown() is None
    finished.history.undo()
    finished.history.undo()
    assert (shown() == first).all()


def test_a_stored_record_gives_the_crop_and_the_maps_classes(finished):
    for index, name in ((1, "grass"), (2, "maize")):
        classes(finished).name(index, name)
    shutil.copy(STORED / "classes.json", finished.folder)
    finished.refresh()
    assert finished.crop == 2
    assert ProjectMaps(finished, None).finished_labels("field.tif") == {
        "soil": 0,
        "crop": 1,
        "weed": 2,
    }


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_given_run_follows_a_renaming(is_recorded, tmp_path):
    trial = shutil.copytree(STORED / "format_1", tmp_path / "trial")
    run = Run.open(trial / "project/run")
    project = open_project(trial / "data/field.tif", trial / "new", "data.classes=[soil,crop,weed]")
    assert run_to_copy(project, run) == run.path
    with pytest.raises(InvalidEditError, match="Your run maps weed"):
        classes(project, run).merge(2, 1)
    classes(project, run).name(1, "maize")
    if not is_recorded:  # As an earlier release has left it.
        (project.folder / "classes.json").unlink()
    project = reopened(project)
    require_known_classes(project, run)
    copy = Run.open(run_to_copy(project, run))
    copy.verify()
    assert copy.class_names == list(copy.manifest.config.data.classes) == ["soil", "maize", "weed"]
    assert copy.files == run.files and Run.open(run.path) == run
    assert FinishPlan.of(project, run.path).steps[0].source == copy.path

    classes(project, run).name(3, "thistle")
    require_known_classes(project, run)
    with pytest.raises(UserError, match="does not know thistle"):
        run_to_copy(project, run)
    classes(project, run).remove(3)
    assert run_misfit(project, run) is None


def test_another_fields_run_maps_a_project_under_its_new_names(tmp_path, monkeypatch):
    monkeypatch.chdir(trial := shutil.copytree(STORED / "format_1", tmp_path / "trial"))
    manifest = tiny.read_json(file := trial / "project/run/agriuq.json")
    manifest["config"]["data"]["outline"] = "outline.gpkg"
    file.write_text(json.dumps(manifest))
    image, truth = draw_field(256, 256, 3)
    mosaic = tiny.write_raster(trial / "june.tif", image)
    project = open_project(mosaic, trial / "new", "data.classes=[soil,crop,weed]")
    for window in project.windows[:3]:
        project.change_window(replace(window, checked=True), truth[window.window.slices])
    classes(project, Run.open(file.parent)).name(1, "maize")
    copying, *commands = FinishPlan.of(project, file.parent).steps
    copying.take()
    for command in commands:
        tiny.cli(*shlex.split(command.line)[1:])
    assert Run.open(trial / "new/run").manifest.calibration.images == 3
    assert list(tiny.read_json(trial / "new/maps/june_summary.json")["cover"]) == project.names
    assert len(FinishPlan.of(project, file.parent).steps) == len(commands)


def test_a_run_with_its_classes_in_another_order_is_refused(tmp_path):
    mosaic = shutil.copy(STORED / "format_1/data/field.tif", tmp_path)
    project = open_project(Path(mosaic), tmp_path / "new", "data.classes=[soil,weed,crop]")
    with pytest.raises(UserError, match="has the classes soil, weed, crop"):
        require_known_classes(project, Run.open(STORED / "format_1/project/run"))


def test_a_colour_and_the_crop_ask_for_no_new_training(finished):
    def relation():
        return compare_training(read_config(finished.config_file), finished.folder / "run")

    assert relation() == "same"
    classes(finished).recolour(1, (1, 2, 3))
    classes(finished).choose_crop(2)
    assert relation() == "same"
    assert (
        "already finished"
        in tiny.cli("train", "project/config.yaml", "--out=project/run", "--resume").err
    )
    classes(finished).name(1, "maize")
    assert relation() == "other"
