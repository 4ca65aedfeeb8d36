"""That the commands agree on an orthomosaic whose border nothing marks."""

import json

import numpy as np
import pytest

import agriuq
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.loading import open_dataset
from agriuq.demo.field import draw_field
from tests import tiny

IMAGE, LABELS = draw_field(64, 96, 1)
FLOWN = np.broadcast_to(np.arange(96) < 48, (64, 96))


def bordered(value=0):
    return np.where(FLOWN[..., None], IMAGE, np.uint8(value))


@pytest.mark.parametrize("value", [0, 255])
def test_plots_are_measured_as_if_the_file_marked_its_border(value, assured, tmp_path):
    tables = []
    for name, nodata in ("plain", None), ("marked", value):
        mosaic = tiny.write_raster(tmp_path / name / "f.tif", bordered(value), nodata=nodata)
        said = tiny.cli("plots", assured, mosaic, "--grid", 0.32, "--out", mosaic.parent / "o")
        assert ("50.0% of the raster" in said.out + said.err) == (name == "plain")
        tables.append(tiny.read_csv(mosaic.parent / "o/f_plots.csv"))
    assert tables[0] == tables[1] and "partial" in tables[0][1]["flags"]


def test_maps_that_took_the_border_for_field_are_replaced(assured, tmp_path):
    mosaic, out = tiny.write_raster(tmp_path / "f.tif", bordered()), tmp_path / "o"
    tiny.cli("plots", assured, mosaic, "--grid", 0.32, "--nodata", -1, "--out", out)
    earlier = tiny.read_json(out / "f_summary.json")
    assert earlier["valid_pixels"] == FLOWN.size
    (out / "f_summary.json").write_text(json.dumps(earlier | {"nodata": None, "revision": 2}))
    (summary,) = agriuq.predict(assured, mosaic, out)
    assert summary["valid_pixels"] == FLOWN.sum() and (out / "f_plots_outdated.txt").exists()
    np.testing.assert_array_equal(tiny.read_raster(out / "f_classes.tif")[0] != IGNORE, FLOWN)


def test_a_flat_rim_without_a_georeference_needs_a_decision(assured, tmp_path):
    photo = tiny.save(tmp_path / "f.tif", bordered())
    command = "plots", assured, photo, "--grid", 0.32, "--out", tmp_path / "o"
    assert "Give --nodata 0 to leave it out" in tiny.cli(*command, expect=2).err
    assert "has no CRS" in tiny.cli(*command, "--nodata", 0, expect=2).err


def test_a_border_is_not_learnt(tmp_path):
    for number in range(3):
        tiny.write_raster(tmp_path / f"images/{number}.tif", bordered())
        tiny.write_raster(tmp_path / f"masks/{number}.tif", (LABELS * FLOWN)[..., None])
    config = DataConfig(root=str(tmp_path), classes=list(tiny.CLASSES))
    labels = open_dataset(config).samples[0].load().labels
    np.testing.assert_array_equal(labels, np.where(FLOWN, LABELS, IGNORE))
