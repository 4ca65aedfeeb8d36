"""The wheel, as someone has it who installed it without extras, far from the checkout."""

import os
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

import agriuq
from tests import tiny

pytestmark = pytest.mark.slow


def needed_by(distribution, extras=(), seen=None):
    """The installed distributions that it requires, and theirs."""
    seen = {} if seen is None else seen
    for need in map(Requirement, distribution.requires or []):
        wanted = not need.marker or any(need.marker.evaluate({"extra": e}) for e in ("", *extras))
        if wanted and (key := (need.name, *sorted(need.extras))) not in seen:
            seen[key] = metadata.distribution(need.name)
            needed_by(seen[key], need.extras, seen)
    return seen.values()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The unpacked wheel, beside links to what it declares. Nothing else can be imported."""
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(tiny.ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    for distribution in needed_by(metadata.Distribution.at(next(folder.glob("*.dist-info")))):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(distribution.locate_file(name))
    return folder


def test_the_wheel_runs_the_demo_offline_and_names_missing_extras(site, tmp_path):
    def command(*arguments, expect=0):
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
        env = os.environ | offline | {"PYTHONPATH": str(site)}
        words = [sys.executable, "-S", "-m", "agriuq", *arguments]
        result = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == expect, result.stderr
        return result.stderr if expect else result.stdout

    assert (site / "agriuq/py.typed").is_file()
    assert (site / f"agriuq-{agriuq.__version__}.dist-info").is_dir()
    assert command("--version") == f"agriuq {agriuq.__version__}\n"
    named = [line.split()[0] for line in command("demo").partition("Open:\n")[2].splitlines()]
    assert len(named) == 7 and all((tmp_path / name).is_file() for name in named)
    assert tiny.read_json(tmp_path / "out/demo/scores/metrics.json")["miou"] > 0.8
    assert "32 train" in command("init", "out/demo/data", "--out", "field.yaml")
    run, field = "out/demo/run", "out/demo/field.tif"
    assert "agriuq[onnx]" in command("export", run, "--out", "a.onnx", expect=2)
    cluster = "--scheduler", "tcp://127.0.0.1:1"
    assert "agriuq[dask]" in command("predict", run, field, "--out", "a", *cluster, expect=2)
