"""Which run finishing trains, and where a project keeps its runs."""

import shlex
import shutil
import threading
import time
from dataclasses import replace

import pytest
import yaml

from agriuq import UserError
from agriuq.config.projects import CONFIG
from agriuq.demo.field import draw_field
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.labelling.commands import Command, FolderStep, JobPlan
from agriuq.labelling.finishing import FinishPlan
from agriuq.labelling.jobs.execution import Job
from agriuq.run.data import reconfigure
from agriuq.run.saved_run import Run
from tests import tiny
from tests.labelling.fields import IMAGE, TRUTH, places
from tests.labelling.projects import open_project, stroke

QUICK = "model.architecture=test_efficientnet method.members=2 train.steps=4 train.crop=48"
SMALL = slice(300), slice(300)


def finish(project, given_run=None, until=None, as_typed=False):
    """Take the plan's steps, and return the commands' names and the folders that are moved."""
    plan, taken = FinishPlan.of(project, given_run), []
    with pytest.MonkeyPatch.context() as patch:

        def run_command(job, command):
            if command.name == until:
                return False
            if as_typed:
                tiny.cli(*shlex.split(command.line)[1:])
            else:
                command.call(lambda _: None)
            return True

        patch.setattr(Job, "_run_command", run_command)
        job = Job(plan)
        assert job.run() != "failed", job.record.log
    for step in plan.steps:
        is_move = isinstance(step, FolderStep)
        taken.append(f"{step.source.name} to {step.target.name}" if is_move else step.name)
    return taken


def weights(run):
    return Run.open(run).files


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    trial = tmp_path_factory.mktemp("trial")
    mosaic = tiny.write_raster(trial / "field.tif", IMAGE[SMALL])
    project = open_project(mosaic, trial / "project", *QUICK.split(), "predict.tile=128")
    for window in project.windows[:3]:
        project.change_window(replace(window, checked=True), TRUTH[window.window.slices].clip(0, 1))
    project.paint(stroke(project, [(0, 0), (300, 300)]))
    assert finish(project) == ["train", "calibrate", "predict"]
    return trial


@pytest.fixture
def copy(finished, tmp_path):
    trial = shutil.copytree(finished, tmp_path / "trial")
    return open_project(trial / "field.tif", trial / "project")


def is_up_to_date(project):
    return not any(isinstance(step, FolderStep) for step in FinishPlan.of(project, None).steps)


def test_a_copy_uses_its_own_files_and_does_not_train_again(finished, tmp_path):
    trial = shutil.copytree(finished, tmp_path / "trial")
    data = reconfigure(Run.open(trial / "project/run")).data
    assert (data.root, data.images) == (str(trial / "project"), str(trial / "field.tif"))
    project = open_project(trial / "field.tif", trial / "project")
    window = project.windows[3]
    project.change_window(replace(window, checked=True), TRUTH[window.window.slices].clip(0, 1))
    assert finish(project) == ["train", "calibrate", "predict"]
    run = Run.open(trial / "project/run")
    assert run.files == weights(finished / "project/run") and run.manifest.calibration.images == 4


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_copy_keeps_its_maps_under_their_names(finished, is_opened, tmp_path):
    trial = shutil.copytree(finished, tmp_path / "trial")
    folder, mosaic = trial / "project", trial / "field.tif"
    if is_opened:
        assert "finished" in ProjectMaps(open_project(mosaic, folder), None).versions
    options = "--grid=1", "--level=0.5", "--out", folder / "maps"
    assert "Reusing" in tiny.cli("plots", folder / "run", mosaic, *options).err
    assert [file.name for file in folder.glob("maps/*_plots.csv")] == ["field_plots.csv"]


def test_run_is_the_latest_and_earlier_ones_are_kept(copy, finished):
    folder, first = copy.folder, weights(finished / "project/run")
    copy.paint(stroke(copy, [(0, 300), (300, 0)], "soil"))
    assert ["mv", str(folder / "run"), str(folder / "run_1")] in map(
        shlex.split, FinishPlan.of(copy, None).lines
    )
    finish(copy, until="calibrate")
    assert weights(folder / "run") == first != (second := weights(folder / "run_next"))
    steps = finish(copy, as_typed=True)
    assert steps == ["train", "calibrate", "run to run_1", "run_next to run", "predict"]
    assert (weights(folder / "run_1"), weights(folder / "run")) == (first, second)
    mosaic, maps = copy.field.images[0].path, folder / "maps"
    options = "--grid=1", "--level=0.5", "--out", maps
    assert "Reusing" in tiny.cli("plots", folder / "run", mosaic, *options).err


def test_any_stroke_or_key_asks_for_a_new_run(copy):
    blocks = Run.open(copy.folder / "run").manifest.splits["train"]
    learnt = [block.window for block in copy.field.blocks if block.name in blocks]
    soil = next(
        (x, y)
        for x, y in places(0, 50, TRUTH[SMALL])
        if any(w.left + 3 < x < w.right - 3 and w.top + 3 < y < w.bottom - 3 for w in learnt)
    )
    assert is_up_to_date(copy)
    copy.paint(stroke(copy, [soil], "soil", 1))
    assert not is_up_to_date(copy)
    copy.history.undo()
    assert is_up_to_date(copy)
    settings = yaml.safe_load((copy.folder / "config.yaml").read_text())
    del settings["train"]["steps"]
    (copy.folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    assert not is_up_to_date(copy)


def test_a_given_run_is_copied_once_and_then_follows_its_project(finished, tmp_path):
    image, truth = draw_field(300, 300, 3)
    mosaic, given = tiny.write_raster(tmp_path / "a/june.tif", image), finished / "project/run"
    project = open_project(mosaic, tmp_path / "a/project")
    for window in project.windows[:2]:
        project.change_window(replace(window, checked=True), truth[window.window.slices].clip(0, 1))
    assert finish(project, given, as_typed=True) == ["run to run", "calibrate", "predict"]
    assert len(FinishPlan.of(project, given).steps) == 2
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert "from 2 images" in tiny.cli("calibrate", moved / "project/run").out


def test_the_latest_of_a_released_projects_runs_becomes_run(copy):
    folder = copy.folder
    for name in ("run_2", "run_10"):
        (shutil.copytree(folder / "run", folder / name) / name).touch()
    (folder / "run_11/.unfinished").mkdir(parents=True)
    (folder / ".cache").mkdir(exist_ok=True)
    (folder / ".cache/runs.json").write_text("{}")
    for _ in range(2):
        open_project(copy.field.images[0].path, folder)
        marks = sorted(str(path.relative_to(folder)) for path in folder.glob("run*/run_*"))
        assert marks == ["run/run_10", "run_10/run_10", "run_2/run_2"] and weights(folder / "run_1")


def test_a_project_without_a_record_knows_its_flight_by_its_run(copy):
    mosaic, record = copy.field.images[0].path, copy.folder / "windows.flight.json"
    record.unlink()
    open_project(mosaic, copy.folder)
    record.unlink()
    tiny.write_raster(mosaic, draw_field(300, 300, 3)[0])
    with pytest.raises(UserError, match="labels of another flight"):
        open_project(mosaic, copy.folder)


def test_a_commands_process_sends_its_error_and_ends_the_finishing(tmp_path):
    folder, missing = tmp_path / "folder", Command("train", [tmp_path / "gone"], {"out": tmp_path})
    folder.mkdir()
    job = Job(JobPlan([missing, FolderStep(folder, tmp_path / "moved")]))
    assert (job.run(), job.record.step) == ("failed", 0) and folder.exists()
    assert job.record.error.startswith(f"There is no config file {tmp_path / 'gone'}.")


@pytest.mark.slow
def test_a_training_reports_its_progress_until_it_is_stopped(copy):
    options = {"out": copy.folder / "long", "overrides": {"train.steps": 100_000}}
    job, outcomes = Job(JobPlan([Command("train", [copy.folder / CONFIG], options)])), []
    thread = threading.Thread(target=lambda: outcomes.append(job.run()))
    thread.start()
    while not outcomes and not job.status.startswith("Training"):
        time.sleep(0.1)
    job.stop()
    thread.join(60)
    assert job.status.startswith("Training") and 0 < job.share < 0.1, job.record.log
    assert outcomes == ["stopped"] and any("100" in line for line in job.record.log)
