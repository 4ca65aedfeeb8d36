"""The compiled back end, with torch as its oracle, and the choice between the two."""

import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import agriuq
from agriuq import UserError
from agriuq.calibration import fast_paths
from agriuq.demo.field import draw_field
from agriuq.errors import CompileError
from agriuq.inference import paths
from agriuq.inference.compiled import cache, compiler
from agriuq.inference.paths import choose_path
from agriuq.run.manifest import PathCheck
from agriuq.run.saved_run import Run
from agriuq.training.train import train
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"
IMAGE = draw_field(70, 150, 7)[0]


@pytest.fixture
def compiling(monkeypatch):
    """Tiny runs count as large enough, and no GPU is in the way."""
    monkeypatch.setattr(paths, "MIN_COMPILED_PARAMETERS", 0)
    monkeypatch.setattr(paths, "_may_have_gpu", lambda: False)


@pytest.fixture
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("AGRIUQ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/graphs"


def assert_same(run, images=(IMAGE, IMAGE[:1, :1], IMAGE[:31, :45]), **options):
    plain, compiled = (
        agriuq.load(run, backend=b, precision="fp32", **options) for b in ("torch", "onnx")
    )
    assert compiled.settings.backend == "onnx" and not compiled.differences(plain.settings)
    for image in images:
        found, expected = compiled.predict(image), plain.predict(image)
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=2e-5)
        assert found.bands().keys() == expected.bands().keys()
        for name, band in expected.bands().items():
            np.testing.assert_allclose(found.bands()[name], band, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "method"),
    [("lite", "st_lora"), ("lite", "ddu"), ("segformer", "lora_ensemble"), ("smp", "single")],
)
def test_a_graph_gives_torchs_maps_at_any_size(family, method, data, models, tmp_path):
    train(tiny.config(data, models[family], f"method.name={method}"), tmp_path)
    assert_same(tmp_path)


@pytest.mark.parametrize("name", ["calibrated", "student"])
def test_a_released_run_compiles(name, monkeypatch):
    monkeypatch.chdir(SAVED / name)
    assert_same(".")


def test_one_graph_serves_every_temperature_and_gives_the_members(run, graphs, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.load(run, backend="onnx")
    assert agriuq.calibrate(run)["temperature"] != 1
    tiles = IMAGE[None, :56, :64] / np.float32(255)
    found, expected = (
        agriuq.load(run, backend=b).backend.run(tiles, True) for b in ("onnx", "torch")
    )
    assert len(list(graphs.iterdir())) == 1 and found.keys() == expected.keys()
    for name in ("members", "uncalibrated", "probabilities"):
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5)


def test_the_graph_that_training_checked_serves_predict(data, models, graphs, compiling, tmp_path):
    train(tiny.config(data, models["lite"]), tmp_path / "run")
    (checked,) = graphs.iterdir()
    agriuq.load(tmp_path / "run", backend="onnx")
    assert list(graphs.iterdir()) == [checked]


def test_the_cache_survives_damage_and_no_room_and_drops_the_oldest(run, graphs, monkeypatch):
    expected = agriuq.load(run, backend="onnx").predict(IMAGE).probabilities
    (file,) = graphs.iterdir()
    content = file.read_bytes()
    file.write_bytes(content[:-2000] + bytes(1000) + content[-1000:])
    (oldest := graphs / "old.onnx").write_bytes(bytes(10 * len(content)))
    monkeypatch.setattr(cache, "MAX_BYTES", 5 * len(content))
    for _ in range(2):
        found = agriuq.load(run, backend="onnx").predict(IMAGE).probabilities
        np.testing.assert_array_equal(found, expected)
        assert not oldest.exists()
        monkeypatch.setenv("AGRIUQ_CACHE", str(next(graphs.iterdir())))  # No folder.


def test_a_read_only_cache_is_used(run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    agriuq.load(run, backend="onnx")
    monkeypatch.setattr(Path, "touch", refuse)  # Permissions would not stop the user root.
    monkeypatch.setattr(compiler, "compile_graph", lambda *_: pytest.fail("It compiled again."))
    assert agriuq.load(run, backend="onnx").predict(IMAGE).classes.shape == IMAGE.shape[:2]


@pytest.mark.parametrize("limit", [2, 4, 12])
@pytest.mark.parametrize("size", [(64, 64), (64, 100), (250, 250)])
def test_a_graph_uses_the_threads_that_are_allowed_and_no_more(run, limit, size, monkeypatch):
    """Each caller computes, and so does all but one of each session's threads."""
    monkeypatch.setenv("OMP_NUM_THREADS", str(limit))
    predictor, callers, pools = agriuq.load(run, backend="onnx"), set(), {}
    run_session = onnxruntime.InferenceSession.run

    def watched(session, *arguments):
        callers.add(threading.get_ident())
        pools[session] = session.get_session_options().intra_op_num_threads - 1
        return run_session(session, *arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    predictor.predict(draw_field(*size, 0)[0])
    workers = 1 if callers == {threading.get_ident()} else predictor.backend.workers
    assert workers + sum(pools.values()) == limit
    assert size != (250, 250) or workers > 1


def test_a_lack_of_memory_is_explained(run, tmp_path, monkeypatch):
    """The graph that runs instead asks for 128 TB."""
    greedy = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "g (int64[1] size) => (float[N] y) { y = ConstantOfShape(size) }"
    )
    session = onnxruntime.InferenceSession(greedy.SerializeToString())
    run_session = onnxruntime.InferenceSession.run
    agriuq.load(run, backend="onnx")
    monkeypatch.setattr(
        onnxruntime.InferenceSession,
        "run",
        lambda *_: run_session(session, None, {"size": np.array([2**45])}),
    )
    mosaic = tiny.write_raster(tmp_path / "f.tif", IMAGE)
    said = tiny.cli("predict", run, mosaic, "--out", tmp_path, "--backend", "onnx", expect=2).err
    assert "ran out of memory" in said and not list(tmp_path.glob("f_*"))


def test_a_damaged_run_is_noticed_although_its_graph_is_cached(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.load(run, backend="onnx")
    (run / "members/member_02.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        agriuq.load(run, backend="onnx")


def test_a_graph_that_differs_from_torch_is_not_used(run, graphs, compiling, monkeypatch, caplog):
    forward = compiler._TileGraph.forward
    monkeypatch.setattr(compiler._TileGraph, "forward", lambda s, x, t: forward(s, 0.9 * x, t))
    assert agriuq.load(run).settings.backend == "torch"
    assert "the graph gives other" in caplog.text and not graphs.exists()
    with pytest.raises(UserError, match="--backend torch"):
        agriuq.load(run, backend="onnx")


def test_calibrate_records_each_path_and_auto_takes_the_fastest(run, tmp_path, compiling):
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(run, device="cpu")
    reference, exact, rounded = checks = Run.open(run).manifest.fast_paths
    assert [(c.backend, c.precision) for c in checks] == [
        ("torch", "fp32"),
        ("onnx", "fp32"),
        ("onnx", "int8"),
    ]
    assert reference.passed and exact.passed and rounded.rank_correlation < exact.rank_correlation
    fastest = min((c for c in checks if c.passed), key=lambda c: c.seconds_per_megapixel)
    settings = agriuq.load(run).settings
    assert (settings.backend, settings.precision) == (fastest.backend, fastest.precision)
    assert "onnx in int8" in tiny.cli("info", run).out


def test_int8_reaches_the_weights_that_members_share(run):
    graph = onnx.load_from_string(cache.load_graph(Run.open(run), False, "int8", None)).graph
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {node.output[0] for node in graph.node if node.op_type == "Identity"}
    products = [node for node in graph.node if node.op_type == "MatMul"]
    assert products and not [node.name for node in products if node.input[1] in weights]


def test_a_run_that_cannot_be_compiled_is_still_trained(
    data, models, tmp_path, compiling, monkeypatch
):
    def failing(*_):
        raise CompileError("no such operator")

    monkeypatch.setattr(fast_paths, "load_graph", failing)
    assert len(train(tiny.config(data, models["lite"]), tmp_path).manifest.fast_paths) == 1
    assert agriuq.load(tmp_path).settings.backend == "torch"


def recorded(run, int8_change=0, **seconds):
    checks = [
        PathCheck(
            backend=name.split("_")[0],
            precision=name.split("_")[1],
            seconds_per_megapixel=time,
            score_change=int8_change if "int8" in name else 0,
            ece_change=0,
            rank_correlation=1,
        )
        for name, time in seconds.items()
    ]
    return Run.open(run).updated(fast_paths=checks)


ALL = {"torch_fp32": 4, "onnx_fp32": 3, "onnx_int8": 2}


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        ({}, "auto auto auto", "onnx fp32"),
        ({}, "onnx auto cpu", "onnx fp32"),
        (ALL, "auto auto auto", "onnx int8"),
        (ALL, "auto fp32 auto", "onnx fp32"),
        (ALL, "torch auto auto", "torch auto"),
        (ALL, "auto bf16 cpu", "torch bf16"),
        (ALL, "auto auto cuda", "torch auto"),
        (ALL | {"int8_change": -0.01}, "auto auto auto", "onnx fp32"),
        (ALL | {"torch_fp32": 1}, "auto auto auto", "torch fp32"),
        (ALL | {"torch_fp32": 1}, "onnx auto auto", "onnx int8"),
        (ALL | {"torch_bf16": 1}, "auto auto auto", "onnx int8"),
    ],
)
def test_the_path_is_the_fastest_that_passed_and_is_allowed(
    record, options, expected, run, compiling, monkeypatch
):
    monkeypatch.setattr(paths, "_cpu_has_bf16", lambda: False)
    path = choose_path(recorded(run, **record), *options.split())
    assert f"{path.backend} {path.precision}" == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--backend openvino", "not a back end"),
        ("--precision int8", "has not passed a check"),
        ("--backend onnx --precision bf16", "runs on the CPU in fp32 or int8"),
        ("--backend onnx --device cuda", "runs on the CPU in fp32 or int8"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message, run, data, tmp_path):
    command = "predict", run, data / "images/val", "--out", tmp_path, *options.split()
    assert message in tiny.cli(*command, expect=2).err


def test_auto_leaves_a_run_with_very_many_classes_in_torch(run, compiling):
    few = Run.open(run)
    many = few.updated(classes=400 * few.manifest.classes)
    assert [choose_path(r, "auto", "auto", "cpu").backend for r in (few, many)] == ["onnx", "torch"]


def test_a_classifier_is_not_compiled(classifier, compiling):
    assert agriuq.load(classifier).settings.backend == "torch"
    with pytest.raises(UserError, match="is for segmentation runs"):
        agriuq.load(classifier, backend="onnx")


SCRIPT = """
import json, sys, agriuq
agriuq.predict(*sys.argv[1:], compact=True, backend="onnx")
import agriuq.field.plots.table, agriuq.field.spray.spray_map, agriuq.field.scout.scouting
print(json.dumps([name for name in ("torch", "transformers", "timm") if name in sys.modules]))
"""


def test_a_cached_graph_starts_without_torch(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(run)
    agriuq.load(run, backend="onnx")
    mosaic = tiny.write_raster(tmp_path / "f.tif", IMAGE)
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, run, mosaic, tmp_path])
    assert json.loads(output) == [] and (tmp_path / "f_evidence.tif").exists()
