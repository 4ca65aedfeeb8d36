"""Going on after an interruption, and the same blocks on a real Dask cluster."""

import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest

from agriuq import UserError, load
from agriuq.demo.field import draw_field
from agriuq.geo.source import RgbArraySource
from agriuq.inference.predictor import Predictor
from agriuq.mapping import mapper
from agriuq.mapping.blocks import BlockStore
from tests import tiny

KINDS = "classes", "uncertainty", "probabilities"
FAST = "--overlap", 8, "--probabilities"


@pytest.fixture(scope="module")
def field(run, tmp_path_factory):
    """A mosaic of 12 strips, with its maps from one local command."""
    folder = tmp_path_factory.mktemp("strips")
    tiny.write_raster(folder / "f.tif", np.tile(draw_field(500, 120, 0)[0], (6, 1, 1)))
    tiny.cli("predict", run, folder / "f.tif", "--out", folder, *FAST)
    return folder / "f.tif"


def assert_same_maps(out, field):
    for kind in KINDS:
        found, expected = (tiny.read_raster(f / f"f_{kind}.tif") for f in (out, field.parent))
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
    found, expected = (tiny.read_json(f / "f_summary.json") for f in (out, field.parent))
    assert found["cover"] == expected["cover"] and not list(out.glob(".*"))


def interrupt(command, monkeypatch, fault=KeyboardInterrupt, code=130):
    save = BlockStore._save

    def failing(self, strip, *rest):
        if strip.top >= 4 * 256:
            raise fault
        save(self, strip, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(mapper, "_SMALLEST_TO_KEEP", 0)
        patch.setattr(BlockStore, "_save", failing)
        assert "Repeat the command to go on" in tiny.cli(*command, expect=code).err


def watch_blocks(monkeypatch):
    tops, block = [], Predictor.block
    monkeypatch.setattr(Predictor, "block", lambda *a: tops.append(a[2].top) or block(*a))
    return tops


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (OSError(28, "Full"), 2)])
def test_it_goes_on_from_the_finished_blocks(fault, code, field, run, tmp_path, monkeypatch):
    command = "predict", run, field, "--out", tmp_path, *FAST
    interrupt(command, monkeypatch, fault, code)
    assert [path.name for path in tmp_path.iterdir()] == [".f.partial"]
    tops = watch_blocks(monkeypatch)
    assert "going on from the 34%" in tiny.cli(*command).err
    assert tops == [4 * 256]
    assert_same_maps(tmp_path, field)


@pytest.mark.parametrize(
    "change", ["input", "calibration", "overlap", "bands", "precision", "nodata", "compact"]
)
def test_blocks_of_another_job_are_not_used(change, field, run, tmp_path, monkeypatch):
    run, image = shutil.copytree(run, tmp_path / "run"), tmp_path / "f.tif"
    tiny.write_raster(image, draw_field(1100, 40, 0)[0])
    command = ["predict", run, image, "--out", tmp_path / "o", *FAST]
    interrupt(command, monkeypatch)
    if change == "input":
        tiny.write_raster(image, draw_field(1100, 40, 1)[0])
    elif change == "calibration":
        tiny.cli("calibrate", run)
    elif change == "compact":
        command.append("--compact")
    else:
        values = {"overlap": 4, "bands": "3,2,1", "precision": "bf16", "nodata": 0}
        command += f"--{change}", values[change]
    tops = watch_blocks(monkeypatch)
    tiny.cli(*command)
    assert tops == [0]


def test_a_piece_that_was_lost_is_made_again(field, run, tmp_path, monkeypatch):
    command = "predict", run, field, "--out", tmp_path, *FAST
    interrupt(command, monkeypatch)
    next(tmp_path.glob(".f.partial/blocks/256_0_*.chunks")).unlink()
    os.truncate(next(tmp_path.glob(".f.partial/blocks/768_0_*.chunks")), 100)
    tiny.cli(*command)
    assert_same_maps(tmp_path, field)


def test_a_worker_that_outlives_its_command_adds_nothing_to_another_job(run, tmp_path):
    (tmp_path / "job.json").write_text("another run")
    source = RgbArraySource(draw_field(40, 40, 0)[0])
    predictor = load(run)
    blocks = BlockStore(tmp_path, mapper.Mapper(predictor, tmp_path).formats, b"this run")
    with pytest.raises(UserError, match="taken over"):
        list(blocks.fill(predictor, source, source.whole))
    assert [path.name for path in tmp_path.iterdir()] == ["job.json"]


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def start(stack, *arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, cwd=os.sep))
    stack.callback(process.kill)
    return process


@pytest.mark.slow
def test_it_goes_on_after_a_kill(field, run, tmp_path):
    command = "predict", run, field, "--out", tmp_path, *FAST
    with ExitStack() as stack:
        start(stack, "agriuq", *command)
        wait_for(lambda: any(tmp_path.glob(".f.partial/blocks/*.npz")))
    assert not list(tmp_path.glob("f_*"))
    assert "going on from" in tiny.cli(*command).err
    assert_same_maps(tmp_path, field)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_the_same_maps(field, run, tmp_path, monkeypatch):
    from distributed import Client

    monkeypatch.chdir(tmp_path)
    card, local = tmp_path / "scheduler.json", ("--host", "127.0.0.1", "--no-dashboard")
    quiet = "--dashboard-address", "127.0.0.1:0", "--scheduler-file", card
    worker = "dask", "worker", *local, *quiet, "--no-nanny", "--nthreads", 2
    with ExitStack() as stack:
        start(stack, "dask", "scheduler", *local, *quiet, "--port", 0)
        doomed = start(stack, *worker)
        client = stack.enter_context(Client(scheduler_file=card, set_as_default=False))
        client.wait_for_workers(1, timeout=120)
        left = []

        def replace_the_worker():
            wait_for(lambda: any(tmp_path.glob("o/.f.partial/blocks/*.npz")))
            doomed.kill()
            left.append(12 - len(list(tmp_path.glob("o/.f.partial/blocks/*.npz"))))
            start(stack, *worker)

        (killer := threading.Thread(target=replace_the_worker)).start()
        tops, address = watch_blocks(monkeypatch), client.scheduler.address
        tiny.cli("predict", run, field, "--out", "o", *FAST, "--scheduler", address)
        killer.join()
        assert left[0] > 0 and not tops
        assert_same_maps(tmp_path / "o", field)
        module = "__import__('sys').modules['agriuq.mapping.dask_cluster']"
        probe = f"tuple({module}._load.cache_info())"
        ((hits, misses, *_),) = client.run(eval, probe).values()
        assert misses == 1 < hits

        tiny.cli("scout", run, field, "--out", "s", "--scheduler", address)
        assert not tops and (tmp_path / "s/f_scout.gpx").exists()

        black = tiny.write_raster(
            tmp_path / "black.tif", np.tri(40, 50, 0, np.uint8)[..., None].repeat(3, 2)
        )
        tiny.cli("predict", run, black, "--out", "b", "--nodata", 0, "--scheduler", address)
        assert not tops and tiny.read_json(tmp_path / "b/black_summary.json")["valid_pixels"] == 820

        (cut := tmp_path / "cut.tif").write_bytes(field.read_bytes()[:500_000])
        said = tiny.cli("predict", run, cut, "--out", "c", *FAST, "--scheduler", address, expect=2)
        assert "cut.tif cannot be read" in said.err and not list(tmp_path.glob("c/cut*"))


def test_an_address_that_is_none_is_named(field, run, tmp_path):
    command = "predict", run, field, "--out", tmp_path, "--scheduler", "nonsense://"
    assert "--scheduler nonsense:// does not answer" in tiny.cli(*command, expect=2).err
