import json
import os
import re
import shutil

import numpy as np
import onnxruntime
import pytest

import agriuq
from agriuq.demo.field import draw_field
from agriuq.inference import export
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"


def assert_same(file, predictor, image):
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    expected = predictor.predict(image)
    assert {"classes", "probabilities", *expected.bands()} <= set(names)
    for name, (found,) in zip(names, session.run(None, {"image": image[None]}), strict=True):
        if found.dtype == np.float32:
            np.testing.assert_allclose(found, getattr(expected, name), atol=1e-4, rtol=1e-4)
        else:
            assert np.mean(found == getattr(expected, name)) > 0.999
    return session


@pytest.mark.slow
def test_the_manuals_loop_gives_predicts_result_on_a_frame_of_several_tiles(
    run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tiny.cli("calibrate", shutil.copytree(run, "run"))
    tiny.cli("export", "run", "--out", "model.onnx", "--size", "110 X 70")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "run"]
    assert bytes(tiny.ROOT) not in (tmp_path / "model.onnx").read_bytes()
    frame, predictor = draw_field(70, 110, 3)[0], agriuq.load("run")
    session = assert_same("model.onnx", predictor, frame)
    assert session.get_outputs()[-1].name == "review"
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["temperature"]) == predictor.calibration.temperature != 1

    (loop,) = re.findall(
        r"```python\n(.*?)```", (tiny.ROOT / "docs/topics/speed.md").read_text(), re.S
    )
    sprayed = []
    exec(loop, {"camera": lambda: [frame], "spray": sprayed.append})
    found = predictor.predict(frame)
    assert np.mean(sprayed[0] == ((found.classes == 2) & ~found.review & ~found.novel)) > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("name", ["segformer", "multispectral", "student", "ddu"])
def test_each_kind_of_run_exports(name, tmp_path, monkeypatch):
    monkeypatch.chdir(SAVED / name)
    predictor, image = agriuq.load(".", precision="fp32"), np.load("expected.npz")["image"]
    size = "--size", f"{image.shape[1]}x{image.shape[0]}"
    if name == "ddu":
        size, image = (), tiny.draw_photo(0, 0, (predictor.settings.tile, predictor.settings.tile))
    tiny.cli("export", ".", "--out", tmp_path / "a.onnx", *size)
    assert_same(
        tmp_path / "a.onnx", predictor, image if predictor.input_spec.is_rgb else np.float32(image)
    )


@pytest.mark.slow
def test_a_graph_that_disagrees_is_not_written_and_its_check_reports_to_nobody(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(SAVED / "ddu")
    monkeypatch.setattr(export, "scaled_frames", lambda image, _: image.float())
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    telemetry, session = [], onnxruntime.InferenceSession

    def watched(*arguments, **options):
        telemetry.append(os.getenv("ORT_DISABLE_TELEMETRY"))
        return session(*arguments, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", watched)
    assert "is off by" in tiny.cli("export", ".", "--out", tmp_path / "a.onnx", expect=2).err
    assert not list(tmp_path.iterdir())
    assert telemetry == ["1"] and "ORT_DISABLE_TELEMETRY" not in os.environ


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 640", "Write --size 640x480"),
        ("--size 9000x9000", "where 256 is the most"),
        ("--out agriuq.json", "does not end in .onnx"),
    ],
)
def test_bad_options_are_refused(options, message, run, tmp_path):
    command = "export", run, "--out", tmp_path / "a.onnx", *options.split()
    assert message in tiny.cli(*command, expect=2).err


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setattr("agriuq.errors.find_spec", lambda _: None)
    assert 'pip install "agriuq[onnx]"' in tiny.cli("export", run, "--out", "a.onnx", expect=2).err
