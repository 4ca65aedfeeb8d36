import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image

import agriuq
from agriuq.cli import app
from tests import tiny
from tests.datasets.layouts import write_bup20, write_growliflower


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "agriuq", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--resume" in result.stdout and "typer" in result.stderr and "torch" not in result.stderr


def test_help_groups_the_commands_and_cuts_no_description_short():
    shown = tiny.cli("--help").out
    assert shown.index("Train a model:") < shown.index("  calibrate ") < shown.index("Map a field:")
    for name, command in typer.main.get_command(app).commands.items():
        summary = command.help.split("\n\n")[0]
        assert "".join([name, *summary.split()]) in "".join(shown.split())


def test_every_public_name_loads_and_the_version_is_shown():
    assert all(hasattr(agriuq, name) for name in agriuq.__all__)
    assert tiny.cli("--version").out == f"agriuq {agriuq.__version__}\n"


@pytest.mark.parametrize(
    ("command", "cause", "fix"),
    [
        (
            "train c.yaml --set train.stpes=9",
            "train.stpes is not a config key",
            "Did you mean steps",
        ),
        ("train c.yaml --set train.steps", "has no value", "Write --set"),
        ("train c.yaml --set data.root=gone", "no folder gone", "--set data.root="),
        ("train c.yaml --set data.classes=null", "data.classes is missing", "holds 0, 1, 2"),
        ("train c.yaml --set data.classes=[a,b]", "holds the value 2", "Add it to data.classes"),
        ("train c.yaml --set model.weights=./gone", "no such folder", "set model.weights"),
        ("train c.yaml --set model.family=segfromer", "no family", "Did you mean segformer"),
        ("train gone.yaml", "no config file gone.yaml", "Check the path"),
        ("predict RUN gone.tif", "no file or folder gone.tif", "Check the path"),
        ("predict gone a.png", "gone is no run", "--out folder of train"),
        ("predict RUN a.png --tile 64 --overlap 64", "overlap of 64", "48 or less"),
        ("predict RUN a.png --bands 0,1", "not band numbers", "--bands 3,2,1"),
        ("predict RUN a.png --bands 2,1", "names 2 bands", "takes 3: red, green, blue"),
        ("predict RUN a.png --precision half", "not a precision", "fp32"),
    ],
)
def test_a_mistake_exits_2_with_cause_and_fix_and_writes_nothing(
    command, cause, fix, run, data, models, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tiny.write_config(tmp_path / "c.yaml", data, models["vit"])
    shutil.copy(data / "images/train/001.png", "a.png")
    arguments = [run if word == "RUN" else word for word in command.split()]
    result = tiny.cli(*arguments, "--out", "o", expect=2)
    assert cause in result.err and fix in result.err
    assert not result.out and not (tmp_path / "o").exists()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vit", "smp"])
def test_an_unreachable_checkpoint_exits_2(family, data, tmp_path):
    config = tiny.write_config(tmp_path / "c.yaml", data, {"family": family})
    with socket.socket() as deaf:  # Bound but not listening, so it refuses every connection.
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        # The hub's client would wait for over 20 seconds between its attempts.
        script = "import time; time.sleep = lambda _: None; import agriuq.cli; agriuq.cli.main()"
        command = [sys.executable, "-c", script, "train", config, "--out", tmp_path / "run"]
        result = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "model.weights" in result.stderr and "network" in result.stderr
    after_the_plan = result.stderr.rpartition("train.rare_sampling")[2].splitlines()[1:]
    assert 1 <= len(after_the_plan) <= 3
    lines = result.stderr.splitlines()
    assert len([line for line in lines if not line.startswith(("The plan", "  "))]) < 6


def write_peanut(root):
    """As its authors publish it: flat, with JPEG photos and colour masks in labels/."""
    for mask in tiny.write_dataset(root / "drawn", {"": 5}).glob("masks/*"):
        colours = np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])[np.array(Image.open(mask))]
        tiny.save(root / "labels" / mask.name, colours)
        tiny.save(
            root / "images" / f"{mask.stem}.jpg", Image.open(root / "drawn/images" / mask.name)
        )


def write_wheat(root):
    for mask in tiny.write_dataset(root, {"train": 2, "val": 1}).glob("masks/*/*"):
        tiny.save(mask, np.minimum(Image.open(mask), 1))


WRITERS = {
    "peanut": write_peanut,
    "wheat": write_wheat,
    "beans": lambda root: tiny.write_class_folders(root, {"train": 2, "val": 1, "test": 1}),
    "growliflower": write_growliflower,
    "bup20": write_bup20,
}


@pytest.mark.parametrize(
    "path", sorted(tiny.ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_config_trains_and_evaluates(path, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, _, family = path.stem.removesuffix("_accurate").partition("_")
    WRITERS[name](tmp_path / "data" / name)
    small = f"model.weights={models[family or 'vit']['weights']}", "train.steps=5", "train.crop=64"
    tiny.cli("train", path, "--out", "run", *(f"--set={setting}" for setting in small))
    tiny.cli("evaluate", "run", "--out", "scores")
    scores = tiny.read_json(tmp_path / "scores/metrics.json")
    assert len(scores["members"]) == (3 if path.stem == "peanut_accurate" else 4)
    assert len(scores["f1"]) == {"peanut": 3, "beans": 3, "bup20": 8}.get(name, 2)


def test_the_demo_does_not_write_over_a_users_files(tmp_path):
    (tmp_path / "field.tif").write_text("mine")
    assert "would write over" in tiny.cli("demo", "--out", tmp_path, expect=2).err
    assert (tmp_path / "field.tif").read_text() == "mine"
