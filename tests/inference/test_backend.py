"""Anything that keeps the `Backend` contract can stand in for the torch ensemble."""

import numpy as np
import onnxruntime
import pytest
import torch

import agriuq
from agriuq.demo.field import draw_field
from agriuq.inference.backend import Backend, InferenceSettings
from agriuq.inference.export import export
from agriuq.inference.predictor import Predictor
from agriuq.mapping.batch import map_inputs
from agriuq.mapping.mapper import Mapper
from agriuq.run.saved_run import Run
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"
SHAPES = {"probabilities": (3,), "epistemic": (), "variance": (), "novelty": ()}


class ColourShares(Backend):
    """Each class's probability is one colour's share. The outputs come in no special order."""

    name, network_count, predicts_epistemic, pixels_per_batch = "colours", 1, True, 3 * 32**2
    shapes = SHAPES

    def fit_side(self, side):
        return side

    def run(self, tiles, members=False):
        p = np.moveaxis(tiles / tiles.sum(-1, keepdims=True), -1, 1)
        red, green, blue = np.moveaxis(tiles, -1, 0)
        return {"novelty": blue, "variance": green, "probabilities": p, "epistemic": red / 100}


class Graph(Backend):
    """An exported tile, in ONNX Runtime."""

    name, network_count, pixels_per_batch = "onnx", 3, 1
    shapes = SHAPES

    def __init__(self, file):
        self.session = onnxruntime.InferenceSession(file)

    def fit_side(self, side):
        return side

    def run(self, tiles, members=False):
        names = list(self.output_shapes(members))
        arrays = self.session.run(names, {"image": np.uint8(np.rint(255 * tiles))})
        return dict(zip(names, arrays, strict=True))


def test_each_named_output_reaches_its_own_band(run, tmp_path):
    settings = InferenceSettings(32, 8, "fp32", ColourShares.name, deterministic=False)
    predictor = Predictor(Run.open(run), ColourShares(), settings).without_white_balance()
    image = np.random.default_rng(0).integers(1, 256, (70, 90, 3), np.uint8)
    map_inputs(Mapper(predictor, tmp_path / "out"), [tiny.write_raster(tmp_path / "f.tif", image)])
    *_, epistemic, variance, novelty = tiny.read_raster(tmp_path / "out/f_uncertainty.tif")
    np.testing.assert_allclose(np.dstack([100 * epistemic, variance, novelty]), image / 255, 1e-5)
    np.testing.assert_allclose(
        predictor.predict(image).probabilities, np.moveaxis(image, -1, 0) / image.sum(-1), 1e-5
    )


@pytest.mark.parametrize("name", ["calibrated", "student", "multispectral", "ddu"])
@pytest.mark.parametrize("members", [False, True])
def test_the_ensemble_gives_the_outputs_that_it_declares(name, members, monkeypatch):
    monkeypatch.chdir(SAVED / name)
    predictor = agriuq.load(".")
    side = predictor.settings.tile
    tiles = np.full((2, side, side, predictor.input_spec.channels), 0.5, np.float32)
    pixels = (side, side) if predictor.task == "segmentation" else ()
    declared = predictor.backend.output_shapes(members)
    given = {name: array.shape for name, array in predictor.backend.run(tiles, members).items()}
    assert given == {name: (2, *shape, *pixels) for name, shape in declared.items()}


def test_the_output_members_holds_each_members_own_probabilities(run):
    ensemble = agriuq.load(run, precision="fp32").ensemble
    tiles = np.random.default_rng(0).random((2, 32, 48, 3), np.float32)
    images = torch.from_numpy(tiles).permute(0, 3, 1, 2)
    p = np.stack([member(images).exp() for member in ensemble.members])
    found = ensemble.run(tiles, members=True)["members"]
    np.testing.assert_allclose(found, p.swapaxes(0, 1), atol=1e-6)


def test_the_settings_are_those_in_use(run):
    predictor = agriuq.load(run, tile=48, precision="fp32", deterministic=True)
    assert predictor.settings == InferenceSettings(48, 9, "fp32", "torch", deterministic=True)


@pytest.mark.slow
def test_an_onnx_graph_under_the_sliding_window_predicts_as_torch_does(run, tmp_path):
    in_torch = agriuq.load(run, precision="fp32")
    export(in_torch, tmp_path / "tile.onnx")
    in_onnx = Predictor(in_torch.run, Graph(tmp_path / "tile.onnx"), in_torch.settings)
    image = draw_field(100, 150, 3)[0]
    expected = in_torch.predict(image).bands()
    for name, values in in_onnx.predict(image).bands().items():
        np.testing.assert_allclose(values, expected.pop(name), atol=1e-4, rtol=1e-4)
    assert not expected
