import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from agriuq.demo.field import draw_field
from agriuq.mapping import forecast
from agriuq.mapping.blocks import BlockStore
from tests import tiny


@pytest.fixture
def mosaic(tmp_path, monkeypatch):
    """Half of it is empty."""
    monkeypatch.setattr(forecast, "MIN_PIXELS", 100_000)
    image = np.zeros((512, 1024, 3), np.uint8)
    image[:, :512] = draw_field(512, 512, 0)[0].clip(1)
    return tiny.write_raster(tmp_path / "my field's.tif", image)


@pytest.mark.parametrize("flags", [[], ["--compact"]])
def test_the_forecast_size_is_near_the_true_one(flags, mosaic, run, tmp_path):
    said = tiny.cli("predict", run, mosaic, "--out", tmp_path / "o", "--nodata", 0, *flags).err
    megabytes = float(re.search(r"take about \d+ seconds and ([\d.]+) MB of maps", said)[1])
    written = sum(file.stat().st_size for file in tmp_path.glob("o/*.tif"))
    assert 0.7 < 1e6 * megabytes / written < 1.4
    assert "student" not in said


@pytest.mark.parametrize("is_long", [True, False])
def test_a_small_disk_is_refused_before_any_work(is_long, mosaic, run, tmp_path, monkeypatch):
    if not is_long:
        monkeypatch.setattr(forecast, "MIN_PIXELS", 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2_000_000))
    monkeypatch.setattr(BlockStore, "fill", None)
    said = tiny.cli("predict", run, mosaic, "--out", tmp_path / "o", expect=2).err
    assert "has 2 MB free" in said and "add --compact" in said and not (tmp_path / "o").exists()


def test_a_long_prediction_points_to_the_student(mosaic, run, tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "LONG_SECONDS", 0)
    assert "--student auto" in tiny.cli("predict", run, mosaic, "--out", tmp_path / "o").err
