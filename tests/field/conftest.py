import shutil

import numpy as np
import pytest

from agriuq.demo.field import draw_field
from agriuq.field import map_reader
from agriuq.run.saved_run import Run
from tests import tiny


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that plots and cells lie across their borders."""
    monkeypatch.setattr(map_reader, "SIDE", 112)


@pytest.fixture(scope="session")
def validation(tmp_path_factory):
    return tiny.write_dataset(tmp_path_factory.mktemp("validation"), {"val": 24})


@pytest.fixture(scope="session")
def assured(run, validation, tmp_path_factory):
    """Calibrated on enough images for the default level and miss rate."""
    copy = shutil.copytree(run, tmp_path_factory.mktemp("assured") / "run")
    # The run's two val images set the threshold so loosely that plain ground can be 10% novel.
    saved = Run.open(copy)
    saved.updated(
        novelty=saved.manifest.novelty.model_copy(update={"warning_fraction": 0.25})
    ).save()
    tiny.cli("calibrate", copy, "--set", f"data.root={validation}")
    return copy


@pytest.fixture(scope="session")
def mosaic(assured, tmp_path_factory):
    """Of 1 cm a pixel, with its maps. The top left is nodata, and the bottom right foreign."""
    image = draw_field(240, 300, 500)[0]
    image[160:, 220:] = 255 - image[160:, 220:]
    rgba = np.dstack([image, np.full((240, 300), 255, np.uint8)])
    rgba[:50, :50] = 0
    path = tiny.write_raster(tmp_path_factory.mktemp("mosaic") / "f.tif", rgba)
    tiny.cli("predict", assured, path, "--out", path.parent / "maps")
    return path


@pytest.fixture
def out(mosaic, tmp_path):
    return shutil.copytree(mosaic.parent / "maps", tmp_path / "out")
