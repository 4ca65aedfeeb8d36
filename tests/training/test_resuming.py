"""What keeps a run to the data that it began with, and to one command at a time."""

import shutil

import numpy as np
import pytest
from PIL import Image

import agriuq
from agriuq import UserError
from agriuq.datasets import splits
from agriuq.datasets.index import DatasetIndex, IndexEntry, SampleContent
from agriuq.demo.field import draw_field
from agriuq.locks import locked
from agriuq.run.data import read_index
from agriuq.run.saved_run import Run
from agriuq.training import loop
from agriuq.training.resuming import _changes
from agriuq.training.train import train
from tests import tiny

SIZE = 40, 48


def interrupt(config, out):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(loop, "penalty", lambda _: next(iter([])))
        train(config, out)


@pytest.fixture(scope="module")
def begun(models, tmp_path_factory):
    """A project with unsplit data, a finished run and an unfinished one."""
    folder = tmp_path_factory.mktemp("begun")
    tiny.write_dataset(folder / "data", {"": 10}, SIZE)
    config = tiny.config("data", models["vit"], "train.crop=42", "predict.tile=42")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train(config, folder / "finished")
        interrupt(config, folder / "unfinished")
    return folder, config


@pytest.fixture
def config(begun, tmp_path, monkeypatch):
    """The config of a copy of that project, in the current folder."""
    shutil.copytree(begun[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return begun[1]


def swap_classes(data):
    for mask in data.glob("masks/*"):
        tiny.save(mask, np.uint8([0, 2, 1])[np.array(Image.open(mask))])


CHANGES = {
    "other labels for": swap_classes,
    "other pixels in 004.png": lambda data: tiny.save(
        data / "images/004.png", draw_field(*SIZE, 99)[0]
    ),
    "added 011.png": lambda data: tiny.write_dataset(data, {"": 11}, SIZE),
    "removed 002.png": lambda data: [path.unlink() for path in data.glob("*/002.png")],
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_data_does_not_resume(change, config, tmp_path):
    CHANGES[change](tmp_path / "data")
    for state in ("finished", "unfinished"):
        with pytest.raises(UserError, match=f"other images or labels: {change}"):
            train(config, tmp_path / state, resume=True)
    if "other" not in change:
        tiny.drop_index(tmp_path / "finished")
        with pytest.raises(UserError, match=change):
            train(config, tmp_path / "finished", resume=True)


def test_renaming_and_saving_again_change_nothing(config, tmp_path):
    for path in tmp_path.glob("data/*/00[1-5].png"):
        tiny.save(path.with_name(f"z{path.stem}.tif"), np.array(Image.open(path)))
        path.unlink()
    whole, resumed = (train(config, tmp_path / n, resume=True) for n in ("finished", "unfinished"))
    assert (resumed.files, resumed.manifest.index) == (whole.files, whole.manifest.index)


def test_a_finished_run_whose_data_is_gone_is_returned_with_a_warning(config, tmp_path, caplog):
    shutil.rmtree(tmp_path / "data")
    assert train(config, tmp_path / "finished", resume=True).manifest.members
    assert "is not known" in caplog.text


def test_saved_splits_win_over_a_new_draw(config, tmp_path, monkeypatch):
    """As for runs without an index, whose splits were drawn in another way."""
    tiny.drop_index(tmp_path / "unfinished")
    monkeypatch.setattr(splits, "_VAL_FROM", 0.1)
    whole = Run.open(tmp_path / "finished")
    resumed = train(config, tmp_path / "unfinished", resume=True)
    assert (resumed.files, resumed.manifest.index) == (whole.files, whole.manifest.index)


def test_labelling_more_gives_more_to_calibrate_on(config, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"": 20}, SIZE)
    saved, run = Run.open(tmp_path / "finished").manifest.splits, tmp_path / "finished"
    val = agriuq.calibrate(run, overrides={"data.root": root})["images"]
    test = agriuq.evaluate(run, overrides={"data.root": root})["images"]
    assert val > len(saved["val"]) + 4 and val + test == 20 - len(saved["train"])


def test_a_student_inherits_its_teachers_splits_and_training_images(config, tmp_path):
    teacher = Run.open(tmp_path / "finished")
    root = tiny.write_dataset(tmp_path / "data", {"": 14}, SIZE)
    settings = "train.steps=1", "train.crop=42", "predict.tile=42", "data.train_images=2"
    flags = [f"--set={setting}" for setting in (*settings, f"data.root={root}")]
    for _ in range(2):
        tiny.cli("distill", teacher.path, "--out", tmp_path / "student", "--resume", *flags)
    student, saved = Run.open(tmp_path / "student"), teacher.manifest.splits
    assert {entry.name for entry in read_index(student).trained_on} == set(saved["train"])
    assert all(set(saved[n]) <= set(student.manifest.splits[n]) for n in ("val", "test"))
    assert sum(map(len, student.manifest.splits.values())) == 14 - len(saved["train"]) + 2


def test_a_second_train_into_one_folder_is_refused(config, tmp_path, monkeypatch):
    def second_command(_):
        with pytest.raises(UserError, match="Another agriuq command is writing"):
            train(config, tmp_path / "new", resume=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "penalty", second_command)
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "new")
    assert not list(tmp_path.glob("new/*.lock"))


@pytest.mark.parametrize("command", ["calibrate", "calibrate --undo", "bundle"])
def test_one_command_at_a_time_changes_a_run(command, config, tmp_path):
    with locked(tmp_path / "finished"):
        said = tiny.cli(*command.split(), tmp_path / "finished", expect=2).err
    assert "Another agriuq command" in said and "--out" not in said


@pytest.mark.parametrize(("then", "changes"), [("now", []), (None, []), ("before", ["a"])])
def test_other_instances_are_a_change_unless_they_were_not_measured(then, changes):
    def index(instances):
        content = SampleContent("pixels", "labels", "dense", b"", instances=instances)
        return DatasetIndex([IndexEntry("a", "train", "a", content)], seed=0)

    expected = [f"other single plants in {name}" for name in changes]
    assert list(_changes(index(then), index("now"), optional=())) == expected
