"""The manual's page on plugins: its code as it stands, and its package, really installed."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from distributed import LocalCluster

import agriuq
from agriuq.demo.field import draw_field
from agriuq.run.saved_run import Run
from tests import tiny
from tests.training.test_distributed import launch

PAGE = (tiny.ROOT / "docs/tutorials/own-network.md").read_text("utf-8")
NETWORK, OTHERS = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)
(PYPROJECT,) = re.findall(r"^```toml\n(.*?)^```", PAGE, re.M | re.S)
REGISTRATION = NETWORK.partition("agriuq.sweep")[0]


@pytest.fixture
def field(data, tmp_path, monkeypatch):
    """The working folder has a `field.yaml`, whose models need no download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGRIUQ_CACHE", str(tmp_path / "cache"))
    tiny.write_config(tmp_path / "field.yaml", data, {"weights": None}, "train.steps=4")


def test_the_pages_network_gets_its_rows_and_its_other_entries_make_a_run(field, tmp_path):
    exec(NETWORK, names := {"__name__": "__main__"})
    rows = tiny.read_csv(tmp_path / "study/results.csv")
    mine = [row for row in rows if "mine" in row["setting"] and row["metric"] == "miou"]
    assert [row["seed"] for row in mine] == ["0", "1"]
    assert all(0 < float(row["value"]) < 1 for row in mine)
    assert re.search(r"mine.*\\pm.*\\\\", (tmp_path / "study/tables.tex").read_text("utf-8"))

    exec(OTHERS, names)
    plugins = Run.open(tmp_path / "runs/mine").manifest.plugins
    assert [plugin.name for plugin in plugins] == ["mine", "photos", "row_gains", "focal", "sharp"]
    scores = tiny.read_csv(tmp_path / "hazy/robustness.csv")
    assert len({row["nll"] for row in scores if row["shift"] == "haze"}) == 3


def fake_install(folder, name, target, code):
    """What pip leaves of a package with one module, without the seconds that it takes."""
    (info := folder / f"{name}-2.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text(f"[agriuq.plugins]\n{name} = {target}\n")
    (folder / f"{name}.py").write_text(code)


def test_a_broken_plugin_is_named_and_the_others_load_but_not_for_help(tmp_path, monkeypatch):
    fake_install(tmp_path, "a_broken", "a_broken", "import no_such_library")
    code = "import agriuq\ndef register():\n    agriuq.register_shift('same', lambda x, _: x)\n"
    fake_install(tmp_path, "b_sound", "b_sound:register", code)
    monkeypatch.syspath_prepend(tmp_path)
    for words in ["--help"], ["train", "--help"], ["--version"]:
        assert not tiny.cli(*words).err and "b_sound" not in sys.modules
    listed = tiny.cli("info", "--plugins")
    del sys.modules["b_sound"]
    assert listed.out == "shift same, from b_sound 2.0\n"
    assert re.search(r"a_broken could not .*no_such_library.*pip uninstall a_broken", listed.err)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder into which pip has installed the page's package."""
    folder = tmp_path_factory.mktemp("plugin")
    (source := folder / "source").mkdir()
    (source / "pyproject.toml").write_text(PYPROJECT)
    (source / "my_networks.py").write_text(REGISTRATION)
    options = "--no-deps --no-build-isolation --no-index --quiet --target"
    pip = [sys.executable, "-m", "pip", "install", *options.split(), folder / "site", source]
    subprocess.run(pip, check=True)
    return folder / "site"


def install(site, monkeypatch):
    """New processes find the package, and this one does not."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(tiny.ROOT)]))


def in_new_process(*words):
    done = subprocess.run([sys.executable, "-m", "agriuq", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_an_installed_package_serves_the_command_line_and_dask(site, field, tmp_path, monkeypatch):
    install(site, monkeypatch)
    tiny.write_raster(tmp_path / "field.tif", draw_field(100, 120, 500)[0])
    (training,) = re.findall(r"^agriuq (.*)", PAGE, re.M)
    assert in_new_process("info", "--plugins") == "family mine, from my-networks 1.0\n"
    in_new_process(*training.split())
    in_new_process("predict", "runs/mine", "field.tif", "--out", "installed")

    refusal = tiny.cli("predict", "runs/mine", "field.tif", "--out", "here", expect=2).err
    assert "Install the package my-networks, whose version was 1.0" in refusal

    exec(REGISTRATION, {"__name__": "__main__"})
    agriuq.predict("runs/mine", "field.tif", "here")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    monkeypatch.syspath_prepend(site)  # A spawned worker is given this process's path.
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        agriuq.predict("runs/mine", "field.tif", "dask", scheduler=cluster.scheduler_address)
    assert "my_networks" not in sys.modules
    installed, *others = (
        tiny.read_raster(tmp_path / out / "field_uncertainty.tif")
        for out in ("installed", "here", "dask")
    )
    assert installed.std() > 0
    for maps in others:
        np.testing.assert_allclose(maps, installed, atol=1e-4)


@pytest.mark.slow
def test_each_process_of_ddp_loads_the_package(site, field, tmp_path, monkeypatch):
    install(site, monkeypatch)
    launch("-m", "agriuq", "train", "field.yaml", "--out", "run", "--set", "model.family=mine")
    manifest = Run.open(tmp_path / "run").manifest
    assert manifest.hardware.startswith("2 × ") and manifest.plugins[0].package == "my-networks"
