"""The export for QGIS's Deepness plugin, read as that plugin reads it."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import agriuq
from agriuq.demo.field import draw_field
from agriuq.inference import export
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"


def test_it_has_the_plugins_input_output_and_metadata(data, models, tmp_path):
    config = tiny.settings(data, models["lite"], "data.ground_resolution=0.003")
    run = agriuq.train(config, tmp_path / "run")
    tiny.cli("export", run, "--out", tmp_path / "m.onnx", "--for", "Deepness")
    assert onnx.load(tmp_path / "m.onnx").ir_version <= 9
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (given,), (result,) = session.get_inputs(), session.get_outputs()
    assert given.type == "tensor(float)" and given.shape[1:] == result.shape[1:] == [3, 64, 64]
    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        "model_type": "Segmentor",
        "class_names": {"0": "soil", "1": "crop", "2": "weed"},
        "resolution": 0.3,
        "tile_size": 64,
        "tiles_overlap": 38,
        "seg_thresh": 0,
        "seg_small_segment": 0,
    }
    images = np.stack([draw_field(64, 64, seed)[0] for seed in range(3)])
    (found,) = session.run(None, {given.name: np.float32(images.transpose(0, 3, 1, 2) / 255)})
    expected = [agriuq.load(run).predict(image).probabilities for image in images]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["calibrated", "multispectral"])
def test_released_runs_are_exported(name, tmp_path, monkeypatch):
    monkeypatch.chdir(SAVED / name)
    tiny.cli("export", ".", "--out", tmp_path / "m.onnx", "--for", "deepness")
    (given,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()
    assert given.shape[1] == agriuq.load(".").input_spec.bands.count


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mask2former", "eomt"])
def test_a_model_with_queries_takes_any_batch(family, data, models, tmp_path):
    # A random EoMT masks its attention, and this one must also resize its position grid.
    masked = {"family": "eomt", "weights": None, "options": tiny.EOMT | {"image_size": 96}}
    model = masked if family == "eomt" else models[family]
    run = agriuq.train(tiny.settings(data, model, "train.steps=2"), tmp_path / "run")
    tiny.cli("export", run, "--out", tmp_path / "m.onnx", "--for", "deepness")
    images = np.stack([draw_field(64, 64, seed)[0] for seed in range(3)])
    tiles = np.float32(images.transpose(0, 3, 1, 2) / 255)
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": tiles})
    predictor = agriuq.load(run).without_white_balance()
    expected = [predictor.predict(image).probabilities for image in images]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_graph_that_onnx_runtime_rejects_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_IR_VERSION", 999)
    said = tiny.cli("export", run, "--out", tmp_path / "m.onnx", "--for", "deepness", expect=2).err
    assert "nothing was written" in said and not list(tmp_path.iterdir())


def test_what_the_plugin_cannot_take_is_refused(run, classifier, tmp_path):
    out = "--out", tmp_path / "m.onnx"
    for arguments, message in [
        ((classifier, "--for", "deepness"), "takes a segmentation run"),
        ((run, "--for", "deepness", "--size", "64x48"), "Give --tile"),
        ((run, "--for", "arcgis"), "Write --for deepness"),
    ]:
        assert message in tiny.cli("export", *arguments, *out, expect=2).err
    assert not list(tmp_path.iterdir())
