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
def validation(shared_folders):
    return shared_folders.make("validation", lambda folder: tiny.write_dataset(folder, {"val": 24}))


@pytest.fixture(scope="session")
def assured(shared_folders, run, validation):
    """Calibrated on enough images for the default level and miss rate."""

    def calibrate(folder):
        saved = Run.open(shutil.copytree(run, folder / "run"))
        # The run's two val images set the threshold so loosely that plain ground can be 10% novel.
        novelty = saved.manifest.novelty.model_copy(update={"warning_fraction": 0.25})
        saved.updated(novelty=novelty).save()
        with tiny.real_trials():
            tiny.cli("calibrate", saved.path, "--set", f"data.root={validation}")

    return shared_folders.make("assured", calibrate) / "run"


@pytest.fixture(scope="session")
def mosaic(shared_folders, assured):
    """Of 1 cm a pixel, with its maps. The top left is nodata, and the bottom right foreign."""

    def predict(folder):
        image = draw_field(240, 300, 500)[0]
        image[160:, 220:] = 255 - image[160:, 220:]
        rgba = np.dstack([image, np.full((240, 300), 255, np.uint8)])
        rgba[:50, :50] = 0
        path = tiny.write_raster(folder / "f.tif", rgba)
        tiny.cli("predict", assured, path, "--out", folder / "maps")

    return shared_folders.make("mosaic", predict) / "f.tif"


@pytest.fixture
def out(mosaic, tmp_path):
    return shutil.copytree(mosaic.parent / "maps", tmp_path / "out")
