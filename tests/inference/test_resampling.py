"""The working scale in prediction, with torch's interpolation and the plain path as oracles."""

import shutil

import numpy as np
import pytest
import rasterio
import torch
import torch.nn.functional as F

import agriuq
from agriuq.demo.field import draw_field
from agriuq.geo.input_spec import InputSpec
from agriuq.geo.resampling import resize_image, resize_maps, resize_nearest
from agriuq.geo.source import MemorySource
from agriuq.geo.windows import Window
from agriuq.inference.compiled.runtime import open_session
from agriuq.inference.sliding_window import SlidingWindow, blend, predict_tiles
from agriuq.inference.tiling import Tiling
from agriuq.run.saved_run import Run
from tests import tiny

IMAGE, LABELS = draw_field(128, 160, 77)
FINER = resize_image(IMAGE, (256, 320))


def variant(run, folder, scale=1.0, gsd=0.01):
    """A copy of the run that was trained at that working scale, on pixels of that size."""
    saved = Run.open(shutil.copytree(run, folder))
    config = saved.manifest.config
    config = config.model_copy(update={"data": config.data.model_copy(update={"scale": scale})})
    saved.updated(config=config, ground_resolution=gsd).save()
    return folder


def mosaic(path, pixels, gsd):
    place = rasterio.Affine(gsd, 0, 500_000, 0, -gsd, 5_600_000)
    return tiny.write_raster(path, pixels, transform=place)


@pytest.mark.parametrize("shape", [(20, 31), (7, 5), (90, 64)])
def test_maps_and_labels_are_resized_as_torch_does(shape):
    maps = np.random.default_rng(0).random((2, 3, 21, 16), np.float32)
    whole = resize_maps(maps, shape, (slice(None), slice(None)))
    expected = F.interpolate(torch.tensor(maps), shape, mode="bilinear", antialias=True)
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    part = slice(2, 6), slice(1, 4)
    np.testing.assert_array_equal(resize_maps(maps, shape, part), whole[..., *part])
    nearest = F.interpolate(torch.tensor(maps), shape, mode="nearest-exact")[0, 0]
    np.testing.assert_array_equal(resize_nearest(maps[0, 0], shape), nearest)


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_shrinking_a_fine_pattern_gives_its_mean(bands):
    stripes = np.tile(np.uint8([0, 200])[None, :, None], (60, 30, bands))
    assert np.abs(resize_image(stripes, (12, 12))[:, 2:-2] - 100.0).max() <= 3


@pytest.mark.parametrize(
    ("scale", "gsd", "expected"),
    [
        (None, 0.04, 1),
        (0.5, None, 0.5),
        (0.5, 0.0105, 0.5),
        (0.5, 0.02, 1),
        (1.0, 0.005, 0.5),
        (1.0, 30, 4),
        (0.5, 1e-5, 1 / 16),
    ],
)
def test_the_factor_follows_the_working_scale_and_the_gsd(scale, gsd, expected):
    assert InputSpec(ground_resolution=0.01, scale=scale).scale_for(gsd) == expected


@pytest.mark.parametrize("scale", [0.18, 0.5, 0.7, 2, 3.3])
def test_outputs_lie_on_the_inputs_grid_whatever_the_blocks(scale):
    rows, columns = np.indices((300, 330))
    ramps = np.uint8(np.dstack([rows * 0.8, columns * 0.7, 0 * rows]).round())
    valid = (rows < 40) | (columns < 300)
    source, seen = MemorySource(ramps, valid), set()

    def run(tiles):
        seen.add(tiles.shape[1:3])
        return {"probabilities": np.moveaxis(tiles, -1, 1)}

    job = SlidingWindow(run, {"probabilities": (3,)}, Tiling(48, 12), scale=scale)

    def joined(blocks):
        result = np.full((3, 300, 330), np.nan, np.float32)
        for block in blocks:
            for chunk, outputs in blend(predict_tiles(job, source, block), job.shapes, block):
                result[:, *chunk.slices] = outputs["probabilities"]
        return result

    whole = joined([source.whole])
    np.testing.assert_array_equal(whole, joined(Window(0, 0, 300, 330).chunks()))
    np.testing.assert_array_equal(np.isfinite(whole[0]), valid)
    error = (255 * np.moveaxis(whole, 0, -1) - ramps)[10:-10, 10:280]
    assert seen == {(48, 48)} and np.abs(error.mean((0, 1))).max() < 0.2 and error.std() < 0.6


def test_a_finer_mosaic_gets_the_classes_of_the_usual_one(run, tmp_path):
    run, fine = variant(run, tmp_path / "run"), mosaic(tmp_path / "fine.tif", FINER, 0.005)
    expected = agriuq.load(run).predict(IMAGE).classes.repeat(2, 0).repeat(2, 1)

    def disagreement(*options):
        said = tiny.cli("predict", run, fine, "--out", tmp_path, *options).err
        with rasterio.open(tmp_path / "fine_classes.tif") as file:
            assert file.res == (0.005, 0.005)
            return (file.read(1) != expected).mean(), said

    resampled, said = disagreement()
    summary = tiny.read_json(tmp_path / "fine_summary.json")
    assert "resampled by 0.5" in said and summary["scale"] == 0.5
    assert not [warning for warning in summary["warnings"] if "A pixel is" in warning]
    plain, said = disagreement("--no-resample")
    assert "Give --resample" in said and "resampled by" not in said
    assert resampled < 0.04 and resampled < plain


@pytest.mark.parametrize(
    ("scale", "gsd", "warning"),
    [
        (1.0, 0.02, "enlarged 2 times"),
        (1.0, 0.2, "more than resampling bridges"),
        (0.5, 0.02, None),
        (None, 0.02, "Resample the mosaic"),
    ],
)
def test_much_enlarging_draws_a_warning(scale, gsd, warning, run, tmp_path):
    run, coarse = variant(run, tmp_path / "run", scale), mosaic(tmp_path / "c.tif", IMAGE[:40], gsd)
    (summary,) = agriuq.predict(run, coarse, tmp_path)
    found = [text for text in summary["warnings"] if "A pixel is" in text]
    assert [warning in text for text in found] == ([True] if warning else [])
    assert (summary["scale"] == 1) == (scale != 1)


def test_scoring_and_calibration_resample_by_a_stated_gsd(run, tmp_path):
    run = variant(run, tmp_path / "run")
    for name, factor in (("usual", 1), ("fine", 2)):
        shape = 128 * factor, 160 * factor
        tiny.save(tmp_path / name / "images/val/a.png", resize_image(IMAGE, shape))
        tiny.save(tmp_path / name / "masks/val/a.png", resize_nearest(LABELS, shape))
    usual = {"data.root": tmp_path / "usual"}
    fine = {"data.root": tmp_path / "fine", "data.ground_resolution": 0.005}
    expected, found, plain = (
        agriuq.evaluate(run, overrides=o) for o in (usual, fine, fine | {"predict.resample": False})
    )
    assert found["pixels"] == plain["pixels"] == 4 * expected["pixels"]
    assert abs(found["nll"] - expected["nll"]) < min(0.02, abs(plain["nll"] - expected["nll"]))
    assert agriuq.calibrate(run, overrides=fine)["before"]["nll"] == pytest.approx(
        found["nll"], 1e-3
    )
    with pytest.raises(agriuq.UserError, match=r"data\.scale cannot change a trained run"):
        agriuq.evaluate(run, overrides={"data.scale": 0.5})


def test_an_image_at_the_working_scale_is_not_resampled_again(run, tmp_path):
    source = MemorySource(IMAGE, np.ones(LABELS.shape, bool))
    expected = agriuq.load(run).whole(source).probabilities
    source.at_working_scale = True
    found = agriuq.load(variant(run, tmp_path / "run", 0.5)).whole(source).probabilities
    np.testing.assert_array_equal(found, expected)


def test_deepness_is_told_the_working_pixel_size(run, tmp_path):
    file = tmp_path / "model.onnx"
    tiny.cli("export", variant(run, tmp_path / "run", 0.5), "--out", file, "--for", "deepness")
    metadata = open_session(file.read_bytes()).get_modelmeta().custom_metadata_map
    assert (metadata["resolution"], metadata["tile_size"]) == ("2.0", "64")


@pytest.mark.slow
def test_an_exported_graph_resamples_as_predict_does(run, tmp_path):
    run, frame = variant(run, tmp_path / "run", 0.35), FINER[:150, :250]
    tiny.cli("export", run, "--out", tmp_path / "model.onnx", "--size", "250x150")
    session = open_session((tmp_path / "model.onnx").read_bytes())
    found = session.run(["probabilities", "novelty"], {"image": frame[None]})
    expected = agriuq.load(run).predict(frame)
    np.testing.assert_allclose(found[0][0], expected.probabilities, atol=5e-3)
    np.testing.assert_allclose(found[1][0], expected.novelty, atol=5e-3)
